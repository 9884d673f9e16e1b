"""From a record and its raw read to a `ReadSignal`.

With moves, one pass of the recurrence follows them. Without, or if they do not fit, a first pass finds the
basecall in the signal and stands in for them. Each read is a generator that yields the passes it needs, so
that a GPU can take many reads' passes at once.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pysam import AlignedSegment

from models.formats.bases import Codes
from models.formats.moves import Basecall
from models.formats.raw import RawRead
from models.signal import recurrence
from models.signal.chemistry import Chemistry
from models.signal.layout import Layout
from models.signal.levels import LevelTable
from models.signal.reads import ReadSignal, ScaledSignal, Status
from models.signal.states import anchor_times, build_states, called_times, collect, worst_stretch
from models.signal.tasks import FIT_SIZE, Backend, Task
from models.signal.timing import Timing

NAME = "epipore 1"
MIN_BASES = 20

_SEARCH_WIDTH, _WIDE_SEARCH_WIDTH = 96, 768
_MAX_SEARCH_CELLS = 1 << 31  # samples × width; the steps of a pass take a byte for about every 14th
_TAIL = np.zeros(6, np.uint8)  # takes up the poly(A) that a basecall leaves out
_MIN_SAMPLES = 200
_MARGIN_SAMPLES = 50
_NOISE_FLOOR_PA2 = 10.0
_WINDOW_FLANK_BASES = 120

# Any signal can be made to correlate with any bases, but only by skipping a sixth of them or more; a true
# path skips about 5%. Moves were not fitted to the levels, so there the correlation itself is the test.
_MIN_ANCHOR_CORRELATION = 0.3
_MIN_SHARE_WITH_MOVES = 0.6
_MIN_SHARE, _SURE_SHARE = 0.84, 0.9
_STRETCH_BASES, _SURE_STRETCH_SHARE = 200, 0.82

Passes = Generator[Task, None, ReadSignal]


@dataclass(frozen=True)
class _Mode:
    """`background_costs` are those of an event before the first base and after the last."""

    is_guided: bool
    pull: float
    noise_cost: float
    background_costs: tuple[float, float]
    rounds: int = 1


# The basecaller has heard a modified base out, where the levels alone would hand its signal to a neighbour.
_FOLLOW_MOVES = _Mode(True, 0.3, np.inf, (1.6, 1.6))
# A search keeps much of the error of its first scale.
_FOLLOW_SEARCH = _Mode(True, 0.0, np.inf, (1.6, 1.6), rounds=2)
# A basecall starts where its signal ends, but the adapter may follow it. A noisy stall must not eat bases.
_SEARCH = _Mode(False, 0.0, 5.5, (2.5, 1.2))


@dataclass(frozen=True)
class Passage:
    """A molecule's way through the pore. With `sites` (0-based, sorted), only the bases near them matter."""

    record: AlignedSegment
    chrom: str | None
    layout: Layout
    raw: RawRead
    timing: Timing
    sites: NDArray[np.integer] | None = None
    stored_basecalls: Callable[[], Iterable[Basecall]] = tuple  # works while the file is open


