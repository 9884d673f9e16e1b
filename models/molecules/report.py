"""The last stage: judge all tests together, and say how well the inputs joined."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping

import polars as pl

from models.errors import InputError
from models.molecules.artefacts import fit_artefact, judge
from models.molecules.design import load_design, scan_list, tag_fates
from models.molecules.gather import DORADO, MARK_SOURCES, MoleculeJob
from models.molecules.join import TALLY_FILE
from models.molecules.kind import CALLS, GENES, JOIN, LARGEST_ARTEFACT, MODIFICATIONS, SITES
from models.molecules.sites import scan_site_fits
from models.molecules.sources import SITE_COLUMNS
from models.molecules.tables import LINKS, TAIL_LINKS
from models.molecules.traits import TESTS_FILE
from models.stats.fdr import benjamini_hochberg

_MIN_JOINED_SHARE = 0.5
_NOTABLE_ARTEFACT = LARGEST_ARTEFACT / 2
_KEYS = {"site": pl.UInt32, "other": pl.UInt32, "gene": pl.UInt32, "isoform_id": pl.String}
_MARK = pl.col("mark")


def report(job: MoleculeJob) -> None:
    design, inputs = load_design(job), _tallies(job)
    counts = inputs.pop("")
    warnings = _check_inputs(job, inputs)
    tests, artefacts = _judge_all(job)
    found: dict[str, dict[str, dict[str, int]]] = {}
    for table in (LINKS, TAIL_LINKS) if len(tests) else ():
        rows = _with_effects(tests.filter(pl.col("table") == table.name), table is LINKS)
        job.write_rows(table.name, rows.select(table.column_names))
        totals = rows.group_by("test").agg(pl.len(), pl.sum("called")).sort("test")
        found[table.name] = {test: {"tested": n, "called": called} for test, n, called in totals.rows()}
    if not len(tests):
        warnings.append(
            f"Nothing was tested: no site or gene has {job.params.min_molecules} molecules "
            "that differ in two traits."
        )
    warnings += [
        f"Errors are widely shared ({name}), so only strong links of that kind can be found."
        for name, size in artefacts.items()
        if size > max(_NOTABLE_ARTEFACT, job.params.min_artefact)
    ]
    job.write_summary(
        {
            "molecules": counts["molecules"],
            "molecules_with": {name: count for name, count in counts.items() if name != "molecules"},
            "inputs": inputs,
            "rows_of_other_samples": design.rows_of_other_samples,
            "modification_tags": tag_fates(job),
            "tests": found,
            "artefacts": artefacts,
        }
    )
    metrics = {
        "molecules": counts["molecules"],
        **{
            f"share_with_{name}": round(counts[name] / counts["molecules"], 4)
            for name in ("isoform", "label", "tail", "sites")
        },
        "tests": len(tests),
        "links_called": int(tests["called"].sum()) if len(tests) else 0,
    }
    # The alignments' numbers stand under the name that the request gives the sample.
    job.write_quality(
        job.samples[0].name if job.shard_folders(CALLS.name) else design.sample, metrics, warnings
    )


def _tallies(job: MoleculeJob) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for folder in job.shard_folders(JOIN.name):
        for source, tally in json.loads((folder / TALLY_FILE).read_text()).items():
            tallies[source].update(tally)
    return {source: tally for source, tally in tallies.items() if any(tally.values())}


def _check_inputs(job: MoleculeJob, inputs: Mapping[str, Counter[str]]) -> list[str]:
    """An input that shares no read is of another sample. A few sites' reads are all that marks can share."""
    warnings = []
    names = {source.kind: source.name for source in load_design(job).sources}
    for source, tally in sorted(inputs.items(), key=lambda item: item[1]["reads"]):
        others = [
            other["reads"] for name, other in inputs.items() if name != source and name not in MARK_SOURCES
        ]
        shared = tally["reads"] - tally["in_no_other_input"]
        if not shared and (others or (len(inputs) > 1 and source not in MARK_SOURCES)):
            raise InputError(
                f"No read of {names[source]} is in any other input; give the results of one sample."
            )
        if others and shared < _MIN_JOINED_SHARE * min(tally["reads"], max(others)):
            warnings.append(
                f"Only {shared:,} of the {tally['reads']:,} reads of '{source}' are in another input."
            )
        if tally["no_value"] == tally["rows"]:
            warnings.append(f"No row of '{source}' has a value.")
    if job.optional_file(MODIFICATIONS) and DORADO not in inputs:
        warnings.append("No read covers a called site of 'modifications'.")
    return warnings


def _judge_all(job: MoleculeJob) -> tuple[pl.DataFrame, dict[str, float]]:
    """An artefact is fitted for each test and pair of marks, and the FDR runs over each test."""
    folders = [*job.shard_folders(GENES.name), *job.shard_folders(SITES.name)]
    paths = [folder / TESTS_FILE for folder in folders if (folder / TESTS_FILE).exists()]
    if not paths:
        return pl.DataFrame(), {}
    parts = [pl.DataFrame(schema=_KEYS), *(pl.read_parquet(path, glob=False) for path in paths)]
    sites = scan_site_fits(job)
    tests = (
        pl.concat(parts, how="diagonal")
        .lazy()
        .join(sites.select("site", *SITE_COLUMNS, gene_of_site="gene"), on="site", how="left")
        .join(
            sites.select(other="site", other_position="position", other_mark="mark"), on="other", how="left"
        )
        .with_columns(gene=pl.coalesce("gene", "gene_of_site"))
        .join(scan_list(job, "genes").select("gene", "gene_id"), on="gene", how="left")
        .sort("table", "test", *_KEYS)
        .collect()
    )
    outcome = pl.when(pl.col("table") == LINKS.name).then(_MARK).otherwise(pl.lit("tail"))
    trait = pl.when(pl.col("test") == "site").then(pl.coalesce("other_mark", "mark")).otherwise("test")
    pair = pl.concat_str(
        pl.min_horizontal(outcome, trait), pl.max_horizontal(outcome, trait), separator=" and "
    )
    judged, artefacts = [], {}
    for family in tests.with_columns(family=pair).partition_by("family"):
        size = fit_artefact(family, job.params.min_artefact)
        judged.append(judge(family, size))
        if family["leverage"].sum():
            artefacts[family["family"][0]] = round(size, 4)
    tests = pl.concat(
        each.with_columns(fdr=benjamini_hochberg(each["p_value"].to_numpy()))
        for each in pl.concat(judged).partition_by("table", "test")
    )
    return tests.with_columns(called=pl.col("fdr") <= job.params.max_fdr).sort("p_value", *_KEYS), artefacts


def _with_effects(tests: pl.DataFrame, of_fractions: bool) -> pl.DataFrame:
    slope, baseline, margin = pl.col("slope"), pl.col("baseline"), pl.col("margin")
    if not of_fractions:
        return tests.with_columns(
            tail_with=2 ** (baseline + slope),
            tail_without=2**baseline,
            log2_ratio=slope,
            low=slope - margin,
            high=slope + margin,
        )
    return tests.with_columns(
        fraction_with=(baseline + slope).clip(0, 1),
        fraction_without=baseline.clip(0, 1),
        difference=slope.clip(-1, 1),
        low=(slope - margin).clip(-1, 1),
        high=(slope + margin).clip(-1, 1),
    )
