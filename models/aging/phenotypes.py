"""The age gap against the other columns of the sheet."""

import numpy as np
import polars as pl

from models.aging.donors import Donors
from models.enrichment.libraries import indicators
from models.formats.cells import CellError, parse_numbers
from models.stats.fdr import benjamini_hochberg
from models.stats.ranks import correlation_p_value, spearman

_NOT_PHENOTYPES = {"sex", "gender", "cohort"}
_MIN_DF = 3


def relate_phenotypes(donors: Donors, gaps: np.ndarray) -> pl.DataFrame:
    """A person with several samples counts once, with the first."""
    sexes = np.array([values.get("sex", values.get("gender", ""))[:1].casefold() for values in donors.values])
    usable = pl.Series(donors.people).is_first_distinct().to_numpy() & ~np.isnan(gaps)
    rows = []
    for column in sorted({column for values in donors.values for column in values} - _NOT_PHENOTYPES):
        name, numbers = _as_numbers(column, pl.Series([values.get(column) for values in donors.values]))
        known = usable & np.isfinite(numbers)
        if len(set(numbers[known])) < 2:
            continue
        covariates = np.column_stack([indicators(sexes[known]), donors.ages[known]])
        both = np.column_stack([gaps[known], numbers[known]])
        fitted, _, rank, _ = np.linalg.lstsq(covariates, both)
        residuals, df = both - covariates @ fitted, int(known.sum() - rank - 1)
        if df >= _MIN_DF and np.all(residuals.std(0) > 1e-9 * both.std(0)):
            rho = spearman(residuals[:, 0], residuals[:, 1])
            rows.append((name, int(known.sum()), float(rho), float(correlation_p_value(rho, df))))
    schema = {"phenotype": pl.String, "donors": pl.Int64, "rho": pl.Float64, "p_value": pl.Float64}
    table = pl.DataFrame(rows, schema, orient="row")
    return table.with_columns(fdr=benjamini_hochberg(table["p_value"].to_numpy()))


def _as_numbers(column: str, cells: pl.Series) -> tuple[str, np.ndarray]:
    """Of two labels, the later in the alphabet is 1 and joins the name. Other text gives NaN."""
    try:
        return column, parse_numbers(cells).to_numpy()
    except CellError:
        labels = cells.str.to_lowercase().replace(["na", "n/a"], [None, None])
        distinct = labels.drop_nulls().unique().sort()
        if len(distinct) != 2:
            return column, np.full(len(cells), np.nan)
        return f"{column} ({distinct[1]})", (labels == distinct[1]).cast(pl.Float64).to_numpy()
