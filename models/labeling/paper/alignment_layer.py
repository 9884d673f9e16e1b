"""The alignment layer: miscalls by base, near the target base and by 3-mer, with the paper's tests."""

import math

import numpy as np
from scipy.special import bdtrc, gammaln, ndtr

from models.labeling.kmers import DELETED, KMER_BASES, KMER_COUNT, kmer_numbers, spell
from models.labeling.paper.signal_layer import LETTERS

# The authors' rates in unlabelled reads: substitutions, then with deletions.
_BACKGROUND_AT_TARGET = (0.04324, 0.12687)
_BACKGROUND_NEAR_TARGET = (0.03475, 0.10177)
_CENTRES = np.arange(KMER_COUNT) // 4 % 64
_TRIPLETS = spell(3, LETTERS)


def alignment_features(reference: np.ndarray, called: np.ndarray, target: int) -> dict[str, float]:
    """From the codes of each alignment column, without insertions, clips and introns."""
    t = LETTERS[target]
    pairs = np.bincount(reference * (DELETED + 1) + called, minlength=30).reshape(5, -1).tolist()
    deleted = called == DELETED
    substituted = (called != reference) & ~deleted
    features: dict[str, float] = {"Length": len(reference)}
    for base, name in enumerate(LETTERS):
        others = [other for other in range(4) if other != base]
        to_any = f"{name}to{_others(name)}"
        total, substitutions = sum(pairs[base]), sum(pairs[base][other] for other in others)
        features |= {name: total, f"{name}to-": pairs[base][DELETED]}
        features |= {f"{name}to{LETTERS[other]}": pairs[base][other] for other in others}
        for key, count in ((to_any, substitutions), (f"{to_any}-", substitutions + pairs[base][DELETED])):
            features |= {key: count, f"estimate.{key}": _share(count, total)}
    features[f"estimate.{t}to-"] = _share(pairs[target][DELETED], sum(pairs[target]))

    at_target = reference == target
    near_target = np.convolve(at_target, np.ones(5))[2:-2] > 0
    regions = {"": at_target | True, f".{t}.containing": near_target, f".non.{t}.containing": ~near_target}
    for kind, (miscalled, gap) in enumerate([(substituted, ""), (substituted | deleted, ".-")]):
        for name, region in regions.items():
            features[f"estimate.mismatches{name}{gap}"] = _share(miscalled[region].sum(), region.sum())
        at_name = f"{t}to{_others(t)}{gap[1:]}"
        features |= _tests(at_name, miscalled, at_target, _BACKGROUND_AT_TARGET[kind])
        features |= _tests(f"{t}.containing{gap}", miscalled, near_target, _BACKGROUND_NEAR_TARGET[kind])
    features |= _triplet_rates(called, substituted, target)
    return {f"align:{name}": value for name, value in features.items()}


def _others(base: str) -> str:
    return "ATCG".replace(base, "")


def _share(count: float, total: float) -> float:
    return count / total if total else math.nan


def _tests(name: str, miscalled: np.ndarray, region: np.ndarray, background: float) -> dict[str, float]:
    """One-sided P-values that the region has too many miscalls."""
    count, size = int(miscalled[region].sum()), int(region.sum())
    excess = count - size * background
    corrected = math.copysign(max(abs(excess) - 0.5, 0), excess)
    all_miscalls, length = int(miscalled.sum()), len(region)
    as_many = np.arange(count, min(size, all_miscalls) + 1)
    ways = _log_choose(size, as_many) + _log_choose(length - size, all_miscalls - as_many)
    return {
        f"binom.test.{name}": bdtrc(count - 1, size, background) if count else 1.0,
        f"prop.test.{name}": ndtr(-_share(corrected, math.sqrt(size * background * (1 - background)))),
        f"fisher.test.{name}": np.exp(ways - _log_choose(length, all_miscalls)).sum(),
    }


def _log_choose(total: int, chosen: np.ndarray | int) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def _triplet_rates(called: np.ndarray, substituted: np.ndarray, target: int) -> dict[str, float]:
    """Unlike the authors' code, this counts every occurrence of a 5-mer, so rates do not fall with length."""
    t = LETTERS[target]
    numbers = kmer_numbers(called)
    mismatched = np.convolve(substituted, np.ones(5))[2:-2][numbers >= 0] > 0
    numbers = numbers[numbers >= 0]
    cells = _CENTRES[numbers] + 64 * (KMER_BASES[numbers] != target).all(1)
    with np.errstate(invalid="ignore"):
        rates = (np.bincount(cells, mismatched, 128) / np.bincount(cells, minlength=128)).tolist()
    with_target = {f"{name}.{t}.containing": rates[cell] for cell, name in enumerate(_TRIPLETS)}
    return with_target | {
        f"{name}.non.{t}.containing": rates[64 + cell] for cell, name in enumerate(_TRIPLETS) if t not in name
    }
