"""The stages that make a reference and alignments ready for `models.formats.inputs`.

A BAM is used where it lies if its order will do. Anything else is rewritten into the stage's folder.
"""

import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pysam

from models.analysis import Parameters
from models.errors import InputError
from models.formats.agreement import check_bases, check_contigs
from models.formats.alignments import fate, no_reads, open_alignments, quiet_htslib, read_records, unaligned
from models.formats.bam_index import BamIndex
from models.formats.contigs import match_contigs
from models.formats.cram import decode_cram
from models.formats.detect import InputFile, damaged
from models.formats.folders import BUNDLES, list_members
from models.formats.indexing import cut_into_pieces, index_piece, sample_index
from models.formats.inputs import alignment_files, job_reference, prepared_paths
from models.formats.reference import MAX_FASTA_BYTES, Reference, build_reference
from models.formats.roles import REFERENCE
from models.formats.shards import group_by_size
from models.job import Job

_BYTES_PER_PIECE = 200 << 20
SORT_MEMORY = "400M"
_COMPARED_RUNS = 60
_COMPARED_PER_RUN = 3


def prepare_reference(job: Job[Parameters]) -> None:
    fasta = job.optional_file(REFERENCE.name)
    if fasta and not build_reference(fasta, job.folder):
        raise InputError(
            f"{fasta.name} holds more than {MAX_FASTA_BYTES // 10**9} GB; give a smaller reference."
        )


def plan_pieces(job: Job[Parameters]) -> list[list[int]]:
    """For each piece of a large BAM: the file's number, and two virtual offsets. Others are indexed whole."""
    return [
        [number, *piece]
        for number, (_, file) in enumerate(alignment_files(job))
        if file.format == "bam" and file.path.stat().st_size > _BYTES_PER_PIECE
        for piece in cut_into_pieces(file.path, file.name, _BYTES_PER_PIECE)
    ]


def index_sorted(job: Job[Parameters], shard: list[int]) -> None:
    _index_shard(job, shard, need_order=True)


def index_as_given(job: Job[Parameters], shard: list[int]) -> None:
    _index_shard(job, shard, need_order=False)


def _index_shard(job: Job[Parameters], shard: list[int], need_order: bool) -> None:
    number, first, last = shard
    file, path = alignment_files(job)[number][1], prepared_paths(job.folder, number)[0]
    if part := index_piece(file.path, file.name, (first, last), need_order):
        part.save(path)
    else:
        path.touch()


def _indexed_pieces(job: Job[Parameters], number: int) -> list[BamIndex | None]:
    """None for a piece that is out of order."""
    paths = (prepared_paths(folder, number)[0] for folder in job.shard_folders("index"))
    return [BamIndex.load(path) if path.stat().st_size else None for path in paths if path.exists()]


def plan_files(job: Job[Parameters]) -> list[list[int]]:
    return group_by_size([file for _, file in alignment_files(job)])


def prepare_sorted(job: Job[Parameters], shard: list[int]) -> None:
    _prepare_files(job, shard, need_order=True)


def prepare_as_given(job: Job[Parameters], shard: list[int]) -> None:
    _prepare_files(job, shard, need_order=False)


def prepare_sampled(job: Job[Parameters], shard: list[int]) -> None:
    _prepare_files(job, shard, need_order=True, sampled=True)


def _prepare_files(job: Job[Parameters], numbers: list[int], need_order: bool, sampled: bool = False) -> None:
    files, reference = alignment_files(job), job_reference(job)
    for number in numbers:
        file = files[number][1]
        index_path, copy_path = prepared_paths(job.folder, number)
        if file.format not in BUNDLES:
            prepare_file(
                file, reference, index_path, copy_path, need_order, sampled, _indexed_pieces(job, number)
            )
            continue
        with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
            joined = _join_members(file, Path(scratch))
            prepare_file(joined, reference, index_path, copy_path, need_order, sampled)
            if not copy_path.exists():
                joined.path.rename(copy_path)


