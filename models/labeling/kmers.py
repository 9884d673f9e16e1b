"""Bases as the codes A0 C1 G2 U3 N4, and k-mers as numbers in base four."""

from itertools import product

import numpy as np

BASES = "ACGU"
UNKNOWN = 4
DELETED = 5
KMER_COUNT = 4**5

# A row of five codes for each 5-mer, in the order of their numbers.
KMER_BASES = np.array(list(product(range(4), repeat=5)), np.uint8)


def places_of(base: int) -> np.ndarray:
    """For each 5-mer, which of its five bases are this one."""
    return np.equal(KMER_BASES, base)


def kmer_numbers(codes: np.ndarray) -> np.ndarray:
    """Of the 5-mer centred on each base; -1 for the outer two at each end, and near an N or a gap."""
    numbers = np.full(len(codes), -1)
    if len(codes) >= 5:
        digits = np.where(codes < UNKNOWN, codes, np.int64(-KMER_COUNT))
        numbers[2:-2] = np.maximum(np.convolve(digits, 4 ** np.arange(5), "valid"), -1)
    return numbers


def spell(length: int, letters: str = BASES) -> list[str]:
    return ["".join(bases) for bases in product(letters, repeat=length)]
