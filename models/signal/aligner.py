"""From a record and its raw read to a `ReadSignal`.

With moves, one pass of the recurrence follows them. Without, or if they do not fit, a first pass finds the
basecall in the signal and stands in for them. Each read is a generator that yields the passes it needs, so
that a GPU can take many reads' passes at once.
"""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.formats.raw import RawRead
from models.signal import recurrence
from models.signal.chemistry import Chemistry
from models.signal.layout import Codes, Layout
from models.signal.levels import LevelTable
from models.signal.reads import ReadSignal, ScaledSignal, Status
from models.signal.states import anchor_times, build_states, called_times, collect
from models.signal.tasks import FIT_SIZE, Backend, Task
from models.signal.timing import Timing

NAME = "epipore 1"
MIN_BASES = 20

_FOLLOW_WIDTH = recurrence.WARP
_SEARCH_WIDTHS = (96, 768)
_MAX_SEARCH_CELLS = 1 << 29
_MIN_SAMPLES = 200
_MARGIN_SAMPLES = 50
# The basecaller has heard a modified base out, where the levels alone would hand its signal to a neighbour.
_PULL_TO_MOVES = 0.3
_NOISE_FLOOR_PA2 = 10.0
_MIN_MOVE_CORRELATION = 0.45
_WINDOW_FLANK_BASES = 120

Passes = Generator[Task, None, ReadSignal]


@dataclass(frozen=True)
class Passage:
    """A molecule's way through the pore. With `sites` (0-based, sorted), only the bases near them matter."""

    record: AlignedSegment
    chrom: str | None
    layout: Layout
    raw: RawRead
    timing: Timing
    sites: NDArray[np.integer] | None = None


