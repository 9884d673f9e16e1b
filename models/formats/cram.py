"""Decode a CRAM against the user's reference and no other.

htslib looks for a contig that its FASTA lacks in REF_PATH, which may name a server, and at the header's UR
path. So it gets a FASTA that lacks none: every contig of the header, with a stub where no read lies.

A CRAM stores differences from the reference, so reads decoded against a wrong one seem to match it.
Only checksums tell. htslib checks that of each slice, but a slice that mixes contigs has none.
"""

import gzip
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pysam

from models.errors import InputError
from models.formats.agreement import check_contigs
from models.formats.alignments import SKIPPED_FLAGS, open_alignments, read_records
from models.formats.contigs import match_contigs
from models.formats.detect import InputFile
from models.formats.reference import Reference

_PIECE_BASES = 1 << 24
_U_TO_T = bytes.maketrans(b"U", b"T")
# The contig number -2 in a container's header, as ITF-8, after the four bytes of the container's length.
_MIXED_CONTIGS = b"\xff\xff\xff\xff\x0e"


def decode_cram(file: InputFile, reference: Reference, folder: Path, decode: Callable[[Path], None]) -> None:
    """Call `decode` with the path of a FASTA that is safe to hand to samtools."""
    reach: dict[int, int] = {}
    used = set()
    with open_alignments(file.path, file.name) as cram:
        header = cram.references
        checksums = [line.get("M5", "").lower() for line in cram.header.to_dict().get("SQ", ())]
        for record in read_records(cram, file.name):
            used.add(record.reference_id)
            if not record.flag & SKIPPED_FLAGS:
                reach[record.reference_id] = max(reach.get(record.reference_id, 0), record.reference_end or 0)
    contig_of = match_contigs(header, reference.names)
    check_contigs(file.name, header, contig_of, reach, reference)
    chroms = [reference.names[own] if tid in used and own >= 0 else None for tid, own in enumerate(contig_of)]
    unchecked = [tid for tid in _contigs_in_mixed_slices(file, folder) if tid in reach and checksums[tid]]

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


def _contigs_in_mixed_slices(file: InputFile, folder: Path) -> set[int]:
    index = folder / "cram.crai"
    pysam.index(str(file.path), str(index))
    with gzip.open(index) as lines, file.path.open("rb") as cram:
        return {
            int(tid)
            for tid, _, _, container_offset, *_ in map(bytes.split, lines)
            if os.pread(cram.fileno(), len(_MIXED_CONTIGS), int(container_offset) + 4) == _MIXED_CONTIGS
        }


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
