"""The stage that turns a region's evidence into rows of `sites` and `reads`."""

import json
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from models.editing.method import Estimates, SiteModel
from models.editing.motif import add_motif
from models.editing.pools import Pool, list_pools
from models.editing.read_rows import write_read_rows
from models.editing.stages import EditingJob, has_model, load_counts, load_model, notes_path, plan_sites
from models.formats.bases import T
from models.formats.inputs import open_inputs
from models.formats.reference import Reference
from models.pileup.partial import Partials
from models.pileup.sites import FLANK, SiteCounts, find_keys
from models.pileup.store import counts_at, place_columns
from models.sites.annotate import annotate
from models.sites.exclude import excluded_by

CALLED_ROWS_FILE, CALLS_FILE = "called.parquet", "calls.json"
EDITED_IN_CONTROL = "edited_in_control"

# One molecule is no site, however sure its call.
_MIN_U_READS = 2
# Where the sample is edited, a control that could be edited as much needs only this Bayes factor to share it.
_SHARED_LOG_FACTOR = np.log(10)
_ROWS_PER_WRITE = 200_000
_FIVE_MERS = pl.Series(list(map("".join, product("ACGUN", repeat=5))))


@dataclass(frozen=True)
class _Calls:
    pool: Pool
    sites: SiteCounts
    rows: pl.DataFrame

    @property
    def called_keys(self) -> np.ndarray:
        return self.sites.key[self.rows["called"].to_numpy()]


def plan_calls(job: EditingJob) -> list[list[int]]:
    """The number of each shard of the counts, and its range of keys."""
    return [[number, *keys] for number, keys in enumerate(plan_sites(job))]


def call(job: EditingJob, shard: list[int]) -> None:
    number, *key_range = shard
    inputs, folder, partials = open_inputs(job), job.shard_folders("count")[number], Partials(job, key_range)
    pools = [pool for pool in list_pools(job) if not pool.is_control]
    calls = [_call_sample(job, folder, pool, inputs.reference) for pool in pools]
    called_anywhere = np.unique(np.concatenate([each.called_keys for each in calls]))
    support, kept, tallies = _replicate_support(calls), [], {}
    for each in calls:
        rows = each.rows.with_columns(
            pl.Series(column, keys.searchsorted(each.sites.key, "right") - keys.searchsorted(each.sites.key))
            for column, keys in support[each.pool.samples[0].condition].items()
        )
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            chunk = slice(start, start + _ROWS_PER_WRITE)
            final = add_motif(job, inputs.reference, annotate(job, rows[chunk]))
            job.write_rows("sites", final)
            kept.append(final.filter(find_keys(called_anywhere, each.sites.key[chunk]) >= 0))
        tallies[each.pool.name] = {
            "sites": len(rows),
            "called": len(each.called_keys),
            "filtered": rows["filter"].count(),
        }
        chosen = {
            "called": rows["called"].to_numpy(),
            "candidates": rows["called"].to_numpy() | (each.sites.counts[:, T] > 0),
            "all": np.ones(len(rows), np.bool_),
            "none": np.zeros(len(rows), np.bool_),
        }[job.params.reads]
        if len(sites := each.sites.select(chosen)):
            control = _control_counts(folder, each.pool, sites)
            probabilities = load_model(job, each.pool).read_probabilities(sites, control)
            notes = [notes_path(step, each.pool) for step in partials.folders(str(each.pool.number))]
            write_read_rows(job, inputs.reference, each.pool.name, notes, sites, probabilities)
    if kept:
        pl.concat(kept).write_parquet(job.folder / CALLED_ROWS_FILE)
    (job.folder / CALLS_FILE).write_text(json.dumps(tallies))


def _call_sample(job: EditingJob, folder: Path, pool: Pool, reference: Reference) -> _Calls:
    sites = load_counts(folder, pool)
    sites = sites.select(sites.depth >= job.params.min_depth)
    control = _control_counts(folder, pool, sites)
    found = load_model(job, pool).estimate(sites, control)
    edited = _is_edited(job, found)
    rows = place_columns(sites, reference).with_columns(
        context=_five_mers(sites),
        sample=pl.lit(pool.name),
        condition=pl.lit(pool.samples[0].condition, pl.String),
        depth=sites.depth,
        u_reads=sites.counts[:, T],
        level=found.level.value.round(6),
        low=found.level.low.round(6),
        high=found.level.high.round(6),
        effective_reads=found.level.effective_reads.round(2),
        probability=found.probability.round(10),
    )
    reason = excluded_by(job, rows)
    if pool.control and control is not None:
        model = load_model(job, pool.control if has_model(job, pool.control) else pool)
        rows = rows.with_columns(_judge_control(job, model, control, found, edited))
        shared = pl.when(pl.col("control_status") == "edited").then(pl.lit(EDITED_IN_CONTROL))
        reason = reason.fill_null(rows.select(shared).to_series())
    return _Calls(pool, sites, rows.with_columns(filter=reason, called=edited & reason.is_null().to_numpy()))


def _five_mers(sites: SiteCounts) -> pl.Series:
    return _FIVE_MERS.gather(np.ravel_multi_index(tuple(sites.context[:, FLANK - 2 : FLANK + 3].T), (5,) * 5))


def _control_counts(folder: Path, pool: Pool, sites: SiteCounts) -> SiteCounts | None:
    return counts_at(load_counts(folder, pool.control), sites) if pool.control else None


def _is_edited(job: EditingJob, found: Estimates) -> np.ndarray:
    return found.significant & (found.level.value > job.params.min_level) & (found.u_reads >= _MIN_U_READS)


def _judge_control(
    job: EditingJob, model: SiteModel, control: SiteCounts, sample: Estimates, edited: np.ndarray
) -> pl.DataFrame:
    # A few reads can show that a site is shared, though they cannot show that it is not.
    seen = control.depth > 0
    found = model.estimate(control.select(seen), None)
    alike = edited[seen] & (found.level.high >= sample.level.low[seen]) & (found.u_reads >= _MIN_U_READS)
    status = (control.depth >= job.params.min_depth).astype(np.uint8)
    status[
        np.flatnonzero(seen)[_is_edited(job, found) | alike & (found.log_bayes_factor > _SHARED_LOG_FACTOR)]
    ] = 2
    level = np.full(len(control), np.nan)
    level[seen] = found.level.value.round(6)
    statuses = pl.Series(["no_coverage", "unedited", "edited"]).gather(status)
    return pl.DataFrame({"control_status": statuses, "control_depth": control.depth, "control_level": level})


def _replicate_support(calls: list[_Calls]) -> dict[str | None, dict[str, np.ndarray]]:
    """By condition: the sorted keys of its samples' listed and called sites, once for each sample."""
    replicates: dict[str | None, list[_Calls]] = {}
    for each in calls:
        replicates.setdefault(each.pool.samples[0].condition, []).append(each)
    return {
        condition: {
            "replicates_covered": np.sort(np.concatenate([each.sites.key for each in group])),
            "replicates_called": np.sort(np.concatenate([each.called_keys for each in group])),
        }
        for condition, group in replicates.items()
    }
