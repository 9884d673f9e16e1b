"""`molecules` on simulated tables: error rates, power and effect sizes, then time and memory.

`python -m benchmarks.molecules accuracy` or `... speed [MILLIONS OF READS]` runs one part.
"""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import chdtrc

from benchmarks.measure import DATA, EPIPORE, Usage, measure, report
from models.simulate.molecules import PLANTED, POSITIONS, Scenario, Simulated, simulate_molecules
from models.stats.fdr import benjamini_hochberg

USUAL = Scenario(genes=1200, depth=200, seed=101)
DEEP = Scenario(genes=60, depth=6000, seed=102)
POOR_READS = {"false_signals": 0.08, "quality_sd": 1.0}
ERRORS = {**POOR_READS, "label_miscalls": 0.03}
NULLS = {
    "independent errors": (USUAL, True),
    "independent errors, 40 reads": (Scenario(genes=2000, depth=40, seed=103), True),
    "read quality, given": (replace(DEEP, **POOR_READS), True),
    "read quality, not given": (replace(DEEP, **POOR_READS), False),
    "label miscalls": (replace(DEEP, label_miscalls=0.03), True),
    "both, quality not given": (replace(DEEP, **ERRORS), False),
}
MIXED = {
    "200 reads": replace(USUAL, planted_share=0.5, seed=104),
    "200 reads, shared errors": replace(USUAL, planted_share=0.5, seed=105, **ERRORS),
    "1,000 reads, shared errors": Scenario(genes=360, depth=1000, planted_share=0.5, seed=106, **ERRORS),
}
_READS_PER_PART = 250_000


def run(inputs: Mapping[str, Path], out: Path, kind: str = "molecules") -> Usage:
    flags = [f"--{role}={path}" for role, path in inputs.items()]
    return measure([*EPIPORE, "run", kind, *flags, "--out", out, "--threads=1", "--table-format=parquet"])


def all_tests(simulated: Simulated, folder: Path, with_quality: bool = True) -> pl.DataFrame:
    """Both tables of tests, with `is_true`."""
    inputs = simulated.write(folder)
    run({role: path for role, path in inputs.items() if with_quality or role != "qualities"}, folder / "out")
    return pl.concat(
        pl.read_parquet(folder / "out" / f"{table}.parquet")
        .rename({effect: "effect"})
        .with_columns(table=pl.lit(table))
        .pipe(_with_truth, simulated.planted)
        .select("table", "test", "effect", "low", "high", "p_value", "called", "is_true")
        for table, effect in (("links", "difference"), ("tail_links", "log2_ratio"))
    )


def _with_truth(tests: pl.DataFrame, planted: pl.DataFrame) -> pl.DataFrame:
    if "other_position" in tests:
        is_there = (pl.col("position") == POSITIONS[0]) & pl.col("other_position").ne_missing(POSITIONS[1])
    else:
        is_there = pl.col("position").fill_null(POSITIONS[2]) == POSITIONS[2]
    tests = tests.join(planted.with_columns(planted=True), on=planted.columns, how="left")
    return tests.with_columns(is_true=is_there & pl.col("planted").fill_null(False))


def hard_calls(simulated: Simulated) -> int:
    """What a χ² test on reads called at 0.5 finds, of each site against the label and the later sites."""
    tables = simulated.tables
    call = pl.col("probability") > 0.5
    marks = pl.concat([tables["edits"], tables["psi"]]).select("read_id", "chrom", "position", call)
    traits = pl.concat(
        [marks.drop("chrom"), tables["labels"].select("read_id", position=10**6, probability=call)],
        how="vertical_relaxed",
    )
    pairs = marks.join(traits, on="read_id").filter(pl.col("position") < pl.col("position_right"))
    chi2 = pairs.group_by("chrom", "position", "position_right").agg(
        chi2=pl.len() * pl.corr(pl.col("probability").cast(int), pl.col("probability_right").cast(int)) ** 2
    )
    return int(np.sum(benjamini_hochberg(chdtrc(1, chi2["chi2"].to_numpy())) <= 0.05))


