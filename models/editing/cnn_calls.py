"""The network's verdicts as a method of `editing`. Reading them needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from models.editing.method import Estimates, UnfittedModel
from models.editing.pools import Pool
from models.formats.bases import T
from models.job import Job
from models.pileup.columns import CALLS
from models.pileup.sites import SiteCounts
from models.pileup.stream import Batch
from models.stats.mixture import estimate_binned

# A visit's class is the network's probability of U in percent, rounded up, or one of these two.
_NO_U_CALL, _NO_CURRENT = 0, 101
_REAL_ABOVE_PERCENT = 80
_REAL, _SCORED = CALLS, CALLS + 1


def scores_path(folder: Path, sample_number: int) -> Path:
    return folder / f"scores-{sample_number}.parquet"


@dataclass(frozen=True)
class CurrentScorer:
    """Looks up what the stages of `models.editing.cnn` found."""

    paths: Sequence[Path]

    extra_columns: ClassVar[int] = 2

    @classmethod
    def of(cls, job: Job[Any], pool: Pool) -> Self:
        numbers = [job.samples.index(sample) for sample in pool.samples]
        paths = [scores_path(folder, n) for folder in job.shard_folders("score currents") for n in numbers]
        return cls([path for path in paths if path.exists()])

    def classify(self, batch: Batch) -> np.ndarray:
        columns = batch.columns
        classes = np.full(len(columns.visit_site), _NO_U_CALL, np.uint8)
        visits = np.flatnonzero(columns.call[columns.visit_column] == T)
        if len(visits):
            reads = columns.visit_borders.searchsorted(visits, "right") - 1
            read_ids = pl.Series(batch.records.names(), dtype=pl.String).gather(reads)
            calls = pl.LazyFrame({"key": batch.keys[columns.visit_site[visits]], "read_id": read_ids})
            scores = pl.scan_parquet(list(self.paths), glob=False).filter(
                pl.col("key").is_between(batch.keys[0], batch.keys[-1])
            )
            found = calls.join(
                scores.unique(["key", "read_id"], keep="first"),
                ["key", "read_id"],
                "left",
                maintain_order="left",
            )
            percent = (pl.col("probability") * 100).ceil().clip(1).fill_null(_NO_CURRENT)
            classes[visits] = found.select(percent).collect().to_series().to_numpy()
        return classes

    def add_evidence(self, batch: Batch, counts: np.ndarray) -> np.ndarray:
        classes, sites = self.classify(batch), batch.columns.visit_site
        scored = (classes != _NO_U_CALL) & (classes != _NO_CURRENT)
        np.add.at(counts[:, _SCORED], sites[scored], 1)
        np.add.at(counts[:, _REAL], sites[scored & (classes > _REAL_ABOVE_PERCENT)], 1)
        return classes


class CurrentModel(UnfittedModel):
    """The paper's level, the U calls judged real over the depth, allowing for U calls without a current."""

    def estimate(self, sites: SiteCounts, control: SiteCounts | None) -> Estimates:
        real, u_calls = sites.counts[:, _REAL], sites.counts[:, T]
        depth = sites.depth * np.where(u_calls > 0, sites.counts[:, _SCORED] / np.maximum(u_calls, 1), 1)
        level = estimate_binned(np.column_stack([(depth - real).clip(0), real]), [0, 1], [1, 0])
        return self.untested(level, real)

    def read_probabilities(self, sites: SiteCounts, control: SiteCounts | None) -> np.ndarray:
        return np.broadcast_to(np.append(np.arange(_NO_CURRENT) / 100, np.nan), (len(sites), _NO_CURRENT + 1))
