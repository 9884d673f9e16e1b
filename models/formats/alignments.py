"""Open BAM, SAM and CRAM files, and name each record's fate."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pysam

from models.errors import InputError
from models.formats.detect import damaged

SKIPPED_FLAGS, SUPPLEMENTARY = 0xF04, 0x800
FATES = (
    "primary", "secondary", "supplementary", "unmapped", "failed_qc", "duplicate",
    "no_sequence", "no_qualities",
)  # fmt: skip

FLAG_FATES = (
    (0x4, "unmapped"),
    (0x100, "secondary"),
    (SUPPLEMENTARY, "supplementary"),
    (0x200, "failed_qc"),
    (0x400, "duplicate"),
)
# Name, flag, contig, position and CIGAR. Without SEQ and TLEN, htslib loads no reference for a CRAM.
_CRAM_FIELDS_WITHOUT_BASES = b"required_fields=0x2F"


def fate(record: pysam.AlignedSegment, need_qualities: bool = False) -> str:
    """One of `FATES`. Only a primary record is evidence."""
    flag = record.flag
    if flag & SKIPPED_FLAGS:
        return next(name for bit, name in FLAG_FATES if flag & bit)
    if record.reference_id < 0 or record.reference_start < 0 or record.reference_end is None:
        return "unmapped"
    if not record.query_length:
        return "no_sequence"
    return "no_qualities" if need_qualities and record.query_qualities is None else "primary"


@contextmanager
def quiet_htslib() -> Iterator[None]:
    """htslib's own messages name paths, and we report its failures ourselves."""
    verbosity = pysam.set_verbosity(0)
    try:
        yield
    finally:
        pysam.set_verbosity(verbosity)


@contextmanager
def open_alignments(path: Path, name: str) -> Iterator[pysam.AlignmentFile]:
    """A CRAM's records come without their bases."""
    with path.open("rb") as stream:
        options: list[Any] = [_CRAM_FIELDS_WITHOUT_BASES] if stream.read(4) == b"CRAM" else []
    with quiet_htslib():
        try:
            alignments = pysam.AlignmentFile(str(path), check_sq=False, format_options=options)
        except (OSError, ValueError, NotImplementedError) as error:  # the last: a BAM packed by plain gzip
            raise damaged(name) from error
        try:
            yield alignments
        finally:
            with suppress(OSError):  # closing repeats a read error that has been reported
                alignments.close()


def create_scratch_bam(path: Path, header: pysam.AlignmentHeader) -> pysam.AlignmentFile:
    """Compressed for speed, not for size."""
    options: list[Any] = [b"level=1"]
    return pysam.AlignmentFile(str(path), "wb", header=header, format_options=options)


def read_records(
    alignments: pysam.AlignmentFile, name: str, end_offset: int | None = None
) -> Iterator[pysam.AlignedSegment]:
    """From the file's current offset to its end, or to a virtual offset of a BAM."""
    try:
        # Unlike iter(), next() also reads a file with no contigs in its header.
        while end_offset is None or alignments.tell() < end_offset:
            if (record := next(alignments, None)) is None:
                return
            yield record
    except OSError as error:
        raise damaged(name) from error


def unaligned(name: str) -> InputError:
    return InputError(
        f"{name} holds no aligned reads; align them first, with the 'align' analysis or minimap2."
    )


def no_reads(name: str) -> InputError:
    return InputError(f"{name} is empty but for its header; check the step that wrote it.")


def no_qualities(name: str) -> InputError:
    return InputError(f"{name} has no base qualities; align the reads from FASTQ or BAM, not from FASTA.")
