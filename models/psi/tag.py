"""The BAM of scored reads, with their probabilities in MM and ML tags."""

from collections.abc import Mapping, Sequence

import pysam

from models.formats.bam_pieces import find_pieces, join_pieces, write_piece
from models.formats.modification_declarations import PSI
from models.formats.modification_tags import set_modification_tags
from models.job import Job
from models.psi.kind import READ_STAGE, TAGGED_READS, TAGGED_READS_INDEX, QuantifyParameters


def write_tagged_piece(
    job: Job[QuantifyParameters],
    sample: str,
    file_number: int,
    reads: Sequence[tuple[pysam.AlignedSegment, Mapping[int, float]]],
) -> None:
    """Each read comes with its probabilities by index in SEQ; a deletion has a negative one, and no tag."""
    for record, probabilities in reads:
        set_modification_tags(record, PSI, {at: value for at, value in probabilities.items() if at >= 0})
    group = sample if len(job.samples_with_role("sample")) > 1 else None
    write_piece(job.folder, file_number, reads[0][0].header, (record for record, _ in reads), group)


def join_tagged_reads(job: Job[QuantifyParameters]) -> None:
    if pieces := find_pieces(job.shard_folders(READ_STAGE)):
        paths = job.output_path(TAGGED_READS.name), job.output_path(TAGGED_READS_INDEX.name)
        join_pieces(pieces, job.folder, *paths)
