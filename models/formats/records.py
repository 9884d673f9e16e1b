"""BAM records as raw bytes, a batch at a time. This is much faster than pysam's record objects."""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import deflate
import numpy as np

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
_BGZF_HEADER_BYTES = 18
_CORE_BYTES = CORE.itemsize


class Records(NamedTuple):
    """Record `i` is `data[starts[i]:ends[i]]`, from its `core` fields to the end of its tags."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    core: np.ndarray

    def select(self, chosen: np.ndarray | slice) -> "Records":
        return Records(self.data, self.starts[chosen], self.ends[chosen], self.core[chosen])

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

    def names(self) -> list[str]:
        return split_names(self.packed_names())

    def packed_names(self) -> np.ndarray:
        """Each name and a zero byte. The format allows only ASCII; other bytes become question marks."""
        lengths = self.core["name_length"].astype(np.int64)
        ends = np.cumsum(lengths)
        text = self.data[np.repeat(self.cigar_starts - ends, lengths) + np.arange(lengths.sum())]
        text[(text == 0) | (text > 127)] = ord("?")
        text[ends - 1] = 0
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
    )


def read_records(
    path: Path, name: str, offset_ranges: Iterable[tuple[int, int]], batch_bytes: int = BATCH_BYTES
) -> Iterator[Records]:
    """The records in half-open ranges of virtual offsets, which start and end at records' borders."""
    pieces: list[bytes | bytearray] = []
    wanted_bytes = batch_bytes
    for piece in _inflate(path, name, offset_ranges):
        pieces.append(piece)
        wanted_bytes -= len(piece)
        if wanted_bytes <= 0:
            records, rest = _split(pieces, name)
            pieces, wanted_bytes = [rest], max(batch_bytes, len(rest))
            yield records
    records, rest = _split(pieces, name)
    if rest:
        raise damaged(name)
    yield records


def _split(pieces: Sequence[bytes | bytearray], name: str) -> tuple[Records, bytes]:
    data = np.frombuffer(bytearray().join(pieces), np.uint8)
    borders, sound = _record_borders(data)
    starts = borders[:-1] + 4
    records = Records(
        data, starts, borders[1:], data[starts[:, None] + np.arange(_CORE_BYTES)].view(CORE).ravel()
    )
    if not sound or np.any(
        (records.tag_starts > records.ends)
        | (records.core["length"] < 0)
        | (records.core["name_length"] == 0)
    ):
        raise damaged(name)
    return records, data[borders[-1] :].tobytes()


def _inflate(path: Path, name: str, offset_ranges: Iterable[tuple[int, int]]) -> Iterator[bytearray]:
    inflated_at, block, block_bytes = -1, bytearray(), 0
    for first, last in offset_ranges:
        at, skip = first >> 16, first & 0xFFFF
        while at << 16 | skip < last:
            if at != inflated_at:
                inflated_at, (block, block_bytes) = at, _inflate_block(path, name, at)
            yield block[skip : last & 0xFFFF if at == last >> 16 else None]
            at, skip = at + block_bytes, 0


def _inflate_block(path: Path, name: str, at: int) -> tuple[bytearray, int]:
    # The file is open only for the moment, because a sample may have more files than a process can hold open.
    try:
        with path.open("rb", buffering=0) as stream:
            header = os.pread(stream.fileno(), _BGZF_HEADER_BYTES, at)
            block_bytes = struct.unpack_from("<H", header, 16)[0] + 1
            block = os.pread(stream.fileno(), block_bytes, at)
        (size,) = struct.unpack_from("<I", block, block_bytes - 4)
        if size > 1 << 16:
            raise damaged(name)
        return deflate.gzip_decompress(block) if size else bytearray(), block_bytes
    except (struct.error, deflate.DeflateError, ValueError) as error:
        raise damaged(name) from error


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
