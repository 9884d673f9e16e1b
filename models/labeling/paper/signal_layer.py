"""The signal layer: a read's mean current per group of 5-mers and per 5-mer, rescaled to a level table.

Sequences run in the order of the signal, 3' to 5'. Names follow the authors', with T for U.
"""

from functools import cache

import numpy as np

from models.labeling.kmers import KMER_BASES, KMER_COUNT, kmer_numbers, places_of, spell

LETTERS = "ACGT"


@cache
def _groups(target: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Each group's name, its 5-mers, and whether it anchors the rescaling."""
    t = LETTERS[target]
    at = places_of(target)
    has = at.any(1)

    def only_within(first: int, end: int) -> np.ndarray:
        return has & (at[:, first:end].sum(1) == at.sum(1))

    groups = {
        f"five.mers.{t}.centered": at[:, 2],
        f"five.mers.{t}.containing": has,
        f"five.mers.non.{t}.containing": ~has,
        f"five.mers.non.{t}.centered": has & ~at[:, 2],
        f"five.mers.{t}.leading": only_within(0, 2),
        f"five.mers.{t}.lagging": only_within(3, 5),
        f"five.mers.{t}.centered.leading": only_within(0, 3),
        f"five.mers.{t}.centered.lagging": only_within(2, 5),
    }
    holdings = {f".{t}.containing": has, f".non.{t}.containing": ~has}
    for suffix, holding in holdings.items():
        for base in sorted({0, 1, 2, 3} - {target}):
            groups[f"five.mers.{LETTERS[base]}.centered{suffix}"] = holding & (KMER_BASES[:, 2] == base)
    centres = np.arange(KMER_COUNT) // 4 % 64
    for suffix, holding in {"": np.ones(KMER_COUNT, bool), **holdings}.items():
        for centre, name in enumerate(spell(3, LETTERS)):
            if (members := holding & (centres == centre)).any():
                groups[name + suffix] = members
    anchors = [f"non.{t}.containing" in name or (len(name) == 3 and t not in name) for name in groups]
    return list(groups), np.array(list(groups.values()), np.float64), np.array(anchors)


def signal_names(target: int) -> list[str]:
    kmers = spell(5, LETTERS)
    blocks = {"group": _groups(target)[0], "kmer": kmers, "kmer_stay": kmers}
    return [f"{block}:{name}" for block, names in blocks.items() for name in names]


def signal_features(
    called: np.ndarray, levels_pa: np.ndarray, stays: np.ndarray, table_pa: np.ndarray, target: int
) -> np.ndarray:
    """`levels_pa` and `stays` (blocks without a move) go with the called bases. NaN is a missing value."""
    numbers = kmer_numbers(called)
    known = (numbers >= 0) & ~np.isnan(levels_pa)
    numbers, levels_pa, stays = numbers[known], levels_pa[known], stays[known]
    counts, sums, stay_counts, stay_sums = (
        np.bincount(numbers, weights, KMER_COUNT) for weights in (None, levels_pa, stays, stays * levels_pa)
    )
    _, members, group_anchors = _groups(target)
    kmer_anchors = places_of(target).sum(1) == 0
    group_table = members @ table_pa / members.sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.concatenate(
            [
                rescaled(members @ sums / (members @ counts), group_table, group_anchors),
                rescaled(sums / counts, table_pa, kmer_anchors),
                rescaled(stay_sums / stay_counts, table_pa, kmer_anchors),
            ]
        )


def rescaled(observed: np.ndarray, expected: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Shifted and scaled so that the anchors have the mean and SD that they are expected to."""
    seen = anchors & ~np.isnan(observed)
    if seen.sum() < 2:
        return np.full_like(observed, np.nan)
    scale = expected[seen].std() / observed[seen].std()
    return (observed - observed[seen].mean()) * scale + expected[seen].mean()
