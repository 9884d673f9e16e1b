"""Fitted two-class classifiers as plain arrays. Scoring needs no scikit-learn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from models.learn.model_file import ArrayReader, Arrays, BadModel, prefixed
from models.learn.trees import Trees

MemberType = Literal["boosting", "forest", "network", "linear", "kernel_machine", "neighbours"]

NEIGHBOURS = 5
_VALUES_PER_BLOCK = 1 << 20


def logistic(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def _vote_log_odds(share: np.ndarray) -> np.ndarray:
    """A unanimous vote is not certainty."""
    share = 0.01 + 0.98 * share.clip(0, 1)
    return np.log(share / (1 - share))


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
        blocks = np.array_split(rows, 1 + len(rows) * len(self.hidden_weights) // _VALUES_PER_BLOCK)
        hidden = (
            ramp_inputs(block, self.ramps) @ self.hidden_weights + self.hidden_bias
            for block in blocks
            if len(block)
        )
        return np.concatenate([np.maximum(units, 0) @ self.weights for units in hidden]) + self.bias

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        ramps = arrays.get("ramps", np.float32, None, 3)
        hidden = arrays.get("hidden_weights", np.float32, columns * len(ramps), None)
        hidden_bias, output = (
            arrays.get("hidden_bias", np.float32, hidden.shape[1]),
            Linear.read(arrays, hidden.shape[1]),
        )
        return cls(ramps, hidden, hidden_bias, output.weights, output.bias)


@dataclass(frozen=True)
class KernelMachine:
    """A support vector machine with a Gaussian kernel. Its margin stands in for log odds."""

    points: np.ndarray
    gamma: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        blocks = _squared_distances(rows, self.points)
        return np.concatenate([np.exp(-self.gamma * block) @ self.weights for block in blocks]) + self.bias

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
        nearest = [
            np.argpartition(block, count - 1)[:, :count].copy()
            for block in _squared_distances(rows, self.points)
        ]
        return _vote_log_odds(self.labels[np.concatenate(nearest)].mean(axis=1))

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        points = arrays.get("points", np.float32, None, columns)
        return cls(points, arrays.get("labels", np.bool_, len(points)))


def _squared_distances(rows: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    points = points.astype(np.float64)
    for block in np.array_split(rows, 1 + len(rows) * len(points) // _VALUES_PER_BLOCK):
        yield (
            (block.astype(np.float64) ** 2).sum(axis=1)[:, None]
            + (points**2).sum(axis=1)
            - 2 * block @ points.T
        )


MEMBERS: dict[MemberType, type[Member]] = {
    "boosting": Boosting,
    "forest": Forest,
    "network": Network,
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
        return np.mean([member.log_odds(rows) for member in self.members], axis=0)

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
