"""Find the places in a reference that may hold a site, from the sequence around it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from models.formats.bases import reverse_complement
from models.formats.reference import Reference
from models.jit import kernel
from models.psi.metadata import FLANK_BASES

_WORD = 15
_FILTER_BITS = 22
_CHUNK_BASES = 1 << 24
_DIGITS = bytes.maketrans(b"ACGT", b"0123")

Candidate = tuple[str, int, bool]  # contig, 0-based position, on the minus strand


def find_candidates(
    reference: Reference, sequences: Mapping[int, str], most: int
) -> dict[int, list[Candidate]]:
    """Up to `most` + 1 places that share the 15-mer that ends at, centres on or starts at the site.

    A splice junction near the site leaves one of the three whole.
    """
    words: dict[int, list[tuple[int, int, bool]]] = defaultdict(list)
    for site, sequence in sequences.items():
        for reverse, strand in ((False, sequence.encode()), (True, reverse_complement(sequence.encode()))):
            for offset in (0, _WORD // 2, _WORD - 1):
                word = strand[FLANK_BASES - offset :][:_WORD]
                if b"N" not in word:
                    words[int(word.translate(_DIGITS), 4)].append((site, offset, reverse))
    found: dict[int, dict[Candidate, None]] = {site: {} for site in sequences}
    for chrom, start, word_code in _occurrences(reference, np.array(sorted(words), np.int64)):
        for site, offset, reverse in words[word_code]:
            if len(found[site]) <= most:
                found[site][chrom, start + offset, reverse] = None
    return {site: list(candidates) for site, candidates in found.items()}


def _occurrences(reference: Reference, words: np.ndarray) -> Iterator[tuple[str, int, int]]:
    may_be_word = np.zeros(1 << _FILTER_BITS, np.bool_)
    may_be_word[words % len(may_be_word)] = True
    for chrom, length in zip(reference.names, reference.lengths.tolist(), strict=True):
        for first in range(0, length, _CHUNK_BASES):
            codes = reference.codes(chrom, first, min(first + _CHUNK_BASES + _WORD - 1, length))
            for start, word in _scan(codes, may_be_word, words):
                yield chrom, first + start, word


@kernel()
def _scan(codes: np.ndarray, may_be_word: np.ndarray, words: np.ndarray) -> list[tuple[int, int]]:
    hits = []
    word = known = 0
    for at in range(len(codes)):
        word = (word << 2 | codes[at] & 3) & (4**_WORD - 1)
        known = known + 1 if codes[at] < 4 else 0
        if may_be_word[word & (1 << _FILTER_BITS) - 1] and known >= _WORD:
            index = np.searchsorted(words, word)
            if index < len(words) and words[index] == word:
                hits.append((at - _WORD + 1, word))
    return hits
