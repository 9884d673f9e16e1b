"""Shards of reads, for kinds that visit every read's signal and give each a status."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Any

from models.formats.inputs import ReadShard, open_inputs
from models.job import Job
from models.signal.chemistry import Chemistry
from models.signal.declaration import SignalParameters
from models.signal.reads import ReadSignal, Status, require_signal

if TYPE_CHECKING:
    from models.signal.source import Placed

_BASES_PER_SHARD = 8_000_000
_NOT_PRIMARY = 0x900
_WARNING_SHARE, _FAILING_SHARE = 0.9, 0.5
_TALLY_FILE = "statuses.json"


def plan_reads(job: Job[SignalParameters]) -> list[ReadShard]:
    return open_inputs(job).read_shards(_BASES_PER_SHARD)


def align_shard_reads(
    job: Job[SignalParameters], shard: ReadShard, rough: bool = False
) -> Iterator[tuple[str, Chemistry, ReadSignal]]:
    """Each read once, with its sample's name and chemistry. Leaves a tally for `summarise_samples`."""
    from models.signal.source import SignalSource

    inputs = open_inputs(job)
    samples = {sample.name: sample for sample in job.samples}
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    runs = {}
    for name, records in groupby(inputs.records(shard), lambda item: item[0]):
        source = SignalSource(job, samples[name], inputs)
        runs[name] = asdict(source.run)
        primary: Iterator[Placed] = (
            (chrom, record) for _, chrom, record in records if not record.flag & _NOT_PRIMARY
        )
        for read in source.align(primary, rough=rough):
            tallies[name][read.status] += 1
            tallies[name]["with_moves"] += read.used_moves
            yield name, source.chemistry, read
    (job.folder / _TALLY_FILE).write_text(json.dumps({name: (runs[name], tallies[name]) for name in runs}))


def summarise_samples(job: Job[SignalParameters], stage: str) -> dict[str, dict[str, Any]]:
    """Each sample's run and alignment statuses. Refuses a sample in which no read could be aligned."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    runs: dict[str, Mapping[str, Any]] = {}
    for folder in job.shard_folders(stage):
        for name, (run, tally) in json.loads((folder / _TALLY_FILE).read_text()).items():
            runs[name] = run
            tallies[name].update(tally)
    summaries = {}
    for name, tally in tallies.items():
        statuses = {str(status): tally[status] for status in Status if tally[status]}
        require_signal(name, statuses)
        _write_quality(job, name, statuses)
        summaries[name] = {
            **runs[name],
            "statuses": statuses,
            "reads_with_moves": tally["with_moves"],
        }
    return summaries


def _write_quality(job: Job[SignalParameters], sample: str, statuses: Mapping[str, int]) -> None:
    lost = {
        status: count for status, count in statuses.items() if status not in (Status.ALIGNED, Status.UNMAPPED)
    }
    aligned = statuses.get(Status.ALIGNED, 0)
    share = aligned / max(aligned + sum(lost.values()), 1)
    reasons = ", ".join(f"{count:,} {status}" for status, count in lost.items())
    complaint = [f"Only {share:.0%} of the mapped reads could be aligned to their signal ({reasons})."]
    job.write_quality(
        sample,
        {"signal_aligned_reads": aligned, "signal_aligned_share": round(share, 4)},
        warnings=complaint if _FAILING_SHARE <= share < _WARNING_SHARE else [],
        failures=complaint if share < _FAILING_SHARE else [],
    )


def with_totals(samples: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    statuses = sum((Counter(sample["statuses"]) for sample in samples.values()), Counter())
    chemistries = sorted({sample["chemistry"] for sample in samples.values()})
    return {
        "reads": statuses.total(),
        "statuses": statuses,
        "chemistry": ", ".join(chemistries),
        "samples": samples,
    }
