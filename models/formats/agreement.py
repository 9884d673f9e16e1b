"""Whether alignments belong to a reference."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pysam

from models.errors import InputError
from models.formats.contigs import list_names
from models.formats.reference import Reference

# Nanopore reads match at over 80% of their aligned bases, and unrelated sequence at about 25%.
_MIN_IDENTITY = 0.6
_MIN_COMPARED_BASES = 20
_MAX_COMPARED_BASES = 300
_MAX_STRANGER_SHARE = 0.1
_MIN_STRANGERS_ON_CONTIG = 3
_ALIGNED = (pysam.CMATCH, pysam.CEQUAL, pysam.CDIFF)
_REMEDY = "give the FASTA that the reads were aligned to"


def check_contigs(
    name: str, header: Sequence[str], contig_of: Sequence[int], reach: Mapping[int, int], reference: Reference
) -> None:
    """`reach` is the furthest end of a read on each contig of the header that has reads."""
    missing = [header[tid] for tid in reach if contig_of[tid] < 0]
    if missing:
        raise InputError(
            f"{name} has reads on contigs that are missing from {reference.name}: {list_names(missing)} "
            f"(it has {list_names(reference.names)}); {_REMEDY}."
        )
    for tid, end in reach.items():
        length = reference.lengths[contig_of[tid]]
        if end > length:
            raise InputError(
                f"{name} has reads up to position {end:,} of {header[tid]}, which has only {length:,} "
                f"bases in {reference.name}: that reference is truncated or does not match; {_REMEDY}."
            )


def check_bases(
    name: str, records: Iterable[pysam.AlignedSegment], contig_of: Sequence[int], reference: Reference
) -> None:
    """Refuse if many of these primary records, or most of those on one contig, are unlike the reference."""
    compared: Counter[str] = Counter()
    strangers: Counter[str] = Counter()
    for record in records:
        chrom = reference.names[contig_of[record.reference_id]]
        identity = _identity(record, chrom, reference)
        if identity is not None:
            compared[chrom] += 1
            strangers[chrom] += identity < _MIN_IDENTITY
    plainly = strangers.total() > _MAX_STRANGER_SHARE * compared.total() and (
        strangers.total() > 1 or compared.total() == 1
    )
    wrong = [
        chrom
        for chrom, count in strangers.most_common()
        if count and (plainly or count >= max(_MIN_STRANGERS_ON_CONTIG, compared[chrom] / 2))
    ]
    if wrong:
        raise InputError(
            f"The reads of {name} do not match the reference {reference.name} on {list_names(wrong)}; "
            f"{_REMEDY}."
        )


def _identity(record: pysam.AlignedSegment, chrom: str, reference: Reference) -> float | None:
    """Over the last aligned bases: a wrong reference is most often one that has shifted along the way."""
    sequence = str(record.query_sequence).encode()
    query_end, reference_end = record.query_alignment_end, record.reference_end or 0
    calls, spans, bases = [], [], 0
    for operation, length in reversed(record.cigartuples or ()):
        if operation in _ALIGNED:
            taken = min(length, _MAX_COMPARED_BASES - bases)
            calls.append(sequence[query_end - taken : query_end])
            spans.append((reference_end - taken, reference_end))
            if (bases := bases + taken) == _MAX_COMPARED_BASES:
                break
        query_end -= length * (operation in _ALIGNED or operation == pysam.CINS)
        reference_end -= length * (operation in _ALIGNED or operation in (pysam.CDEL, pysam.CREF_SKIP))
    called = np.frombuffer(b"".join(calls), np.uint8)
    if not bases or len(called) != bases:
        return None
    origin = spans[-1][0]
    spanned = reference.sequence(chrom, origin, spans[0][1])
    expected = np.frombuffer(
        b"".join(spanned[start - origin : end - origin] for start, end in spans), np.uint8
    )
    known = (expected != ord("N")) & (called != ord("N"))
    if known.sum() < _MIN_COMPARED_BASES:
        return None
    return float(((called == expected) | (called == ord("=")))[known].mean())
