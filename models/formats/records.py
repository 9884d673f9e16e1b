"""BAM records as raw bytes, a batch at a time. This is much faster than pysam's record objects."""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import deflate
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from models.errors import InputError
from models.formats.detect import damaged
from models.jit import kernel

# Small enough that a batch's decoded columns stay in the processor's cache.
BATCH_BYTES = 1 << 21

# The fixed part of a record, after its length (SAM specification, section 4.2).
CORE = np.dtype(
    [
        ("contig", "<i4"),
        ("start", "<i4"),
        ("name_length", "u1"),
        ("mapping_quality", "u1"),
        ("bin", "<u2"),
        ("operations", "<u2"),
        ("flag", "<u2"),
        ("length", "<i4"),
        ("mate", "V12"),
    ]
)
NO_QUALITY = 255
# The header of a block that follows one with data, whose size stands just before.
_BGZF_HEADER = re.compile(rb"(?<=.{4})(?<!\0{4})\x1f\x8b\x08\x04.{6}\x06\x00BC\x02\x00", re.DOTALL)
_MAX_BLOCK_BYTES, _READ_BYTES = 1 << 16, 1 << 20
_CORE_BYTES, _UNKNOWN_LETTER = CORE.itemsize, ord("?")


class _Piece(NamedTuple):
    """Part of an inflated block, and the virtual offset of its first byte."""

    offset: int
    data: memoryview


class Records(NamedTuple):
    """Record `i` is `data[starts[i]:ends[i]]`, from its `core` fields to the end of its tags.

    `offsets` are the records' virtual offsets in their file.
    """

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    core: np.ndarray
    offsets: np.ndarray

    def select(self, chosen: np.ndarray | slice) -> "Records":
        return Records(self.data, *(field[chosen] for field in self[1:]))

    @property
    def cigar_starts(self) -> np.ndarray:
        return self.starts + _CORE_BYTES + self.core["name_length"]

    @property
    def sequence_starts(self) -> np.ndarray:
        return self.cigar_starts + 4 * self.core["operations"].astype(np.int64)

    @property
    def quality_starts(self) -> np.ndarray:
        return self.sequence_starts + (self.core["length"] + 1) // 2

    @property
    def tag_starts(self) -> np.ndarray:
        return self.quality_starts + self.core["length"]

    @property
    def has_place(self) -> np.ndarray:
        return (self.core["contig"] >= 0) & (self.core["start"] >= 0) & (self.core["operations"] > 0)

    @property
    def has_qualities(self) -> np.ndarray:
        return self.data.take(self.quality_starts, mode="clip") != NO_QUALITY

    def names(self) -> list[str]:
        return split_names(self.packed_names())

    def packed_names(self) -> np.ndarray:
        """Each name and a zero byte. The format allows only ASCII; other bytes become question marks."""
        lengths = self.core["name_length"].astype(np.int64)
        text = np.zeros(lengths.sum(), np.uint8)
        _pack_names(self.data, self.starts + _CORE_BYTES, lengths, text)
        return text