def _join_members(bundle: InputFile, scratch: Path) -> InputFile:
    """MinKNOW writes a run as thousands of small BAMs with the same contigs."""
    members = list_members(bundle, scratch / "members", ["bam"])
    first_contigs = None
    for member in members:
        with open_alignments(member.path, member.name) as bam:
            contigs = (bam.references, bam.lengths)
        first_contigs = first_contigs or contigs
        if contigs != first_contigs:
            raise InputError(
                f"{member.name} and {members[0].name} are aligned to different references; keep one kind."
            )
    joined = scratch / "joined.bam"
    paths = [str(member.path) for member in members]
    try:
        with _samtools():
            pysam.cat("--no-PG", "-o", str(joined), *paths, catch_stdout=False)
    except pysam.SamtoolsError as error:
        raise damaged(f"A BAM in {bundle.name}") from error
    return InputFile(joined, bundle.name, "bam")


def prepare_file(
    file: InputFile,
    reference: Reference | None,
    index_path: Path,
    copy_path: Path,
    need_order: bool,
    sampled: bool = False,
    indexed_pieces: Sequence[BamIndex | None] = (),
) -> None:
    path = file.path
    index = _build_index(path, file.name, need_order, sampled, indexed_pieces)
    if index is None:
        path = copy_path
        _rewrite(file, reference, path, need_order)
        index = _build_index(path, file.name, need_order, sampled)
        assert index is not None
    if not index.bases.any():
        raise unaligned(file.name) if index.fates.any() else no_reads(file.name)
    with open_alignments(path, file.name) as alignments:
        header = alignments.references
    contig_of = np.array(
        match_contigs(header, reference.names) if reference else range(len(header)), np.int64
    )
    if reference:
        # A reference may be cut down to what the primary records need.
        lengths = np.append(reference.lengths, 0)[contig_of[index.tids]]
        index = replace(index, tids=np.where((index.bases == 0) & (index.ends > lengths), -1, index.tids))
        placed, ends = index.tids >= 0, np.zeros(len(header), np.int64)
        np.maximum.at(ends, index.tids[placed], index.ends[placed])
        reach = dict(zip(np.flatnonzero(ends).tolist(), ends[ends > 0].tolist(), strict=True))
        check_contigs(file.name, header, contig_of.tolist(), reach, reference)
        check_bases(file.name, _spread_records(path, file.name, index), contig_of.tolist(), reference)
    index.save(index_path, contig_of=contig_of)


def _build_index(
    path: Path, name: str, need_order: bool, sampled: bool, pieces: Sequence[BamIndex | None] = ()
) -> BamIndex | None:
    """None if the file must be rewritten."""
    if sampled and (index := sample_index(path, name)):
        return index
    pieces = pieces or [index_piece(path, name, piece, need_order) for piece in cut_into_pieces(path, name)]
    if not pieces or not all(pieces):
        return None
    index = BamIndex.join(list(filter(None, pieces)))
    return index if index.runs_are_sorted or not need_order else None


def _rewrite(file: InputFile, reference: Reference | None, path: Path, need_order: bool) -> None:
    def convert(fasta: Path | None = None) -> None:
        arguments = ["--no-PG", "-O", "bam,level=1", "-o", str(path), str(file.path)]
        if fasta:
            arguments[:0] = ["--reference", str(fasta), "--input-fmt-option", "decode_md=0"]
        with _samtools():
            if need_order:
                pysam.sort("-m", SORT_MEMORY, "-T", str(path), *arguments, catch_stdout=False)
            else:
                pysam.view(*arguments, catch_stdout=False)

    try:
        if file.format == "cram":
            assert reference
            decode_cram(file, reference, path.parent, convert)
        else:
            convert()
    except pysam.SamtoolsError as error:
        raise damaged(file.name) from error


@contextmanager
def _samtools() -> Iterator[None]:
    """Keeps a full disk from passing for a fault of the user's file."""
    try:
        with quiet_htslib():
            yield
    except pysam.SamtoolsError as error:
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise


def _spread_records(path: Path, name: str, index: BamIndex) -> Iterator[pysam.AlignedSegment]:
    """A few primary records from runs all through the file."""
    runs = np.flatnonzero((index.tids >= 0) & (index.bases > 0))
    with open_alignments(path, name) as bam:
        for run in runs[:: 1 + len(runs) // _COMPARED_RUNS]:
            bam.seek(index.offsets[run])
            records = read_records(bam, name, end_offset=index.offsets[run + 1])
            yield from islice((record for record in records if fate(record) == "primary"), _COMPARED_PER_RUN)
