"""The three real count sets, the settings behind R's results for them, and how far ours are from those."""

import numpy as np
import polars as pl

METRICS = ["bio_sim", "en_sim", "batch_sim", "pam_sim", "rle_med", "rle_iqr", "wv_cor", "uv_cor"]
SETTINGS = {
    "liver12": {"spike_in": "^FB", "synthetic": [f"syn_{n}" for n in range(1, 5)], "gene_filter": "package"},
    "pbmc62": {
        "spike_in": "^CTL_", "anchor_genes": 300, "evaluation_genes": 200, "ruv_factors": 5, "pcs": 6,
        "max_clusters": 12,
    },
    "zebrafish6": {
        "spike_in": "^ERCC", "gene_filter": "package", "anchor_genes": 30, "ruv_factors": 2,
        "max_clusters": 4,
    },
}  # fmt: skip


def options(data, name):
    folder = data / "enone" / name
    return {"counts": folder / "counts.tsv.gz", "samples": folder / "samples.tsv", **SETTINGS[name]}


def golden(data, name, file):
    [path] = (data / "enone" / name / "golden").glob(f"{file}.tsv*")
    table = pl.read_csv(path, separator="\t", null_values="NA", infer_schema_length=None)
    return table.with_columns(pl.col("^(procedure|method)$").str.replace("Possion", "Poisson"))


def set_overlap(data, name, genes):
    """The least share of one of R's three gene sets that ours holds."""
    theirs = golden(data, name, "gene_sets").group_by("set").agg("gene")
    return min(
        len(set(listed) & set(genes.filter(kind)["gene"])) / len(listed) for kind, listed in theirs.rows()
    )


def metric_error(data, name, procedures):
    joined = golden(data, name, "metrics").join(procedures, on="procedure", how="left")
    if "synthetic" in SETTINGS[name]:  # R leaves the synthetic RNAs among the genes in these procedures
        joined = joined.filter(~pl.col("procedure").str.starts_with("Raw"))
    theirs = joined.select(metric.upper() for metric in METRICS).to_numpy()
    return np.abs(joined.select(METRICS).to_numpy() - theirs).max()


def call_jaccard(data, name, procedure, calls):
    """The least over the groups."""
    theirs = golden(data, name, f"enrichment_{procedure}").filter(called=1)
    indices = []
    for group in calls["group"].unique():
        listed = theirs if group == "all" else theirs.filter(pl.col("contrast").str.starts_with(f"{group}."))
        ours, wanted = set(calls.filter(group=group, called=True)["gene"]), set(listed["gene"])
        indices.append(len(ours & wanted) / len(ours | wanted))
    return min(indices)
