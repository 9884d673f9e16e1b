"""An eventalign table in place of raw signal: indexed once, then read by record."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.errors import InputError
from models.formats.bases import N, encode
from models.formats.detect import InputFile, damaged
from models.formats.eventalign import read_batches
from models.formats.raw import KEY_TYPE, RunFacts, read_key
from models.signal.chemistry import CHEMISTRIES, Chemistry
from models.signal.index import Part
from models.signal.layout import Layout
from models.signal.levels import find_centre
from models.signal.reads import ReadSignal, Status

_DNA_K = 6
_SURVEYED_ROWS = 20_000
_MIN_KMERS_FOR_CENTRE = 100
_STORED = (
    "position",
    "event_level_mean",
    "event_stdv",
    "event_length",
    "model_mean",
    "model_stdv",
    "start_idx",
    "end_idx",
    "samples",
)


def index_table(part: Part, summary: InputFile | None) -> None:
    """Stores the accepted events as Arrow batches, and each read's runs of rows as its places."""
    file = part.file(0)
    names = _read_names(summary) if summary else None
    keys: list[bytes] = []
    places: list[tuple[int, int, int, int]] = []
    writer = None
    for batch in read_batches(file):
        batch = batch.filter(pc.invert(pc.starts_with(batch["model_kmer"], "NNN")))
        if not len(batch):
            continue
        stored = batch.select([name for name in _STORED if name in batch.schema.names])
        if writer is None:
            writer = pa.ipc.new_file(str(part.path("arrow")), stored.schema)
            facts, survey = _survey(batch[:_SURVEYED_ROWS], file)
            part.path("survey.json").write_text(json.dumps(survey))
        reads = batch["read_index" if names else "read_name"]
        changes = pc.or_(*(pc.not_equal(column[1:], column[:-1]) for column in (reads, batch["contig"])))
        firsts = [0, *(np.flatnonzero(changes.to_numpy(zero_copy_only=False)) + 1).tolist()]
        owners = zip(reads.take(firsts).to_pylist(), batch["contig"].take(firsts).to_pylist(), strict=True)
        for (first, end), (read, contig) in zip(pairwise([*firsts, len(batch)]), owners, strict=True):
            if summary and names and read not in names:
                raise InputError(
                    f"{summary.name} lacks read {read} of {file.name}; give that table's own summary."
                )
            keys.append(read_key(names[read] if names else read))
            places.append((writer.stats.num_record_batches, first, end, _contig_code(contig)))
        writer.write_batch(stored)
    if writer is None:
        raise InputError(f"{file.name} holds no aligned events; check the step that wrote it.")
    writer.close()
    part.save(np.array(keys, KEY_TYPE), np.array(places), {facts: file.name})


def _contig_code(name: str | None) -> int:
    return zlib.crc32((name or "").encode()) >> 1


def _read_names(summary: InputFile) -> dict[int, str]:
    names: dict[int, str] = {}
    for batch in read_batches(summary):
        names.update(zip(batch["read_index"].to_pylist(), batch["read_name"].to_pylist(), strict=True))
    if not names:
        raise damaged(summary.name)
    return names


def _survey(rows: pa.RecordBatch, file: InputFile) -> tuple[RunFacts, dict[str, float | None]]:
    """What the first rows say of the run, and of the k-mers whose first base `position` gives."""
    levels = dict(zip(rows["model_kmer"].to_pylist(), rows["model_mean"].to_pylist(), strict=True))
    k = len(next(iter(levels)))
    if k == _DNA_K:
        raise InputError(
            f"{file.name} was aligned as DNA, and epipore reads only direct RNA; run f5c with --rna."
        )
    if any(len(kmer) != k for kmer in levels):
        raise damaged(file.name)
    digits = np.array([encode(kmer.replace("U", "T")) for kmer in levels]) % N
    centre = k // 2
    if len(levels) >= _MIN_KMERS_FOR_CENTRE:
        centre = find_centre(digits, np.array(list(levels.values())))
    seconds = rows["event_length"].to_numpy().astype(np.float64)
    rate_hz = None
    if "end_idx" in rows.schema.names:
        rate_hz = pc.sum(pc.subtract(rows["end_idx"], rows["start_idx"])).as_py() / seconds.sum()
    # Without sample indices: durations are whole samples, printed to five decimals.
    chemistry = min(
        CHEMISTRIES.values(),
        key=lambda chemistry: (
            abs(chemistry.sample_rate_hz - rate_hz)
            if rate_hz
            else np.abs((seconds * chemistry.sample_rate_hz + 0.5) % 1 - 0.5).mean()
            - 0.1 * (chemistry.name == "RNA002")
        ),
    )
    return RunFacts("", "", "rna", chemistry.sample_rate_hz), {"k": k, "centre": centre, "rate_hz": rate_hz}


