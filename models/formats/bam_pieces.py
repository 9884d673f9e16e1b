"""One sorted, indexed BAM from the tagged records that shards write."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import pysam

from models.formats.alignments import quiet_htslib

_SORT_MEMORY = "256M"


def as_tag_text(text: str) -> str:
    """A tag holds only printable ASCII."""
    return ascii(text)[1:-1]


def write_piece(
    folder: Path,
    file_number: int,
    header: pysam.AlignmentHeader,
    records: Iterable[pysam.AlignedSegment],
    group: str | None,
) -> None:
    """The records come from one input file. Where samples share the result, each becomes a read `group`."""
    lines = header.to_dict()
    lines["HD"] = {"VN": "1.6", "SO": "coordinate"}
    if group := group and as_tag_text(group):
        lines["RG"] = [{"ID": group, "SM": group}]
    path = folder / f"piece-{file_number:06}.bam"
    with pysam.AlignmentFile(str(path), "wb", header=lines, format_options=["level=1"]) as bam:
        for record in records:
            record.set_tag("mv", None)  # most of a record's bytes, and of no use without the signal
            if group:
                record.set_tag("RG", group)
            bam.write(record)


def find_pieces(folders: Sequence[Path]) -> list[Path]:
    return sorted(
        (piece for folder in folders for piece in folder.glob("piece-*.bam")), key=lambda path: path.name
    )


def join_pieces(pieces: Sequence[Path], scratch: Path, path: Path, index_path: Path) -> None:
    files = list(_by_file(pieces, scratch))
    with quiet_htslib():
        if len(files) == 1 and _index(files[0], index_path):
            files[0].replace(path)
            return
        # Files may order their contigs differently, which a merge does not mend.
        merged = scratch / "merged.bam"
        pysam.merge("--no-PG", "-c", "-p", "-l", "1", "-o", str(merged), *map(str, files), catch_stdout=False)
        pysam.sort("--no-PG", "-l", "1", "-m", _SORT_MEMORY, "-o", str(path), str(merged), catch_stdout=False)
        pysam.index("-c", "-o", str(index_path), str(path))
    for file in (merged, *files):
        file.unlink()


def _by_file(pieces: Sequence[Path], scratch: Path) -> Iterator[Path]:
    for name, own in groupby(pieces, lambda piece: piece.name):
        pysam.cat("--no-PG", "-o", str(scratch / name), *map(str, own), catch_stdout=False)
        yield scratch / name


def _index(path: Path, index_path: Path) -> bool:
    """Fails on records out of order, and costs far less than sorting those in order."""
    try:
        pysam.index("-c", "-o", str(index_path), str(path))
    except pysam.SamtoolsError:
        return False
    return True
