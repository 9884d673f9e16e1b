"""The networks that predict stability, and their training on one fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from models.learn.training import Schedule, dense_network, predict, seeded, train_network
from models.stability.sequence import BLOCK_WIDTHS, COUNTED_K, kmer_codes

_EMBEDDING = 16
_LONGEST_EMBEDDED_NT = 5000
_MEMBERS = 4


@dataclass(frozen=True)
class Inputs:
    """A row per RNA. `composition` and `other` may have no columns. Only long k-mers need `sequences`."""

    composition: np.ndarray
    other: np.ndarray
    sequences: Sequence[str]


class StabilityNetwork(nn.Module):
    """Per k, the k-mers' mean embedding and a dense layer; beside them a 64-8-1 network of the rest.

    The mean of embeddings is a linear map of k-mer frequencies, which is how short k-mers are computed.
    """

    def __init__(self, with_sequence: bool, longest_kmer: int, other_count: int) -> None:
        super().__init__()
        self.counted = nn.ModuleList(
            nn.Linear(width, _EMBEDDING, bias=False) for width in BLOCK_WIDTHS * with_sequence
        )
        self.long_ks = range(COUNTED_K + 1, longest_kmer + 1) if with_sequence else range(0)
        self.embedded = nn.ModuleList(nn.EmbeddingBag(4**k, _EMBEDDING) for k in self.long_ks)
        for name, weight in self.named_parameters():
            nn.init.normal_(weight, std=0.1 / weight.shape[1] ** 0.5 if name.startswith("counted") else 0.01)
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(_EMBEDDING, _EMBEDDING), nn.ReLU(), nn.Linear(_EMBEDDING, 1))
            for _ in range(len(self.counted) + len(self.embedded))
        )
        self.other = dense_network(other_count, [64, 8, 1]) if other_count else None

    def forward(
        self, composition: torch.Tensor, other: torch.Tensor, sequences: Sequence[str]
    ) -> torch.Tensor:
        blocks = composition.split(BLOCK_WIDTHS, dim=1) if self.counted else ()
        # Wide blocks are damped, or their many weights would learn noise before the others learn signal.
        pooled = [
            layer(block) * min(1, BLOCK_WIDTHS[-1] / block.shape[1])
            for layer, block in zip(self.counted, blocks, strict=True)
        ]
        for k, bag in zip(self.long_ks, self.embedded, strict=True):
            codes = [kmer_codes(sequence[-_LONGEST_EMBEDDED_NT:], k) for sequence in sequences]
            codes = [each[each >= 0] for each in codes]
            starts = torch.tensor(np.cumsum([0, *map(len, codes[:-1])]), device=other.device)
            pooled.append(bag(torch.tensor(np.concatenate(codes), device=other.device), starts))
        logits = [head(each) for head, each in zip(self.heads, pooled, strict=True)]
        return torch.cat(logits + ([self.other(other)] if self.other else []), dim=1).sum(dim=1)


def predict_held_out(
    inputs: Inputs,
    ranks: np.ndarray,
    genes: np.ndarray,
    held_out: np.ndarray,
    longest_kmer: int,
    seed: int,
    device: str,
) -> np.ndarray:
    """The mean logit of a few networks, each stopped early on other training genes.

    They learn the half-life's rank, which holds more than the side of the median that it falls on.
    """
    training = np.flatnonzero(~held_out)
    composition, other = (
        torch.from_numpy(_standardised(each, ~held_out)) for each in (inputs.composition, inputs.other)
    )
    targets = torch.tensor(ranks, dtype=torch.float32)
    distinct, gene = np.unique(genes[training], return_inverse=True)
    stopping_set = np.random.default_rng(seed).permutation(len(distinct))[gene] % _MEMBERS
    schedule = Schedule(25, int(np.clip(len(training) // 6, 8, 256)), learning_rate=3e-3, patience=3)

    def member(number: int) -> np.ndarray:
        network = StabilityNetwork(composition.shape[1] > 0, longest_kmer, other.shape[1]).to(device)

        def forward(rows: np.ndarray) -> torch.Tensor:
            sequences = [inputs.sequences[row] for row in rows] if network.long_ks else []
            logits: torch.Tensor = network(composition[rows].to(device), other[rows].to(device), sequences)
            return logits

        def loss(rows: np.ndarray) -> torch.Tensor:
            return nn.functional.binary_cross_entropy_with_logits(forward(rows), targets[rows].to(device))

        train_network(
            network, loss, training[stopping_set != number], schedule, training[stopping_set == number]
        )
        return predict(forward, np.flatnonzero(held_out))

    with seeded(seed):
        return np.mean([member(number) for number in range(_MEMBERS)], axis=0)


def _standardised(features: np.ndarray, training: np.ndarray) -> np.ndarray:
    """In place, by the training rows alone. An unknown value becomes their mean."""
    known = ~np.isnan(features) & training[:, None]
    counts = np.maximum(known.sum(axis=0), 1)
    features -= features.sum(axis=0, where=known, dtype=float) / counts
    features[np.isnan(features)] = 0
    spread = np.sqrt(np.einsum("ij,ij,i->j", features, features, training.astype(np.float32)) / counts)
    features /= np.where(spread > 1e-6, spread, np.inf)
    return features.clip(-6, 6, out=features)
