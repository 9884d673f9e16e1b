"""Write modification calls as a BAM record's MM, ML and MN tags (SAMtags, section 1.7)."""

from array import array
from collections.abc import Mapping

import pysam

from models.formats.modification_declarations import Modification


def set_modification_tags(
    record: pysam.AlignedSegment, modification: Modification, probabilities: Mapping[int, float]
) -> None:
    """`probabilities` is keyed by index in SEQ, and replaces the record's earlier calls.

    A call is listed under the base that the read shows, so one that is miscalled keeps its probability.
    """
    sequence = str(record.get_forward_sequence())
    last = len(sequence) - 1
    calls = sorted((last - index if record.is_reverse else index, p) for index, p in probabilities.items())
    groups, values = [], array("B")
    for base in sorted({modification.base, *(sequence[index] for index, _ in calls)} & set("ACGT")):
        group, counted_to = f"{base}+{modification.code}?", 0
        for index, probability in calls:
            if sequence[index] == base:
                group += f",{sequence.count(base, counted_to, index)}"
                values.append(min(int(probability * 256), 255))
                counted_to = index + 1
        groups.append(f"{group};")
    for tag in ("Mm", "Ml"):
        record.set_tag(tag, None)
    record.set_tag("MM", "".join(groups))
    record.set_tag("ML", values)
    record.set_tag("MN", len(sequence))
