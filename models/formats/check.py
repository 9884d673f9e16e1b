"""The check of alignments and their reference at submission: each file's head and end, and a small FASTA.

What it cannot see in a moment is refused, in the same words, by the stages in `models.formats.prepare`.
"""

import os
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from models.analysis import Parameters
from models.errors import InputError
from models.formats.agreement import check_bases, check_contigs
from models.formats.alignments import fate, no_qualities, no_reads, open_alignments, read_records, unaligned
from models.formats.contigs import match_contigs
from models.formats.detect import InputFile, damaged
from models.formats.folders import BUNDLES
from models.formats.reference import Reference, build_reference
from models.formats.roles import ALIGNMENTS_COLUMN, REFERENCE
from models.request import Request

_HEAD_RECORDS = 200
_COMPARED_RECORDS = 30
_MAX_FILES_COMPARED = 20
_SMALL_FASTA_BYTES = 32 << 20
_CRAM_END_MARK = b"\xe0EOF"


def check_alignments(request: Request[Parameters], need_qualities: bool = False) -> None:
    files = [file for sample in request.samples for file in sample.files.get(ALIGNMENTS_COLUMN, ())]
    check_alignment_files(request, files, need_qualities)


def check_alignment_files(
    request: Request[Parameters], files: Sequence[InputFile], need_qualities: bool
) -> None:
    fasta = request.optional_file(REFERENCE.name)
    with tempfile.TemporaryDirectory() as folder:
        reference = None
        if fasta and fasta.path.stat().st_size <= _SMALL_FASTA_BYTES:
            reference = build_reference(fasta, Path(folder), _SMALL_FASTA_BYTES)
        for number, file in enumerate(files):
            if file.format in BUNDLES:
                continue
            if file.format == "cram" and not fasta:
                raise InputError(f"{file.name} is a CRAM, which needs its FASTA; give that as 'reference'.")
            _check_file(file, reference if number < _MAX_FILES_COMPARED else None, need_qualities)


def _check_file(file: InputFile, reference: Reference | None, need_qualities: bool) -> None:
    if file.format == "cram" and not _has_cram_end(file.path):
        raise damaged(file.name)
    with open_alignments(file.path, file.name) as alignments:
        header = alignments.references
        if not header and file.format == "sam":
            raise InputError(
                f"{file.name} has no @SQ lines, so it is unaligned or has lost its header; align the reads, "
                "or write the file with 'samtools view -h'."
            )
        if not header:
            raise unaligned(file.name)
        head = list(islice(read_records(alignments, file.name), _HEAD_RECORDS))
    if not head:
        raise no_reads(file.name)
    if len(head) < _HEAD_RECORDS and all(fate(record) == "unmapped" for record in head):
        raise unaligned(file.name)
    primary = [record for record in head if fate(record) == "primary"]
    if file.format == "cram" or not primary:
        return
    if need_qualities and all(record.query_qualities is None for record in primary):
        raise no_qualities(file.name)
    if reference:
        contig_of = match_contigs(header, reference.names)
        reach = dict(sorted((record.reference_id, record.reference_end or 0) for record in primary))
        check_contigs(file.name, header, contig_of, reach, reference)
        check_bases(file.name, primary[:: 1 + len(primary) // _COMPARED_RECORDS], contig_of, reference)


def _has_cram_end(path: Path) -> bool:
    """htslib only warns of a CRAM that was cut between two containers."""
    with path.open("rb") as stream:
        stream.seek(-min(40, path.stat().st_size), os.SEEK_END)
        return _CRAM_END_MARK in stream.read()
