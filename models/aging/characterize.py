"""What the called genes are: their biotype, place, structure and pathways.

`genes` has a row per kept gene, with the columns of the cohort's table of that name.
"""

from typing import Any

import numpy as np
import polars as pl

from models.enrichment.diagnostics import anova_p_values
from models.enrichment.experiment import without_version
from models.errors import InputError
from models.formats.bases import reverse_complement
from models.formats.contigs import match_contigs
from models.formats.detect import InputFile
from models.formats.folding import folding_energy
from models.formats.genes import TRANSCRIPT_KEY
from models.formats.gmt import read_gene_sets
from models.formats.reference import Reference
from models.stats.fdr import benjamini_hochberg

_FOLDED_BASES = 100
_MAX_UNCALLED_FOLDED = 2000
_DRAWS = 1000
_START, _END = pl.col("start"), pl.col("end")


def gene_structures(exons: pl.DataFrame) -> pl.DataFrame:
    """By gene_id. `starts` and `ends` are those of its longest transcript, of those with a 5' UTR if any."""
    exons = exons.sort("start")
    covered = _END.cum_max().shift(fill_value=0).over("gene_id", "chrom")
    lengths = (
        exons.with_columns(new=(_END - pl.max_horizontal(_START, covered)).clip(0))
        .group_by("gene_id", "chrom")
        .agg(length=pl.sum("new"))
    )
    has_leader = (
        pl.when(pl.col("strand") == "-")
        .then(pl.col("coding_end") < _END)
        .otherwise(pl.col("coding_start") > _START)
    )
    return (
        exons.group_by(TRANSCRIPT_KEY)
        .agg(
            starts=_START,
            ends=_END,
            bases=(_END - _START).sum(),
            has_leader=has_leader.any(),
            introns=pl.len() - 1,
        )
        .sort("has_leader", "bases", "transcript_id", "chrom", descending=[True, True, False, False])
        .unique("gene_id", keep="first")
        .join(lengths, ["gene_id", "chrom"])
        .select("gene_id", "strand", "starts", "ends", "bases", "length", "introns", chromosome="chrom")
    )


def folding_energies(genes: pl.DataFrame, reference: Reference, rng: np.random.Generator) -> np.ndarray:
    """Of every called gene, and of a random sample of the rest."""
    contigs = genes["chromosome"].drop_nulls().unique().to_list()
    matches = zip(contigs, match_contigs(contigs, reference.names), strict=True)
    name_of = {contig: reference.names[index] for contig, index in matches if index >= 0}
    if not name_of:
        raise InputError(f"{reference.name} has none of the annotation's contigs; give its genome.")
    foldable = (genes["chromosome"].is_in(list(name_of)) & (genes["bases"] >= _FOLDED_BASES)).fill_null(False)
    uncalled = rng.permutation((foldable & ~genes["called"]).arg_true())[:_MAX_UNCALLED_FOLDED]
    energies = np.full(len(genes), np.nan)
    for at in [*(foldable & genes["called"]).arg_true(), *uncalled.tolist()]:
        gene = genes.row(at, named=True)
        spans = zip(gene["starts"], gene["ends"], strict=True)
        spliced = b"".join(reference.sequence(name_of[gene["chromosome"]], *span) for span in spans)
        spliced = reverse_complement(spliced) if gene["strand"] == "-" else spliced
        energies[at] = folding_energy(spliced[:_FOLDED_BASES].decode())
    return energies


def folding_null(genes: pl.DataFrame, rng: np.random.Generator) -> dict[str, Any] | None:
    """The calls' mean energy against that of as many genes drawn at random from all that were folded."""
    folded = genes.drop_nulls("folding_energy")
    energies, called = folded["folding_energy"].to_numpy(), folded["called"].to_numpy()
    if called.all() or not called.any():
        return None
    draws = np.array([rng.choice(energies, called.sum(), replace=False).mean() for _ in range(_DRAWS)])
    extreme = np.abs(draws - energies.mean()) >= abs(energies[called].mean() - energies.mean()) - 1e-9
    return {
        "called_mean": energies[called].mean(),
        "uncalled_mean": energies[~called].mean(),
        "p_value": (extreme.sum() + 1) / (_DRAWS + 1),
    }


def composition(genes: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        genes.group_by(value=pl.col(name).fill_null("unknown"))
        .agg(genes=pl.len(), called_genes=pl.sum("called"))
        .sort("called_genes", "value", descending=[True, False])
        .with_columns(property=pl.lit(name))
        for name in ("biotype", "chromosome")
    )


def quintiles(genes: pl.DataFrame) -> list[pl.DataFrame]:
    called = genes.filter("called").sort("log2_fold_change", "gene")
    called = called.with_columns(quintile=1 + 5 * pl.int_range(pl.len()) // pl.len())
    tables = []
    for name in ("length", "introns", "folding_energy"):
        if name in called and len(known := called.drop_nulls(name)):
            p_value = anova_p_values(known.select(name).to_numpy(), known["quintile"].to_numpy())[0]
            fifths = known.group_by("quintile", maintain_order=True)
            table = fifths.agg(genes=pl.len(), mean=pl.mean(name), median=pl.median(name))
            tables.append(table.with_columns(property=pl.lit(name), p_value=p_value))
    return tables


def pathways(genes: pl.DataFrame, file: InputFile) -> list[pl.DataFrame]:
    """A pathway may list a gene by its id, with or without a version, or by its name in any letter case."""
    from scipy.stats import hypergeom

    sets = read_gene_sets(file)
    rows = [(pathway, label) for pathway, members in sets.items() for label in members]
    listed = pl.DataFrame(rows, {"pathway": pl.String, "label": pl.String}, orient="row")
    listed = listed.with_columns(label=without_version(listed["label"]).str.to_uppercase())
    labels = pl.concat(
        genes.select("gene", "called", "cluster", label=without_version(genes[name]).str.to_uppercase())
        for name in ("gene", "gene_name")
        if name in genes
    )
    members = listed.join(labels, "label").unique(["pathway", "gene"])
    if members.is_empty():
        raise InputError(
            f"{file.name} lists none of the kept genes (such as {genes['gene'][0][:40]}); use their ids "
            "in it, or give an annotation that holds their names."
        )
    chosen = {"called": pl.col("called")}
    chosen |= {
        f"cluster {n}": pl.col("cluster").eq_missing(n) for n in genes["cluster"].drop_nulls().unique().sort()
    }
    tables = []
    for name, is_chosen in chosen.items():
        table = members.group_by("pathway").agg(genes=pl.len(), overlap=is_chosen.sum()).sort("pathway")
        drawn = genes.filter(is_chosen).height
        p_value = hypergeom.sf(table["overlap"].cast(int) - 1, len(genes), table["genes"], drawn)
        tables.append(
            table.with_columns(
                gene_set=pl.lit(name),
                expected=pl.col("genes") * (drawn / len(genes)),
                p_value=p_value,
                fdr=benjamini_hochberg(p_value),
            ).sort("p_value", "pathway")
        )
    return tables
