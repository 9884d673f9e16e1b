"""The table of differences between conditions, from a table of fractions by sample and site."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from models.stats.differences import compare_fractions
from models.stats.fdr import benjamini_hochberg


def compare_conditions(
    rows: pl.DataFrame, keys: Sequence[str], value: str, baseline: str | None
) -> Iterator[pl.DataFrame]:
    """One frame for each other condition, with the sites that both have.

    `rows` has sample, condition, effective_reads, `value` and the `keys` that name a site.
    """
    rows = rows.drop_nulls(["condition", value]).filter(pl.col(value).is_not_nan())
    for condition in rows["condition"].unique(maintain_order=True):
        pair = rows.filter(pl.col("condition").is_in([baseline, condition]))
        sites = pair.select(keys).unique(maintain_order=True)
        samples = pair.select("sample", "condition").unique(maintain_order=True)
        if samples["condition"].n_unique() < 2:
            continue
        cells = pair.join(sites.with_row_index("row"), on=keys, nulls_equal=True).join(
            samples.with_row_index("column"), on=["sample", "condition"]
        )
        grids = np.full((2, len(sites), len(samples)), np.nan)
        grids[:, cells["row"], cells["column"]] = cells.select(value, "effective_reads").to_numpy().T
        found = compare_fractions(grids[0], grids[1], (samples["condition"] == condition).to_numpy())
        yield sites.with_columns(
            pl.Series(f"baseline_{value}", found.first),
            pl.Series(value, found.second),
            baseline=pl.lit(baseline),
            condition=pl.lit(condition),
            difference=found.difference,
            low=found.low,
            high=found.high,
            p_value=found.p_value,
            fdr=benjamini_hochberg(found.p_value),
        ).filter(pl.col("difference").is_not_nan())
