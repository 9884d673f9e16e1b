"""The stages that find every sample's signal files and note where each read lies, and the look-up after them.

Files are dealt into parts. Each part belongs to one sample and gets a sorted array of its reads' keys, which
later stages search in place, so that their time follows the reads they ask for and not the size of the run.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.analysis import Parameters
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.eventalign import eventalign_tables
from models.formats.folders import list_members
from models.formats.raw import (
    CONTAINER_FORMATS,
    KEY_TYPE,
    Container,
    RunFacts,
    inspecting,
    open_container,
    read_key,
)
from models.job import Job
from models.samples import Sample
from models.signal.chemistry import chemistry_of_run
from models.signal.declaration import INDEX_SIGNAL, SIGNAL_COLUMN, UNPACK_SIGNAL, SignalParameters

# Rough costs of indexing, in seconds.
_SHARD_COST = 5.0
_COST_PER_FILE = {"pod5": 3e-3, "fast5": 1e-3, "blow5": 0.3, "text": 0.01}
_COST_PER_GB = {"pod5": 0.01, "fast5": 0.1, "blow5": 0.5, "text": 5.0}
_PLAN_FILE = "parts.json"


def list_files(job: Job[Parameters]) -> None:
    """Unpacks archives, and writes each part's files and the parts of each shard."""
    shards: list[list[tuple[int, int]]] = []
    parts: list[list[dict[str, Any]]] = []
    cost = _SHARD_COST
    for sample_number, sample in enumerate(job.samples):
        for member, entry in _members(job, sample):
            if cost >= _SHARD_COST:
                shards.append([])
                cost = 0.0
            if not shards[-1] or shards[-1][-1][1] != sample_number or member.format == "text":
                shards[-1].append((len(parts), sample_number))
                parts.append([])
            parts[-1].append(entry)
            try:
                size_gb = member.path.stat().st_size / 1e9
            except OSError as error:
                raise InputError(
                    f"{member.name} cannot be read ({error.strerror}); mend or remove it."
                ) from error
            cost += _COST_PER_FILE[member.format] + _COST_PER_GB[member.format] * size_gb
    for number, part in enumerate(parts):
        (job.folder / f"{number}.json").write_text(json.dumps(part))
    (job.folder / _PLAN_FILE).write_text(json.dumps(shards))


def _members(job: Job[Parameters], sample: Sample) -> Iterator[tuple[InputFile, dict[str, Any]]]:
    """Each file, and where to find it again: its input's number (None if unpacked) and its path in that."""
    given = sample.files.get(SIGNAL_COLUMN, [])
    for file in [table for table, _ in eventalign_tables(given)] or given:
        for member in list_members(file, job.folder / "unpacked", CONTAINER_FORMATS):
            is_unpacked = file.format in ("tar", "zip")
            yield member, {
                "input": None if is_unpacked else given.index(file),
                "path": str(member.path.relative_to(job.folder if is_unpacked else file.path)),
                "name": member.name,
                "format": member.format,
            }  # fmt: skip


def plan_index(job: Job[Parameters]) -> list[list[list[int]]]:
    """Each shard lists its parts, as the part's number and the sample's."""
    shards: list[list[list[int]]] = json.loads(
        (job.stage_folder(UNPACK_SIGNAL.name) / _PLAN_FILE).read_text()
    )
    return shards


def index_files(job: Job[SignalParameters], shard: list[list[int]]) -> None:
    for number, sample_number in shard:
        part = Part(job, job.samples[sample_number], number, job.folder)
        if part.file(0).format == "text":
            from models.signal.imported import index_table

            summary = dict(eventalign_tables(part.sample.files[SIGNAL_COLUMN]))[part.file(0)]
            index_table(part, summary)
        else:
            _index_containers(part, refuse_dna=job.params.chemistry == "auto")


def _index_containers(part: "Part", refuse_dna: bool) -> None:
    keys = []
    runs: dict[RunFacts, str] = {}
    for number in range(len(part.entries)):
        file = part.file(number)
        with inspecting(file, part.path(f"{number}.idx")) as container:
            keys.append(container.read_keys())
            for facts in container.run_facts() if len(keys[-1]) else ():
                runs.setdefault(facts, file.name)
                if refuse_dna:
                    chemistry_of_run(facts, file.name)
    file_numbers = np.repeat(np.arange(len(keys)), [len(some) for some in keys])
    rows = np.concatenate([np.arange(len(some)) for some in keys])
    part.save(np.concatenate(keys), np.stack([file_numbers, rows], axis=1), runs)


@dataclass(frozen=True, eq=False)
class Part:
    """A read's place is a row of numbers: its file and row, or a table's batch, rows and contig."""

    job: Job[Parameters]
    sample: Sample
    number: int
    folder: Path

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.number}.{suffix}"

    @cached_property
    def entries(self) -> list[dict[str, Any]]:
        listing = self.job.stage_folder(UNPACK_SIGNAL.name) / f"{self.number}.json"
        entries: list[dict[str, Any]] = json.loads(listing.read_text())
        return entries

    def file(self, number: int) -> InputFile:
        entry = self.entries[number]
        if entry["input"] is None:
            base = self.job.stage_folder(UNPACK_SIGNAL.name)
        else:
            base = self.sample.files[SIGNAL_COLUMN][entry["input"]].path
        return InputFile(base / entry["path"], entry["name"], entry["format"])

    def open(self, number: int) -> Container:
        return open_container(self.file(number), self.path(f"{number}.idx"))

    def save(self, keys: NDArray[np.bytes_], places: NDArray[np.integer], runs: dict[RunFacts, str]) -> None:
        # As integers they sort several times faster than as bytes, and in the same order.
        halves = keys.view(">u8").reshape(-1, 2).astype(np.uint64)
        order = np.lexsort((halves[:, 1], halves[:, 0]))
        np.save(self.path("keys.npy"), keys[order])
        np.save(self.path("places.npy"), places[order].astype(np.int32))
        self.path("runs.json").write_text(json.dumps([(name, asdict(facts)) for facts, name in runs.items()]))

    def runs(self) -> list[tuple[str, RunFacts]]:
        return [(name, RunFacts(**facts)) for name, facts in json.loads(self.path("runs.json").read_text())]


def parts_of(job: Job[Parameters], sample: Sample) -> list[Part]:
    return [
        Part(job, sample, number, folder)
        for shard, folder in zip(plan_index(job), job.shard_folders(INDEX_SIGNAL.name), strict=True)
        for number, sample_number in shard
        if job.samples[sample_number].name == sample.name
    ]


def find_reads(parts: Sequence[Part], read_ids: Sequence[str]) -> list[list[tuple[int, ...]]]:
    """Every place of each read, with the index of its part in front."""
    keys = np.array([read_key(read_id) for read_id in read_ids], KEY_TYPE)
    found: list[list[tuple[int, ...]]] = [[] for _ in read_ids]
    for index, part in enumerate(parts):
        known, places = (
            np.load(part.path(name), mmap_mode="r").view(np.ndarray) for name in ("keys.npy", "places.npy")
        )
        firsts, ends = known.searchsorted(keys), known.searchsorted(keys, "right")
        for read in np.flatnonzero(ends > firsts).tolist():
            found[read] += [(index, *place) for place in places[firsts[read] : ends[read]].tolist()]
    return found