@dataclass(frozen=True)
class Aligner:
    """A `rough` one stops after the search, so a read without moves is aligned only to its own basecall."""

    table: LevelTable
    chemistry: Chemistry
    backend: Backend
    rough: bool = False

    def align(self, passages: Iterable[Passage | ReadSignal]) -> Iterator[ReadSignal]:
        """A `ReadSignal` among the passages is a read that has failed already, and is handed on."""
        batches = _batches(passages, self.backend.batch_samples)
        if not self.backend.is_device:
            for batch in batches:
                yield from self._finish(batch)
            return
        # The device works on one batch while this thread decodes the next.
        with ThreadPoolExecutor(1) as device:
            running = device.submit(self._finish, [])
            for batch in batches:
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
            if _measured_share(read) >= _MIN_SHARE_WITH_MOVES:
                return read
        read = yield from self._search(passage, _SEARCH_WIDTH, fixed_scale=0.0)
        if (
            _measured_share(read) < _SURE_SHARE
            or worst_stretch(read.length, _STRETCH_BASES) < _SURE_STRETCH_SHARE
        ):
            # Stalls mislead the band and the first scale: widen one, and take the other from calibration.
            width = min(
                _WIDE_SEARCH_WIDTH,
                len(layout.called) + _SEARCH_WIDTH,
                _MAX_SEARCH_CELLS // (timing.end - timing.first),
            )
            width = max(width, _SEARCH_WIDTH) // recurrence.WARP * recurrence.WARP
            again = yield from self._search(
                passage, width, passage.raw.scale * self.chemistry.level_pa_per_raw_pa
            )
            read = max(read, again, key=_measured_share)
        return read if _measured_share(read) >= _MIN_SHARE else _poor_fit(passage)

    def _search(self, passage: Passage, width: int, fixed_scale: float) -> Passes:
        timing, called = passage.timing, passage.layout.called
        codes = np.concatenate([called, _TAIL])
        samples = passage.raw.samples[timing.first : timing.end]
        task, expected = self._task(_SEARCH, passage.raw, samples, codes, width, fixed_scale)
        yield task
        if self.rough:
            return _result(passage, passage.layout.as_called(), task, expected, timing.end, used_moves=False)
        times = timing.end - task.bounds[recurrence.FOUND, 1 : len(called) + 2].astype(np.int64)
        return (yield from self._follow(passage, passage.layout, times, used_moves=False))

    def _follow(self, passage: Passage, layout: Layout, times: NDArray[np.int64], used_moves: bool) -> Passes:
        """`times` falls from the end of the first called base to the start of the last."""
        lag_bases = passage.timing.lag_bases(self.chemistry) if used_moves else 0.0
        anchors = anchor_times(times, layout.called_index, lag_bases)
        end = min(int(anchors[0]) + _MARGIN_SAMPLES, passage.timing.end)
        samples = passage.raw.samples[max(int(anchors[-1]) - _MARGIN_SAMPLES, 0) : end]
        if len(samples) < _MIN_SAMPLES:
            return _poor_fit(passage)
        mode = _FOLLOW_MOVES if used_moves else _FOLLOW_SEARCH
        task, expected = self._task(mode, passage.raw, samples, layout.codes, recurrence.WARP, 0.0)
        task.bounds[recurrence.ANCHORS, 1:-1] = end - anchors
        task.bounds[recurrence.ANCHORS, -1] = len(samples)
        yield task
        if task.fit[recurrence.ANCHOR_CORRELATION] < _MIN_ANCHOR_CORRELATION:
            return _poor_fit(passage)
        return _result(passage, layout, task, expected, end, used_moves)

    def _task(
        self,
        mode: _Mode,
        raw: RawRead,
        samples: NDArray[np.int16],
        codes: Codes,
        width: int,
        fixed_scale: float,
    ) -> tuple[Task, NDArray[np.float32]]:
        table = self.table
        states, expected = build_states(
            codes, table.lookup, table.k, table.centre, width, mode.background_costs
        )
        noise_floor = _NOISE_FLOOR_PA2 / raw.scale**2
        settings = np.array(
            [width, mode.is_guided, mode.pull, noise_floor, fixed_scale, mode.noise_cost, mode.rounds],
            np.float32,
        )
        bounds, bases = np.zeros((2, len(codes) + 3), np.int32), np.empty((3, len(codes) + 2), np.float32)
        return Task(samples, settings, states, bounds, bases, np.empty(FIT_SIZE, np.float32)), expected


def _result(
    passage: Passage, layout: Layout, task: Task, expected: NDArray[np.float32], end: int, used_moves: bool
) -> ReadSignal:
    integers, levels = collect(
        layout.positions, task.states, task.bounds, task.bases, expected, end, used_moves
    )
    positions, start, length, move_start, move_length = integers
    mean, sd, move_mean, expected, spread = levels
    shift, scale, _ = task.fit.tolist()
    signal = ScaledSignal(passage.raw.samples, shift, scale, passage.timing.origin)
    return ReadSignal(
        passage.record, passage.chrom, Status.ALIGNED, passage.raw.sample_rate_hz,
        positions, start, length, mean, sd, expected, spread, move_start, move_length, move_mean,
        used_moves, signal, passage.raw, layout,
    )  # fmt: skip


def _poor_fit(passage: Passage) -> ReadSignal:
    return ReadSignal(passage.record, passage.chrom, Status.POOR_FIT)


def _measured_share(read: ReadSignal) -> float:
    return np.count_nonzero(read.length) / max(len(read.length), 1)


def _around(layout: Layout, sites: NDArray[np.integer]) -> Layout:
    placed = layout.positions[layout.positions >= 0]
    low, high = sorted((placed[0], placed[-1]))
    inside = sites[sites.searchsorted(low) : sites.searchsorted(high, "right")]
    if not len(inside):
        return layout
    between = np.flatnonzero((layout.positions >= inside[0]) & (layout.positions <= inside[-1]))
    if not len(between):
        return layout
    return layout.part(slice(max(between[0] - _WINDOW_FLANK_BASES, 0), between[-1] + _WINDOW_FLANK_BASES + 1))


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
