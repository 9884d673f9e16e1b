"""Model files: plain arrays in safetensors, with one JSON record. Nothing in them is code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from models.errors import InputError
from models.formats.detect import InputFile, damaged

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 8 << 30
_RECORD_KEY = "epipore"

Arrays = Mapping[str, np.ndarray]
Metadata = TypeVar("Metadata", bound=BaseModel)
MemberType = Literal[
    "boosting", "forest", "network", "window_network", "linear", "kernel_machine", "neighbours"
]


class ModelHeader(BaseModel):
    """`kind` is the analysis that wrote the model, and defines `metadata`."""

    format_version: int
    kind: str
    metadata: dict[str, Any]


class BadModel(ValueError):
    """Arrays that cannot be what they claim. `open_arrays` turns it into an InputError."""


def save_model(path: Path, kind: str, metadata: BaseModel, arrays: Arrays) -> None:
    header = ModelHeader(format_version=FORMAT_VERSION, kind=kind, metadata=metadata.model_dump(mode="json"))
    # safetensors silently stores wrong values for a view that is not contiguous.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    save_file(contiguous, path, metadata={_RECORD_KEY: header.model_dump_json()})


def read_model_header(file: InputFile) -> ModelHeader:
    with _opened(file) as stored:
        record = (stored.metadata() or {}).get(_RECORD_KEY)
    if record is None:
        raise InputError(f"{file.name} is not a model of epipore's; give one that a training analysis wrote.")
    try:
        header = ModelHeader.model_validate_json(record)
    except ValidationError:
        raise _invalid(file, "its record cannot be read") from None
    if header.format_version != FORMAT_VERSION:
        raise InputError(
            f"{file.name} has model format {header.format_version} and this epipore reads {FORMAT_VERSION}; "
            "upgrade epipore, or train the model again."
        )
    return header


def read_metadata(file: InputFile, kind: str, schema: type[Metadata]) -> Metadata:
    header = read_model_header(file)
    if header.kind != kind:
        raise InputError(f"{file.name} comes from {header.kind[:40]}; give a model from {kind}.")
    try:
        return schema.model_validate_json(json.dumps(header.metadata))
    except ValidationError as error:
        raise _invalid(file, f"{'.'.join(map(str, error.errors()[0]['loc']))[:80]} is wrong") from None


class ArrayReader:
    """The arrays under one prefix of a model file. Each is read, and checked, when it is asked for."""

    def __init__(self, stored: Any, prefix: str = "") -> None:
        self._stored, self._prefix = stored, prefix

    def under(self, name: str | int) -> "ArrayReader":
        return ArrayReader(self._stored, f"{self._prefix}{name}/")

    def get(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """None in `shape` stands for any length above zero."""
        try:
            array: np.ndarray = self._stored.get_tensor(self._prefix + name)
        except (SafetensorError, TypeError, AttributeError):  # absent, or of a type that numpy lacks
            raise BadModel(f"it lacks {self._prefix}{name}") from None
        fits = array.ndim == len(shape) and all(
            found == wanted if wanted is not None else found > 0
            for found, wanted in zip(array.shape, shape, strict=True)
        )
        if array.dtype != dtype or not fits or not np.isfinite(array).all():
            raise BadModel(f"{self._prefix}{name} has the wrong type, shape or values")
        return array


def prefixed(prefix: str | int, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


@contextmanager
def open_arrays(file: InputFile) -> Iterator[ArrayReader]:
    try:
        with _opened(file) as stored:
            yield ArrayReader(stored)
    except BadModel as error:
        raise _invalid(file, str(error)) from None


def _opened(file: InputFile) -> Any:
    if file.path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file.name} is larger than 8 GiB; train fewer sites in one model.")
    try:
        return safe_open(file.path, framework="numpy")
    except SafetensorError:
        raise damaged(file.name) from None


def _invalid(file: InputFile, problem: str) -> InputError:
    return InputError(f"{file.name} is not a valid model, as {problem}; copy it again or train it again.")
