"""The test of enrichment over input. It sees raw counts; a normalization enters as offsets and covariates."""

import numpy as np
import polars as pl

from models.enrichment.experiment import Experiment
from models.enrichment.kind import NormalizationParameters
from models.enrichment.libraries import indicators
from models.errors import InputError
from models.stats.dispersion import Dispersions, estimate_dispersions
from models.stats.fdr import benjamini_hochberg
from models.stats.negative_binomial import CountModel


def fit_counts(counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> tuple[CountModel, Dispersions]:
    dispersions = estimate_dispersions(counts, design, np.log(sizes))
    return CountModel.fit(counts, design, np.log(sizes), dispersions.genewise, dispersions.start), dispersions


def design_matrix(conditions: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """A column per condition, then the factors. Centring them changes no contrast and steadies the fit."""
    return np.hstack([indicators(conditions), factors - factors.mean(0)])


def is_testable(design: np.ndarray) -> bool:
    return bool(len(design) > design.shape[1] == np.linalg.matrix_rank(design, rtol=1e-8))


def pair_contrast(design: np.ndarray, pair: int) -> np.ndarray:
    """Condition 2 × pair + 1 minus condition 2 × pair."""
    contrast = np.zeros(design.shape[1])
    contrast[2 * pair : 2 * pair + 2] = -1, 1
    return contrast


def call_genes(
    experiment: Experiment, sizes: np.ndarray, factors: np.ndarray, params: NormalizationParameters
) -> pl.DataFrame:
    design = design_matrix(experiment.libraries.conditions, factors)
    if not is_testable(design):
        raise InputError(
            f"{len(design)} libraries are too few to test with {factors.shape[1]} factors of unwanted "
            "variation; name a procedure with fewer."
        )
    model, dispersions = fit_counts(experiment.sample.counts, design, sizes)
    tables = []
    for index, group in enumerate(experiment.libraries.groups):
        contrast = pair_contrast(design, index)
        ratio, p_value = model.test(contrast)
        columns = {
            "group": group,
            "gene": experiment.sample.genes,
            "log2_fold_change": model.log2_fold_change(contrast),
            "log2_cpm": dispersions.log2_cpm,
            "likelihood_ratio": ratio,
            "p_value": p_value,
            "fdr": benjamini_hochberg(p_value),
        }
        tables.append(pl.DataFrame(columns))
    called = (pl.col("log2_fold_change") >= params.min_log2_fold_change) & (pl.col("fdr") < params.max_fdr)
    return pl.concat(tables).with_columns(called=called)
