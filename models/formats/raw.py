"""What POD5, FAST5 and BLOW5 files have in common."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from models.formats.detect import Format, InputFile, damaged
from models.formats.moves import Basecall

# Two hours in the pore, or four times a read of 100 kb.
MAX_READ_SAMPLES = 20_000_000
KEY_TYPE = np.dtype("S16")

_CONTAINERS: dict[Format, str] = {
    "pod5": "models.formats.pod5:Pod5File",
    "fast5": "models.formats.fast5:Fast5File",
    "blow5": "models.formats.blow5:Blow5File",
}
CONTAINER_FORMATS = tuple(_CONTAINERS)


class OverlongRead(Exception):
    """A read has more than `MAX_READ_SAMPLES`."""


@dataclass(frozen=True)
class RawRead:
    """Current in pA is (`samples` + `offset`) × `scale`."""

    samples: NDArray[np.int16]
    offset: float
    scale: float
    sample_rate_hz: float
    run_id: str = ""


@dataclass(frozen=True)
class RunFacts:
    """What a file says of its sequencing run, in lower case. Any text may be empty, or wrong."""

    TAGS: ClassVar = (
        "sequencing_kit",
        "flow_cell_product_code",
        "flowcell_type",
        "experiment_type",
        "experiment_kit",
    )

    kit: str
    flow_cell: str
    experiment_type: str
    sample_rate_hz: float

    @classmethod
    def from_tags(cls, tags: Mapping[str, str | None], sample_rate_hz: float) -> "RunFacts":
        """`tags` joins MinKNOW's context tags and tracking id."""

        def first(*names: str) -> str:
            return next((value for name in names if (value := tags.get(name))), "").lower()

        return cls(
            first("sequencing_kit"),
            first("flow_cell_product_code", "flowcell_type"),
            first("experiment_type", "experiment_kit"),
            sample_rate_hz,
        )


class Container(ABC):
    """An open file of raw reads. Damage raises one of `DAMAGE`."""

    @abstractmethod
    def __init__(self, file: InputFile, sidecar: Path | None = None) -> None:
        """`sidecar` is where a format that needs an index of its own keeps it between steps."""

    @abstractmethod
    def run_facts(self) -> list[RunFacts]: ...

    @abstractmethod
    def read_ids(self) -> list[str]:
        """In the order of the file's rows."""

    def read_keys(self) -> NDArray[np.bytes_]:
        return np.array([read_key(read_id) for read_id in self.read_ids()], KEY_TYPE)

    @abstractmethod
    def read(self, row: int, read_id: str) -> RawRead: ...

    def basecalls(self, read_id: str) -> Iterator[Basecall]:
        """The basecalls stored with a read, newest first."""
        return iter(())

    @abstractmethod
    def close(self) -> None: ...


# What the three libraries raise on bytes that make no sense.
DAMAGE = (OSError, RuntimeError, ValueError, LookupError, TypeError, ArithmeticError)


def read_key(read_id: str) -> bytes:
    """Sixteen bytes that stand for a read: its UUID, or a hash of a name that is none."""
    try:
        return uuid.UUID(read_id).bytes
    except ValueError:
        return hashlib.blake2b(read_id.encode(), digest_size=KEY_TYPE.itemsize).digest()


def check_length(sample_count: int) -> None:
    if sample_count > MAX_READ_SAMPLES:
        raise OverlongRead


def open_container(file: InputFile, sidecar: Path | None = None) -> Container:
    container_type = resolve_name(_CONTAINERS[file.format])
    with refusing_damage(file):
        container: Container = container_type(file, sidecar)
    return container


@contextmanager
def refusing_damage(file: InputFile) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise damaged(file.name) from error


@contextmanager
def inspecting(file: InputFile, sidecar: Path | None = None) -> Iterator[Container]:
    """For work on the file as a whole, where any damage refuses it."""
    with closing(open_container(file, sidecar)) as container, refusing_damage(file):
        yield container
