"""The training loop of every torch network, and networks as the arrays of a model file."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.optim.adamw import adamw

from models.learn.model_file import ArrayReader

# From row numbers to a tensor. The caller looks the rows up, so they can stream from a file.
OnRows = Callable[[np.ndarray], torch.Tensor]

_WARM_UP_SHARE = 0.05
_MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True)
class Schedule:
    """The learning rate warms up, then falls along a cosine. `patience` counts epochs without gain."""

    epochs: int
    batch_size: int = 128
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    patience: int = 5


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build and train a network inside, so that its first weights and its dropout follow the seed."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def train_network(
    network: nn.Module,
    mean_loss: OnRows,
    rows: np.ndarray,
    schedule: Schedule,
    validation_rows: np.ndarray | None = None,
) -> int:
    """With `validation_rows`, the network ends with its best weights on them. Returns the epochs kept."""
    optimizer = _AdamW([weight for weight in network.parameters() if weight.requires_grad])
    step_count = schedule.epochs * len(_batches(rows, schedule.batch_size))
    best_loss, best_epoch, best_state = math.inf, schedule.epochs, None
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for batch in _batches(rows[torch.randperm(len(rows)).numpy()], schedule.batch_size):
            network.zero_grad()
            mean_loss(np.sort(batch)).backward()
            progress = (optimizer.steps_taken + 1) / (step_count + 1)
            pace = min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * progress)) / 2
            optimizer.step(pace * schedule.learning_rate, schedule.weight_decay)
        network.eval()
        if validation_rows is not None and len(validation_rows):
            with torch.no_grad():
                batches = _batches(validation_rows, schedule.batch_size)
                loss = sum(float(mean_loss(batch)) * len(batch) for batch in batches)
            if loss < best_loss:
                best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(network.state_dict())
            elif best_state is not None and epoch - best_epoch >= schedule.patience:
                break
    if best_state is not None:
        network.load_state_dict(best_state)
    return best_epoch


def predict(forward: OnRows, rows: np.ndarray, batch_size: int = 512) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([forward(batch).cpu() for batch in _batches(rows, batch_size)]).numpy()


def dense_network(input_count: int, widths: Sequence[int], dropout: float = 0.25) -> nn.Sequential:
    """As in nano-ID: batch normalisation before each layer, ReLU and dropout between; logits out."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([input_count, *widths]):
        layers += [nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


def network_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in _weights(network).items()}


def load_network(network: nn.Module, arrays: ArrayReader) -> None:
    """The network decides every shape, so a file cannot make it larger."""
    for name, tensor in _weights(network).items():
        tensor.copy_(torch.from_numpy(arrays.get(name, np.float32, *tensor.shape)))
    network.eval()


def _weights(network: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}


def _batches(rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Of even sizes, as batch normalisation cannot train on a last batch of one row."""
    return np.array_split(rows, max(round(len(rows) / batch_size), 1))


class _AdamW:
    """torch's own update. Its Optimizer class would import the compiler, which doubles the start-up time."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        self.steps_taken = 0
        self._states = [
            (weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in weights
        ]

    @torch.no_grad()
    def step(self, learning_rate: float, weight_decay: float) -> None:
        used = [state for state in self._states if state[0].grad is not None]
        weights, means, squares, counts = map(list, zip(*used, strict=True))
        nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
        adamw(
            weights, [weight.grad for weight in weights], means, squares, [], counts,
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False,
            lr=learning_rate, weight_decay=weight_decay,
        )  # fmt: skip
        self.steps_taken += 1
