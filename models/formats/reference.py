"""Random access to a FASTA file as it is, however its lines are wrapped or ended.

A byte's *rank* is the number of printable bytes before it. The index holds the rank of every block of the
file and of each contig's first base. Unlike faidx it needs no even wrapping, and numpy builds it at memory
speed, so a genome is never copied unless it is compressed.
"""

import gzip
import os
import re
import weakref
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.formats.bases import TO_CODES, TO_LETTERS
from models.formats.detect import InputFile, damaged, is_gzipped, open_decompressed

MAX_FASTA_BYTES = 100 * 10**9
MAX_CONTIGS = 5_000_000

_BLOCK_BYTES = 4096
_CHUNK_BYTES = 64 * _BLOCK_BYTES
_MAX_READ_BYTES = 1 << 30  # one system call returns under 2 GB
_INDEX_FILE = "reference.npz"
_UNPACKED_FILE = "reference.fa"
_LINE_END = re.compile(rb"[\r\n]")
_UNPRINTABLE = bytes([*range(33), *range(128, 256)])


@dataclass(frozen=True, eq=False)
class Reference:
    """Coordinates are 0-based and half-open. Positions beyond either end of a contig read as N."""

    name: str
    path: Path
    names: list[str]
    lengths: NDArray[np.int64]
    first_ranks: NDArray[np.int64]
    block_ranks: NDArray[np.int64]

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def origins(self) -> NDArray[np.int64]:
        """Each contig's start on one axis through the whole reference, then the axis's end.

        A gap of one keeps the end of a contig apart from the start of the next.
        """
        return np.concatenate([[0], np.cumsum(self.lengths + 1)])

    def length(self, chrom: str) -> int:
        return int(self.lengths[self.index_of[chrom]])

    def sequence(self, chrom: str, start: int = 0, end: int | None = None) -> bytes:
        """Upper-case A, C, G, T and N."""
        return self.as_written(chrom, start, end).translate(TO_LETTERS)

    def codes(self, chrom: str, start: int = 0, end: int | None = None) -> NDArray[np.uint8]:
        """0 to 4 for A, C, G, T and N."""
        return np.frombuffer(bytearray(self.as_written(chrom, start, end).translate(TO_CODES)), np.uint8)

    def as_written(self, chrom: str, start: int = 0, end: int | None = None) -> bytes:
        contig = self.index_of[chrom]
        length, first_rank = int(self.lengths[contig]), int(self.first_ranks[contig])
        start, end = int(start), length if end is None else int(end)
        low, high = max(start, 0), min(end, length)
        if low >= high:
            return b"N" * (end - start)
        return b"N" * (low - start) + self._read(first_rank + low, first_rank + high) + b"N" * (end - high)

    @cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read(self, start_rank: int, end_rank: int) -> bytes:
        first = int(self.block_ranks.searchsorted(start_rank, "right")) - 1
        start, end = first * _BLOCK_BYTES, int(self.block_ranks.searchsorted(end_rank)) * _BLOCK_BYTES
        pieces = (
            os.pread(self._descriptor, min(end - at, _MAX_READ_BYTES), at)
            for at in range(start, end, _MAX_READ_BYTES)
        )
        printable = b"".join(pieces).translate(None, _UNPRINTABLE)
        skipped = start_rank - int(self.block_ranks[first])
        return printable[skipped : skipped + end_rank - start_rank]


def build_reference(file: InputFile, folder: Path, max_bytes: int = MAX_FASTA_BYTES) -> Reference | None:
    """Write what `open_reference` needs into `folder`. None if the text is longer than `max_bytes`."""
    path = folder / _UNPACKED_FILE if is_gzipped(file.path) else file.path
    if path != file.path:
        _unpack(file, path, max_bytes + 1)
    if path.stat().st_size > max_bytes:
        return None
    reference = _without_repeats(_index(file.name, path))
    np.savez(
        folder / _INDEX_FILE,
        names=np.frombuffer("\n".join(reference.names).encode(), np.uint8),
        lengths=reference.lengths,
        first_ranks=reference.first_ranks,
        block_ranks=reference.block_ranks,
    )
    return reference


