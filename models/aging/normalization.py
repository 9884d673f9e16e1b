"""A normalization that is fitted once, without ages, and then applies to each library alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from models.aging.records import NormalizationRecord, Scale
from models.enrichment.check import Procedure
from models.enrichment.normalize import Scalings
from models.errors import InputError
from models.formats.matrices import Matrix
from models.learn.model_file import ArrayReader, BadModel
from models.stats.scaling import log_geometric_means, median_ratios

_MIN_MEAN_COUNT = 10


@dataclass(frozen=True)
class Normalization:
    """`arrays` holds the typical library of each block and, with RUV, three more.

    Logs lose (the anchors' logs - `anchor_means`) × `projection` × `effects`. The means keep each gene's
    abundance where it was, which the enONE package does not.
    """

    record: NormalizationRecord
    arrays: dict[str, np.ndarray]

    def apply(self, matrix: Matrix) -> np.ndarray:
        """Libraries by `record.genes`."""
        record, arrays = self.record, self.arrays
        values = gene_columns(matrix, record.genes)
        if record.scale == "none":
            return values
        if values.min() < 0:
            raise InputError("The features hold negative values, which have no log; give them unlogged.")
        if record.scale == "log":
            return np.log2(values + 1)
        logs = _scaled_logs(values, arrays["typical"])
        if record.anchors:
            spike_ins = _scaled_logs(gene_columns(matrix, record.spike_ins), arrays["typical_spike_ins"])
            anchors = spike_ins[:, places(record.anchors, record.spike_ins)]
            logs -= (anchors - arrays["anchor_means"]) @ arrays["projection"] @ arrays["effects"]
        return logs

    @classmethod
    def read(cls, record: NormalizationRecord, stored: ArrayReader) -> Self:
        if not (
            set(record.anchors) <= set(record.spike_ins) and set(record.level_genes) <= set(record.genes)
        ):
            raise BadModel("its lists of genes disagree")
        shapes: dict[str, tuple[int | None, ...]] = {}
        if record.scale == "counts":
            shapes["typical"] = (len(record.genes),)
        if record.anchors:
            factors = len(stored.get("effects", np.float64, None, len(record.genes)))
            shapes |= {
                "typical_spike_ins": (len(record.spike_ins),),
                "anchor_means": (len(record.anchors),),
                "projection": (len(record.anchors), factors),
                "effects": (factors, len(record.genes)),
            }
        return cls(record, {name: stored.get(name, np.float64, *shape) for name, shape in shapes.items()})


def freeze(scalings: Scalings, procedure: Procedure, level_genes: list[str]) -> Normalization:
    """Of a procedure with the DESeq scaling."""
    sample, spike_in = scalings.experiment.sample, scalings.experiment.spike_in
    scaled, unwanted = scalings.require(procedure)
    record = NormalizationRecord(
        procedure=procedure.name, scale="counts", genes=sample.genes.to_list(), level_genes=level_genes
    )
    arrays = {"typical": _typical_library(sample.counts)}
    if procedure.variant:
        record.spike_ins, record.anchors = spike_in.genes.to_list(), spike_in.genes[scalings.anchor].to_list()
        anchors = scalings.normalizer(procedure.scaling).anchors.logs
        arrays |= {
            "typical_spike_ins": _typical_library(spike_in.counts),
            "anchor_means": anchors.mean(0),
            "projection": np.linalg.pinv(unwanted.loadings @ anchors),
            "effects": unwanted.loadings @ scaled.logs,
        }
    return Normalization(record, arrays)


def fit_scale(genes: pl.Series, values: np.ndarray, scale: Scale | None) -> Normalization:
    """For a table that comes with no cohort. Without `scale`, the values choose it."""
    if scale is None and values.min() >= 0:
        is_skewed = np.quantile(values, 0.99) > 20 * np.median(values)
        scale = "counts" if np.all(values % 1 == 0) else "log" if is_skewed else None
    arrays = {}
    if scale == "counts":
        expressed = values.mean(0) >= _MIN_MEAN_COUNT
        genes, arrays["typical"] = genes.filter(expressed), _typical_library(values[:, expressed])
    names, scale = genes.to_list(), scale or "none"
    procedure = {"counts": "DESeq", "log": "log2(x + 1)", "none": "none"}[scale]
    return Normalization(
        NormalizationRecord(procedure=procedure, scale=scale, genes=names, level_genes=names), arrays
    )


def _typical_library(counts: np.ndarray) -> np.ndarray:
    """Geometric means, scaled so that a library's median ratio to them is its size in millions."""
    logs = log_geometric_means(counts)
    if not np.isfinite(logs).any():
        raise InputError(
            "No expressed gene has counts in every library, so they cannot be scaled; drop the emptiest "
            "libraries or, if these are not counts, set scale."
        )
    return np.nan_to_num(np.exp(logs + np.log(median_ratios(counts, logs) * 1e6 / counts.sum(1)).mean()))


def _scaled_logs(counts: np.ndarray, typical: np.ndarray) -> np.ndarray:
    divisors = median_ratios(counts, log_geometric_means(typical[None]))
    if not np.all(divisors > 0):
        raise InputError("A library has no counts in most of the model's genes; drop it or sequence deeper.")
    return np.log2(counts / divisors[:, None] + 1)


def places(wanted: Sequence[str], among: Sequence[str]) -> np.ndarray:
    index = {name: at for at, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in wanted], int)


def gene_columns(matrix: Matrix, genes: Sequence[str]) -> np.ndarray:
    columns = places(genes, matrix.genes.to_list())
    if missing := [gene for gene, column in zip(genes, columns, strict=True) if column < 0]:
        raise InputError(
            f"The table lacks {len(missing):,} of the model's {len(genes):,} genes, such as "
            f"{missing[0][:60]}; give it unfiltered, with the ids that the model was trained on."
        )
    return matrix.values[:, columns]
