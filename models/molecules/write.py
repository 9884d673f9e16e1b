"""The tables `molecules` and `marks` of a partition, once the fractions behind the posteriors are known."""

import polars as pl

from models.molecules.design import load_design, scan_list
from models.molecules.gather import MoleculeJob
from models.molecules.genes import scan_groups
from models.molecules.kind import JOIN
from models.molecules.posteriors import posterior
from models.molecules.sites import scan_site_fits
from models.molecules.sources import DORADO_PREFIX, EDIT_MARK, PSI_MARK
from models.molecules.tables import MARKS, MOLECULES

_DECIMALS = 6
_SPAN = ("chrom", "position", "end", "strand")
_COUNTS = {
    ("edit_sites", "edits"): pl.col("mark") == EDIT_MARK,
    ("psi_sites", "psi"): pl.col("mark") == PSI_MARK,
    ("dorado_sites", "dorado_marks"): pl.col("mark").str.starts_with(DORADO_PREFIX),
}


def plan(job: MoleculeJob) -> list[int]:
    return list(range(len(load_design(job).partitions)))


def write_partition(job: MoleculeJob, partition: int) -> None:
    folder = job.shard_folders(JOIN.name)[partition]
    molecules = _with_posteriors(job, pl.read_ipc(folder / "molecules.arrow", memory_map=False))
    marks = (
        pl.read_ipc(folder / "marks.arrow", memory_map=False)
        .lazy()
        .join(scan_site_fits(job).drop("gene"), on="site")
        .with_columns(probability=posterior("probability", "prior").round(_DECIMALS))
        .sort("site", "read")
        .collect()
    )
    shown = molecules.select("read", "read_id", "gene_id", "isoform_id", "new_probability", "tail_length")
    job.write_rows("marks", marks.join(shown, on="read", maintain_order="left").select(MARKS.column_names))

    molecules = molecules.join(_per_read(marks), on="read", how="left").with_columns(
        *(pl.coalesce(name, f"{name}_right") for name in _SPAN),
        pl.col(name for names in _COUNTS for name in names).fill_null(0),
    )
    job.write_rows("molecules", molecules.sort("gene", "group", "read").select(MOLECULES.column_names))


def _with_posteriors(job: MoleculeJob, molecules: pl.DataFrame) -> pl.DataFrame:
    likeliest = scan_groups(job, "shares").sort("share", "isoform_id").unique("group", keep="last")
    groups = (
        scan_groups(job, "groups")
        .join(scan_list(job, "genes").select("gene", "gene_id"), on="gene")
        .join(likeliest, on="group", how="left")
        .drop("gene")
    )
    assignment = pl.Series(["none", "unique", "ambiguous"]).gather(
        molecules["isoforms"].fill_null(0).clip(0, 2)
    )
    return (
        molecules.with_columns(assignment=assignment)
        .join(groups.collect(), on="group", how="left")
        .with_columns(
            isoform_probability=pl.col("share").round(_DECIMALS),
            new_probability=posterior("label", "new_fraction").round(_DECIMALS),
        )
    )


def _per_read(marks: pl.DataFrame) -> pl.DataFrame:
    counted: dict[str, pl.Expr] = {}
    for (sites, expected), is_own in _COUNTS.items():
        counted |= {sites: is_own.cast(pl.Int64), expected: pl.col("probability") * is_own}
    return (
        marks.with_columns(**counted)
        .group_by("read")
        .agg(
            pl.col(list(counted)).sum(),
            pl.last("chrom", "strand"),
            pl.min("position"),
            end=pl.max("position"),
        )
        .with_columns(pl.col(pl.Float64).round(_DECIMALS))
    )
