"""Single- and multi-read FAST5 files, through h5py's low-level calls, which cost a third as much."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401  (registers the VBZ filter)
from h5py import h5a, h5d, h5g, h5s
from numpy.typing import NDArray

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.moves import Basecall, Moves
from models.formats.raw import (
    DAMAGE,
    Container,
    OverlongRead,
    RawRead,
    RunFacts,
    check_length,
    refusing_damage,
)

_READ_PREFIX = "read_"
_BASECALL_PREFIX = "Basecall_1D_"
# An event table starts with a whole 5-mer, whose centre base is in the pore.
_EVENT_TABLE_FLANK = 2


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _attribute(group: h5g.GroupID, name: bytes) -> Any:
    attribute = h5a.open(group, name)
    value = np.empty(attribute.shape, attribute.dtype)
    attribute.read(value)
    return value.item()


def _run_id(keys: h5g.GroupID) -> str:
    if not h5a.exists(keys, b"run_id") and keys.links.exists(b"tracking_id"):
        keys = h5g.open(keys, b"tracking_id")
    return _text(_attribute(keys, b"run_id")) if h5a.exists(keys, b"run_id") else ""


class Fast5File(Container):
    def __init__(self, file: InputFile, sidecar: Path | None = None) -> None:
        self._name = file.name
        self._file = h5py.File(file.path, "r", locking=False)
        self._is_single = "UniqueGlobalKey" in self._file
        self._last_keys: tuple[str, h5g.GroupID] | None = None

    def read_ids(self) -> list[str]:
        if self._is_single:
            return [_text(_attribute(self._raw_group(""), b"read_id"))]
        names: list[bytes] = []
        self._file.id.links.iterate(names.append)
        read_ids = [
            text[len(_READ_PREFIX) :] for name in names if (text := _text(name)).startswith(_READ_PREFIX)
        ]
        if names and not read_ids:
            raise InputError(
                f"{self._name} is an HDF5 file with no nanopore reads; give the run's FAST5 files."
            )
        return read_ids

    def run_facts(self) -> list[RunFacts]:
        """Of the first and last read only: looking at each would cost as much as aligning it."""
        read_ids = self.read_ids()
        facts = []
        for read_id in dict.fromkeys(read_ids[:1] + read_ids[-1:]):
            keys = h5py.Group(self._keys_group(read_id))
            tags = {
                name: _text(keys[group].attrs[name])
                for group in ("tracking_id", "context_tags")
                if group in keys
                for name in RunFacts.TAGS
                if name in keys[group].attrs
            }
            facts.append(RunFacts.from_tags(tags, float(keys["channel_id"].attrs["sampling_rate"])))
        return facts

    def read(self, row: int, read_id: str) -> RawRead:
        keys = self._keys_group(read_id)
        channel = h5g.open(keys, b"channel_id")
        offset, span, levels, sample_rate_hz = (
            float(_attribute(channel, name))
            for name in (b"offset", b"range", b"digitisation", b"sampling_rate")
        )
        samples = self._array(self._raw_group(read_id), b"Signal", np.int16)
        return RawRead(samples, offset, span / levels, sample_rate_hz, _run_id(keys))

    def basecalls(self, read_id: str) -> Iterator[Basecall]:
        parent = self._file.id if self._is_single else self._keys_group(read_id)
        if not parent.links.exists(b"Analyses"):
            return
        analyses = h5g.open(parent, b"Analyses")
        names: list[bytes] = []
        analyses.links.iterate(names.append)
        for name in sorted(
            (name for name in names if _text(name).startswith(_BASECALL_PREFIX)), reverse=True
        ):
            group = h5g.open(analyses, name)
            try:
                fastq = _text(self._array(group, b"BaseCalled_template/Fastq").item()).split("\n")
            except KeyError:
                continue
            words = [_text(_attribute(group, key)) for key in (b"name", b"version") if h5a.exists(group, key)]
            try:
                moves = self._moves(analyses, group, name)
            except KeyError:
                moves = None
            yield Basecall(
                fastq[1].strip().replace("U", "T"),
                fastq[3].strip(),
                " ".join(words),
                moves,
                partial(self._trace, group),
            )

    def _trace(self, basecall: h5g.GroupID) -> NDArray[np.uint8] | None:
        try:
            return self._array(basecall, b"BaseCalled_template/Trace", np.uint8)
        except (*DAMAGE, OverlongRead):
            return None

    def _moves(self, analyses: h5g.GroupID, basecall: h5g.GroupID, name: bytes) -> Moves | None:
        segmentation = _text(name).replace(_BASECALL_PREFIX, "Segmentation_")
        if h5a.exists(basecall, b"segmentation"):
            segmentation = _text(_attribute(basecall, b"segmentation")).rpartition("/")[2]
        summary = h5g.open(analyses, f"{segmentation}/Summary/segmentation".encode())
        first_sample = int(_attribute(summary, b"first_sample_template"))

        def stride() -> int:
            return int(_attribute(h5g.open(basecall, b"Summary/basecall_1d_template"), b"block_stride"))

        if basecall.links.exists(b"BaseCalled_template/Move"):
            return Moves(first_sample, stride(), self._array(basecall, b"BaseCalled_template/Move", np.uint8))
        events = self._array(basecall, b"BaseCalled_template/Events")
        if len(events) < 2 or "move" not in (events.dtype.names or ()):
            return None
        steps = events["move"].astype(np.uint8)
        steps[0] = 1 + _EVENT_TABLE_FLANK
        steps[-1] += _EVENT_TABLE_FLANK
        if "start" not in (events.dtype.names or ()):
            return Moves(first_sample, stride(), steps)
        if events["start"].dtype.kind == "f":  # the oldest tables count seconds, in events of any length
            return None
        return Moves(int(events["start"][0]), int(events["length"][0]), steps)

    def _keys_group(self, read_id: str) -> h5g.GroupID:
        """The group that holds a read's metadata. The last one is kept, as finding it is slow."""
        if self._last_keys is None or self._last_keys[0] != read_id:
            path = "UniqueGlobalKey" if self._is_single else f"{_READ_PREFIX}{read_id}"
            self._last_keys = read_id, h5g.open(self._file.id, path.encode())
        return self._last_keys[1]

    def _raw_group(self, read_id: str) -> h5g.GroupID:
        if not self._is_single:
            return h5g.open(self._keys_group(read_id), b"Raw")
        reads = h5g.open(self._file.id, b"Raw/Reads")
        return h5g.open(reads, reads.get_objname_by_idx(0))

    def _array(self, group: h5g.GroupID, path: bytes, dtype: type | None = None) -> NDArray:
        dataset = h5d.open(group, path)
        storage = dataset.get_create_plist()
        # HDF5 lets a file point into other files, which on a server are other people's.
        if (
            dataset.fileno != self._file.id.fileno
            or storage.get_external_count()
            or storage.get_layout() == h5d.VIRTUAL
        ):
            raise InputError(
                f"{self._name} points to data in other files; give FAST5 files that hold their own."
            )
        shape, stored_type = dataset.shape, np.dtype(dtype or dataset.dtype)
        check_length(math.prod(shape) * stored_type.itemsize // 2)
        values = np.empty(shape, stored_type)
        dataset.read(h5s.ALL, h5s.ALL, values)
        return values

    def close(self) -> None:
        self._file.close()


def read_basecalls(file: InputFile) -> Iterator[tuple[str, Basecall | None]]:
    """Each read's newest basecall, or None for a read that has none that can be read."""
    with refusing_damage(file):
        container = Fast5File(file)
        read_ids = container.read_ids()
    try:
        for read_id in read_ids:
            try:
                basecall = next(container.basecalls(read_id), None)
            except (*DAMAGE, OverlongRead):
                basecall = None
            yield read_id, basecall
    finally:
        container.close()
