"""The called sites as VCF and BED."""

import re
from urllib.parse import quote

import polars as pl

from models.analysis import Parameters
from models.formats.reference import Reference
from models.job import Job
from models.sites.placing import site_places

# By VCF key: the column of the table `sites`, its type and its meaning.
_INFO = {
    "STRAND": ("strand", "String", "The RNA's strand"),
    "GENE_ID": ("gene_id", "String", "The gene on that strand"),
    "GENE": ("gene_name", "String", "That gene's name"),
    "REGION": ("gene_region", "String", "The part of the gene"),
}
_FORMAT = {
    "DP": ("depth", "Integer", "Reads of the site's strand with a base there"),
    "LEVEL": ("level", "Float", "Estimated fraction of molecules that carry U"),
    "LOW": ("low", "Float", "Lower end of the level's 95% interval"),
    "HIGH": ("high", "Float", "Upper end of the level's 95% interval"),
    "PROB": ("probability", "Float", "Probability that the site is edited"),
    "CALLED": ("called", "Integer", "1 if the site is called in this sample"),
}
_CHANGES = {"+": "C\tT", "-": "G\tA"}


def write_site_files(job: Job[Parameters], reference: Reference, sites: pl.DataFrame) -> None:
    """`sites` holds rows of that table: those that are called, and at best the other samples' rows there."""
    absent = [column for column, _, _ in (_INFO | _FORMAT).values() if column not in sites]
    sites = sites.with_columns(
        *(pl.lit(None).alias(name) for name in absent), place=site_places(sites, reference)
    )
    sites = sites.filter(pl.col("called").any().over("place")).sort("place", maintain_order=True)
    samples = [sample.name for sample in job.samples_with_role("sample")]
    # Both formats split at tabs, and bcftools at commas, in a list of samples.
    labels = {name: re.sub(r"[\s,%]", lambda found: quote(found[0]), name) for name in samples}
    sites.filter("called").select(
        "chrom",
        start=pl.col("position") - 1,
        end="position",
        name=pl.col("sample").cast(pl.String).replace(labels),
        score=(pl.col("level").fill_nan(0).fill_null(0) * 1000).round().cast(pl.Int32),
        strand="strand",
    ).write_csv(job.output_path("sites.bed"), separator="\t", include_header=False, quote_style="never")
    with job.output_path("sites.vcf").open("wb") as vcf:
        vcf.write(_vcf_header(reference, sites["chrom"].unique(maintain_order=True), labels).encode())
        vcf.write("".join(_vcf_lines(sites, samples)).encode())


def _vcf_header(reference: Reference, chroms: pl.Series, labels: dict[str, str]) -> str:
    lines = ["##fileformat=VCFv4.3", "##source=epipore"]
    lines += [f"##contig=<ID={chrom},length={reference.length(chrom)}>" for chrom in chroms]
    for section, fields in (("INFO", _INFO), ("FORMAT", _FORMAT)):
        for key, (_, type, meaning) in fields.items():
            lines.append(f'##{section}=<ID={key},Number=1,Type={type},Description="{meaning}">')
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *labels.values()]
    return "\n".join([*lines, "\t".join(columns), ""])


def _vcf_lines(sites: pl.DataFrame, samples: list[str]) -> pl.Series:
    def escaped(column: str) -> pl.Expr:
        special = list("%;=,: \t")
        return pl.col(column).cast(pl.String).str.replace_many(special, [quote(c) for c in special])

    def number(column: str, type: str) -> pl.Expr:
        value = pl.col(column).cast(pl.Float64).fill_nan(None).round(4)
        return (value.cast(pl.Int64) if type == "Integer" else value).cast(pl.String).fill_null(".")

    cell = pl.concat_str([number(column, type) for column, type, _ in _FORMAT.values()], separator=":")
    info = [pl.lit(f"{key}=") + escaped(column) for key, (column, _, _) in _INFO.items()]
    records = sites.unique("place", keep="first", maintain_order=True).select(
        "place",
        line=pl.format(
            "{}\t{}\t.\t{}\t.\tPASS\t{}\t" + ":".join(_FORMAT),
            "chrom",
            "position",
            pl.col("strand").cast(pl.String).replace(_CHANGES),
            pl.concat_str(info, separator=";", ignore_nulls=True),
        ),
    )
    for sample in samples:
        cells = sites.filter(pl.col("sample") == sample).select("place", cell=cell)
        records = records.join(cells, "place", "left", maintain_order="left")
        records = records.select("place", line=pl.col("line") + "\t" + pl.col("cell").fill_null("."))
    return records["line"] + "\n"
