"""The table of half-lives: `kinetics`'s rates, or anyone's."""

import polars as pl

from models.errors import InputError
from models.formats.contigs import list_names
from models.formats.detect import InputFile
from models.formats.tables import UserTable, read_table
from models.stability.kind import StabilityParameters

_ISOFORM = ("feature_id", "isoform_id", "transcript_id", "transcript", "isoform")
_GENE = ("gene_id", "gene", "gene_name")
_HALF_LIFE = ("half_life", "halflife", "half_life_minutes", "t_half")


def read_half_lives(file: InputFile, params: StabilityParameters) -> pl.DataFrame:
    """unit, feature_id, gene_id, half_life, reads, tail_length and sequence; null where absent."""
    names = _HALF_LIFE if params.half_life_column == _HALF_LIFE[0] else (params.half_life_column,)
    table = read_table(file, expect=[(*_ISOFORM, *_GENE), names])

    def text(*names: str) -> pl.Series | pl.Expr:
        return table.text(*names) if table.find(*names) else pl.lit(None, pl.String)

    def numbers(*names: str) -> pl.Series | pl.Expr:
        return table.numbers(*names) if table.find(*names) else pl.lit(None, pl.Float64)

    rows = pl.DataFrame({"feature_id": table.text(*_ISOFORM, *_GENE, complete=True)}).with_columns(
        unit=text("unit"),
        gene_id=text(*_GENE),
        half_life=table.numbers(*names),
        reads=numbers("reads"),
        tail_length=numbers("tail_length", "polya_length"),
        sequence=text("sequence", "cds"),
    )
    rows = rows.filter(_chosen_rows(table, params.condition)).with_columns(
        pl.col("unit").str.to_lowercase().fill_null("isoform" if table.find(*_ISOFORM) else "gene"),
        pl.col("sequence").str.to_uppercase().str.replace_all("U", "T"),
    )
    if (odd := rows.filter(~pl.col("unit").is_in(["isoform", "gene"]))).height:
        raise InputError(f"{file.name} has the unit '{odd['unit'][0][:40]}'; write isoform or gene.")
    if (twice := rows.filter(pl.struct("unit", "feature_id").is_duplicated())).height:
        raise InputError(
            f"{file.name} lists {twice['feature_id'][0][:60]} more than once; keep one row of each RNA."
        )
    if (odd := rows.filter(pl.col("sequence").str.contains("[^ACGTNRYSWKMBDHV]"))).height:
        raise InputError(
            f"The sequence of {odd['feature_id'][0][:60]} in {file.name} is not of nucleotides; correct it."
        )
    return rows.with_columns(gene_id=pl.coalesce("gene_id", pl.when(unit="gene").then("feature_id")))


def _chosen_rows(table: UserTable, condition: str | None) -> pl.Series:
    chosen = (
        table.booleans("pooled").fill_null(True)
        if table.find("pooled")
        else pl.repeat(True, len(table), eager=True)
    )
    conditions = table.text("condition") if table.find("condition") else pl.Series([], dtype=pl.String)
    held = conditions.drop_nulls().unique(maintain_order=True).to_list()
    if condition is None and len(held) <= 1:
        return chosen
    if condition is None or condition.lower() not in [name.lower() for name in held]:
        raise InputError(
            f"{table.name} holds the conditions {list_names(held, 10) or '(none)'}; name one as condition."
        )
    return chosen & (conditions.str.to_lowercase() == condition.lower())
