"""What the sequence network sees of an RNA: its k-mers, and the codons of its longest reading frame."""

import re

import numpy as np

from models.formats.bases import encode

_START_OR_STOP = re.compile(r"(?=(ATG|TAA|TAG|TGA))")
COUNTED_K = 5
# The columns of `composition`: the k-mers of each k, then the codons with the two lengths.
BLOCK_WIDTHS = (*(4**k for k in range(1, COUNTED_K + 1)), 64 + 2)


def kmer_codes(sequence: str, k: int) -> np.ndarray:
    """A number below 4^k per position, or -1 where the k-mer holds an N."""
    bases = encode(sequence).astype(np.int64)
    if len(bases) < k:
        return np.zeros(0, np.int64)
    return np.convolve(np.where(bases < 4, bases, -(4**k)), 4 ** np.arange(k), "valid").clip(-1)


def longest_frame(sequence: str) -> str:
    """From a start codon up to a stop codon, or to the end."""
    opened: dict[int, int] = {}
    frames = [(0, 0)]
    for codon in _START_OR_STOP.finditer(sequence):
        place = codon.start()
        if codon[1] == "ATG":
            opened.setdefault(place % 3, place)
        elif place % 3 in opened:
            frames.append((opened.pop(place % 3), place))
    frames += [(start, len(sequence)) for start in opened.values()]
    start, end = max(frames, key=lambda frame: frame[1] - frame[0])
    return sequence[start:end]


def composition(sequence: str) -> np.ndarray:
    frame = longest_frame(sequence)
    blocks = [_frequencies(kmer_codes(sequence, k), 4**k) for k in range(1, COUNTED_K + 1)]
    codons = _frequencies(kmer_codes(frame, 3)[::3], 64)
    return np.concatenate([*blocks, codons, np.log1p([len(sequence), len(frame)])]).astype(np.float32)


def _frequencies(codes: np.ndarray, size: int) -> np.ndarray:
    counts = np.bincount(codes + 1, minlength=size + 1)[1:]
    return counts / max(counts.sum(), 1)
