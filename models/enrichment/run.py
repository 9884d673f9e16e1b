"""The one stage of `enrichment`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from models.enrichment.calls import call_genes
from models.enrichment.check import RADAR, Procedure, parse_procedure
from models.enrichment.clustering import centred_gram, components
from models.enrichment.diagnostics import compare_methods, sweep_anchors
from models.enrichment.experiment import Block, Experiment, annotate_genes, build_experiment
from models.enrichment.gene_sets import GeneSets, choose_gene_sets
from models.enrichment.kind import ANNOTATION, COUNTS, GENE_SETS, LIBRARIES, EnrichmentParameters
from models.enrichment.libraries import check_design, read_libraries
from models.enrichment.metrics import Judge
from models.enrichment.normalize import Normalizer, Scaled, Scalings, Unwanted, list_procedures
from models.enrichment.outliers import first_component, rosner_outliers
from models.enrichment.selection import (
    Candidate,
    assess,
    draw_splits,
    procedure_rows,
    rank_procedures,
    select,
)
from models.formats.matrices import read_matrix
from models.job import Job

EnrichmentJob = Job[EnrichmentParameters]
_PRIOR_COUNT = 0.5


def run(job: EnrichmentJob) -> None:
    experiment, unused_columns = _load(job)
    libraries = experiment.libraries
    sets = choose_gene_sets(experiment, job.params, job.optional_file(GENE_SETS.name))
    scalings, judge = Scalings(experiment, sets.anchor), Judge(experiment, sets, job.params)
    splits = draw_splits(libraries.conditions, job.params.null_splits, job.params.seed)
    ranking, selected = _choose(job, scalings, judge, splits)
    procedure = selected.procedure
    scaled, unwanted = scalings.require(procedure)
    job.write_rows("procedures", procedure_rows(ranking, selected))

    spike_in_sizes = _spike_in_sizes(scalings)
    shifts = _global_shifts(experiment, scaled.sizes, spike_in_sizes)
    calls = call_genes(experiment, scaled.sizes, unwanted.factors, job.params)
    shifted = pl.col("log2_fold_change") + pl.col("group").replace_strict(shifts)
    job.write_rows("calls", calls.with_columns(spike_in_log2_fold_change=shifted))

    normalized = scaled.normalized(unwanted)
    job.write_rows(
        "normalized", long_rows(experiment.sample.genes, {"library": libraries.names}, count=normalized)
    )
    job.write_rows("levels", _levels(experiment, experiment.sample, normalized, spike_in_sizes))
    synthetic = _synthetic_levels(scalings, procedure, spike_in_sizes)
    job.write_rows("synthetic", synthetic)
    outliers = _write_libraries(job, experiment, scaled, unwanted, normalized)
    job.write_rows("genes", _gene_rows(experiment, sets))
    for table, rows in (
        ("anchor_sweep", sweep_anchors(scalings, judge, procedure, job.params.anchor_sizes)),
        ("diagnostics", list(compare_methods(scalings, procedure))),
    ):
        if rows:
            job.write_rows(table, pl.DataFrame(rows))

    called = calls.filter("called")
    job.write_summary(
        {
            "selected_procedure": procedure.name,
            "top_procedure": ranking[0].procedure.name,
            "assay_r2": selected.assay_r2,
            "null_splits": 0 if job.params.procedure else len(splits),
            "null_rate": selected.null_rate,
            "called_genes": called["gene"].n_unique(),
            "called_by_group": {group: called.filter(group=group).height for group in libraries.groups},
            "spike_in_shift_by_group": shifts,
            "synthetic_mean_level": dict(
                synthetic.group_by("gene").agg(pl.mean("level")).sort("gene").rows()
            ),
            "kept_sample_genes": len(experiment.sample.genes),
            "kept_spike_in_genes": len(experiment.spike_in.genes),
            "outlier_libraries": outliers,
            "unpaired_libraries": libraries.unpaired,
            "unused_columns": unused_columns[:1000],
        }
    )


def _load(job: EnrichmentJob) -> tuple[Experiment, list[str]]:
    libraries = read_libraries(job.file(LIBRARIES.name), need_assays=True)
    check_design(libraries)
    matrix = read_matrix(job.files(COUNTS.name), libraries.names, counts=True)
    files = job.files(ANNOTATION.name)
    annotation = annotate_genes(matrix.genes, files)[0] if files else None
    return build_experiment(matrix, libraries, job.params, annotation), matrix.unused_columns


def _choose(
    job: EnrichmentJob, scalings: Scalings, judge: Judge, splits: Sequence[np.ndarray]
) -> tuple[list[Candidate], Candidate]:
    ranking = rank_procedures(
        scalings, judge, list_procedures(judge.experiment.libraries, job.params.ruv_factors)
    )
    if not job.params.procedure:
        return ranking, select(ranking, scalings, splits)
    named = parse_procedure(job.params.procedure)
    scalings.require(named)
    if all(candidate.procedure != named for candidate in ranking) and (
        extra := assess(scalings, judge, named)
    ):
        ranking.append(extra)
    return ranking, next(candidate for candidate in ranking if candidate.procedure == named)


def long_rows(genes: pl.Series, labels: Mapping[str, Sequence[Any]], **values: np.ndarray) -> pl.DataFrame:
    """A row per gene and label, from arrays of labels by genes."""
    count = len(next(iter(labels.values())))
    gene, label = np.divmod(np.arange(len(genes) * count, dtype=np.uint32), max(count, 1))
    return pl.DataFrame(
        {
            "gene": genes.gather(gene),
            **{name: pl.Series(column, dtype=pl.String).gather(label) for name, column in labels.items()},
            **{name: array.T.ravel() for name, array in values.items()},
        }
    )


def _spike_in_sizes(scalings: Scalings) -> np.ndarray:
    counts = scalings.experiment.spike_in.counts
    scaled = scalings.block(counts, "DESeq")
    return (scaled if scaled.usable else scalings.block(counts, "TC")).sizes


def _global_shifts(experiment: Experiment, sizes: np.ndarray, spike_in_sizes: np.ndarray) -> dict[str, float]:
    """The log2 enrichment of each group's typical gene over the spike-ins."""
    conditions = experiment.libraries.conditions
    means = np.bincount(conditions, np.log2(sizes / spike_in_sizes)) / np.bincount(conditions)
    return dict(zip(experiment.libraries.groups, (means[1::2] - means[::2]).tolist(), strict=True))


