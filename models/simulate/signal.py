"""Seeded direct RNA runs with known truth: a POD5 file, its sorted BAM and the reference.

A read is adapter, poly(A) tail, then the transcript from its 3' end. Levels come from the built-in table, so
these reads test the plumbing and the estimators, not the table.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pod5
import pysam
from numpy.typing import NDArray

from models.formats.bases import encode, reverse_complement
from models.formats.moves import Moves
from models.signal.chemistry import CHEMISTRIES, Chemistry
from models.signal.levels import BUILT_IN_K, built_in_table
from models.simulate.reads import SimulatedRead, simulate_read, write_bam, write_fasta

_CALIBRATION = pod5.Calibration(offset=5.0, scale=0.145)
_STRIDES = {"RNA002": 5, "RNA004": 6}
_FLOW_CELLS = {"RNA002": "FLO-MIN106", "RNA004": "FLO-MIN004RA"}
_DWELL_LOG_SD = 0.75
_MIN_DWELL_SAMPLES = 6
# The SDs of a base's level and of a sample, in SDs of the level table.
LEVEL_NOISE, SAMPLE_NOISE = 0.11, 0.17
_ADAPTER_EVENTS, _ADAPTER_LEVEL, _ADAPTER_SPREAD = 70, -1.3, 0.4
_ADAPTER_END = "CCT"  # DNA, which to the pore looks like the low RNA k-mers
_CALLED_TAIL_BASES = 6
_TAIL_EDGE_NT = 5


@dataclass(frozen=True)
class Transcript:
    """`sequence` runs 5' to 3'. On a genome, `exons` are its 0-based, half-open pieces of `chrom`, rising."""

    name: str
    sequence: str
    chrom: str | None = None
    strand: str = "+"
    exons: Sequence[tuple[int, int]] | None = None

    @property
    def positions(self) -> NDArray[np.int64]:
        """Of each base, 5' to 3'."""
        rising = np.concatenate([np.arange(*exon) for exon in self.exons or [(0, len(self.sequence))]])
        return rising[::-1] if self.strand == "-" else rising


@dataclass(frozen=True)
class Molecule:
    """The bases `first` to `last` (exclusive) of a transcript. All keys are indices along the transcript.

    `shifts_pa` and `dwell_factors` act on the 5-mer centred on a base. `substitutions` changes only the call.
    """

    transcript: Transcript
    first: int = 0
    last: int | None = None
    tail_nt: int = 60
    shifts_pa: Mapping[int, float] = field(default_factory=dict)
    substitutions: Mapping[int, str] = field(default_factory=dict)
    dwell_factors: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TrueRead:
    """For each base of the molecule, 5' to 3': its 0-based position and its raw samples."""

    read_id: str
    positions: NDArray[np.int64]
    start: NDArray[np.int64]
    length: NDArray[np.int64]
    tail_nt: int


@dataclass(frozen=True)
class SimulatedRun:
    pod5: Path
    bam: Path
    fasta: Path
    reads: list[TrueRead]


def simulate_run(
    folder: Path,
    name: str,
    contigs: Mapping[str, str],
    molecules: Sequence[Molecule],
    chemistry: str = "RNA002",
    moves: bool = True,
    seed: int = 0,
    error_rate: float = 0.06,
    noise: float = 1.0,
    speed: float = 1.0,
) -> SimulatedRun:
    """Writes NAME.pod5, NAME.bam and NAME.fa. Read ids depend on both `name` and `seed`.

    `noise` and `speed` are factors for the whole run.
    """
    rng = np.random.default_rng([seed, *name.encode()])
    pore = CHEMISTRIES[chemistry]
    truths, calls, move_tables = [], [], {}
    (folder / f"{name}.pod5").unlink(missing_ok=True)
    with pod5.Writer(folder / f"{name}.pod5") as writer:
        run_info = _run_info(name, pore)
        for number, molecule in enumerate(molecules):
            read_id = uuid.UUID(bytes=rng.bytes(16), version=4)
            current_pa, times = _simulate_current(rng, molecule, pore, noise, speed)
            positions = molecule.transcript.positions[molecule.first : molecule.last]
            base_times = times[: len(positions) + 1]
            truths.append(
                TrueRead(str(read_id), positions, base_times[1:], -np.diff(base_times), molecule.tail_nt)
            )
            calls.append(_simulate_call(rng, str(read_id), molecule, contigs, error_rate))
            move_tables[str(read_id)] = _simulate_moves(rng, calls[-1], times, pore)
            writer.add_read(_pod5_read(read_id, number, current_pa, run_info))
    bam = write_bam(folder / f"{name}.bam", contigs, calls)
    if moves:
        _add_moves(bam, move_tables)
    return SimulatedRun(folder / f"{name}.pod5", bam, write_fasta(folder / f"{name}.fa", contigs), truths)


def _simulate_current(
    rng: np.random.Generator, molecule: Molecule, chemistry: Chemistry, noise: float, speed: float
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The current in time order, and the samples between bases from the 5' end on."""
    body = molecule.transcript.sequence[molecule.first : molecule.last]
    before = ("GG" + molecule.transcript.sequence[: molecule.first])[-2:]
    # The flat stretch outlasts the tail's bases by the edge that all tail callers take off.
    flat_nt = molecule.tail_nt + _TAIL_EDGE_NT * (molecule.tail_nt > 0)
    codes = encode(before + body + "A" * flat_nt + _ADAPTER_END)
    levels = built_in_table(chemistry).levels_pa[np.convolve(codes, 4 ** np.arange(BUILT_IN_K), "valid")]
    in_tail = np.arange(len(levels)) >= len(body)
    unit_pa = chemistry.level_sd_pa
    levels = levels + rng.normal(0, LEVEL_NOISE * noise * unit_pa, len(levels)) * ~in_tail
    mean_dwell = chemistry.sample_rate_hz / chemistry.bases_per_s / speed * rng.lognormal(0, 0.12)
    median_dwell = mean_dwell * np.exp(-(_DWELL_LOG_SD**2) / 2)
    # A tail meets no structure, so it passes at the read's median speed rather than its mean.
    dwells = median_dwell * np.where(
        in_tail, rng.gamma(8, 1 / 8, len(levels)), rng.lognormal(0, _DWELL_LOG_SD, len(levels))
    )
    for index, shift_pa in molecule.shifts_pa.items():
        if 0 <= index - molecule.first < len(body):
            levels[index - molecule.first] += shift_pa
    for index, factor in molecule.dwell_factors.items():
        if 0 <= index - molecule.first < len(body):
            dwells[index - molecule.first] *= factor
    adapter = chemistry.level_mean_pa + unit_pa * rng.normal(_ADAPTER_LEVEL, _ADAPTER_SPREAD, _ADAPTER_EVENTS)
    levels = np.append(levels, adapter)
    dwells = np.append(dwells, mean_dwell * rng.gamma(2, 0.5, _ADAPTER_EVENTS))
    lengths = np.maximum(np.rint(dwells), _MIN_DWELL_SAMPLES).astype(np.int64)
    current = np.repeat(levels, lengths)[::-1] + rng.normal(0, SAMPLE_NOISE * noise * unit_pa, lengths.sum())
    return current * rng.normal(0.95, 0.03) + rng.normal(0, 3), lengths.sum() - np.append(
        0, np.cumsum(lengths)
    )


