"""Fit a `WindowNetwork` with torch."""

import numpy as np
import torch
from torch import nn

from models.learn.classifier import BUMP_INPUTS, MISLABELLED_SHARE, WindowNetwork, bump_inputs
from models.learn.training import Schedule, seeded, train_network

_WINDOW_FEATURES = 3
_EMBEDDING, _WINDOW_UNITS, _HIDDEN_UNITS = 8, 24, 64
_FEATURE_DROPOUT, _DROPOUT = 0.2, 0.1
_ROWS_SEEN, _MAX_EPOCHS = 400_000, 40


class _Network(nn.Module):
    """Each feature passes through an embedding of its own, which all its windows share."""

    def __init__(self, features: int) -> None:
        super().__init__()
        places = min(_WINDOW_FEATURES, features)
        self.count = features - places + 1
        self.embedding = nn.Parameter(0.3 * torch.randn(features, BUMP_INPUTS, _EMBEDDING))
        self.window = nn.Parameter(
            torch.randn(places, self.count, _EMBEDDING, _WINDOW_UNITS) / (places * _EMBEDDING) ** 0.5
        )
        self.window_bias = nn.Parameter(torch.zeros(self.count, 1, _WINDOW_UNITS))
        self.hidden = nn.Linear(self.count * _WINDOW_UNITS, _HIDDEN_UNITS)
        self.output = nn.Linear(_HIDDEN_UNITS, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        kept = nn.functional.dropout(inputs.new_ones(*inputs.shape[:2], 1), _FEATURE_DROPOUT)
        embedded = inputs @ self.embedding * kept
        units: torch.Tensor = self.window_bias
        for place, weights in enumerate(self.window):
            units = units.baddbmm(embedded[place : place + self.count], weights)
        hidden = self.hidden(units.relu().transpose(0, 1).flatten(1)).relu()
        return self.output(nn.functional.dropout(hidden, _DROPOUT))[:, 0]

    @torch.no_grad()
    def as_arrays(self, flagged: np.ndarray) -> WindowNetwork:
        window = [self.embedding[place:][: self.count] @ weights for place, weights in enumerate(self.window)]
        hidden, output = self.hidden, self.output
        layers = hidden.weight.T, hidden.bias, output.weight[0].double(), output.bias.double()
        first = torch.stack(window).permute(1, 3, 0, 2), self.window_bias[:, 0]
        arrays = (tensor.detach().contiguous().numpy() for tensor in (*first, *layers))
        return WindowNetwork(flagged, *arrays)


def fit_window_network(
    rows: np.ndarray, flagged: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int
) -> WindowNetwork:
    truth, weight = (torch.tensor(values, dtype=torch.float32) for values in (labels, weights))

    def mean_loss(batch: np.ndarray) -> torch.Tensor:
        chance = network(torch.from_numpy(bump_inputs(rows[batch], flagged)).mT.contiguous()).sigmoid()
        labelled = MISLABELLED_SHARE + (1 - 2 * MISLABELLED_SHARE) * chance
        return nn.functional.binary_cross_entropy(labelled, truth[batch], weight[batch])

    epochs = int(np.clip(round(_ROWS_SEEN / len(rows)), 1, _MAX_EPOCHS))
    schedule = Schedule(epochs, batch_size=256, learning_rate=0.004, weight_decay=0.1)
    with seeded(seed):
        network = _Network(len(flagged))
        train_network(network, mean_loss, np.arange(len(rows)), schedule)
    return network.as_arrays(flagged)
