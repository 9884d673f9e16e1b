"""The one stage of `cohort`. Only the assay is known to the filter, the normalization and the calls."""

from typing import Any

import numpy as np
import polars as pl

from models.aging import characterize, trends
from models.aging.check import cohort_sheet
from models.aging.donors import Donors
from models.aging.kind import COHORT_FILE, CohortParameters
from models.aging.normalization import Normalization, freeze
from models.aging.records import CohortRecord
from models.enrichment.calls import call_genes
from models.enrichment.check import Procedure, parse_procedure
from models.enrichment.clustering import explained
from models.enrichment.diagnostics import anova_p_values
from models.enrichment.experiment import Experiment, annotate_genes, build_experiment
from models.enrichment.gene_sets import choose_gene_sets
from models.enrichment.libraries import Libraries, indicators
from models.enrichment.metrics import Judge
from models.enrichment.normalize import Scalings
from models.enrichment.run import long_rows
from models.enrichment.selection import rank_procedures, select
from models.errors import InputError
from models.formats.matrices import read_matrix
from models.formats.reference import MAX_FASTA_BYTES, build_reference
from models.job import Job
from models.learn.model_file import prefixed, save_model
from models.stats.ranks import correlation_p_value, pearson

CohortJob = Job[CohortParameters]
_CONFOUNDED_P_VALUE = 0.05


def run(job: CohortJob) -> None:
    libraries, donors = cohort_sheet(job)
    matrix = read_matrix(job.files("counts"), libraries.names, counts=True)
    annotation, exons = (
        annotate_genes(matrix.genes, files) if (files := job.files("annotation")) else (None, None)
    )
    experiment = build_experiment(matrix, libraries, job.params, annotation)
    normalization, genes = _normalize_and_call(experiment, job.params)
    record = CohortRecord(
        normalization=normalization.record, genes=matrix.genes.to_list(), libraries=list(libraries.rows)
    )
    arrays = {"counts": matrix.values.astype(np.int64), **prefixed("normalization", normalization.arrays)}
    save_model(job.output_path(COHORT_FILE), "cohort", record, arrays)

    confounding, warnings = _batch_confounding(libraries, donors)
    genes, summary = _relate_to_age(job, donors, genes, normalization.apply(matrix), warnings)
    if annotation is not None and exons is not None:
        genes = genes.join(annotation.with_columns(gene=matrix.genes), "gene", maintain_order="left")
        genes, summary["folding_energy"] = _characterize(job, genes, exons)
    if pathways := job.optional_file("pathways"):
        job.write_rows("pathways", pl.concat(characterize.pathways(genes, pathways)))
    job.write_rows(
        "genes", genes.select(name for name in job.kind.table("genes").column_names if name in genes)
    )
    job.write_summary(
        {
            "donors": len(donors),
            "procedure": normalization.record.procedure,
            **confounding,
            "called_genes": genes["called"].sum(),
            **summary,
            "unused_columns": matrix.unused_columns[:1000],
        }
    )


def _normalize_and_call(
    experiment: Experiment, params: CohortParameters
) -> tuple[Normalization, pl.DataFrame]:
    sets = choose_gene_sets(experiment, params)
    scalings = Scalings(experiment, sets.anchor)
    if params.procedure:
        procedure = parse_procedure(params.procedure)
    elif not scalings.apply(Procedure("DESeq")):
        raise InputError("No kept gene has counts in every library; drop the emptiest libraries.")
    else:
        # RUVse takes its factors from all that varies within an assay, and that includes age.
        listed = [Procedure("DESeq", "RUVg" if k else None, k) for k in range(params.ruv_factors + 1)]
        ranking = rank_procedures(scalings, Judge(experiment, sets, params), listed)
        procedure = select(ranking, scalings, splits=()).procedure
    scaled, unwanted = scalings.require(procedure)
    calls = call_genes(experiment, scaled.sizes, unwanted.factors, params)
    return freeze(scalings, procedure, calls.filter("called")["gene"].to_list()), calls


