"""The paper's comparisons of normalizations: what remains of batch and assay, and the anchor-size sweep."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import fdtrc

from models.enrichment.check import RADAR, Procedure
from models.enrichment.clustering import (
    centred_gram,
    components,
    distances,
    explained,
    medoid_clusters,
    silhouette,
)
from models.enrichment.experiment import SAMPLE, SPIKE_IN
from models.enrichment.libraries import Libraries, indicators
from models.enrichment.metrics import METRIC_NAMES, Judge, scores
from models.enrichment.normalize import Normalizer, Scalings, radar
from models.stats.ranks import spearman

_PCS = 6
_RUVG_FACTORS = 4
_SPEARMAN_GENES = 2000

Row = dict[str, Any]


def compare_methods(scalings: Scalings, selected: Procedure) -> Iterator[Row]:
    experiment = scalings.experiment
    libraries, spike_ins = experiment.libraries, experiment.spike_in.counts
    ruvg_alone = Procedure("Raw", "RUVg", min(_RUVG_FACTORS, len(libraries) - 2))
    for procedure in dict.fromkeys([selected, Procedure("Raw"), ruvg_alone, Procedure(RADAR)]):
        if not (applied := scalings.apply(procedure)):
            continue
        is_radar = procedure.scaling == RADAR
        scaled_spike_ins = (
            radar(spike_ins, libraries) if is_radar else scalings.block(spike_ins, procedure.scaling)
        )
        for block, scaled in ((SAMPLE, applied[0]), (SPIKE_IN, scaled_spike_ins)):
            if scaled and scaled.usable:
                for row in _diagnose(np.log2(scaled.normalized(applied[1]) + 1), libraries):
                    yield {"block": block, "procedure": procedure.name, **row}


def _diagnose(logs: np.ndarray, libraries: Libraries) -> Iterator[Row]:
    vectors, values = components(centred_gram(logs), _PCS)
    points, batches = vectors * values, libraries.batches
    distance = distances(points[:, :3])
    overall: Row = {
        "enrich_silhouette": silhouette(distance, libraries.assays),
        "enrich_ari": _adjusted_rand(libraries.assays, next(medoid_clusters(distance, 2))),
    }
    if has_batches := 0 < batches.max() < len(batches) - 1:
        overall["anova_genes"] = int(np.sum(anova_p_values(logs, batches) < 0.01))
        rho = spearman(logs[:, :: -(-logs.shape[1] // _SPEARMAN_GENES)], batches)
        overall["batch_spearman"] = float(np.median(np.abs(np.nan_to_num(rho))))
    for pcs in range(1, len(values) + 1):
        row = {"pcs": pcs, "enrich_vector_cor": _vector_correlation(vectors[:, :pcs], libraries.assays)}
        if has_batches:
            row["batch_vector_cor"] = _vector_correlation(vectors[:, :pcs], batches)
            row["batch_r2"] = explained(points[:, :pcs], indicators(batches))
        yield row | overall


def anova_p_values(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One-way, for each column. NaN for a constant one."""
    members, centred = indicators(labels), values - values.mean(0)
    between = 1 / members.sum(0) @ (members.T @ centred) ** 2
    within = np.maximum(np.einsum("lg,lg->g", centred, centred) - between, 0)
    df_between, df_within = members.shape[1] - 1, len(labels) - members.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return fdtrc(df_between, df_within, between * df_within / (within * df_between))


def _vector_correlation(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Rozeboom's. The vectors are orthonormal and centred."""
    members = indicators(labels)
    canonical = np.linalg.svd(vectors.T @ (members / np.sqrt(members.sum(0))), compute_uv=False)
    return float(1 - np.prod(1 - np.minimum(canonical, 1) ** 2))


def _adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    table = indicators(first).T @ indicators(second)
    both, rows, columns, total = (
        np.sum(counts * (counts - 1)) for counts in (table, table.sum(1), table.sum(0), table.sum())
    )
    chance = rows * columns / total
    return float((both - chance) / ((rows + columns) / 2 - chance))


def sweep_anchors(scalings: Scalings, judge: Judge, selected: Procedure, sizes: Sequence[int]) -> list[Row]:
    """Of the selected procedure or, if that has no factors, of RUVg with one."""
    procedure = selected if selected.variant else Procedure("DESeq", "RUVg", 1)
    order, libraries = judge.sets.anchor_order, judge.experiment.libraries
    if not len(order) or not scalings.apply(procedure):
        return []
    genes = scalings.normalizer(procedure.scaling).genes
    rows: list[Row] = []
    for size in sorted({min(size, len(order)) for size in sizes}):
        anchors = scalings.anchors(procedure.scaling, np.sort(order[:size]))
        if unwanted := Normalizer(libraries, genes, anchors).unwanted(procedure):
            vectors, values = components(anchors.gram, 2)
            share = explained(vectors * values, indicators(libraries.assays))
            metrics = dict(zip(METRIC_NAMES, judge.metrics(genes, unwanted), strict=True))
            rows.append(
                {"anchor_genes": size, "procedure": procedure.name, "anchor_assay_r2": share, **metrics}
            )
    table = np.array([[row[name] for name in METRIC_NAMES] for row in rows]).reshape(-1, len(METRIC_NAMES))
    return [row | {"score": score} for row, score in zip(rows, scores(table), strict=True)]
