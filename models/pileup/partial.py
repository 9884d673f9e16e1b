"""Counts by site from one pass, in two stages.

A step of the first counts a stretch of the files, so each read is read once however deep its gene. A step of
the second sums those partial counts over a range of sites.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from models.formats.inputs import ReadShard, open_inputs
from models.formats.one_pass import Pass
from models.formats.roles import PASS
from models.job import Job
from models.pileup.counts import sum_sites
from models.pileup.sites import SiteCounts
from models.pileup.store import load_sites, save_sites

KeyRange = list[int]  # half-open

_HELD_BYTES = 6 << 20
# Work is measured in sites. Later stages may write a row per read, so deep sites count for more.
_READS_PER_WORK = 50
_WORK_PER_MARK = 1000
_CONTENTS_FILE, _MARKS_FILE, _TALLIES_FILE = "contents.json", "marks.npy", "tallies.json"


class PartialWriter:
    """What a step of the pass keeps, by name: counts, and a tally of numbers or lists of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, list[SiteCounts]] = {}
        self._held_bytes = 0
        # The number of columns, and each file's first and last key.
        self._contents: dict[str, tuple[int, list[tuple[int, int]]]] = {}
        self._marks = [np.empty(0, np.int64)]
        self.tallies: dict[str, Mapping[str, Any]] = {}

    def add(self, name: str, sites: SiteCounts) -> None:
        self._contents.setdefault(name, (sites.counts.shape[1], []))
        self._held.setdefault(name, []).append(sites)
        self._held_bytes += sites.counts.nbytes
        if self._held_bytes > _HELD_BYTES:
            self._write_held()

    def forget(self, name: str) -> None:
        self._held.pop(name, None)
        self._contents.pop(name, None)

    def close(self) -> None:
        self._write_held()
        np.save(self._folder / _MARKS_FILE, np.concatenate(self._marks))
        (self._folder / _CONTENTS_FILE).write_text(json.dumps(self._contents))
        (self._folder / _TALLIES_FILE).write_text(json.dumps(self.tallies))

    def _write_held(self) -> None:
        for name, parts in self._held.items():
            if len(sites := sum_sites(parts, min_depth=0)):  # other steps may add bases to mere deletions
                spans = self._contents[name][1]
                save_sites(_path(self._folder, name, len(spans)), sites)
                spans.append((int(sites.key[0]), int(sites.key[-1])))
                work = np.cumsum(1 + sites.depth / _READS_PER_WORK)
                self._marks.append(sites.key[work.searchsorted(np.arange(0, work[-1], _WORK_PER_MARK))])
        self._held, self._held_bytes = {}, 0


@contextmanager
def pass_step(job: Job[Any], shard: ReadShard) -> Iterator[tuple[Pass, PartialWriter]]:
    """The shard's records, and where their counts go. Both are saved if the step ends well."""
    reads, kept = Pass(open_inputs(job), shard), PartialWriter(job.folder)
    yield reads, kept
    reads.save_totals(job.folder)
    kept.close()


def plan_sums(job: Job[Any], sites_per_shard: int) -> list[KeyRange]:
    marks = np.sort(np.concatenate([np.load(folder / _MARKS_FILE) for folder in job.shard_folders(PASS)]))
    count = -(-len(marks) * _WORK_PER_MARK // sites_per_shard)
    cuts = np.setdiff1d(marks[np.arange(1, count) * len(marks) // max(count, 1)], marks[:1]).tolist()
    return [[low, high] for low, high in zip([0, *cuts], [*cuts, 1 << 62], strict=True)]


class Partials:
    """The partial counts of a range of sites."""

    def __init__(self, job: Job[Any], keys: KeyRange) -> None:
        self._keys = low, high = keys[0], keys[1]
        self._paths: dict[str, list[Path]] = {}
        self._widths: dict[str, int] = {}
        for folder in job.shard_folders(PASS):
            for name, (width, spans) in json.loads((folder / _CONTENTS_FILE).read_text()).items():
                self._widths[name] = width
                self._paths.setdefault(name, []).extend(
                    _path(folder, name, number)
                    for number, (first, last) in enumerate(spans)
                    if low <= last and first < high
                )

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def total(self, name: str, min_depth: int = 1) -> SiteCounts:
        parts = [load_sites(path, self._keys) for path in self._paths[name]]
        return sum_sites([SiteCounts.empty(self._widths[name]), *parts], min_depth)

    def folders(self, name: str) -> list[Path]:
        """Of the steps whose reads may reach the range."""
        return list(dict.fromkeys(path.parent for path in self._paths[name]))


def total_tallies(job: Job[Any]) -> dict[str, dict[str, Any]]:
    totals: dict[str, dict[str, Any]] = {}
    for folder in job.shard_folders(PASS):
        for name, tally in json.loads((folder / _TALLIES_FILE).read_text()).items():
            total = totals.setdefault(name, {})
            total |= {key: np.add(total.get(key, 0), value).tolist() for key, value in tally.items()}
    return totals


def _path(folder: Path, name: str, number: int) -> Path:
    return folder / f"{name}.{number}.sites"
