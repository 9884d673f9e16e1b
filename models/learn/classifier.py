"""Fitted two-class classifiers as plain arrays. Scoring needs no scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from models.learn.model_file import ArrayReader, Arrays, BadModel, MemberType, prefixed
from models.learn.trees import Trees

NEIGHBOURS = 5
MISLABELLED_SHARE = 0.02
"""What a window network assumes of each class. It then spends nothing on fitting those rows."""
_BUMP_CENTRES, _BUMP_WIDTH = np.arange(-3, 4, dtype=np.float32), 1.2
BUMP_INPUTS = len(_BUMP_CENTRES) + 2
_VALUES_PER_BLOCK = 1 << 20


def logistic(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def _vote_log_odds(share: np.ndarray, doubt: float = 0.01) -> np.ndarray:
    """A unanimous vote is not certainty."""
    share = doubt + (1 - 2 * doubt) * share.clip(0, 1)
    return np.log(share / (1 - share))


def _in_blocks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, values_per_row: int
) -> np.ndarray:
    step = max(_VALUES_PER_BLOCK // values_per_row, 1)
    return np.concatenate([function(rows[first : first + step]) for first in range(0, len(rows), step)])


class Member(Protocol):
    def log_odds(self, rows: np.ndarray) -> np.ndarray: ...

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self: ...


class Boosting(Trees):
    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return self.total(rows)


class Forest(Trees):
    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return _vote_log_odds(self.total(rows) / len(self.roots))


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    bias: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights + self.bias

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        return cls(arrays.get("weights", np.float64, columns), arrays.get("bias", np.float64, 1))


def ramp_inputs(rows: np.ndarray, ramps: np.ndarray) -> np.ndarray:
    """Each column once for each ramp (start, end, slope): it rises between the two, and is 0 at 0."""
    start, end, slope = ramps.T
    return ((rows[:, :, None].clip(start, end) - np.clip(0, start, end)) * slope).reshape(len(rows), -1)


@dataclass(frozen=True)
class Network:
    """One hidden layer of rectified units, over `ramp_inputs`."""

    ramps: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        def of_block(block: np.ndarray) -> np.ndarray:
            hidden = ramp_inputs(block, self.ramps) @ self.hidden_weights + self.hidden_bias
            return np.maximum(hidden, 0) @ self.weights + self.bias

        return _in_blocks(of_block, rows, sum(self.hidden_weights.shape))

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        ramps = arrays.get("ramps", np.float32, None, 3)
        return cls(ramps, *_read_last_layers(arrays, columns * len(ramps)))


def bump_inputs(rows: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """[feature, input, row]: the value, its nearness to each of a few points, and whether it is missing."""
    inputs = np.zeros((len(flagged), BUMP_INPUTS, len(rows)), np.float32)
    inputs[:, 0], inputs[flagged, -1] = np.split(rows.T, [len(flagged)])
    distances = (inputs[:, :1] - _BUMP_CENTRES[:, None]) / _BUMP_WIDTH
    inputs[:, 1:-1] = np.exp(-(distances**2)) * (1 - inputs[:, -1:])
    return inputs


@dataclass(frozen=True)
class WindowNetwork:
    """Rectified units that each see a few adjacent features, as `bump_inputs`, and a layer over them all.

    Adjacent features are mostly adjacent k-mers, whose currents move together.
    `window_weights` is [window, unit, feature in the window, input].
    """

    flagged: np.ndarray
    window_weights: np.ndarray
    window_bias: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        count, unit_count, width, _ = self.window_weights.shape
        weights = self.window_weights.reshape(count, unit_count, -1)

        def of_block(block: np.ndarray) -> np.ndarray:
            windows = sliding_window_view(bump_inputs(block, self.flagged), width, axis=0)
            units = weights @ np.moveaxis(windows, -1, 1).reshape(count, -1, len(block))
            units += self.window_bias[:, :, None]
            hidden = (
                units.clip(0, out=units).reshape(-1, len(block)).T @ self.hidden_weights + self.hidden_bias
            )
            return np.maximum(hidden, 0) @ self.weights + self.bias

        return _vote_log_odds(
            logistic(_in_blocks(of_block, rows, sum(self.hidden_weights.shape))), MISLABELLED_SHARE
        )

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        flagged = arrays.get("flagged", np.bool_, None)
        window_weights = arrays.get("window_weights", np.float32, None, None, None, BUMP_INPUTS)
        windows, units, width, _ = window_weights.shape
        if len(flagged) + flagged.sum() != columns or width + windows - 1 != len(flagged):
            raise BadModel("a network does not fit the features")
        window_bias = arrays.get("window_bias", np.float32, windows, units)
        return cls(flagged, window_weights, window_bias, *_read_last_layers(arrays, windows * units))


def _read_last_layers(arrays: ArrayReader, inputs: int) -> tuple[np.ndarray, ...]:
    hidden = arrays.get("hidden_weights", np.float32, inputs, None)
    output = Linear.read(arrays, hidden.shape[1])
    return hidden, arrays.get("hidden_bias", np.float32, hidden.shape[1]), output.weights, output.bias


@dataclass(frozen=True)
class KernelMachine:
    """A support vector machine with a Gaussian kernel. Its margin stands in for log odds."""

    points: np.ndarray
    gamma: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        def of_block(block: np.ndarray) -> np.ndarray:
            return np.exp(-self.gamma * _squared_distances(block, self.points)) @ self.weights + self.bias

        return _in_blocks(of_block, rows, len(self.points))

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        points, gamma = arrays.get("points", np.float32, None, columns), arrays.get("gamma", np.float64, 1)
        if gamma[0] <= 0:
            raise BadModel("a kernel has no width")
        output = Linear.read(arrays, len(points))
        return cls(points, gamma, output.weights, output.bias)


@dataclass(frozen=True)
class Neighbours:
    points: np.ndarray
    labels: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        count = min(NEIGHBOURS, len(self.points))

        def of_block(block: np.ndarray) -> np.ndarray:
            nearest = np.argpartition(_squared_distances(block, self.points), count - 1)[:, :count]
            return self.labels[nearest].mean(axis=1)

        return _vote_log_odds(_in_blocks(of_block, rows, len(self.points)))

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        points = arrays.get("points", np.float32, None, columns)
        return cls(points, arrays.get("labels", np.bool_, len(points)))


def _squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows, points = rows.astype(np.float64), points.astype(np.float64)
    return (rows**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * rows @ points.T


MEMBERS: dict[MemberType, type[Member]] = {
    "boosting": Boosting,
    "forest": Forest,
    "network": Network,
    "window_network": WindowNetwork,
    "linear": Linear,
    "kernel_machine": KernelMachine,
    "neighbours": Neighbours,
}


@dataclass(frozen=True)
class Scaler:
    """Standardises up to `limit`. A missing feature becomes 0, and 1 in a further column if `flagged`."""

    centre: np.ndarray
    spread: np.ndarray
    limit: np.ndarray
    flagged: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        missing = np.isnan(features)
        scaled = np.clip((features - self.centre) / self.spread, -self.limit, self.limit)
        scaled[missing] = 0
        return np.hstack([scaled, missing[:, self.flagged]], dtype=np.float32)

    @property
    def columns(self) -> int:
        return len(self.centre) + int(self.flagged.sum())

    @classmethod
    def read(cls, arrays: ArrayReader, features: int) -> Self:
        centre, spread = (arrays.get(name, np.float64, features) for name in ("centre", "spread"))
        if np.any(spread <= 0):
            raise BadModel("a feature has no spread")
        return cls(
            centre, spread, arrays.get("limit", np.float64, 1), arrays.get("flagged", np.bool_, features)
        )


@dataclass(frozen=True)
class Classifier:
    """The mean log odds of its members. They rank rows well, but are not calibrated."""

    scaler: Scaler
    members: Sequence[Member]

    def score(self, features: np.ndarray) -> np.ndarray:
        rows = self.scaler(features)
        # Alone, a window network is as good as the trees together.
        votes = [2 if isinstance(member, WindowNetwork) else 1 for member in self.members]
        return np.average([member.log_odds(rows) for member in self.members], 0, votes)

    @property
    def member_types(self) -> list[MemberType]:
        names = {member: name for name, member in MEMBERS.items()}
        return [names[type(member)] for member in self.members]

    def arrays(self) -> Arrays:
        stored = prefixed("scaler", vars(self.scaler))
        for number, member in enumerate(self.members):
            stored |= prefixed(number, vars(member))
        return stored

    @classmethod
    def read(cls, arrays: ArrayReader, member_types: Sequence[MemberType], features: int) -> Self:
        scaler = Scaler.read(arrays.under("scaler"), features)
        members = [
            MEMBERS[name].read(arrays.under(number), scaler.columns)
            for number, name in enumerate(member_types)
        ]
        return cls(scaler, members)