@dataclass(frozen=True)
class Aligner:
    table: LevelTable
    chemistry: Chemistry
    backend: Backend

    def align(self, passages: Iterable[Passage | ReadSignal]) -> Iterator[ReadSignal]:
        """A `ReadSignal` among the passages is a read that has failed already, and is handed on."""
        if not self.backend.batch_samples:
            for passage in passages:
                yield from self._finish([passage])
            return
        # The device works on one batch while this thread decodes the next.
        with ThreadPoolExecutor(1) as device:
            running = device.submit(self._finish, [])
            for batch in _batches(passages, self.backend.batch_samples):
                finished, running = running, device.submit(self._finish, batch)
                yield from finished.result()
            yield from running.result()

    def _finish(self, batch: list[Passage | ReadSignal]) -> list[ReadSignal]:
        reads = {number: item for number, item in enumerate(batch) if isinstance(item, ReadSignal)}
        waiting = {
            number: self._passes(item) for number, item in enumerate(batch) if isinstance(item, Passage)
        }
        while waiting:
            tasks = []
            for number, passes in list(waiting.items()):
                try:
                    tasks.append(next(passes))
                except StopIteration as finished:
                    reads[number] = finished.value
                    del waiting[number]
            self.backend.run(tasks)
        return [reads[number] for number in range(len(batch))]

    def _passes(self, passage: Passage) -> Passes:
        layout, timing = passage.layout, passage.timing
        if len(layout.codes) < MIN_BASES or timing.end - timing.first < _MIN_SAMPLES:
            return ReadSignal(passage.record, passage.chrom, Status.TOO_SHORT)
        if timing.moves:
            times = called_times(timing.moves.steps, timing.first, timing.moves.stride, timing.end)
            window = layout if passage.sites is None else _around(layout, passage.sites)
            read = yield from self._follow(passage, window, times, used_moves=True)
            if read.status == Status.ALIGNED:
                return read
        samples = passage.raw.samples[timing.first : timing.end]
        for width in _SEARCH_WIDTHS:
            if (
                width > _SEARCH_WIDTHS[0]
                and width * len(samples) > _MAX_SEARCH_CELLS * recurrence.MIN_EVENT_SAMPLES
            ):
                break
            search, _ = self._task(passage.raw, samples, layout.called, width, None, 0.0)
            yield search
            times = timing.end - search.bounds[recurrence.FOUND, 1:-1].astype(np.int64)
            read = yield from self._follow(passage, layout, times, used_moves=False)
            if read.status == Status.ALIGNED:
                break
        return read

    def _follow(self, passage: Passage, layout: Layout, times: NDArray[np.int64], used_moves: bool) -> Passes:
        """`times` falls from the end of the first called base to the start of the last."""
        failed = ReadSignal(passage.record, passage.chrom, Status.POOR_FIT)
        anchors = anchor_times(
            times, layout.called_index, passage.timing.lag_bases(self.chemistry) * used_moves
        )
        end = min(int(anchors[0]) + _MARGIN_SAMPLES, passage.timing.end)
        samples = passage.raw.samples[max(int(anchors[-1]) - _MARGIN_SAMPLES, 0) : end]
        if len(samples) < _MIN_SAMPLES:
            return failed
        pull = _PULL_TO_MOVES * used_moves
        task, expected = self._task(passage.raw, samples, layout.codes, _FOLLOW_WIDTH, end - anchors, pull)
        yield task
        shift, scale, cost_per_event, correlation, anchor_correlation = task.fit.tolist()
        integers, levels = collect(
            layout.positions, task.states, task.bounds, task.bases, expected, end, used_moves
        )
        positions, start, length, move_start, move_length = integers
        if used_moves and anchor_correlation < _MIN_MOVE_CORRELATION:
            return failed
        if np.count_nonzero(length) < len(length) * (0.5 if used_moves else 0.88):
            return failed
        mean, sd, move_mean, expected, spread = levels
        return ReadSignal(
            passage.record, passage.chrom, Status.ALIGNED, passage.raw.sample_rate_hz,
            positions, start, length, mean, sd, expected, spread, move_start, move_length, move_mean,
            used_moves, ScaledSignal(passage.raw.samples, shift, scale),
        )  # fmt: skip

    def _task(
        self,
        raw: RawRead,
        samples: NDArray[np.int16],
        codes: Codes,
        width: int,
        anchors: NDArray | None,
        pull: float,
    ) -> tuple[Task, NDArray[np.float32]]:
        states, expected = build_states(codes, self.table.lookup, self.table.k, self.table.centre, width)
        bounds = np.zeros((2, len(codes) + 3), np.int32)
        if anchors is not None:
            bounds[recurrence.ANCHORS, 1:-1] = anchors
            bounds[recurrence.ANCHORS, -1] = len(samples)
        settings = np.array([width, anchors is not None, pull, _NOISE_FLOOR_PA2 / raw.scale**2], np.float32)
        bases = np.empty((3, len(codes) + 2), np.float32)
        return Task(samples, settings, states, bounds, bases, np.empty(FIT_SIZE, np.float32)), expected


def _around(layout: Layout, sites: NDArray[np.integer]) -> Layout:
    placed = layout.positions[layout.positions >= 0]
    low, high = sorted((placed[0], placed[-1]))
    inside = sites[sites.searchsorted(low) : sites.searchsorted(high, "right")]
    if not len(inside):
        return layout
    between = np.flatnonzero((layout.positions >= inside[0]) & (layout.positions <= inside[-1]))
    if not len(between):
        return layout
    return layout.part(max(between[0] - _WINDOW_FLANK_BASES, 0), between[-1] + _WINDOW_FLANK_BASES + 1)


def _batches(
    passages: Iterable[Passage | ReadSignal], batch_samples: int
) -> Iterator[list[Passage | ReadSignal]]:
    batch: list[Passage | ReadSignal] = []
    samples = 0
    for passage in passages:
        batch.append(passage)
        samples += len(passage.raw.samples) if isinstance(passage, Passage) else _MIN_SAMPLES
        if samples >= batch_samples:
            yield batch
            batch, samples = [], 0
    yield batch
