"""The last stage: how well each determinant's held-out predictions rank stable RNAs above unstable ones."""

import numpy as np
import polars as pl

from models.job import Job
from models.parts import scan_parts
from models.stability.features import folding_mode
from models.stability.kind import StabilityParameters
from models.stability.rnas import load_rnas

_RESAMPLES = 400
_DEPTH_STRATA = 10


def score_determinants(job: Job[StabilityParameters]) -> None:
    depths = load_rnas(job).select("unit", "feature_id", "reads").collect()
    predictions = scan_parts(*job.written_parts("predictions")).collect()
    predictions = predictions.join(depths, ["unit", "feature_id"], maintain_order="left")
    rng, rows, summary = np.random.default_rng(job.params.seed), [], dict[str, dict[str, float]]()
    for (unit, determinant), group in predictions.group_by("unit", "determinant", maintain_order=True):
        places, genes = (group[name].rank("dense").to_numpy() - 1 for name in ("predicted_rank", "gene_id"))
        stable, gene_count = group["stable"].to_numpy(), int(genes.max()) + 1
        draws = (
            np.bincount(rng.integers(gene_count, size=gene_count), minlength=gene_count)
            for _ in range(_RESAMPLES)
        )
        low, high = np.nanpercentile([_auroc(places, stable, [draw[genes]]) for draw in draws], [2.5, 97.5])
        auroc, at_equal_depth = _auroc(places, stable, [np.ones(len(group))]), np.nan
        if not group["reads"].has_nulls():
            strata = ((group["reads"].rank() - 1) * _DEPTH_STRATA // len(group)).to_numpy()
            at_equal_depth = _auroc(places, stable, [strata == stratum for stratum in np.unique(strata)])
        rows.append((unit, determinant, len(group), auroc, low, high, at_equal_depth))
        summary.setdefault(unit, {})[determinant] = round(auroc, 4)
    job.write_rows(
        "determinants", pl.DataFrame(rows, job.kind.table("determinants").column_names, orient="row")
    )
    job.write_summary({"auroc": summary, "folding": folding_mode(job.params)})


def _auroc(places: np.ndarray, stable: np.ndarray, strata: list[np.ndarray]) -> float:
    """Over the pairs within each stratum, given as the rows' weights. `places` ranks the predictions."""
    wins = pairs = 0.0
    for weights in strata:
        above, below = (np.bincount(places, weights * side) for side in (stable, ~stable))
        wins += float(above @ (np.cumsum(below) - below / 2))
        pairs += above.sum() * below.sum()
    return float(wins / pairs) if pairs else np.nan
