"""Dataclasses of arrays, numbers and other such dataclasses, as safetensors files."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
import safetensors.numpy

Saved = TypeVar("Saved")


def save(path: Path, value: Any) -> None:
    arrays = {name: np.array(array, order="C") for name, array in _flatten(value, "")}
    path.write_bytes(safetensors.numpy.save(arrays))


def load(path: Path, kind: type[Saved]) -> Saved:
    built: Saved = _build(kind, safetensors.numpy.load_file(path), "")
    return built


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten(getattr(value, field.name), f"{name}.{field.name}")
    elif value is not None:
        yield name, value


def _build(kind: Any, arrays: Mapping[str, np.ndarray], name: str) -> Any:
    if name in arrays:
        return arrays[name][()]
    if not any(key.startswith(f"{name}.") for key in arrays) and type(None) in get_args(kind):
        return None
    kind = next(iter(get_args(kind)), kind)  # of `Kind | None`
    hints = get_type_hints(kind)
    return kind(**{f.name: _build(hints[f.name], arrays, f"{name}.{f.name}") for f in fields(kind)})
