"""The BAM of scored reads, with their probabilities in MM and ML tags."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

import pysam

from models.formats.modification_declarations import PSI
from models.formats.modification_tags import set_modification_tags
from models.job import Job
from models.psi.kind import READ_STAGE, TAGGED_READS, TAGGED_READS_INDEX, QuantifyParameters
from models.results import link_or_copy


def write_tagged_piece(
    job: Job[QuantifyParameters],
    sample: str,
    file_number: int,
    reads: Sequence[tuple[pysam.AlignedSegment, Mapping[int, float]]],
) -> None:
    """Each read comes with its probabilities by index in SEQ; a deletion has a negative one, and no tag."""
    header = reads[0][0].header.to_dict()
    header["HD"] = {"VN": "1.6", "SO": "coordinate"}
    # Several samples share the file, so each becomes a read group.
    group = ascii(sample)[1:-1] if len(job.samples_with_role("sample")) > 1 else None
    if group:
        header["RG"] = [{"ID": group, "SM": group}]
    path = job.folder / f"tagged-{file_number:06}.bam"
    with pysam.AlignmentFile(str(path), "wb", header=header, format_options=["level=1"]) as bam:
        for record, probabilities in reads:
            record.set_tag("mv", None)  # most of a record's bytes, and of no use without the signal
            set_modification_tags(record, PSI, {at: value for at, value in probabilities.items() if at >= 0})
            if group:
                record.set_tag("RG", group)
            bam.write(record)


def join_tagged_reads(job: Job[QuantifyParameters]) -> None:
    pieces = [piece for folder in job.shard_folders(READ_STAGE) for piece in folder.glob("tagged-*.bam")]
    if not pieces:
        return
    by_file = [_joined(job.folder / name, list(own)) for name, own in groupby(pieces, lambda path: path.name)]
    path = job.output_path(TAGGED_READS.name)
    if len(by_file) == 1:
        link_or_copy(by_file[0], path)
    else:
        # Files may order their contigs differently, which a merge does not mend.
        merged = str(job.folder / "merged.bam")
        pysam.merge("--no-PG", "-c", "-p", "-u", "-o", merged, *map(str, by_file))
        pysam.sort("--no-PG", "-l", "1", "-m", "256M", "-o", str(path), merged)
    pysam.index("-c", "-o", str(job.output_path(TAGGED_READS_INDEX.name)), str(path))


def _joined(path: Path, pieces: Sequence[Path]) -> Path:
    if len(pieces) == 1:
        return pieces[0]
    pysam.cat("--no-PG", "-o", str(path), *map(str, pieces))
    return path
