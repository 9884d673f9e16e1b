"""The anchor set, which estimates unwanted variation, and the two sets that judge its removal."""

from typing import NamedTuple

import numpy as np
import polars as pl

from models.enrichment.calls import fit_counts
from models.enrichment.experiment import Block, Experiment
from models.enrichment.kind import NormalizationParameters
from models.enrichment.libraries import indicators
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.tables import read_table
from models.stats.fdr import benjamini_hochberg
from models.stats.scaling import library_sizes

SET_NAMES = ("anchor", "positive", "negative")


class GeneSets(NamedTuple):
    """Indices into the spike-in block (the anchors) and the sample block.

    `anchor_order` ranks all spike-ins as anchors, unless the user supplied the set.
    """

    anchor: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    anchor_order: np.ndarray


def choose_gene_sets(
    experiment: Experiment, params: NormalizationParameters, supplied: InputFile | None = None
) -> GeneSets:
    sets = _read_sets(supplied, experiment) if supplied else {}
    libraries, sample, size = experiment.libraries, experiment.sample.counts, params.evaluation_genes
    anchor_order = np.empty(0, int)
    if "anchor" not in sets:
        anchor_order = _least_significant(_p_values(experiment.spike_in.counts, libraries.assays))
        sets["anchor"] = anchor_order[: params.anchor_genes]
    by_assay = None
    if "positive" not in sets:
        by_assay = _p_values(sample, libraries.assays)
        sets["positive"] = np.argsort(by_assay, kind="stable")[:size]
    if "negative" not in sets:
        same_test = by_assay if len(libraries.groups) == 1 else None
        p_values = _p_values(sample, libraries.conditions) if same_test is None else same_test
        sets["negative"] = _least_significant(p_values)[:size]
    return GeneSets(
        np.sort(sets["anchor"]), np.sort(sets["positive"]), np.sort(sets["negative"]), anchor_order
    )


def _p_values(counts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For any difference between the labels."""
    sizes = library_sizes(counts, "DESeq")
    if not np.isfinite(sizes).all():  # every gene has a zero
        sizes = library_sizes(counts, "TC")
    design = indicators(labels)
    model, _ = fit_counts(counts, design, sizes)
    return model.test(np.diff(np.eye(design.shape[1]), axis=0))[1]


def _least_significant(p_values: np.ndarray) -> np.ndarray:
    """By falling FDR and, as in the enONE package, by rising p among equal FDRs."""
    return np.lexsort([p_values, -benjamini_hochberg(p_values)])


def _read_sets(file: InputFile, experiment: Experiment) -> dict[str, np.ndarray]:
    table = read_table(file, expect=["set", ("gene", "gene_id")])
    names = table.text("set", complete=True).str.to_lowercase()
    genes = table.text("gene", "gene_id", complete=True)
    for is_bad, problem in (
        (~names.is_in(SET_NAMES), f"the set is not one of {', '.join(SET_NAMES)}"),
        (~genes.is_in(experiment.genes["gene"].implode()), "the counts have no such gene"),
    ):
        table.refuse_rows(is_bad, f"{problem}; correct it")

    def places(name: str, block: Block, listed: pl.Series) -> np.ndarray:
        found = block.genes.is_in(listed.implode()).arg_true().to_numpy()
        if len(found) < 2:
            raise InputError(
                f"The {name} set of {file.name} has fewer than two kept "
                f"{'spike-in' if name == 'anchor' else 'sample'} genes; list more, or lower min_count."
            )
        return found

    blocks = {"anchor": experiment.spike_in, "positive": experiment.sample, "negative": experiment.sample}
    return {name: places(name, blocks[name], genes.filter(names == name)) for name in names.unique()}
