"""The tests that genes and sites have in common: between isoforms, and the traits that they allow for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from models.molecules.association import associate
from models.molecules.posteriors import posterior

TESTS_FILE = "tests.parquet"
QUALITY = ("error_rate", "read_quality")
QUALITY_AND_LABEL = (*QUALITY, "new")

_MAX_ISOFORMS = 12
_MIN_ISOFORM_MOLECULES = 3


def with_traits(rows: pl.DataFrame) -> pl.DataFrame:
    """From a molecule's values and its group's `new_fraction`."""
    return rows.with_columns(
        new=posterior("label", "new_fraction"),
        log2_tail=pl.col("tail_length").log(2),
        error_rate=10 ** (pl.col("read_quality") / -10),
    )


def compare_isoforms(
    rows: pl.DataFrame, keys: Sequence[str], shares: pl.DataFrame, min_molecules: int
) -> Iterator[pl.DataFrame]:
    """Each of a gene's commonest isoforms against its others, or the first of two against the second.

    `keys` ends in "gene". A molecule that fits several isoforms counts for each by its group's `share`.
    """
    rows = rows.join(shares, on="group", how="semi").sort(*keys, "group", "read")
    fits = rows.group_by(*keys, "group").len().join(shares.select("group", "isoform_id", "share"), on="group")
    isoforms = (
        fits.group_by(*keys, "isoform_id")
        .agg(expected=(pl.col("len") * pl.col("share")).sum().round(6))
        .filter(pl.col("expected") >= _MIN_ISOFORM_MOLECULES)
        .sort("expected", "isoform_id", descending=[True, False])
        .with_columns(place=pl.int_range(pl.len()).over(keys), rivals=pl.len().over(keys) - 1)
        .filter(pl.col("place") < pl.when(pl.col("rivals") < 2).then("rivals").otherwise(_MAX_ISOFORMS))
    )
    for tested in isoforms.sort("place").partition_by("place"):
        tested = tested.select(*keys, "isoform_id")
        traits = tested.join(fits, on=[*keys, "isoform_id"]).select(*keys, "group", trait="share")
        paired = rows.join(tested, on=keys, how="semi", maintain_order="left").join(
            traits, on=[*keys, "group"], how="left", maintain_order="left"
        )
        found = associate(
            paired.with_columns(pl.col("trait").fill_null(0)),
            keys,
            QUALITY_AND_LABEL,
            min_molecules,
            within=None,
            trait_has_errors=False,
            trait_causes_miscalls="reliability" in rows,
        )
        if len(found):
            yield found.join(tested, on=keys)


def save_tests(folder: Path, found: Sequence[tuple[str, str, pl.DataFrame]]) -> None:
    """Each entry is the name of a table, the name of a test, and what `associate` gave."""
    frames = [
        rows.with_columns(table=pl.lit(table), test=pl.lit(test)) for table, test, rows in found if len(rows)
    ]
    if frames:
        pl.concat(frames, how="diagonal").write_parquet(folder / TESTS_FILE)
