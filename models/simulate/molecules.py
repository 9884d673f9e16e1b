"""Simulated per-read tables of one sample, with planted links and with errors that mimic links.

Each gene has two isoforms that differ in their new fraction, and three sites: two of editing and one of ψ.
The probabilities are right for a read of usual quality without a label, as a caller's are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from models.simulate.example import Example
from models.stats.mixture import marked_probability

# By table and test. A link of a mark is at the first site, and its partner is the third.
PLANTED = tuple((table, test) for table in ("links", "tail_links") for test in ("isoform", "new", "site"))
POSITIONS = (100, 160, 400)

_LABEL_SEPARATION = 2.3
_MARK_SEPARATION = 4.0
_LOST_SIGNALS = 0.025
_AMBIGUOUS = 0.25
_LOG2_TAIL_SD = 0.6


@dataclass(frozen=True)
class Scenario:
    """`planted_share` of the genes have a link, of each kind in turn.

    `quality_sd` is the spread of reads' log error rates. A poor read has more `false_signals` at each site,
    and looks newer. `label_miscalls` is the mean share of new reads in which the label fakes a site's mark.
    """

    genes: int = 300
    depth: int = 300
    planted_share: float = 0.0
    difference: float = 0.3
    log2_ratio: float = 0.5
    false_signals: float = 0.025
    quality_sd: float = 0.0
    label_miscalls: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class Simulated:
    """`tables` is keyed by role. `planted` has gene_id, table and test; `truth` has a row per molecule."""

    tables: Mapping[str, pl.DataFrame]
    planted: pl.DataFrame
    truth: pl.DataFrame

    def write(self, folder: Path) -> dict[str, Path]:
        folder.mkdir(parents=True, exist_ok=True)
        for role, table in self.tables.items():
            table.write_csv(folder / f"{role}.tsv", separator="\t")
        return {role: folder / f"{role}.tsv" for role in self.tables}


def simulate_molecules(scenario: Scenario, first_gene: int = 0) -> Simulated:
    rng, genes = np.random.default_rng(scenario.seed), scenario.genes
    linked = np.arange(round(scenario.planted_share * genes))
    kinds = np.append(linked % len(PLANTED), np.full(genes - len(linked), -1))
    gene = np.repeat(np.arange(genes), scenario.depth)
    count = len(gene)

    def planted(table: str, test: str, trait: np.ndarray) -> np.ndarray:
        return (kinds[gene] == PLANTED.index((table, test))) * trait

    def draw(chance: np.ndarray | float) -> np.ndarray:
        return rng.random(count) < chance

    first_isoform = draw(rng.uniform(0.5, 0.75, genes)[gene])
    new = draw(rng.uniform(0.15, 0.6, (genes, 2))[gene, first_isoform.astype(int)])
    levels = rng.uniform([0.03, 0.03, 0.15], 0.5, (genes, 3))[gene]
    third = draw(levels[:, 2])
    traits = {"isoform": first_isoform, "new": new, "site": third}
    raised = sum(planted("links", test, trait) for test, trait in traits.items())
    marked = [draw(levels[:, 0] + scenario.difference * raised), draw(levels[:, 1]), third]
    lengthened = sum(planted("tail_links", test, trait) for test, trait in traits.items())
    log2_tail = rng.normal(6.2, 0.4, genes)[gene] + rng.normal(0, _LOG2_TAIL_SD, count)

    log_errors = scenario.quality_sd * rng.standard_normal(count)
    error_rate = scenario.false_signals * np.exp(log_errors - scenario.quality_sd**2 / 2)
    label_shift = 0.3 * _LABEL_SEPARATION * log_errors
    reads = pl.select(
        read_id=pl.format("read{}", pl.int_range(count) + first_gene * scenario.depth),
        gene_id=pl.format("gene{}", pl.Series(gene + first_gene)),
    )
    ids, sites = reads.select("read_id"), []
    for number, is_marked in enumerate(marked):
        miscalls = new * rng.exponential(scenario.label_miscalls, genes)[gene]
        shown = np.where(is_marked, ~draw(_LOST_SIGNALS), draw(error_rate)) | draw(miscalls)
        ratios = _site_log_ratios(rng, shown, scenario.false_signals)
        level = (np.bincount(gene, is_marked) / scenario.depth).clip(0.01, 0.99)[gene]
        probability = marked_probability(ratios, level if number < 2 else 0.5).round(6)
        place = {"chrom": pl.col("gene_id"), "position": pl.lit(POSITIONS[number]), "strand": pl.lit("+")}
        sites.append(reads.select("read_id", **place, probability=probability))
    tables = {
        "assignments": _assignments(reads, first_isoform, draw(_AMBIGUOUS)),
        "labels": ids.with_columns(
            probability=marked_probability(_log_ratios(rng, new, _LABEL_SEPARATION) + label_shift, 0.5).round(
                6
            )
        ),
        "tails": ids.with_columns(tail_length=(2 ** (log2_tail + scenario.log2_ratio * lengthened)).round(1)),
        "edits": pl.concat(sites[:2]),
        "psi": sites[2],
        "qualities": ids.with_columns(
            mean_qscore_template=(16 - log_errors * 10 / np.log(10) + rng.standard_normal(count))
            .clip(1)
            .round(2)
        ),
    }
    links = [(f"gene{first_gene + number}", *PLANTED[number % len(PLANTED)]) for number in linked]
    return Simulated(
        tables,
        pl.DataFrame(links, dict.fromkeys(("gene_id", "table", "test"), pl.String), orient="row"),
        reads.with_columns(first_isoform=first_isoform, new=new, edited=marked[0], psi=third),
    )


def _log_ratios(rng: np.random.Generator, shown: np.ndarray, separation: float) -> np.ndarray:
    return rng.normal((shown - 0.5) * separation**2, separation)


def _site_log_ratios(rng: np.random.Generator, shown: np.ndarray, false_signals: float) -> np.ndarray:
    """The caller knows how often a read shows the wrong state, though not which reads do."""
    ratios = np.exp(_log_ratios(rng, shown, _MARK_SEPARATION))
    if_marked = (1 - _LOST_SIGNALS) * ratios + _LOST_SIGNALS
    return np.log(if_marked / (false_signals * ratios + 1 - false_signals))


def _assignments(reads: pl.DataFrame, first_isoform: np.ndarray, ambiguous: np.ndarray) -> pl.DataFrame:
    reads = reads.with_columns(
        assignment=pl.Series(["unique", "ambiguous"]).gather(ambiguous.astype(np.uint32))
    )
    return pl.concat(
        reads.filter(fits | ambiguous).with_columns(isoform_id=pl.col("gene_id") + suffix)
        for suffix, fits in ((".1", first_isoform), (".2", ~first_isoform))
    )


def example(folder: Path) -> Example:
    scenario = Scenario(genes=12, depth=400, planted_share=0.5, quality_sd=0.5, label_miscalls=0.01)
    simulated = simulate_molecules(scenario)
    truth = [
        {"gene_id": gene, "test": test, "position": POSITIONS[0], "true_difference": size}
        for gene, test, size in (
            ("gene0", "isoform", scenario.difference),
            ("gene1", "new", scenario.difference),
            ("gene2", "site", scenario.difference),
            ("gene9", "new", 0.0),
        )
    ]
    keys = ["gene_id", "test", "position"]
    return Example(simulated.write(folder), "links", keys, ["difference", "low", "high", "fdr"], truth)
