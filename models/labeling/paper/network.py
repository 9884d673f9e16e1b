"""The paper's eight dense layers, and their training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from models.labeling.paper.features import LAYER_BLOCKS, feature_names
from models.labeling.store import Lesson
from models.learn.model_file import ArrayReader
from models.learn.training import Schedule, dense_network, load_network, network_arrays, train_network

_WIDTHS = (512, 265, 128, 64, 32, 16, 8, 1)  # 265 is the paper's


@dataclass(frozen=True)
class PaperModel:
    network: nn.Module
    columns: np.ndarray
    device: str

    @classmethod
    def untrained(cls, target: int, uses_trace: bool, layer: str | None, device: str) -> "PaperModel":
        """Qualities stand in for the trace where there is none."""
        unused = "quality:" if uses_trace else "trace:"
        blocks = LAYER_BLOCKS[layer] if layer else ""
        names = feature_names(target)
        columns = np.flatnonzero([name.startswith(blocks) and not name.startswith(unused) for name in names])
        return cls(dense_network(len(columns), _WIDTHS).to(device), columns, device)

    @classmethod
    def read(cls, arrays: ArrayReader, target: int, uses_trace: bool, device: str) -> "PaperModel":
        model = cls.untrained(target, uses_trace, None, device)
        load_network(model.network, arrays)
        return model

    def log_odds(self, reads: Sequence[np.ndarray]) -> torch.Tensor:
        """As in the paper, a missing value is 0."""
        features = np.nan_to_num(np.array([values[self.columns] for values in reads], np.float32))
        return self.network(torch.from_numpy(features).to(self.device))[:, 0]

    @torch.no_grad()
    def score(self, reads: Sequence[np.ndarray]) -> np.ndarray:
        return self.log_odds(reads).cpu().numpy()

    def arrays(self) -> dict[str, np.ndarray]:
        return network_arrays(self.network)


def fit(lesson: Lesson) -> PaperModel:
    model = PaperModel.untrained(lesson.target, lesson.uses_trace, lesson.layer, lesson.device)
    labels, weights = (
        torch.tensor(values, dtype=torch.float32, device=lesson.device)
        for values in (lesson.labels, lesson.weights / lesson.weights.mean())
    )

    def mean_loss(chosen: np.ndarray) -> torch.Tensor:
        log_odds = model.log_odds(lesson.store.load(lesson.rows[chosen]))
        return binary_cross_entropy_with_logits(log_odds, labels[chosen], weights[chosen])

    train_network(
        model.network, mean_loss, np.arange(len(lesson.rows)), Schedule(lesson.epochs, learning_rate=3e-3)
    )
    return model
