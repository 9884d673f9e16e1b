"""The one stage of `compare`. It streams each table twice, and keeps only the sites that are tested."""

from collections.abc import Iterator

import polars as pl

from models.comparing.kind import CompareParameters
from models.errors import InputError
from models.formats.table_batches import read_table_batches
from models.job import Job
from models.samples import Sample
from models.stats.condition_table import compare_conditions
from models.stats.conditions import check_baseline

_KEYS = ("chrom", "position", "strand", "site", "modification")
_LEVEL = ("level", "occupancy")


def compare(job: Job[CompareParameters]) -> None:
    tested = _called_sites(job.samples[0])
    for sample in job.samples[1:]:
        tested = pl.concat([tested, _called_sites(sample)]).unique(maintain_order=True)
    # A site goes by its number until the end, which takes a tenth of the memory.
    tested = tested.with_row_index("number")
    rows = pl.concat(_sample_rows(sample, tested) for sample in job.samples)
    baseline = check_baseline(job.samples, job.params.baseline_condition)
    comparisons = {}
    for numbered in compare_conditions(rows, ["number"], "level", baseline):
        differences = tested[numbered["number"]].drop("number").hstack(numbered.drop("number"))
        job.write_rows("differences", differences)
        if len(differences):
            significant = (differences["fdr"] < 0.05).sum()
            comparisons[differences["condition"][0]] = {
                "sites": len(differences),
                "fdr_below_0.05": significant,
            }
    if len(tested) and not comparisons:
        raise InputError(
            "No site has a level in two conditions; check that the samples share a reference and sites."
        )
    job.write_summary({"baseline": baseline, "called_sites": len(tested), "comparisons": comparisons})


def _called_sites(sample: Sample) -> pl.DataFrame:
    return pl.concat(batch.filter("called").select(_KEYS) for batch in _batches(sample)).unique(
        maintain_order=True
    )


def _sample_rows(sample: Sample, tested: pl.DataFrame) -> pl.DataFrame:
    rows = pl.concat(
        batch.join(tested, on=_KEYS, nulls_equal=True, maintain_order="left").drop(*_KEYS, "called")
        for batch in _batches(sample)
    )
    if rows["number"].is_duplicated().any():
        raise InputError(
            f"The table of {sample.name} lists a site twice; give the result of that sample alone."
        )
    return rows.with_columns(sample=pl.lit(sample.name), condition=pl.lit(sample.condition))


def _batches(sample: Sample) -> Iterator[pl.DataFrame]:
    for table in read_table_batches(sample.files["sites"][0], expect=["position", _LEVEL, "effective_reads"]):
        levels, effective_reads = table.numbers(*_LEVEL), table.numbers("effective_reads")
        if not (levels.is_between(0, 1).all() and (effective_reads >= 0).all()):
            raise InputError(
                f"{table.name} has a level outside 0 to 1, or negative effective_reads; correct it."
            )
        batch = pl.DataFrame(
            {
                **{key: table.optional_text(key) for key in _KEYS},
                "position": table.integers("position"),
                "level": levels,
                "effective_reads": effective_reads,
            }
        )
        yield batch.with_columns(called=table.booleans("called") if table.find("called") else True)
