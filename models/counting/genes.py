"""The annotation as a map from stretches of the genome to the genes whose exons cover them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from models.counting.kind import CountParameters
from models.errors import InputError
from models.formats.genes import read_exons
from models.job import Job

PLUS, MINUS = 1, 2
MAX_ENTRIES = 200_000_000
_GENES_FILE, _MAP_FILE, _CONTIGS_FILE = "genes.parquet", "map.npz", "contigs.json"


class ExonMap(NamedTuple):
    """Stretch `i` starts at `borders[i]`, which is contig × 2³² + position. The first starts before any.

    Its entries run from `firsts[i]` to `firsts[i + 1]`. Each is gene × 4 + its strands, PLUS, MINUS or both.
    """

    borders: np.ndarray
    firsts: np.ndarray
    entries: np.ndarray


def prepare_genes(job: Job[CountParameters]) -> None:
    exons = pl.concat(
        read_exons(file).select(
            "chrom", "start", "end", "strand", gene="gene_id", spike_in=role != "annotation"
        )
        for role in ("annotation", "spike_in_annotation")
        for file in job.files(role)
    )
    genes = exons.select("gene", "spike_in").unique(maintain_order=True)
    if (shared := genes.filter(pl.col("gene").is_duplicated())).height:
        raise InputError(
            f"The gene {shared['gene'][0][:60]} is in both the annotation and the spike-ins'; keep it in one."
        )
    contigs = exons["chrom"].unique(maintain_order=True)
    exon_map = _map_exons(exons, genes["gene"], contigs)

    is_spike_in = genes["spike_in"].to_numpy()[exon_map.entries >> 2]
    spike_ins = np.diff(np.append(0, is_spike_in.cumsum())[exon_map.firsts])
    if (mixed := (spike_ins > 0) & (spike_ins < np.diff(exon_map.firsts))).any():
        raise InputError(
            f"Spike-in and sample genes overlap on '{contigs[int(exon_map.borders[mixed.argmax()] >> 32)]}', "
            "which both genomes may have; name the spike-ins' contigs as the combined genome does."
        )
    genes.write_parquet(job.folder / _GENES_FILE)
    np.savez(job.folder / _MAP_FILE, **exon_map._asdict())
    (job.folder / _CONTIGS_FILE).write_text(json.dumps(contigs.to_list()))


def load_genes(folder: Path) -> pl.DataFrame:
    """gene and spike_in, in the annotation's order."""
    return pl.read_parquet(folder / _GENES_FILE, glob=False)


def load_map(folder: Path) -> tuple[ExonMap, list[str]]:
    with np.load(folder / _MAP_FILE) as arrays:
        return ExonMap(**arrays), json.loads((folder / _CONTIGS_FILE).read_text())


def _map_exons(exons: pl.DataFrame, genes: pl.Series, contigs: pl.Series) -> ExonMap:
    def number(column: str, names: pl.Series) -> pl.Expr:
        return pl.col(column).cast(pl.Enum(names)).to_physical().cast(pl.Int64)

    origin = number("chrom", contigs) * 2**32
    strands = pl.col("strand").replace_strict({"+": PLUS, "-": MINUS}, default=PLUS | MINUS)
    spans = exons.select(
        entry=number("gene", genes) * 4 + strands, start=origin + pl.col("start"), end=origin + pl.col("end")
    ).sort("entry", "start")
    # Isoforms repeat a gene's exons, so those are merged first.
    opens = (pl.col("start") > pl.col("end").cum_max().shift().over("entry")).fill_null(True)
    merged = spans.group_by(opens.cum_sum().alias("run")).agg(
        pl.first("entry"), pl.min("start"), pl.max("end")
    )
    entry, start, end = merged["entry", "start", "end"].to_numpy().T

    borders = np.unique(np.concatenate([[-(2**33)], start, end]))
    first = borders.searchsorted(start)
    sizes = borders.searchsorted(end) - first
    if sizes.sum() > MAX_ENTRIES:
        raise InputError("The annotation has thousands of genes on top of each other; give gene models.")
    stretches = np.repeat(first - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    firsts = np.append(0, np.bincount(stretches, minlength=len(borders)).cumsum())
    return ExonMap(borders, firsts, np.repeat(entry, sizes)[stretches.argsort()])
