"""An experiment's counts, split into their blocks and filtered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from models.enrichment.kind import NormalizationParameters, SpikeInParameters
from models.enrichment.libraries import Libraries
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.matrices import Matrix

SAMPLE, SPIKE_IN, SYNTHETIC = "sample", "spike_in", "synthetic"
_MIN_GENES = {SAMPLE: 10, SPIKE_IN: 2}
_MIN_TOTAL = 15
_DROPPED_BIOTYPES = ["rrna", "mt_rrna", "rrna_pseudogene", "tec"]


@dataclass(frozen=True)
class Block:
    """`counts` is libraries by genes."""

    genes: pl.Series
    counts: np.ndarray


@dataclass(frozen=True)
class Experiment:
    """`genes` has the gene, block and status of each row of the input. The blocks hold the kept ones."""

    libraries: Libraries
    genes: pl.DataFrame
    sample: Block
    spike_in: Block
    synthetic: Block

    @cached_property
    def all_counts(self) -> np.ndarray:
        return np.hstack([self.sample.counts, self.spike_in.counts, self.synthetic.counts])


def assign_blocks(genes: pl.Series, params: SpikeInParameters) -> np.ndarray:
    if absent := sorted(set(params.synthetic) - set(genes.filter(genes.is_in(params.synthetic)))):
        raise InputError(f"The counts have no synthetic RNA '{absent[0][:60]}'; give its exact id.")
    try:
        spike_in = genes.str.contains(params.spike_in)  # Rust's engine takes linear time on any pattern
    except pl.exceptions.PolarsError:
        raise InputError(
            f"spike_in '{params.spike_in}' is not a valid regular expression; write it like ^FBgn or ^ERCC."
        ) from None
    synthetic = genes.is_in(params.synthetic)
    return np.where(synthetic.to_numpy(), SYNTHETIC, np.where(spike_in.to_numpy(), SPIKE_IN, SAMPLE))


def require_spike_ins(genes: pl.Series, params: SpikeInParameters) -> np.ndarray:
    blocks = assign_blocks(genes, params)
    if SPIKE_IN not in blocks or SAMPLE not in blocks:
        raise InputError(
            f"The spike_in pattern '{params.spike_in}' matches {'every' if SPIKE_IN in blocks else 'no'} "
            f"gene (ids run from {genes[0][:40]} to {genes[-1][:40]}); give one that matches the "
            "spike-ins alone."
        )
    return blocks


def build_experiment(
    matrix: Matrix, libraries: Libraries, params: NormalizationParameters, annotation: pl.DataFrame | None
) -> Experiment:
    """`annotation` is that of `annotate_genes`."""
    blocks = require_spike_ins(matrix.genes, params)
    _refuse_empty(libraries, matrix.values, "counts")
    status = np.where(_is_expressed(matrix.values, libraries, params), "kept", "low_count")
    if annotation is not None:
        dropped = annotation["biotype"].str.to_lowercase().is_in(_DROPPED_BIOTYPES).fill_null(False)
        status[dropped.to_numpy() & (status == "kept")] = "biotype"
    status[blocks == SYNTHETIC] = "kept"  # a negative control may well have few counts

    def block(name: str) -> Block:
        kept = (blocks == name) & (status == "kept")
        counts = matrix.values.compress(kept, axis=1)
        if name in _MIN_GENES:
            label = name.replace("_", "-")
            if kept.sum() < _MIN_GENES[name]:
                raise InputError(f"Only {kept.sum()} {label} genes pass the gene filter; lower min_count.")
            _refuse_empty(libraries, counts, f"counts in the kept {label} genes")
        return Block(matrix.genes.filter(kept), counts)

    genes = pl.DataFrame({"gene": matrix.genes, "block": blocks, "status": status})
    return Experiment(libraries, genes, block(SAMPLE), block(SPIKE_IN), block(SYNTHETIC))


def _refuse_empty(libraries: Libraries, counts: np.ndarray, what: str) -> None:
    if not (totals := counts.sum(1)).all():
        name = libraries.names[totals.argmin()]
        raise InputError(f"The library {name} has no {what}; take it out of {libraries.sheet_name}.")


def _is_expressed(counts: np.ndarray, libraries: Libraries, params: NormalizationParameters) -> np.ndarray:
    smallest = np.bincount(libraries.conditions).min()
    if params.gene_filter == "none":
        return counts.sum(0) > 0
    if params.gene_filter == "package":
        return ((counts >= params.min_count).sum(0) >= smallest) & (counts.sum(0) > 0)
    totals = counts.sum(1, keepdims=True)
    reached = (counts * np.median(totals) >= params.min_count * totals).sum(0)
    needed = min(smallest, 10 + 0.7 * (smallest - 10))
    return (reached >= needed - 1e-9) & (counts.sum(0) >= _MIN_TOTAL)


def annotate_genes(genes: pl.Series, files: Sequence[InputFile]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each gene's gene_id, gene_name and biotype in the annotation (null if it has none), and all exons."""
    from models.formats.genes import read_exons

    exons = pl.concat(read_exons(file) for file in files)
    known = exons.select("gene_id", "gene_name", biotype="gene_type").unique(
        "gene_id", keep="first", maintain_order=True
    )
    places = known.with_row_index("place")
    place = pl.Series([None] * len(genes), dtype=pl.UInt32)
    for own, theirs in (
        (genes, places["gene_id"]),
        (without_version(genes), without_version(places["gene_id"])),
        (genes, places["gene_name"]),
    ):
        first = theirs.is_first_distinct() & theirs.is_not_null()
        if first.any():
            found = own.replace_strict(theirs.filter(first), places["place"].filter(first), default=None)
            place = place.fill_null(found)
    if place.null_count() == len(genes):
        raise InputError(
            f"{files[0].name} has none of the counts' genes (such as {genes[0][:40]}); "
            "give the annotation that the reads were counted with."
        )
    return known.select(pl.all().gather(place)), exons


def without_version(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"^(?:gene:)?(ENS[A-Z]*\d+)(\.\d+)?$", "${1}")