def split_names(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\0")[:-1]


def join_records(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    shifts = np.cumsum([0, *(len(part.data) for part in parts)])
    return Records(
        np.concatenate([part.data for part in parts]),
        np.concatenate([part.starts + shift for part, shift in zip(parts, shifts, strict=False)]),
        np.concatenate([part.ends + shift for part, shift in zip(parts, shifts, strict=False)]),
        np.concatenate([part.core for part in parts]),
        np.concatenate([part.offsets for part in parts]),
    )


def read_records(
    path: Path, name: str, offset_ranges: Iterable[tuple[int, int]], batch_bytes: int = BATCH_BYTES
) -> Iterator[Records]:
    """The records in half-open ranges of virtual offsets, which start and end at records' borders."""
    pieces: list[_Piece] = []
    wanted_bytes = batch_bytes
    for piece in _inflate(path, name, offset_ranges):
        pieces.append(piece)
        wanted_bytes -= len(piece.data)
        if wanted_bytes <= 0:
            records, pieces = _split(pieces, name)
            wanted_bytes = max(batch_bytes, sum(len(piece.data) for piece in pieces))
            yield records
    records, pieces = _split(pieces, name)
    if any(piece.data for piece in pieces):
        raise damaged(name)
    yield records


def find_border(path: Path, name: str, near_byte: int) -> int | None:
    """The virtual offset of a record soon after that byte of the file, if one shows without an index.

    htslib starts a new block rather than split a record. So this looks for a block that whole records fill
    exactly. Whoever reads up to the border proves it, since `read_records` refuses to end within a record.
    """
    searched = _read(path, near_byte, _READ_BYTES)
    for header in _BGZF_HEADER.finditer(searched):
        offset = near_byte + header.start() << 16
        with suppress(InputError):
            records, rest = _split(
                [_Piece(offset, _inflate_block(searched[header.start() :], name)[0])], name
            )
            if len(records.core) and not rest and not records.data[records.cigar_starts - 1].any():
                return offset
    return None


def _split(pieces: Sequence[_Piece], name: str) -> tuple[Records, list[_Piece]]:
    """The whole records, and the pieces of the one that follows them."""
    data = np.frombuffer(bytearray().join(piece.data for piece in pieces), np.uint8)
    borders, sound = _record_borders(data)
    piece_starts = np.cumsum([0, *(len(piece.data) for piece in pieces)])
    # Like htslib, a border between blocks counts to the first that follows it, even an empty one.
    held_by = np.minimum(piece_starts.searchsorted(borders), piece_starts.searchsorted(borders, "right") - 1)
    within = borders - piece_starts[held_by]
    offsets = np.array([piece.offset for piece in pieces], np.int64)[held_by[:-1]] + within[:-1]
    starts = borders[:-1] + 4
    core = sliding_window_view(data, min(_CORE_BYTES, len(data)))[starts].ravel().view(CORE)
    records = Records(data, starts, borders[1:], core, offsets)
    if not sound or np.any(
        (records.tag_starts > records.ends) | (core["length"] < 0) | (core["name_length"] == 0)
    ):
        raise damaged(name)
    rest, skip = list(pieces[held_by[-1] :]), int(within[-1])
    if rest:
        rest[0] = _Piece(rest[0].offset + skip, rest[0].data[skip:])
    return records, rest


def _inflate(path: Path, name: str, offset_ranges: Iterable[tuple[int, int]]) -> Iterator[_Piece]:
    packed_at, packed = 0, memoryview(b"")
    inflated_at, block, block_bytes = -1, packed, 0
    for first, last in offset_ranges:
        at, skip = first >> 16, first & 0xFFFF
        while at << 16 | skip < last:
            if at != inflated_at:
                if not packed_at <= at <= packed_at + len(packed) - _MAX_BLOCK_BYTES:
                    packed_at, packed = (
                        at,
                        _read(path, at, min((last >> 16) - at, _READ_BYTES) + _MAX_BLOCK_BYTES),
                    )
                inflated_at, (block, block_bytes) = at, _inflate_block(packed[at - packed_at :], name)
            yield _Piece(at << 16 | skip, block[skip : last & 0xFFFF if at == last >> 16 else None])
            at, skip = at + block_bytes, 0


def _read(path: Path, at: int, size: int) -> memoryview:
    # The file is open only for the moment, because a sample may have more files than a process can hold open.
    with path.open("rb", buffering=0) as stream:
        return memoryview(os.pread(stream.fileno(), size, at))


def _inflate_block(packed: memoryview, name: str) -> tuple[memoryview, int]:
    """The content of the block that these bytes start with, and its size in the file."""
    try:
        block_bytes = struct.unpack_from("<H", packed, 16)[0] + 1
        (size,) = struct.unpack_from("<I", packed, block_bytes - 4)
        if size > _MAX_BLOCK_BYTES:
            raise damaged(name)
        return memoryview(deflate.gzip_decompress(packed[:block_bytes]) if size else b""), block_bytes
    except (struct.error, deflate.DeflateError, ValueError) as error:
        raise damaged(name) from error


@kernel()
def _pack_names(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, text: np.ndarray) -> None:
    at = 0
    for record in range(len(starts)):
        name, packed = data[starts[record] :], text[at:]
        for i in range(lengths[record] - 1):
            packed[i] = name[i] if 0 < name[i] < 128 else _UNKNOWN_LETTER
        at += lengths[record]


@kernel()
def _record_borders(data: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where each whole record's length field starts, and where the last one ends."""
    borders = np.empty(len(data) // _CORE_BYTES + 1, np.int64)
    borders[0] = at = count = 0
    while at + 4 <= len(data):
        size = data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24
        if size < _CORE_BYTES or size >= 1 << 29:
            return borders[: count + 1], False
        at += 4 + size
        if at > len(data):
            break
        count += 1
        borders[count] = at
    return borders[: count + 1], True
