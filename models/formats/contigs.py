"""Match contig names across the UCSC (chr1, chrM) and Ensembl (1, MT) conventions."""

from collections.abc import Sequence


def contig_key(name: str) -> str:
    """The same for every spelling of a contig."""
    bare = name[3:] if name[:3].lower() == "chr" else name
    return "MT" if bare.upper() in ("M", "MT") else bare


def match_contigs(names: Sequence[str], reference_names: Sequence[str]) -> list[int]:
    """Each name's index in `reference_names`, or -1. Exact names win, and no contig is matched twice."""
    unclaimed = {name: index for index, name in enumerate(reference_names)}
    matches = [unclaimed.pop(name, -1) for name in names]
    if -1 not in matches:
        return matches
    by_key: dict[str, int] = {}
    for name, index in unclaimed.items():
        key = contig_key(name)
        by_key[key] = -1 if key in by_key else index
    return [
        by_key.pop(contig_key(name), -1) if match < 0 else match
        for name, match in zip(names, matches, strict=True)
    ]


def list_names(names: Sequence[str], shown: int = 3) -> str:
    """A few names, for a message."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(name[:60] for name in names[:shown]) + more