def _relate_to_age(
    job: CohortJob, donors: Donors, genes: pl.DataFrame, logs: np.ndarray, warnings: list[str]
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Writes the tables of donors, levels and trends. Returns the genes with their clusters."""
    called, ages, names = genes["called"].to_numpy(), donors.ages, genes.filter("called")["gene"]
    expression = logs[donors.inputs]
    levels = (logs[donors.enriched] - expression)[:, called]
    measures = {
        "modified_genes": (levels >= job.params.min_log2_fold_change).sum(1),
        "jsd_expression": trends.jensen_shannon(expression),
    }
    associations = trends.age_associations("expression", genes["gene"].to_list(), expression, ages)
    rows = pl.DataFrame({"donor": donors.names, "age": ages})
    clusters = pl.Series([None] * len(genes), dtype=pl.Int64)
    if called.any():
        measures["jsd_level"] = trends.jensen_shannon(levels)
        associations = pl.concat(
            [trends.age_associations("level", names.to_list(), levels, ages), associations]
        )
        scores = {"level": trends.z_scores(levels), "expression": trends.z_scores(expression[:, called])}
        labels = trends.cluster(scores["level"].T, "complete", job.params.clusters)
        clusters = clusters.scatter(np.flatnonzero(called), labels)
        rows = rows.with_columns(cluster=trends.cluster(scores["level"], "ward", job.params.clusters))
        for layer, z in scores.items():
            for label in np.unique(labels).tolist():
                curve = trends.trajectory(ages, z[:, labels == label].mean(1))
                job.write_rows("trajectories", curve.with_columns(layer=pl.lit(layer), cluster=label))
        job.write_rows(
            "levels",
            long_rows(names, {"donor": donors.names}, level=levels, expression=expression[:, called]),
        )
    job.write_rows("donors", rows.with_columns(**measures))
    for at, donor in enumerate(donors.names):
        job.write_quality(donor, {name: values[at] for name, values in measures.items()}, warnings)
    job.write_rows("associations", associations)

    correlations = {name: pearson(values, ages) for name, values in measures.items()}
    return genes.with_columns(cluster=clusters), {
        "correlation_with_age": {
            name: {"r": r, "p_value": correlation_p_value(r, len(ages) - 2)}
            for name, r in correlations.items()
        },
        "associated_genes": {
            layer: associations.filter(layer=layer, associated=True).height for layer in trends.MIN_RHO
        },
    }


def _characterize(job: CohortJob, genes: pl.DataFrame, exons: pl.DataFrame) -> tuple[pl.DataFrame, Any]:
    structures = characterize.gene_structures(exons.join(genes, "gene_id", how="semi"))
    genes, null = genes.join(structures, "gene_id", how="left", maintain_order="left"), None
    if fasta := job.optional_file("reference"):
        if not (reference := build_reference(fasta, job.folder)):
            raise InputError(
                f"{fasta.name} holds more than {MAX_FASTA_BYTES // 10**9} GB; give a smaller one."
            )
        rng = np.random.default_rng(job.params.seed)
        energies = characterize.folding_energies(genes, reference, rng)
        genes = genes.with_columns(folding_energy=pl.Series(energies).fill_nan(None))
        null = characterize.folding_null(genes, rng)
    job.write_rows("composition", characterize.composition(genes))
    for table in characterize.quintiles(genes):
        job.write_rows("quintiles", table)
    return genes, null


def _batch_confounding(libraries: Libraries, donors: Donors) -> tuple[dict[str, Any], list[str]]:
    """A donor's two libraries may be in different batches, and the worse of the two counts."""
    tests = [
        (anova_p_values(donors.ages[:, None], batches)[0], explained(donors.ages, indicators(batches)))
        for batches in (libraries.batches[donors.inputs], libraries.batches[donors.enriched])
        if 1 < len(set(batches)) < len(batches)
    ]
    if not tests:
        return {"age_confounded_with_batch": None}, []
    p_value, share = min(tests)
    confounded = bool(p_value < _CONFOUNDED_P_VALUE)
    summary = {"age_confounded_with_batch": confounded, "age_batch_r2": share, "age_batch_p_value": p_value}
    return summary, [f"Batch explains {share:.0%} of age, so a trend may be a batch effect."] * confounded