def _levels(
    experiment: Experiment, block: Block, normalized: np.ndarray, spike_in_sizes: np.ndarray
) -> pl.DataFrame:
    pairs, logs = experiment.libraries.pairs, np.log2(normalized + 1)
    divisors = spike_in_sizes / spike_in_sizes.mean()
    return long_rows(
        block.genes,
        {"group": pairs.groups, "donor": pairs.donors},
        level=pairs.difference(logs),
        spike_in_level=pairs.difference(np.log2(block.counts / divisors[:, None] + _PRIOR_COUNT)),
    )


def _synthetic_levels(scalings: Scalings, procedure: Procedure, spike_in_sizes: np.ndarray) -> pl.DataFrame:
    """Synthetic RNAs belong to neither genome, so all three blocks are scaled together."""
    experiment = scalings.experiment
    normalized = experiment.synthetic.counts
    if normalized.size:
        together = scalings.block(experiment.all_counts, procedure.scaling.replace(RADAR, "DESeq"))
        columns = len(experiment.sample.genes) + scalings.anchor
        anchors = Scaled(together.counts[:, columns], together.sizes, together.divisors)
        unwanted = Normalizer(experiment.libraries, together, anchors).unwanted(procedure)
        normalized = together.normalized(
            unwanted or scalings.require(procedure)[1], slice(-normalized.shape[1], None)
        )
    return _levels(experiment, experiment.synthetic, normalized, spike_in_sizes)


def _write_libraries(
    job: EnrichmentJob, experiment: Experiment, scaled: Scaled, unwanted: Unwanted, normalized: np.ndarray
) -> list[str]:
    """Returns the outliers."""
    libraries, pc1 = experiment.libraries, first_component(experiment.all_counts)
    rows = pl.DataFrame(
        {
            "library": libraries.names,
            **{name: [getattr(row, name) for row in libraries.rows] for name in ("group", "donor", "batch")},
            "assay": np.where(libraries.assays, "Enrich", "Input"),
            "sample_counts": experiment.sample.counts.sum(1).astype(int),
            "spike_in_counts": experiment.spike_in.counts.sum(1).astype(int),
            "size_factor": scaled.divisors,
            "pc1": pc1,
            "outlier": rosner_outliers(pc1),
        }
    )
    for name, counts in (("raw", experiment.sample.counts), ("normalized", normalized)):
        vectors, values = components(centred_gram(np.log2(counts + 1)), 2)
        rows = rows.with_columns(**{f"{name}_pc{n}": pc for n, pc in enumerate((vectors * values).T, 1)})
    job.write_rows("libraries", rows)
    for row in rows.iter_rows(named=True):
        share = row["spike_in_counts"] / (row["spike_in_counts"] + row["sample_counts"])
        metrics = {name: row[name] for name in ("sample_counts", "spike_in_counts", "size_factor")}
        warnings = ["It is an outlier on the first principal component, and was kept."] * row["outlier"]
        job.write_quality(row["library"], metrics | {"spike_in_share": share}, warnings)
    for number, factor in enumerate(unwanted.factors.T, 1):
        job.write_rows(
            "factors", pl.DataFrame({"library": libraries.names, "factor": number, "value": factor})
        )
    return rows.filter("outlier")["library"].to_list()


def _gene_rows(experiment: Experiment, sets: GeneSets) -> pl.DataFrame:
    def member(block: Block, chosen: np.ndarray) -> pl.Expr:
        return pl.col("gene").is_in(block.genes.gather(chosen).implode())

    return experiment.genes.with_columns(
        anchor=member(experiment.spike_in, sets.anchor),
        positive=member(experiment.sample, sets.positive),
        negative=member(experiment.sample, sets.negative),
    )
