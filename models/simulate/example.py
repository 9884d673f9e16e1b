"""The shape of a kind's simulated example, which `epipore demo` sends through the API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Output:
    """An output file of the example of another kind, which stands earlier in the catalog."""

    kind: str
    name: str


@dataclass(frozen=True)
class Example:
    """The demo looks up each row of `truth` in `table` by the columns `keys`, and prints both.

    Besides its keys, a row of `truth` holds true values under names such as `true_level`. The result's
    columns `shown` are printed beside them. A handful of rows is enough.
    """

    inputs: Mapping[str, Path | Output]
    table: str
    keys: Sequence[str]
    shown: Sequence[str]
    truth: Sequence[Mapping[str, Any]]
    params: Mapping[str, Any] = field(default_factory=dict)
