"""`enrichment` against the R package enONE's results on three real count sets."""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.enrichment_reference import SETTINGS, call_jaccard, golden, metric_error, options, set_overlap
from benchmarks.measure import DATA, EPIPORE, measure, report


def run(kind, folder, **given):
    """Returns a reader of the result's tables, and what the run used."""
    flags = [
        f"--{name.replace('_', '-')}={item}"
        for name, value in given.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    usage = measure([*EPIPORE, "run", kind, *flags, "--threads=1", "--out", folder])
    return lambda name: pl.read_csv(
        Path(folder, f"{name}.tsv"), separator="\t", infer_schema_length=None
    ), usage


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name in SETTINGS:
            table, _ = run("enrichment", folder, **options(DATA, name), null_splits=0)
            winner, procedures = golden(DATA, name, "metrics")["procedure"][0], table("procedures")
            report(
                f"{name}: overlap of the gene sets", set_overlap(DATA, name, table("genes")), at_least=0.97
            )
            report(f"{name}: largest error of a metric", metric_error(DATA, name, procedures), at_most=1e-8)
            report(
                f"{name}: rank of R's winner, {winner}",
                procedures["procedure"].index_of(winner) + 1,
                at_most=1,
            )
            report(
                f"{name}: Jaccard index of calls",
                call_jaccard(DATA, name, winner, table("calls")),
                at_least=0.99,
            )
        procedures = run("enrichment", folder, **options(DATA, "pbmc62"))[0]("procedures")
        for row in (
            procedures.row(0, named=True),
            procedures.row(by_predicate=pl.col("selected"), named=True),
        ):
            report(f"pbmc62: p < 0.05 on null splits under {row['procedure']}", 100 * row["null_rate"], "%")


if __name__ == "__main__":
    main()
