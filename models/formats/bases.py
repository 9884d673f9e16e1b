"""Bases as letters and as small codes."""

from typing import AnyStr

import numpy as np
from numpy.typing import NDArray

A, C, G, T, N = range(5)
Codes = NDArray[np.uint8]
COMPLEMENT = np.array([T, G, C, A, N], np.uint8)


def _translation(values: bytes) -> bytes:
    """Maps A, C, G, T (or U) in either case and anything else to the five `values`."""
    return bytes(values["ACGT".find(chr(byte).upper().replace("U", "T"))] for byte in range(256))


TO_LETTERS, TO_CODES = _translation(b"ACGTN"), _translation(bytes(range(5)))
_TO_COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")


def encode(sequence: str) -> Codes:
    return np.frombuffer(sequence.encode().translate(TO_CODES), np.uint8)


def reverse_complement(sequence: AnyStr) -> AnyStr:
    return sequence.translate(_TO_COMPLEMENT)[::-1]
