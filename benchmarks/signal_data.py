"""The real reads behind the signal benchmarks and the level tables."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pysam
import vbz_h5py_plugin  # noqa: F401  (registers the VBZ filter)

from benchmarks.measure import DATA, EPIPORE, Usage, measure
from models.formats.alignments import fate
from models.formats.detect import InputFile
from models.formats.raw import RawRead, open_container
from models.formats.reference import build_reference
from models.signal.aligner import Passage
from models.signal.layout import lay_out
from models.signal.timing import find_timing, signal_id


@dataclass(frozen=True)
class ReadSet:
    bam: Path
    signal: Path
    fasta: Path

    def options(self) -> list[str]:
        return [f"--alignments={self.bam}", f"--signal={self.signal}", f"--reference={self.fasta}"]

    def passages(self) -> list[Passage]:
        """Each primary record with its raw read."""
        passages = []
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(open_container(InputFile.from_path(self.signal))) as container,
            pysam.AlignmentFile(str(self.bam)) as bam,
        ):
            reference = build_reference(InputFile.from_path(self.fasta), Path(folder))
            rows = {read_id: row for row, read_id in enumerate(container.read_ids())}
            for record in bam:
                if fate(record) == "primary" and (read_id := signal_id(record)) in rows:
                    raw, chrom = container.read(rows[read_id], read_id), str(record.reference_name)
                    layout = lay_out(record, chrom, reference)
                    timing = find_timing(
                        record, layout.called, len(raw.samples), container.basecalls(read_id)
                    )
                    passages.append(Passage(record, chrom, layout, raw, timing))
        return passages


def read_set(folder: str, bam: str, signal: str, fasta: str = "ref.fa") -> ReadSet:
    return ReadSet(*(DATA / folder / name for name in (bam, signal, fasta)))


NATIVE_23S = read_set("signal/ecoli23s", "wt.bam", "wt.pod5")
IVT_23S = read_set("signal/ecoli23s", "ivt.bam", "ivt.pod5")
CURLCAKE = read_set("signal/curlcake", "unmod.bam", "unmod.fast5")
M6A_CURLCAKE = read_set("signal/curlcake", "m6A.bam", "m6A.fast5")
LUCIFERASE = read_set("signal/rluc", "guppy6.bam", "guppy6.vbz.fast5")
TRNA = read_set("signal/rna004_trna", "dorado.bam", "reads.pod5")
BETA_GAL = read_set("signal/rna004_betagal", "dorado.bam", "reads.pod5")


def write_fast5(path: Path, reads: Iterable[tuple[str, RawRead]], compression: str = "vbz") -> Path:
    """A multi-read file of an RNA002 run, without basecalls."""
    options = (
        {"compression": 32020, "compression_opts": (0, 2, 1, 1)}
        if compression == "vbz"
        else {"compression": 1}
    )
    with h5py.File(path, "w") as fast5:
        fast5.attrs["file_version"] = np.bytes_("2.0")
        for read_id, raw in reads:
            group = fast5.create_group(f"read_{read_id}")
            group.create_dataset("Raw/Signal", data=raw.samples, chunks=raw.samples.shape, **options)
            group["Raw"].attrs["read_id"] = np.bytes_(read_id)
            group.create_group("channel_id").attrs.update(
                digitisation=8192.0,
                offset=raw.offset,
                range=raw.scale * 8192,
                sampling_rate=float(raw.sample_rate_hz),
            )
            group.create_group("context_tags").attrs.update(
                experiment_type=np.bytes_("rna"), sequencing_kit=np.bytes_("sqk-rna002")
            )
    return path


def run_epipore(kind: str, reads: ReadSet, out: Path, *options: str, repeats: int = 2) -> Usage:
    """The best of several, which leaves out the first run's compilation."""
    return measure(
        [*EPIPORE, "run", kind, *reads.options(), f"--out={out}", "--threads=1", "--device=cpu", *options],
        repeats,
    )


def strip_moves(reads: ReadSet, folder: Path) -> ReadSet:
    """The same reads as most labs have them: without `mv`, and with no basecalls in a FAST5."""
    bare = folder / f"{reads.bam.parent.name}.{reads.bam.stem}.bare.bam"
    with (
        pysam.AlignmentFile(str(reads.bam)) as source,
        pysam.AlignmentFile(str(bare), "wb", template=source) as target,
    ):
        for record in source:
            for tag in ("mv",) if record.has_tag("pi") else ("mv", "ts", "ns"):
                record.set_tag(tag, None)
            target.write(record)
    if reads.signal.suffix != ".fast5":
        return replace(reads, bam=bare)
    raws = ((str(passage.record.query_name), passage.raw) for passage in reads.passages())
    return replace(reads, bam=bare, signal=write_fast5(bare.with_suffix(".fast5"), raws))
