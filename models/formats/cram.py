"""Decode a CRAM against the user's reference and no other.

htslib looks for a contig that its FASTA lacks in REF_PATH, which may name a server, and at the header's UR
path. So it gets a FASTA that lacks none: every contig of the header, with a stub where no read lies.

A CRAM stores differences from the reference, so reads decoded against a wrong one seem to match it.
Only checksums tell. htslib checks that of each slice, but a slice that mixes contigs has none.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import BinaryIO

import pysam

from models.errors import InputError
from models.formats.agreement import check_contigs
from models.formats.alignments import SKIPPED_FLAGS, open_alignments, read_records
from models.formats.contigs import match_contigs
from models.formats.detect import InputFile
from models.formats.reference import Reference

_PIECE_BASES = 1 << 24
_U_TO_T = bytes.maketrans(b"U", b"T")
_FILE_DEFINITION_BYTES = 26
_MIXED_CONTIGS = 0x0FFFFFFF0E  # the contig number -2, as `_read_integer` returns it


def decode_cram(file: InputFile, reference: Reference, folder: Path, decode: Callable[[Path], None]) -> None:
    """Call `decode` with the path of a FASTA that is safe to hand to samtools."""
    reach: dict[int, int] = {}
    used, unchecked = set(), set()
    with open_alignments(file.path, file.name) as cram:
        header = cram.references
        checksums = [line.get("M5", "").lower() for line in cram.header.to_dict().get("SQ", ())]
        for record, mixed in zip(read_records(cram, file.name), _in_mixed_slice(file.path), strict=False):
            used.add(record.reference_id)
            if not record.flag & SKIPPED_FLAGS and record.reference_id >= 0:
                reach[record.reference_id] = max(reach.get(record.reference_id, 0), record.reference_end or 0)
                if mixed and checksums[record.reference_id]:
                    unchecked.add(record.reference_id)
    contig_of = match_contigs(header, reference.names)
    check_contigs(file.name, header, contig_of, reach, reference)
    chroms = [reference.names[own] if tid in used and own >= 0 else None for tid, own in enumerate(contig_of)]

    fasta = folder / "cram.fa"
    # Checksums tell U from T, and either may have been in the FASTA that encoded the file.
    for translation in (_U_TO_T, None):
        if all(_md5(_pieces(reference, chroms[tid], translation)) == checksums[tid] for tid in unchecked):
            with fasta.open("wb") as sequences, (folder / "cram.fa.fai").open("w") as index:
                for name, chrom in zip(header, chroms, strict=True):
                    sequences.write(f">{name}\n".encode())
                    offset = sequences.tell()
                    length = sum(map(sequences.write, _pieces(reference, chrom, translation)))
                    sequences.write(b"\n")
                    index.write(f"{name}\t{length}\t{offset}\t{length}\t{length + 1}\n")
            try:
                return decode(fasta)
            except pysam.SamtoolsError:
                continue
            finally:
                fasta.unlink()
    raise InputError(
        f"{file.name} does not match the reference {reference.name}, or is damaged; give the whole FASTA "
        "that the CRAM was written with."
    )


def _in_mixed_slice(path: Path) -> Iterator[bool]:
    """For each record in turn, from the containers' headers (CRAM 3 specification, section 7)."""
    with path.open("rb") as cram:
        checksum_bytes = 4 if cram.read(_FILE_DEFINITION_BYTES)[4] >= 3 else 0
        while body_bytes := int.from_bytes(cram.read(4), "little"):
            contig, _, _, records = (_read_integer(cram, 4) for _ in range(4))
            for most_extra_bytes in (8, 8, 4):  # record counter, bases, blocks
                _read_integer(cram, most_extra_bytes)
            for _ in range(min(_read_integer(cram, 4), body_bytes)):  # landmarks
                _read_integer(cram, 4)
            cram.seek(checksum_bytes + body_bytes, os.SEEK_CUR)
            yield from repeat(contig == _MIXED_CONTIGS, records)


def _read_integer(cram: BinaryIO, most_extra_bytes: int) -> int:
    """ITF-8 or LTF-8: the leading ones count the further bytes. Exact below 2**28."""
    first = int.from_bytes(cram.read(1))
    extra = min(8 - (first ^ 0xFF).bit_length(), most_extra_bytes)
    return int.from_bytes(bytes([first & 0xFF >> extra]) + cram.read(extra))


def _pieces(reference: Reference, chrom: str | None, translation: bytes | None) -> Iterator[bytes]:
    if chrom is None or not (length := reference.length(chrom)):
        yield b"N"
        return
    for start in range(0, length, _PIECE_BASES):
        yield (
            reference.as_written(chrom, start, min(start + _PIECE_BASES, length))
            .upper()
            .translate(translation)
        )


def _md5(pieces: Iterator[bytes]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
