"""Match transcript and gene ids between files, which differ in whether they carry a version."""

import polars as pl


def bare_id(ids: pl.Expr) -> pl.Expr:
    """Without the fields that GENCODE's FASTA files append, or an Ensembl or RefSeq accession's version.

    Other ids, such as AT1G01010.2, number their isoforms after the dot.
    """
    return ids.str.replace(r"\|.*", "").str.replace(r"^(ENS[A-Z]*\d+|[NX][MR]_\d+)\.\d+$", "${1}")


def match_ids(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Each id's row in `known`, or null. Exact matches win."""
    rows = known.to_frame("id").with_row_index("exact").with_columns(bare=bare_id(pl.col("id")))
    exact = rows.unique("id", keep="first").select("id", "exact")
    bare = rows.unique("bare", keep="first").select("bare", loose="exact")
    wanted = ids.to_frame("id").with_columns(bare=bare_id(pl.col("id")))
    found = wanted.join(exact, "id", how="left", maintain_order="left").join(
        bare, "bare", how="left", maintain_order="left"
    )
    return found["exact"].fill_null(found["loose"])
