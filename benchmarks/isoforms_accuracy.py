"""`isoforms` on real reads: agreement with IsoQuant's assignments, and the SIRV spike-ins' known isoforms."""

import polars as pl

from benchmarks.measure import DATA, report
from tests.in_process import analyse

SETS = ("a549_drna", "sirv_cdna", "pbmc_chr1", "pbmc_chr2")


def inputs_of(folder):
    return {
        "alignments": folder / "reads.bam",
        "reference": folder / "genome.fa.gz",
        "annotation": folder / "genes.gtf.gz",
    }


def agreement(folder, reads):
    """A row per spliced read that IsoQuant calls unique: is its isoform our only one, or among ours?"""
    theirs = pl.read_csv(folder / "isoquant.read_assignments.tsv.gz", separator="\t", infer_schema=False)
    theirs = theirs.filter(
        pl.col("assignment_type").str.starts_with("unique"), pl.col("exons").str.contains(",")
    )
    ours = reads.group_by("read_id").agg(ours="isoform_id", assignment=pl.col("assignment").first())
    among = pl.col("ours").list.contains(pl.col("isoform_id")).fill_null(False)
    return theirs.join(ours, "read_id", how="left").with_columns(
        among=among, same=among & (pl.col("assignment") == "unique")
    )


def main():
    folders = [DATA / "nanoid" / "isoforms" / name for name in SETS]
    for name, options in (
        ("defaults", {}),
        ("novel off", {"novel": False}),
        ("inner poly(A) sites on", {"inner_polya_sites": "on"}),
    ):
        results = [analyse("isoforms", **inputs_of(folder), **options) for folder in folders]
        rows = [
            agreement(folder, result.table("reads")) for folder, result in zip(folders, results, strict=True)
        ]
        for label, part in (*zip(SETS, rows, strict=True), ("all", pl.concat(rows))):
            bound = 0.97 if label == "all" and "inner_polya_sites" not in options else None
            report(
                f"{name}, {label}: the same single isoform",
                part["same"].mean(),
                f"of {len(part)}",
                at_least=bound,
            )
        report(f"{name}, all: IsoQuant's isoform among ours", pl.concat(rows)["among"].mean())
        origins = results[SETS.index("sirv_cdna")].table("isoforms")["origin"]
        report(f"{name}: true SIRV isoforms", origins.str.starts_with("known").sum(), at_least=45)
        report(f"{name}: false SIRV isoforms", origins.str.starts_with("novel").sum(), at_most=0)


if __name__ == "__main__":
    main()