def open_reference(file: InputFile, folder: Path) -> Reference:
    path = folder / _UNPACKED_FILE if (folder / _UNPACKED_FILE).exists() else file.path
    with np.load(folder / _INDEX_FILE) as index:
        names = index["names"].tobytes().decode().split("\n")
        return Reference(file.name, path, names, index["lengths"], index["first_ranks"], index["block_ranks"])


def _unpack(file: InputFile, path: Path, max_bytes: int) -> None:
    try:
        with open_decompressed(file.path) as source, path.open("wb") as target:
            while target.tell() < max_bytes and (chunk := source.read(1 << 22)):
                target.write(chunk)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(file.name) from error


def _index(name: str, path: Path) -> Reference:
    names: list[str] = []
    header_ranks: list[int] = []
    first_ranks: list[int] = []
    block_ranks = [np.zeros(1, np.int64)]
    offset = rank = header_end = 0
    with path.open("rb") as stream, path.open("rb") as header_stream:
        while chunk := stream.read(_CHUNK_BYTES):
            printable = np.frombuffer(chunk.ljust(_CHUNK_BYTES), np.int8) > 32
            counted, header_rank = 0, rank
            while (at := chunk.find(b">", max(header_end - offset, 0))) >= 0:
                header = _read_header(header_stream, offset + at, name)
                header_end = offset + at + len(header)
                header_rank += int(np.count_nonzero(printable[counted:at]))
                counted = at
                names.append(b"".join(header[1:].split()[:1]).decode(errors="replace"))
                header_ranks.append(header_rank)
                first_ranks.append(header_rank + len(header.translate(None, _UNPRINTABLE)))
            if len(names) > MAX_CONTIGS:
                raise InputError(
                    f"{name} has more than {MAX_CONTIGS:,} contigs; give the reference, not reads."
                )
            per_word = np.bitwise_count(np.packbits(printable).view(np.uint64))
            block_ranks.append(rank + per_word.reshape(-1, _BLOCK_BYTES // 64).sum(1, np.int64).cumsum())
            offset, rank = offset + len(chunk), int(block_ranks[-1][-1])
    lengths = np.array([*header_ranks[1:], rank]) - np.array(first_ranks, np.int64)
    if not lengths.any():
        raise InputError(f"{name} holds no sequence; give the complete FASTA.")
    return Reference(name, path, names, lengths, np.array(first_ranks), np.concatenate(block_ranks))


def _read_header(stream: BinaryIO, offset: int, name: str) -> bytes:
    for size in (256, 1 << 20):
        stream.seek(offset)
        text = stream.read(size)
        if (end := _LINE_END.search(text)) or len(text) < size:
            return text[: end.start()] if end else text
    raise InputError(f"{name} has a header line of more than 1 MB; put each sequence on lines of its own.")


def _without_repeats(reference: Reference) -> Reference:
    """A contig that is listed twice with the same sequence is harmless."""
    if len(reference.index_of) == len(reference.names):
        return reference
    first_index: dict[str, int] = {}
    for index, name in enumerate(reference.names):
        first = first_index.setdefault(name, index)
        if first != index and _letters(reference, first) != _letters(reference, index):
            raise InputError(
                f"{reference.name} has two different contigs named '{name[:60]}'; rename or drop one."
            )
    kept = list(first_index.values())
    lengths, first_ranks = reference.lengths[kept], reference.first_ranks[kept]
    return Reference(
        reference.name, reference.path, list(first_index), lengths, first_ranks, reference.block_ranks
    )


def _letters(reference: Reference, contig: int) -> bytes:
    first_rank = int(reference.first_ranks[contig])
    return reference._read(first_rank, first_rank + int(reference.lengths[contig])).translate(TO_LETTERS)