@dataclass(frozen=True, eq=False)
class ImportedRead(ReadSignal):
    """`event_bases` gives the index of each event's base."""

    events: pa.Table | None = None
    event_bases: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def samples(self, index: int) -> NDArray[np.float32]:
        return self._joined(np.flatnonzero(self.event_bases == index)[::-1])

    def eventalign_samples(self, index: int) -> NDArray[np.float32]:
        return self._joined(np.flatnonzero(self.event_bases == index))

    def _joined(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        if self.events is None or "samples" not in self.events.schema.names or not len(rows):
            return np.empty(0, np.float32)
        text = ",".join(self.events["samples"][row].as_py() for row in rows.tolist())
        try:
            return np.array(text.split(","), np.float32)
        except ValueError:
            raise damaged(f"The eventalign table of read {self.read_id}") from None


class ImportedTables:
    def __init__(self, parts: Sequence[Part], chemistry: Chemistry) -> None:
        self._readers = [pa.ipc.open_file(pa.memory_map(str(part.path("arrow")))) for part in parts]
        self._surveys = [json.loads(part.path("survey.json").read_text()) for part in parts]
        self._chemistry = chemistry

    def read(
        self, record: AlignedSegment, chrom: str | None, layout: Layout, places: Sequence[tuple[int, ...]]
    ) -> ReadSignal:
        contigs = _contig_code(chrom), _contig_code(record.reference_name)
        places = [place[:-1] for place in places if place[-1] in contigs]
        if not places:
            return ReadSignal(record, chrom, Status.NO_SIGNAL)
        positions = layout.positions[layout.positions >= 0]
        survey = self._surveys[places[0][0]]
        # The k-mer is given along the reference, so a reverse read's centre counts from its other end.
        to_centre = survey["k"] - 1 - survey["centre"] if record.is_reverse else survey["centre"]
        sign = -1 if record.is_reverse else 1
        chosen = self._events_of_record(places, sign * positions, sign, to_centre)
        if chosen is None:
            return ReadSignal(record, chrom, Status.NO_SIGNAL)
        events, bases = chosen
        rate_hz = survey["rate_hz"] or self._chemistry.sample_rate_hz
        if "end_idx" in events.schema.names:
            starts = events["start_idx"].to_numpy()
            counts = events["end_idx"].to_numpy() - starts
        else:
            starts, counts = np.full(len(events), -1), np.rint(events["event_length"].to_numpy() * rate_hz)
        means, sds = (
            events[name].to_numpy().astype(np.float64) for name in ("event_level_mean", "event_stdv")
        )
        length, total, squares = (
            np.bincount(bases, counts * values, len(positions)) for values in (1, means, means**2 + sds**2)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = total / length
            sd = np.sqrt(np.maximum(squares / length - mean**2, 0) * length / np.maximum(length - 1, 1))
        start = np.full(len(positions), -1)
        expected, spread, move_mean = np.full((3, len(positions)), np.nan, np.float32)
        latest_first = np.argsort(-starts, kind="stable")
        start[bases[latest_first]] = starts[latest_first]
        expected[bases], spread[bases] = events["model_mean"].to_numpy(), events["model_stdv"].to_numpy()
        nothing = np.zeros(len(positions), np.int64)
        return ImportedRead(
            record, chrom, Status.ALIGNED, rate_hz, positions, start, length.astype(np.int64),
            mean.astype(np.float32), sd.astype(np.float32), expected, spread,
            nothing, nothing, move_mean, flanked_layout=layout, events=events, event_bases=bases,
        )  # fmt: skip

    def _events_of_record(
        self, places: Sequence[tuple[int, ...]], rising: NDArray[np.int64], sign: int, to_centre: int
    ) -> tuple[pa.Table, NDArray[np.int64]] | None:
        """A table also holds a read's secondary alignments, so take the block of rows that fits best."""
        blocks: list[list[pa.RecordBatch]] = []
        follows = None
        for part, batch_number, first, end in places:
            if part != places[0][0]:
                break
            batch = self._readers[part].get_batch(batch_number)
            if follows != (batch_number, first):
                blocks.append([])
            blocks[-1].append(batch[first:end])
            follows = (batch_number + 1, 0) if end == len(batch) else None
        best, best_share = None, 0.0
        for block in blocks:
            events = pa.Table.from_batches(block)
            wanted = sign * (events["position"].to_numpy() + to_centre)
            bases = np.minimum(rising.searchsorted(wanted), len(rising) - 1)
            is_inside = rising[bases] == wanted
            share = is_inside.mean() * len(np.unique(bases[is_inside]))
            if share > best_share:
                best = events if is_inside.all() else events.filter(is_inside), bases[is_inside]
                best_share = share
        return best