def _simulate_call(
    rng: np.random.Generator, read_id: str, molecule: Molecule, contigs: Mapping[str, str], error_rate: float
) -> SimulatedRead:
    transcript = molecule.transcript
    chrom, reverse = transcript.chrom or transcript.name, transcript.strand == "-"
    positions = transcript.positions
    rising = np.sort(positions[molecule.first : molecule.last])
    exons = [
        (int(run[0]), int(run[-1]) + 1) for run in np.split(rising, np.flatnonzero(np.diff(rising) > 1) + 1)
    ]
    substitutions = {
        int(positions[index]): reverse_complement(base) if reverse else base
        for index, base in molecule.substitutions.items()
    }
    call = simulate_read(rng, read_id, chrom, contigs[chrom], exons, reverse, substitutions, error_rate)
    count = min(molecule.tail_nt, _CALLED_TAIL_BASES)
    clip, qualities = [(int(pysam.CSOFT_CLIP), count)] * (count > 0), bytes([8] * count)
    if reverse:
        parts = clip + call.cigar, "T" * count + call.sequence, qualities + call.qualities
    else:
        parts = call.cigar + clip, call.sequence + "A" * count, call.qualities + qualities
    return SimulatedRead(read_id, chrom, call.start, reverse, *parts)


def _simulate_moves(
    rng: np.random.Generator, call: SimulatedRead, times: NDArray[np.int64], chemistry: Chemistry
) -> Moves:
    cigar = np.array(call.cigar[::-1] if call.reverse else call.cigar)
    cigar = cigar[cigar[:, 0] != pysam.CREF_SKIP]
    operations = np.repeat(cigar[:, 0], cigar[:, 1])
    true_index = (np.cumsum(operations != pysam.CINS) - 1)[operations != pysam.CDEL]
    places = true_index + 1 + chemistry.move_lag_bases + rng.normal(0, 0.3, len(true_index))
    starts = np.sort(np.interp(places, np.arange(len(times)), times))
    stride, end = _STRIDES[chemistry.name], int(times[0])
    # Each base needs a row of its own.
    latest = (end - starts[::-1]) // stride + 1
    rows_from_end = np.maximum.accumulate(latest - np.arange(len(latest))) + np.arange(len(latest))
    steps = np.zeros(int(rows_from_end[-1]), np.uint8)
    steps[-rows_from_end.astype(np.int64)] = 1
    return Moves(end - stride * len(steps), stride, steps)


