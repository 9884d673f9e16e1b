"""From counts per group of features and bin of scores, to what one sample shows of each feature."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from models.stats.mixture import estimate_binned
from models.stats.sharing import Membership

# Likelihood ratios, spaced finely near 1, where the many reads that a feature has a small share of fall.
_NODE_STEP, _NODE_SCALE, _NODES_PER_SIDE = 0.1, 0.01, 83
NODE_RATIOS = np.exp(_NODE_SCALE * np.sinh(_NODE_STEP * np.arange(-_NODES_PER_SIDE, _NODES_PER_SIDE + 1)))
NOISE_FRACTIONS = np.linspace(0, 1, 51)

_EM_STEPS = 60
_PRIOR_READS, _DOUBTFUL_READS = 4.0, 4.0
# Reciprocal variances among features, of the new fraction and of the log abundance.
_FRACTION_PRIOR, _ABUNDANCE_PRIOR = 16.0, 0.25
_CELLS_PER_PASS = 1 << 19


@dataclass(frozen=True)
class Counts:
    """`reads[i]` reads of the group `groups[i]` fall in `bins[i]`. Sorted by group."""

    groups: np.ndarray
    bins: np.ndarray
    reads: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """An entry per feature. `histogram[feature]` counts reads by `NODE_RATIOS`, and `unshared_histogram`
    those that fit no other feature.

    Sharing reads costs information: `counted_reads` unshared reads would measure the abundance as well, and
    the histogram's log likelihood keeps the part `independence` of its curvature. Adding `tilt` times the new
    fraction then restores its slope at the joint estimate. `noise` is the variance that the classifier adds
    to one read's new fraction, at `NOISE_FRACTIONS`.
    """

    reads: np.ndarray
    counted_reads: np.ndarray
    called_reads: np.ndarray
    tail_reads: np.ndarray
    log_tail_sum: np.ndarray
    independence: np.ndarray
    tilt: np.ndarray
    histogram: np.ndarray
    unshared_histogram: np.ndarray
    noise: np.ndarray

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for field in fields(self):
            np.save(folder / field.name, getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> "Evidence":
        return cls(*(np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(cls)))


def gather_evidence(counts: Counts, ratios: np.ndarray, members: Membership, tails: np.ndarray) -> Evidence:
    """`ratios` are the bins' likelihood ratios. `tails` has each group's count and sum of log lengths."""
    group_reads = np.bincount(counts.groups, counts.reads, members.group_count)
    best_shares = members.shares(group_reads)

    def shared(per_group: np.ndarray) -> np.ndarray:
        return members.per_feature(best_shares * per_group[members.groups])

    reads = shared(group_reads)
    sizes = np.bincount(members.groups)[members.groups]
    # A few reads cannot show that a feature has no part in a group, so the likelihood leaves each some: the
    # more, the fewer of the features' reads tell them apart.
    all_reads, unshared_reads = (
        members.per_group(each[members.features])[members.groups] + 1
        for each in (reads, members.per_feature(group_reads[members.groups] * (sizes == 1)))
    )
    shares = reads[members.features] + _DOUBTFUL_READS / sizes * all_reads / unshared_reads
    shares /= members.per_group(shares)[members.groups]
    overall, information = _information_per_read(np.bincount(counts.bins, counts.reads, len(ratios)), ratios)
    fractions = np.full(members.feature_count, overall)
    if (shares < 1).any():
        fractions = _joint_fractions(counts, ratios, members, shares, group_reads, overall)
    own = shares * fractions[members.features]
    group_fractions = members.per_group(own)

    group_information = group_reads * np.interp(group_fractions, NOISE_FRACTIONS, information)
    if_others_known = members.per_feature(shares**2 * group_information[members.groups])
    independence = members.information(shares, group_information, _FRACTION_PRIOR) / (if_others_known + 1e-9)
    independence = np.clip(independence, 1e-6, 1)
    # At the joint estimate, the likelihood's slope balances the prior's.
    slope = _PRIOR_READS * (fractions - overall) / (fractions * (1 - fractions))
    others = np.maximum(group_fractions[members.groups] - own, 0)
    unshared, shared_histogram = (
        _histogram(counts, ratios, members, shares * kept, others) for kept in (sizes == 1, sizes > 1)
    )
    return Evidence(
        reads=reads,
        counted_reads=np.minimum(members.information(best_shares, group_reads, _ABUNDANCE_PRIOR), reads),
        called_reads=shared(
            np.bincount(counts.groups, counts.reads * (ratios > 1)[counts.bins], len(group_reads))
        ),
        tail_reads=shared(tails[0]),
        log_tail_sum=shared(tails[1]),
        independence=independence.astype(np.float32),
        tilt=((1 - independence) * slope).astype(np.float32),
        histogram=unshared + shared_histogram,
        unshared_histogram=unshared,
        noise=np.maximum(1 / information - NOISE_FRACTIONS * (1 - NOISE_FRACTIONS), 0),
    )


def _information_per_read(reads: np.ndarray, ratios: np.ndarray) -> tuple[float, np.ndarray]:
    """The sample's new fraction, and the Fisher information of an average read at `NOISE_FRACTIONS`."""
    overall = float(np.clip(np.nan_to_num(estimate_binned(reads, ratios, 1).value[0]), 0.01, 0.99))
    old = reads / reads.sum() / (1 + overall * (ratios - 1))
    information = (
        old * (ratios - 1) ** 2 / (1 + np.outer(NOISE_FRACTIONS.clip(0.01, 0.99), ratios - 1))
    ).sum(axis=1)
    return overall, information + 1e-9


