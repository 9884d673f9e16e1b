"""What a sample's reads say about one site, in a form that adds up over shards."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np

from models.psi.quality import WITNESSES
from models.psi.site_model import SiteModel, is_complete

_KEYS_FILE = "evidence.json"


class Key(NamedTuple):
    """`owner` numbers the job's sample, which a feature table may divide into several, each a `sample`."""

    owner: int
    sample: str
    site: int
    chrom: str | None
    position: int | None
    strand: str | None

    @property
    def locus(self) -> tuple[int, str | None, int | None, str | None]:
        return self[2:]


@dataclass(frozen=True)
class Evidence:
    """`histogram` counts reads by score bin, and `calls` the complete ones called U and ψ.

    `hard_calls` counts all reads by their probability. The `witnesses` are the reads with the lowest `draws`.
    """

    histogram: np.ndarray
    calls: np.ndarray
    hard_calls: np.ndarray
    witnesses: np.ndarray
    draws: np.ndarray

    @property
    def reads(self) -> int:
        return int(self.hard_calls.sum())


def weigh(model: SiteModel, read_ids: Sequence[str], features: np.ndarray) -> tuple[np.ndarray, Evidence]:
    """Each read's probability, and the evidence of them all."""
    scores = model.score(features)
    probabilities = model.probability(scores)
    called = scores[:, is_complete(features)] > 0
    draws = np.array([crc32(read_id.encode()) for read_id in read_ids], np.int64)
    kept = np.argsort(draws, kind="stable")[:WITNESSES]
    # One classifier's score, as the standards' witnesses have.
    witnesses = np.column_stack([features[kept], scores[draws[kept] % len(scores), kept]]).astype(np.float32)
    return probabilities, Evidence(
        model.histogram(scores),
        np.bincount(called.ravel(), minlength=2) / len(scores),
        np.bincount(probabilities > 0.5, minlength=2),
        witnesses,
        draws[kept],
    )


def pooled(parts: Sequence[Evidence]) -> Evidence:
    draws = np.concatenate([part.draws for part in parts])
    kept = np.argsort(draws, kind="stable")[:WITNESSES]
    return Evidence(
        np.sum([part.histogram for part in parts], axis=0),
        np.sum([part.calls for part in parts], axis=0),
        np.sum([part.hard_calls for part in parts], axis=0),
        np.concatenate([part.witnesses for part in parts])[kept],
        draws[kept],
    )


def save_evidence(folder: Path, evidence: Mapping[Key, Evidence]) -> None:
    (folder / _KEYS_FILE).write_text(json.dumps(list(evidence)))
    for number, each in enumerate(evidence.values()):
        np.savez(folder / f"{number}.npz", **vars(each))


def list_evidence(folders: Sequence[Path]) -> dict[Key, list[Path]]:
    paths: dict[Key, list[Path]] = {}
    for folder in folders:
        for number, key in enumerate(json.loads((folder / _KEYS_FILE).read_text())):
            paths.setdefault(Key(*key), []).append(folder / f"{number}.npz")
    return paths


def load_evidence(paths: Sequence[Path]) -> Evidence | None:
    total = None
    for path in paths:
        with np.load(path) as stored:
            total = pooled([total, Evidence(**stored)]) if total else Evidence(**stored)
    return total