def _add_moves(path: Path, moves: Mapping[str, Moves]) -> None:
    with pysam.AlignmentFile(str(path)) as bam:
        header, records = bam.header, list(bam)
    with pysam.AlignmentFile(str(path), "wb", header=header) as bam:
        for record in records:
            for tag, value in moves[record.query_name or ""].tags():
                record.set_tag(tag, value)
            bam.write(record)
    pysam.index(str(path))


def _run_info(name: str, chemistry: Chemistry) -> pod5.RunInfo:
    started = datetime(2024, 1, 1, tzinfo=UTC)
    kit = f"sqk-{chemistry.name.lower()}"
    return pod5.RunInfo(
        acquisition_id=name, acquisition_start_time=started, adc_max=4095, adc_min=-4096,
        context_tags={"experiment_type": "rna", "sequencing_kit": kit}, experiment_name="simulated",
        flow_cell_id="simulated", flow_cell_product_code=_FLOW_CELLS[chemistry.name],
        protocol_name="simulated", protocol_run_id=name, protocol_start_time=started, sample_id=name,
        sample_rate=chemistry.sample_rate_hz, sequencing_kit=kit, sequencer_position="",
        sequencer_position_type="", software="epipore", system_name="", system_type="", tracking_id={},
    )  # fmt: skip


def _pod5_read(
    read_id: uuid.UUID, number: int, current_pa: NDArray[np.float64], run_info: pod5.RunInfo
) -> pod5.Read:
    return pod5.Read(
        read_id=read_id,
        pore=pod5.Pore(channel=1 + number % 512, well=1, pore_type="not_set"),
        calibration=_CALIBRATION,
        read_number=number,
        start_sample=0,
        median_before=200.0,
        end_reason=pod5.EndReason.from_reason_with_default_forced(pod5.EndReasonEnum.SIGNAL_POSITIVE),
        run_info=run_info,
        signal=np.rint(current_pa / _CALIBRATION.scale - _CALIBRATION.offset).astype(np.int16),
    )
