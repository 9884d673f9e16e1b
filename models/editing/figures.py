"""The figures of `editing`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from models.editing.mixture.read_score import qualities_of
from models.editing.mixture.scorer import MixtureScorer
from models.editing.pools import list_pools
from models.editing.stages import load_scorer
from models.figures import MAX_POINTS, Plot, Results, Series
from models.formats.inputs import job_reference
from models.pileup.sites import FLANK
from models.sites.known import reference_windows
from models.sites.placing import site_places

_SHOWN = ("sample", "chrom", "position", "strand", "depth", "u_reads", "level", "low", "high")
_LOGO_FLANK = 10
_MIN_LOGO_SITES = 5
_CONTIGS_SHOWN = 2


def raw_against_corrected(results: Results) -> Iterator[Plot]:
    series = []
    for name, called in (("Not called", False), ("Called", True)):
        rows = results.thinned(_sites(results, called), MAX_POINTS // 2)
        raw = rows["u_reads"] / rows["depth"]
        series.append(Series("points", raw, rows["level"], name, labels=_labels(rows), muted=not called))
    yield Plot(
        "Raw against corrected level",
        "Basecalling errors raise the raw share of U calls, and alignment hides some true U.",
        "U calls ÷ depth",
        "Estimated level",
        series,
        diagonal=True,
    )


def site_profile(results: Results) -> Iterator[Plot]:
    busiest = _sites(results, True).group_by("chrom").len().sort("len", "chrom", descending=[True, False])
    for chrom in busiest.head(_CONTIGS_SHOWN).collect(engine="streaming")["chrom"]:
        others, called = (
            results.thinned(_sites(results, called).filter(pl.col("chrom") == chrom), MAX_POINTS // 2)
            for called in (False, True)
        )
        series = [Series("points", others["position"], others["level"], "Not called", muted=True)]
        for (sample,), rows in called.group_by("sample", maintain_order=True):
            series.append(
                Series("points", rows["position"], rows["level"], sample, rows["low"], rows["high"])
            )
        caption = "Called sites with their 95% intervals, on one of the contigs that have the most."
        yield Plot(f"Editing along {chrom}", caption, "Position", "Estimated level", series)


def read_features(results: Results) -> Iterator[Plot]:
    if results.job.params.method != "mixture":
        return
    pool = next(pool for pool in list_pools(results.job) if not pool.is_control)
    scorer = load_scorer(results.job, pool)
    assert isinstance(scorer, MixtureScorer)
    calls = {
        "U call at a reference T": scorer.true_examples,
        "U call at a reference C": scorer.false_examples,
    }
    calls = {name: features for name, features in calls.items() if len(features)}
    pooled = np.concatenate(list(calls.values()))
    mean, scale = pooled.mean(axis=0), pooled.std(axis=0) + 1e-6
    _, strengths, axes = np.linalg.svd((pooled - mean) / scale, full_matrices=False)
    projected = {name: (features - mean) / scale @ axes[:2].T for name, features in calls.items()}
    shares = strengths**2 / max(np.sum(strengths**2), 1e-12)
    yield Plot(
        "Principal components of the read features",
        f"U calls of {pool.name}. At a reference T they are true, and at a reference C nearly all false.",
        f"Component 1 ({shares[0]:.0%})",
        f"Component 2 ({shares[1]:.0%})",
        [Series("points", points[:, 0], points[:, 1], name) for name, points in projected.items()],
    )
    series = []
    for name, features in calls.items():
        low, median, high = np.quantile(qualities_of(features), [0.25, 0.5, 0.75], axis=0)
        series.append(Series("line", range(-FLANK, FLANK + 1), median, name, low, high))
    caption = f"Median and quartiles in {pool.name}. The further apart, the easier true U is to tell."
    yield Plot("Base quality around U calls", caption, "Bases from the call", "Base quality", series)


def motif_logo(results: Results) -> Iterator[Plot]:
    sites = results.thinned(_sites(results, True)).unique(["chrom", "position"])
    reference = job_reference(results.job)
    if len(sites) < _MIN_LOGO_SITES or not reference:
        return
    reverse = (sites["strand"] == "-").to_numpy()
    windows = reference_windows(reference, site_places(sites, reference), reverse, _LOGO_FLANK)
    counts = np.array([(windows == base).sum(axis=0) for base in range(4)]) + 1e-9
    shares = counts / counts.sum(axis=0)
    # Few sequences look informative by chance; this is the usual correction.
    bits = 2 + (shares * np.log2(shares)).sum(axis=0) - 3 / (2 * np.log(2) * len(sites))
    offsets = range(-_LOGO_FLANK, _LOGO_FLANK + 1)
    yield Plot(
        "Sequence around the called sites",
        f"From {len(sites):,} sites, on the RNA's strand. APOBEC1 edits Cs in AU-rich sequence.",
        "Bases from the site",
        "Bits",
        [
            Series("stack", offsets, share * bits.clip(0), base)
            for base, share in zip("ACGU", shares, strict=True)
        ],
    )


def _sites(results: Results, called: bool) -> pl.LazyFrame:
    return results.table("sites").filter(pl.col("called") == called).select(_SHOWN)


def _labels(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.format("{} {}:{}", "sample", "chrom", "position")).to_series()


FIGURES = (raw_against_corrected, site_profile, read_features, motif_logo)
