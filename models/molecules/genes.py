"""For a range of genes: each group's isoforms and new fraction, and the tests of tail length."""

import numpy as np
import polars as pl

from models.molecules.association import associate
from models.molecules.design import NO_GENE, load_design
from models.molecules.gather import MoleculeJob
from models.molecules.join import scan_joined
from models.molecules.kind import GENES
from models.molecules.posteriors import group_fractions
from models.molecules.tables import TAIL_LINKS
from models.molecules.traits import QUALITY, compare_isoforms, save_tests, with_traits
from models.stats.sharing import Membership

# A group's new fraction is drawn toward its gene's, and that toward the sample's, by this many reads.
_PRIOR_READS = 4


def plan(job: MoleculeJob) -> list[list[int]]:
    return load_design(job).gene_shards


def scan_groups(job: MoleculeJob, name: str) -> pl.LazyFrame:
    """By group: its gene and new_fraction ("groups"), or the share of each of its isoforms ("shares")."""
    return pl.scan_parquet(
        [folder / f"{name}.parquet" for folder in job.shard_folders(GENES.name)], glob=False
    )


def examine_genes(job: MoleculeJob, genes: list[int]) -> None:
    members = scan_joined(job, "members", "gene", *genes).group_by("gene", "group", "isoform_id").sum()
    members_found = members.sort("gene", "group", "isoform_id").collect()
    rows = scan_joined(job, "by_gene", "gene", *genes).sort("gene", "group", "read").collect()
    groups = members_found.select("gene", "group").unique(maintain_order=True)
    if genes[0] == NO_GENE:
        groups = pl.concat([pl.DataFrame({"gene": [NO_GENE], "group": [0]}, groups.schema), groups])
    groups = _with_new_fractions(groups, rows, load_design(job).new_fraction)
    shares = _isoform_shares(members_found.drop_nulls("isoform_id"))
    groups.write_parquet(job.folder / "groups.parquet")
    shares.write_parquet(job.folder / "shares.parquet")

    rows = with_traits(rows.join(groups.drop("gene"), on="group", maintain_order="left"))
    rows = rows.filter(pl.col("gene") != NO_GENE).rename({"log2_tail": "outcome"}).drop_nulls("outcome")
    least = job.params.min_molecules
    by_age = associate(rows.rename({"new": "trait"}).drop_nulls("trait"), ["gene"], QUALITY, least)
    by_isoform = compare_isoforms(rows, ["gene"], shares, least)
    name = TAIL_LINKS.name
    save_tests(job.folder, [(name, "new", by_age), *((name, "isoform", each) for each in by_isoform)])


def _with_new_fractions(groups: pl.DataFrame, rows: pl.DataFrame, usual: float) -> pl.DataFrame:
    numbered = groups.select("group", number=pl.int_range(pl.len()), of_gene=pl.col("gene").rle_id())
    scored = rows.drop_nulls("label").join(numbered, on="group", maintain_order="left")
    labels, gene_of_group = scored["label"].to_numpy(), numbered["of_gene"].to_numpy()
    genes = int(gene_of_group.max(initial=0)) + 1
    of_genes = group_fractions(labels, scored["of_gene"].to_numpy(), genes, usual, _PRIOR_READS)
    of_groups = group_fractions(
        labels, scored["number"].to_numpy(), len(groups), of_genes[gene_of_group], _PRIOR_READS
    )
    return groups.with_columns(new_fraction=of_groups)


def _isoform_shares(members: pl.DataFrame) -> pl.DataFrame:
    numbers = members.select(pl.col("group").rle_id(), pl.col("isoform_id").rank("dense") - 1)
    group, isoform = (column.to_numpy().astype(np.int64) for column in numbers)
    membership = Membership(group, isoform, group.max(initial=-1) + 1, isoform.max(initial=-1) + 1)
    reads = np.zeros(membership.group_count)
    reads[group] = members["reads"].to_numpy()
    return members.select("group", "isoform_id").with_columns(share=membership.shares(reads).clip(0, 1))
