"""The stage of `label` that gives each read its model's score."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from models.errors import InputError
from models.formats.inputs import ReadShard, open_inputs
from models.formats.roles import ALIGNMENTS_COLUMN
from models.job import Job
from models.labeling.kind import LabelParameters
from models.labeling.kmers import BASES
from models.labeling.model import LabelModel, read_label_model
from models.labeling.runs import require_setup_of_model
from models.labeling.sites.network import SiteModel
from models.labeling.store import Scorer
from models.labeling.visit import MEASURERS, USED, Measured, Measurer, save_tallies, visit_reads
from models.learn.model_file import open_arrays
from models.signal.chemistry import CHEMISTRIES
from models.signal.raw_reads import plan_raw_reads, raw_reads
from models.signal.shards import plan_reads

_SCORES_FILE = "scores.npz"
_RAW_READS_PER_SHARD = 2000
# A batch ends at this many values, which suit the cache or the recurrent layer, or at this many reads.
_BATCH_VALUES = {"sites": 50_000, "paper": 1_000_000, "rnakinet": 8_000_000}
_BATCH_READS = 128

# {"records": a shard of alignments}, or for a sample without any, {"sample": its name, "raw": a raw shard}.
Shard = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """An entry for each scored read of a shard. `samples` indexes the job's, and an unknown length is 0."""

    samples: np.ndarray
    read_ids: np.ndarray
    lengths: np.ndarray
    sites: np.ndarray
    scores: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> "Scores":
        with np.load(folder / _SCORES_FILE) as arrays:
            return cls(**arrays)


class _Read(NamedTuple):
    sample: str
    read_id: str
    length: int
    sites: int
    values: np.ndarray


def plan(job: Job[LabelParameters]) -> list[Shard]:
    require_setup_of_model(job, read_label_model(job.file("model")))
    shards: list[Shard] = [
        {"records": shard} for shard in (plan_reads(job) if open_inputs(job).files else ())
    ]
    for sample in job.samples:
        if ALIGNMENTS_COLUMN not in sample.files:
            shards += [
                {"sample": sample.name, "raw": raw}
                for raw in plan_raw_reads(job, sample, _RAW_READS_PER_SHARD)
            ]
    return shards


def score(job: Job[LabelParameters], shard: Shard) -> None:
    file = job.file("model")
    model = read_label_model(file)
    scorer, measurer = _load(job, model)
    reads = (
        _raw_reads(job, shard, model)
        if "raw" in shard
        else _aligned_reads(job, shard["records"], model, measurer)
    )
    numbers = {sample.name: number for number, sample in enumerate(job.samples)}
    described, scores = [], [np.empty(0)]
    for batch in _batches(reads, _BATCH_VALUES[model.classifier]):
        with np.errstate(over="ignore", invalid="ignore"):
            scores.append(scorer.score([read.values for read in batch]))
        described += [(read.read_id, numbers[read.sample], read.length, read.sites) for read in batch]
    if not np.isfinite(joined := np.concatenate(scores)).all():
        raise InputError(f"{file.name} gives scores that are not numbers; train the model again.")
    counts = np.array([row[1:] for row in described], np.int64).reshape(-1, 3).T
    found = Scores(counts[0], np.array([row[0] for row in described], str), counts[1], counts[2], joined)
    np.savez(job.folder / _SCORES_FILE, **vars(found))


def _load(job: Job[LabelParameters], model: LabelModel) -> tuple[Scorer, Measurer]:
    """Only the networks that need torch wait for it."""
    target = BASES.index(model.base)
    with open_arrays(job.file("model")) as arrays:
        if model.classifier == "sites":
            return SiteModel.read(arrays, target, model.version), MEASURERS["sites"]
        if model.classifier == "paper":
            from models.labeling.paper.network import PaperModel

            scorer = PaperModel.read(arrays, target, model.uses_trace, job.device)
            return scorer, _with_trace if model.uses_trace else MEASURERS["paper"]
        from models.labeling.rnakinet.scoring import RnakinetModel, measure_raw

        return RnakinetModel.read(arrays, model, job.device), measure_raw


def _with_trace(source: Any, records: Iterable[Any], target: int) -> Iterator[Measured | str]:
    from models.labeling.paper.features import has_trace

    for read in MEASURERS["paper"](source, records, target):
        yield read if isinstance(read, str) or has_trace(len(read.values), target) else "no_trace"


def _aligned_reads(
    job: Job[LabelParameters], shard: ReadShard, model: LabelModel, measurer: Measurer
) -> Iterator[_Read]:
    for sample, read in visit_reads(job, shard, measurer, BASES.index(model.base)):
        yield _Read(sample, read.record.query_name or "", len(read.reference), read.sites, read.values)


def _raw_reads(job: Job[LabelParameters], shard: Shard, model: LabelModel) -> Iterator[_Read]:
    from models.labeling.rnakinet.scoring import likely_sites, network_input

    sample = next(sample for sample in job.samples if sample.name == shard["sample"])
    tally: Counter[str] = Counter()
    for read_id, raw in raw_reads(job, sample, shard["raw"]):
        if isinstance(raw, str):
            tally[raw] += 1
        elif isinstance(values := network_input(raw.samples), str):
            tally[values] += 1
        else:
            tally[USED] += 1
            yield _Read(
                sample.name, read_id, 0, likely_sites(values, raw, CHEMISTRIES[model.chemistry]), values
            )
    save_tallies(job, {sample.name: tally})


def _batches(reads: Iterable[_Read], most_values: int) -> Iterator[list[_Read]]:
    batch, values = [], 0
    for read in reads:
        batch.append(read)
        values += read.values.size
        if values >= most_values or len(batch) == _BATCH_READS:
            yield batch
            batch, values = [], 0
    if batch:
        yield batch
