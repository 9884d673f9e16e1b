"""Measure the reads of a shard in the way that a classifier needs, and count those that cannot be."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from pysam import AlignedSegment

from models.errors import InputError
from models.formats.inputs import ReadShard, open_inputs
from models.formats.raw import RawRead
from models.job import Job
from models.labeling.bases import measure
from models.signal.declaration import SignalParameters
from models.signal.layout import Layout
from models.signal.reads import ReadSignal, Status, require_signal

if TYPE_CHECKING:
    from models.signal.source import Placed, SignalSource

USED = "used"
NOT_PRIMARY = 0x900
MIN_SITES = 5
_MIN_BASES = 50
_TALLY_FILE = "fates.json"
_FAILING_SHARE, _WARNING_SHARE = 0.5, 0.8
_BY_CHOICE = (Status.UNMAPPED, "low_mapping_quality", "not_drawn")

Tallies = dict[str, Counter[str]]


@dataclass(frozen=True)
class Measured:
    """`first_sample` is where the molecule begins in the raw read. `sites` counts its target bases."""

    record: AlignedSegment
    chrom: str | None
    raw: RawRead
    first_sample: int
    reference: np.ndarray
    sites: int
    values: np.ndarray


# Yields each record's measurement, or the reason why it has none.
Measurer = Callable[["SignalSource", Iterable["Placed"], int], Iterator[Measured | str]]


def reference_bases(layout: Layout) -> np.ndarray:
    return layout.codes[layout.positions >= 0]


def _count_sites(reference: np.ndarray, target: int) -> int:
    """0 for a read that is too short to score."""
    sites = int(np.count_nonzero(reference[4:-4] == target))
    return sites if len(reference) >= _MIN_BASES and sites >= MIN_SITES else 0


def measure_bases(
    source: "SignalSource", records: Iterable["Placed"], target: int
) -> Iterator[Measured | str]:
    for read in source.align(records):
        if read.status != Status.ALIGNED:
            yield read.status
            continue
        assert read.flanked_layout and read.raw and read.signal
        reference = reference_bases(read.flanked_layout)
        if sites := _count_sites(reference, target):
            yield Measured(
                read.record, read.chrom, read.raw, read.signal.first, reference, sites, measure(read)
            )
        else:
            yield Status.TOO_SHORT


def measure_as_paper(
    source: "SignalSource", records: Iterable["Placed"], target: int
) -> Iterator[Measured | str]:
    from models.labeling.paper.features import paper_features

    for read in source.passages(records):
        if isinstance(read, ReadSignal):
            yield read.status
        elif not read.timing.moves:
            yield "no_moves"
        elif sites := _count_sites(reference := reference_bases(read.layout), target):
            lag_bases = round(read.timing.lag_bases(source.chemistry))
            values = paper_features(read, source.table.levels_pa, lag_bases, target)
            yield Measured(read.record, read.chrom, read.raw, read.timing.origin, reference, sites, values)
        else:
            yield Status.TOO_SHORT


MEASURERS: dict[str, Measurer] = {"sites": measure_bases, "paper": measure_as_paper}


def visit_reads(
    job: Job[SignalParameters],
    shard: ReadShard,
    measurer: Measurer,
    target: int,
    reason_to_skip: Callable[[str, AlignedSegment], str | None] = lambda sample, record: None,
) -> Iterator[tuple[str, Measured]]:
    """Each measured read with its sample's name. Leaves a tally for `report_fates`."""
    from models.signal.source import SignalSource

    inputs, samples = open_inputs(job), {sample.name: sample for sample in job.samples}
    tallies: Tallies = defaultdict(Counter)

    def wanted(records: Iterable[tuple[str, str | None, AlignedSegment]]) -> Iterator["Placed"]:
        for name, chrom, record in records:
            if record.flag & NOT_PRIMARY:
                continue
            if reason := Status.UNMAPPED if record.is_unmapped else reason_to_skip(name, record):
                tallies[name][reason] += 1
            else:
                yield chrom, record

    for name, records in groupby(inputs.records(shard), lambda item: item[0]):
        for read in measurer(SignalSource(job, samples[name], inputs), wanted(records), target):
            tallies[name][read if isinstance(read, str) else USED] += 1
            if not isinstance(read, str):
                yield name, read
    save_tallies(job, tallies)


def save_tallies(job: Job[SignalParameters], tallies: Tallies) -> None:
    (job.folder / _TALLY_FILE).write_text(json.dumps(tallies))


def report_fates(job: Job[SignalParameters], stage: str) -> Tallies:
    """What became of each sample's reads. Refuses a sample that has none left."""
    tallies: Tallies = {sample.name: Counter() for sample in job.samples}
    for folder in job.shard_folders(stage):
        for name, tally in json.loads((folder / _TALLY_FILE).read_text()).items():
            tallies[name].update(tally)
    for name, tally in tallies.items():
        lost = {fate: count for fate, count in tally.items() if fate not in (USED, *_BY_CHOICE)}
        if not tally[USED]:
            _refuse(name, tally, lost)
        share = tally[USED] / (tally[USED] + sum(lost.values()))
        complaint = [f"Only {share:.0%} of the reads could be used ({_listed(lost)})."]
        job.write_quality(
            name,
            {"used_reads": tally[USED], "used_share": round(share, 4)},
            warnings=complaint if _FAILING_SHARE <= share < _WARNING_SHARE else [],
            failures=complaint if share < _FAILING_SHARE else [],
        )
    return tallies


def _refuse(sample: str, tally: Counter[str], lost: dict[str, int]) -> None:
    remedies = {
        "no_moves": "basecall with --emit-moves and keep the tags, or use the classifier sites",
        "no_trace": "give the FAST5 files that Guppy wrote with --fast5_out, or train a model without them",
        "low_mapping_quality": "lower min_mapping_quality",
        Status.TOO_SHORT: "give longer reads",
    }
    cause = next((fate for fate in remedies if tally[fate] and Status.POOR_FIT not in lost), None)
    if cause is None:
        require_signal(sample, lost)
    remedy = remedies.get(cause or "", "give the reads of a direct RNA run")
    raise InputError(f"No read of {sample} can be used ({_listed(tally) or 'there are none'}); {remedy}.")


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {fate}" for fate, count in sorted(counts.items()) if count)