def _joint_fractions(
    counts: Counts,
    ratios: np.ndarray,
    members: Membership,
    shares: np.ndarray,
    group_reads: np.ndarray,
    overall: float,
) -> np.ndarray:
    """The new fractions of all features together, by expectation-maximisation."""
    fractions = np.full(members.feature_count, overall)
    excess = (ratios - 1)[counts.bins].astype(np.float32)
    weighted = counts.reads * ratios[counts.bins].astype(np.float32)
    firsts = np.searchsorted(counts.groups, np.arange(members.group_count))
    sizes = np.diff(firsts, append=len(counts.groups))
    for _ in range(_EM_STEPS):
        own = shares * fractions[members.features]
        mixed = members.per_group(own).clip(1e-6, 1 - 1e-6)
        likelihoods = np.repeat(mixed.astype(np.float32), sizes)
        likelihoods *= excess
        likelihoods += 1
        group_new = mixed * np.add.reduceat(np.divide(weighted, likelihoods, out=likelihoods), firsts)
        new = members.per_feature(own * (group_new / mixed)[members.groups])
        old = members.per_feature(
            (shares - own) * ((group_reads - group_new).clip(0) / (1 - mixed))[members.groups]
        )
        fractions = (new + _PRIOR_READS * overall) / (new + old + _PRIOR_READS)
    return fractions


def _histogram(
    counts: Counts, ratios: np.ndarray, members: Membership, shares: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """A shared read counts whole for each feature, at the ratio that it has when the others are held fixed.

    `others` is what they add to the group's new fraction.
    """
    histogram = np.zeros((members.feature_count, len(NODE_RATIOS)), np.float32)
    borders = np.searchsorted(counts.groups, np.arange(members.group_count + 1))
    entries = np.flatnonzero(shares > 1e-4)
    entries = entries[np.argsort(members.features[entries], kind="stable")]
    ends = np.cumsum(np.diff(borders)[members.groups[entries]])
    for chosen in (
        np.split(entries, np.flatnonzero(np.diff(ends // _CELLS_PER_PASS)) + 1) if len(entries) else ()
    ):
        sizes = np.diff(borders)[members.groups[chosen]]
        entry = np.repeat(chosen, sizes)
        cells = np.arange(len(entry)) + np.repeat(
            borders[members.groups[chosen]] - np.cumsum(sizes) + sizes, sizes
        )
        excess = ratios[counts.bins[cells]] - 1
        log_ratios = np.log((1 + shares[entry] * excess / (1 + others[entry] * excess)).clip(1e-12))
        place = (np.arcsinh(log_ratios / _NODE_SCALE) / _NODE_STEP + _NODES_PER_SIDE).clip(
            0, len(NODE_RATIOS) - 1.001
        )
        first, last = members.features[chosen[[0, -1]]]
        block = histogram[first : last + 1].reshape(-1)
        below = (members.features[entry] - first) * len(NODE_RATIOS) + place.astype(np.int64)
        upper = (counts.reads[cells] * (place % 1)).astype(np.float32)
        np.add.at(block, below, counts.reads[cells] - upper)
        np.add.at(block, below + 1, upper)
    return histogram
