"""A read's current, base by base, and the ways in which a read can fail."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError

if TYPE_CHECKING:
    from pysam import AlignedSegment

    from models.formats.raw import RawRead
    from models.signal.layout import Layout


class Status(StrEnum):
    ALIGNED = "aligned"
    UNMAPPED = "unmapped"
    NO_SIGNAL = "no_signal"
    DAMAGED_SIGNAL = "damaged_signal"
    TOO_SHORT = "too_short"
    TOO_LONG = "too_long"
    POOR_FIT = "poor_fit"


def _no_integers() -> NDArray[np.int64]:
    return np.empty(0, np.int64)


def _no_floats() -> NDArray[np.float32]:
    return np.empty(0, np.float32)


@dataclass(frozen=True)
class ScaledSignal:
    """The whole raw read. `raw` × `scale` + `shift` is pA on the level table's scale.

    The molecule, with its adapter, begins at sample `first`, which is above 0 for a split read.
    """

    raw: NDArray[np.int16]
    shift: float
    scale: float
    first: int


@dataclass(frozen=True, eq=False)
class ReadSignal:
    """Each array has an entry for each reference base of the read, in the RNA's 5' to 3' order.

    `positions` is the 0-based centre of the k-mer. `start` and `length` count raw samples in time order, and
    `start` is -1 where an eventalign table does not give it. A base with no signal has length 0 and NaN
    levels. `expected` and `spread` are the level table's mean and SD. The `move_` arrays describe the
    interval that the basecaller's moves alone would give.
    """

    record: "AlignedSegment"
    chrom: str | None
    status: Status
    sample_rate_hz: float = np.nan
    positions: NDArray[np.int64] = field(default_factory=_no_integers)
    start: NDArray[np.int64] = field(default_factory=_no_integers)
    length: NDArray[np.int64] = field(default_factory=_no_integers)
    mean: NDArray[np.float32] = field(default_factory=_no_floats)
    sd: NDArray[np.float32] = field(default_factory=_no_floats)
    expected: NDArray[np.float32] = field(default_factory=_no_floats)
    spread: NDArray[np.float32] = field(default_factory=_no_floats)
    move_start: NDArray[np.int64] = field(default_factory=_no_integers)
    move_length: NDArray[np.int64] = field(default_factory=_no_integers)
    move_mean: NDArray[np.float32] = field(default_factory=_no_floats)
    used_moves: bool = False
    signal: ScaledSignal | None = None
    raw: "RawRead | None" = None
    flanked_layout: "Layout | None" = None

    @property
    def layout(self) -> "Layout":
        """The bases, in step with the arrays. Only an aligned read has them."""
        assert self.flanked_layout
        return self.flanked_layout.part(self.flanked_layout.positions >= 0)

    @property
    def read_id(self) -> str:
        return self.record.query_name or ""

    @property
    def strand(self) -> str:
        return "-" if self.record.is_reverse else "+"

    @property
    def dwell_s(self) -> NDArray[np.float64]:
        return self.length / self.sample_rate_hz

    def index_of(self, position: int) -> int | None:
        found = np.flatnonzero(self.positions == position)
        return int(found[0]) if len(found) else None

    def current(self, start: int, length: int) -> NDArray[np.float32]:
        """Scaled pA of any raw interval; empty without raw signal."""
        if self.signal is None:
            return _no_floats()
        raw = self.signal.raw[start : start + length]
        return raw * np.float32(self.signal.scale) + np.float32(self.signal.shift)

    def samples(self, index: int) -> NDArray[np.float32]:
        """A base's scaled pA, in time order."""
        return self.current(self.start[index], self.length[index])

    def eventalign_samples(self, index: int) -> NDArray[np.float32]:
        """As an eventalign table lists them: its last event first. epipore's own bases are one event each."""
        return self.samples(index)


def require_signal(sample: str, statuses: Mapping[str, int]) -> None:
    """Refuses a sample none of whose reads could be aligned, so that a failure never looks like a result."""
    failures = {status: count for status, count in statuses.items() if count and status != Status.UNMAPPED}
    if not failures or statuses.get(Status.ALIGNED):
        return
    if set(failures) == {Status.NO_SIGNAL}:
        raise InputError(
            f"The signal of {sample} matches none of its {failures[Status.NO_SIGNAL]:,} aligned reads; "
            "give the signal files of the run that these reads were called from."
        )
    tally = ", ".join(f"{count:,} {status}" for status, count in sorted(failures.items()))
    raise InputError(
        f"No read of {sample} could be aligned to its signal ({tally}); check that the signal is direct RNA "
        "from the same run as the alignments, and that 'chemistry' and 'levels' are right."
    )
