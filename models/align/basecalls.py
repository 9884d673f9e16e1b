"""Basecalls from FASTQ, BAM, SAM and FAST5, as unaligned records that keep the basecaller's tags."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pysam

from models.errors import InputError
from models.formats.alignments import no_reads, open_alignments, read_records
from models.formats.detect import Format, InputFile, damaged
from models.formats.folders import BUNDLES, list_members
from models.formats.lines import read_line_chunks

# A run folder can hold the same reads in several of these; the first that it has is used.
_PREFERENCE: tuple[Format, ...] = ("bam", "fastq", "fast5", "pod5", "blow5")
_ALIGNER_TAGS = (
    "NM",
    "MD",
    "SA",
    "AS",
    "XS",
    "ms",
    "nn",
    "tp",
    "cm",
    "s1",
    "s2",
    "de",
    "dv",
    "rl",
    "cs",
    "zd",
)
_SAM_TAG = re.compile(r"[A-Za-z][A-Za-z0-9]:[AifZHB]:")


def require_basecalls(file: InputFile, bases: int) -> None:
    if not bases:
        raise _not_basecalled(file) if file.format == "fast5" else no_reads(file.name)


def _not_basecalled(file: InputFile) -> InputError:
    from models.signal.chemistry import dorado_command

    return InputError(
        f"{file.name} holds signal but no basecalls, and epipore does not basecall; give the BAM that this "
        f"writes: {dorado_command(file)}"
    )


def basecall_files(file: InputFile, scratch: Path) -> Sequence[InputFile]:
    if file.format not in BUNDLES:
        return [file]
    members = list_members(file, scratch, _PREFERENCE)
    best = min((member.format for member in members), key=_PREFERENCE.index)
    return [member for member in members if member.format == best]


def header_lines(file: InputFile) -> dict[str, list[dict[str, Any]]]:
    """The read groups and programs, which name the basecaller and its model."""
    if file.format not in ("bam", "sam"):
        return {}
    with open_alignments(file.path, file.name) as source:
        header = source.header.to_dict()
    return {kind: header.get(kind, []) for kind in ("RG", "PG")}


def read_unaligned(file: InputFile, header: pysam.AlignmentHeader) -> Iterator[pysam.AlignedSegment]:
    """A record per read, as it was sequenced. A read with no basecall has no sequence."""
    if file.format in ("pod5", "blow5"):
        raise _not_basecalled(file)
    if file.format in ("bam", "sam"):
        return _from_bam(file)
    return _from_fastq(file, header) if file.format == "fastq" else _from_fast5(file, header)


def _from_bam(file: InputFile) -> Iterator[pysam.AlignedSegment]:
    with open_alignments(file.path, file.name) as source:
        for record in read_records(source, file.name):
            if record.is_secondary or record.is_supplementary:  # further alignments of a read
                continue
            if record.is_reverse:
                flip(record)
            record.flag = pysam.FUNMAP | record.flag & pysam.FQCFAIL
            record.reference_id = record.reference_start = -1
            record.next_reference_id = record.next_reference_start = -1
            record.mapping_quality, record.cigartuples = 0, None
            _drop_aligner_tags(record)
            yield record


def _drop_aligner_tags(record: pysam.AlignedSegment) -> None:
    for tag in _ALIGNER_TAGS:
        record.set_tag(tag, None)
    if record.has_tag("ts") and isinstance(record.get_tag("ts"), str):  # minimap2's strand, not Dorado's trim
        record.set_tag("ts", None)


def flip(record: pysam.AlignedSegment) -> None:
    """Turn a reverse record's bases and qualities back into the order in which they were called."""
    sequence, qualities = record.get_forward_sequence(), record.get_forward_qualities()
    record.query_sequence = sequence
    record.query_qualities = qualities


def _from_fastq(file: InputFile, header: pysam.AlignmentHeader) -> Iterator[pysam.AlignedSegment]:
    lines = (
        line for chunk in read_line_chunks(file) for line in chunk.decode(errors="replace").split("\n")[:-1]
    )
    for title in filter(str.strip, lines):
        sequence, plus, qualities = (next(lines, "").strip() for _ in range(3))
        if title[0] != "@" or plus[:1] != "+" or len(sequence) != len(qualities):
            raise InputError(
                f"{file.name} is truncated or damaged at the read '{title[:60]}'; copy it again from "
                "its source."
            )
        name, *comment = re.split(r"\t| (?=\w\w:[AifZHB]:)", title[1:].strip())
        tags = filter(_SAM_TAG.match, comment)  # as Dorado and `samtools fastq -T` write them
        record = _record(file, header, name.partition(" ")[0], sequence, qualities, list(tags))
        _drop_aligner_tags(record)
        yield record


def _from_fast5(file: InputFile, header: pysam.AlignmentHeader) -> Iterator[pysam.AlignedSegment]:
    from models.formats.fast5 import read_basecalls

    for read_id, call in read_basecalls(file):
        record = _record(file, header, read_id, *((call.sequence, call.qualities) if call else ("", "")), [])
        for tag, value in call.moves.tags() if call and call.moves else ():
            record.set_tag(tag, value)
        yield record


def _record(
    file: InputFile, header: pysam.AlignmentHeader, name: str, sequence: str, qualities: str, tags: list[str]
) -> pysam.AlignedSegment:
    bases = sequence.upper().replace("U", "T")
    fields = [name or "*", "4\t*\t0\t0\t*\t*\t0\t0", bases or "*", qualities or "*", *tags]
    try:
        return pysam.AlignedSegment.fromstring("\t".join(fields), header)
    except ValueError as error:
        raise damaged(f"The read '{name[:60]}' of {file.name}") from error