def accuracy(folder: Path) -> None:
    for name, (scenario, with_quality) in NULLS.items():
        simulated = simulate_molecules(scenario)
        tests = all_tests(simulated, folder, with_quality)
        worst = tests.group_by("table", "test").agg((pl.col("p_value") < 0.05).mean())["p_value"].max()
        report(
            f"null, {name}: p < 0.05", (tests["p_value"] < 0.05).mean(), f"of {len(tests):,}", at_most=0.05
        )
        report("  in the worst of the six tests", worst)
        report("  calls", tests["called"].sum())
        report("  calls of a χ² test on hard calls", hard_calls(simulated), f"of {6 * scenario.genes:,}")
    for name, scenario in MIXED.items():
        simulated = simulate_molecules(scenario)
        tests = all_tests(simulated, folder)
        called = tests.filter("called")
        report(
            f"planted, {name}: false discoveries",
            1 - called["is_true"].mean(),
            f"of {len(called)}",
            at_most=0.05,
        )
        for table, test in PLANTED:
            true = tests.filter("is_true", table=table, test=test)
            size = scenario.difference if table == "links" else scenario.log2_ratio
            planted = len(simulated.planted.filter(table=table, test=test))
            report(
                f"  {table}, {test}: found",
                true["called"].sum() / planted,
                f"effect × {true['effect'].abs().mean() / size:.2f}",
            )
        true = tests.filter("is_true")
        size = pl.when(table="links").then(scenario.difference).otherwise(scenario.log2_ratio)
        size *= pl.when(test="isoform").then(pl.col("effect").sign()).otherwise(1)  # either may be tested
        report(
            "  95% intervals that hold the effect", true.select(size.is_between("low", "high").mean()).item()
        )


def real_errors(folder: Path) -> None:
    """Real reads, whose edits were put in at random, site by site, so that no two are linked."""
    for dataset in ("curlcake_guppy3", "adeno_wt"):
        fold = DATA / "editing" / "bench" / dataset
        reads = {"alignments": fold / "fold0.bam", "reference": fold / "fold0.fa"}
        run(reads, folder / "editing", kind="editing")
        run({**reads, "edits": folder / "editing" / "reads.parquet"}, folder / "out")
        links = pl.read_parquet(folder / "out" / "links.parquet")
        report(f"null, {dataset}: p < 0.05", (links["p_value"] < 0.05).mean(), f"of {len(links)}")
        report("  calls", links["called"].sum())


def speed(folder: Path, millions: list[float]) -> None:
    usages = []
    for reads in (int(each * 1e6) for each in millions):
        inputs = {}
        for part in range(reads // _READS_PER_PART):
            scenario = Scenario(genes=_READS_PER_PART // 500, depth=500, planted_share=0.1, seed=part)
            for role, table in simulate_molecules(scenario, part * scenario.genes).tables.items():
                inputs[role] = folder / f"{role}.tsv"
                with inputs[role].open("ab" if part else "wb") as stream:
                    table.write_csv(stream, separator="\t", include_header=not part)
        usages.append(run(inputs, folder / "out"))
        report(f"{reads:,} reads, six tables, three sites each", reads / usages[-1].cpu_s, "reads per CPU s")
        report("  peak memory", usages[-1].peak_mb, "MB", at_most=2000)
    if len(usages) > 1:
        growth = usages[-1].cpu_s / usages[0].cpu_s * millions[0] / millions[-1]
        report("time per read, large against small", growth, "×", at_most=1.3)


if __name__ == "__main__":
    part, *sizes = sys.argv[1:] or ["both"]
    with tempfile.TemporaryDirectory() as scratch:
        if part != "speed":
            accuracy(Path(scratch))
            real_errors(Path(scratch))
        if part != "accuracy":
            speed(Path(scratch), [float(size) for size in sizes] or [1, 10])
