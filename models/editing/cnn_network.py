"""The network of Fonzino et al. 2024, which tells U from C by current and dwell, and its cross-fitting."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from models.editing.cnn_windows import WIDTH
from models.learn.training import Schedule, predict, seeded, train_network

FOLDS = 3

_FILTERS = 20
_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_MAX_EPOCHS = 8  # longer training learns the sites by heart
_MAX_STEPS = 4000
_BLOCK_BASES = 50  # windows of neighbouring sites overlap, so sites are held out in blocks


class _CausalConvolution(nn.Module):
    """Width 2, on [window, position, channel]. A dilation beyond the window reaches only padding."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.here = nn.Linear(channels, _FILTERS)
        self.earlier = nn.Linear(channels, _FILTERS, bias=False)
        if channels == _FILTERS:  # ten narrow layers train best from near the identity
            nn.init.eye_(self.here.weight)
            nn.init.zeros_(self.here.bias)
            self.earlier.weight.data /= 2
        else:
            nn.init.kaiming_normal_(self.here.weight)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        total = self.here(values)
        if self.dilation < WIDTH:
            total = total + nn.functional.pad(
                self.earlier(values[:, : -self.dilation]), (0, 0, self.dilation, 0)
            )
        return total.relu()


class CurrentNetwork(nn.Module):
    """From [window, position, (current, dwell)] to the log odds of U."""

    def __init__(self) -> None:
        super().__init__()
        self.centre, self.spread = nn.Buffer(torch.zeros(WIDTH, 2)), nn.Buffer(torch.ones(WIDTH, 2))
        self.causal = nn.Sequential(*(_CausalConvolution(_FILTERS if i else 2, 2**i) for i in range(10)))
        dense = [
            layer
            for inputs, outputs in ((50, 50), (50, 20), (20, 5))
            for layer in (nn.Linear(inputs, outputs), nn.ReLU(), nn.BatchNorm1d(outputs))
        ]
        pooling = [nn.BatchNorm1d(_FILTERS), nn.MaxPool1d(2), nn.Conv1d(_FILTERS, 50, 2), nn.MaxPool1d(2)]
        self.head = nn.Sequential(*pooling, nn.Flatten(), *dense, nn.Dropout(0.2), nn.Linear(5, 2))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.causal((windows - self.centre) / self.spread).transpose(1, 2))
        return logits[:, 1] - logits[:, 0]


@dataclass(frozen=True)
class CrossFitted:
    """A network per fold of sites, trained without that fold.

    A network that has seen a site's C reads knows the site by its neighbours and takes its U reads for C too.
    """

    networks: list[CurrentNetwork]

    def probabilities(self, windows: NDArray[np.float32], places: NDArray[np.int64]) -> NDArray[np.float64]:
        """Of U, at even prior odds."""
        found = np.empty(len(windows))
        for fold, network in enumerate(self.networks):
            if len(rows := np.flatnonzero(fold_of(places) == fold)):
                found[rows] = _probabilities(network, windows, rows)
        return found


def _probabilities(network: CurrentNetwork, windows: NDArray[np.float32], rows: np.ndarray) -> np.ndarray:
    device = network.centre.device
    return predict(lambda batch: network(torch.from_numpy(windows[batch]).to(device)).sigmoid(), rows, 8192)


def fold_of(places: NDArray[np.int64]) -> NDArray[np.int64]:
    return places // _BLOCK_BASES % FOLDS


def cross_fit(
    windows: NDArray[np.float32], is_u: NDArray[np.bool_], places: NDArray[np.int64], seed: int, device: str
) -> CrossFitted:
    inputs, labels = torch.from_numpy(windows).to(device), torch.from_numpy(is_u).float().to(device)
    networks = []
    for fold in range(FOLDS):
        with seeded(seed + fold):
            networks.append(_fit(inputs, labels, np.flatnonzero(fold_of(places) != fold)))
    return CrossFitted(networks)


def _fit(inputs: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> CurrentNetwork:
    network = CurrentNetwork().to(inputs.device)
    network.centre.copy_(inputs[rows].mean(0))
    network.spread.copy_(inputs[rows].std(0).clamp(min=1e-3))
    u_weight = (1 - labels[rows].mean()) / labels[rows].mean()

    def mean_loss(batch: np.ndarray) -> torch.Tensor:
        logits = network(inputs[batch])
        return nn.functional.binary_cross_entropy_with_logits(logits, labels[batch], pos_weight=u_weight)

    epochs = int(np.clip(_MAX_STEPS * _BATCH_SIZE // len(rows), 1, _MAX_EPOCHS))
    train_network(network, mean_loss, rows, Schedule(epochs, _BATCH_SIZE, _LEARNING_RATE))
    return network
