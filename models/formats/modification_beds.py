"""Sites as bedRMod v2 (dieterich-lab/euf-specs) and as bedMethyl (modkit's 18 columns)."""

import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import IO

import polars as pl

from models.formats.modification_declarations import (
    BED_ARCHIVE,
    BEDMETHYL,
    BEDRMOD,
    BedRModHeader,
    Modification,
)
from models.job import Job
from models.request import P

BEDMETHYL_COUNTS = (
    "modified",
    "canonical",
    "other_modification",
    "deleted",
    "failed",
    "different",
    "no_call",
)

Sites = Iterable[pl.DataFrame]
"""Rows with chrom, position, strand and modification (its name); reads, occupancy, low and high; `listed`,
which chooses the rows of bedRMod; and those of BEDMETHYL_COUNTS that are not zero."""


def write_bed_files(
    job: Job[P],
    header: BedRModHeader,
    modifications: Sequence[Modification],
    samples: Sequence[str],
    sites_of: Callable[[str], Sites],
) -> None:
    """Both formats hold one sample, so several samples give an archive."""
    reference = job.optional_file("reference")
    assembly = header.assembly or (_plain(reference.name) if reference else "unknown")

    def write(sample: str, bedrmod_path: Path, bedmethyl_path: Path) -> None:
        with bedrmod_path.open("wb") as bedrmod, bedmethyl_path.open("wb") as bedmethyl:
            bedrmod.write(_bedrmod_header(header, assembly, modifications, job.kind.name).encode())
            for sites in sites_of(sample):
                _write_bedrmod(bedrmod, sites, modifications)
                _write_bedmethyl(bedmethyl, sites, modifications)

    if len(samples) == 1:
        write(samples[0], job.output_path(BEDRMOD.name), job.output_path(BEDMETHYL.name))
        return
    paths = job.folder / BEDRMOD.name, job.folder / BEDMETHYL.name
    with zipfile.ZipFile(
        job.output_path(BED_ARCHIVE.name), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        for number, sample in enumerate(samples, 1):
            write(sample, *paths)
            for path in paths:
                archive.write(path, f"{number}-{_plain(sample)}{path.suffix}")


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:100]


def _bedrmod_header(
    header: BedRModHeader, assembly: str, modifications: Sequence[Modification], kind: str
) -> str:
    names = (f"{each.code}:{each.modomics}:{each.base.replace('T', 'U')}" for each in modifications)
    fields = {
        "fileformat": "bedRModv2",
        "organism": header.organism,
        "modification_type": "RNA",
        "modification_names": ",".join(names),
        "assembly": assembly,
        "annotation_source": header.annotation_source,
        "annotation_version": header.annotation_version,
        "sequencing_platform": "Oxford Nanopore",
        "basecalling": "",
        "bioinformatics_workflow": f"epipore {version('epipore')} {kind}",
        "experiment": "",
        "external_source": "",
    }
    columns = "chrom chromStart chromEnd name score strand thickStart thickEnd itemRgb coverage frequency"
    lines = [f"#{key}={value}" for key, value in fields.items()]
    return "\n".join([*lines, "\t".join(f"#{columns} low high contig".split()), ""])


def _bed_columns(
    chrom: pl.Expr, coverage: pl.Expr, share: pl.Expr, colour: str, modifications: Sequence[Modification]
) -> list[pl.Expr]:
    """The eleven that both formats start with."""
    start, end = pl.col("position") - 1, pl.col("position")
    name = pl.col("modification").replace_strict({each.name: each.code for each in modifications})
    strand = pl.col("strand").cast(pl.String).fill_null(".")
    return [chrom, start, end, name, coverage, strand, start, end, pl.lit(colour), coverage, 100 * share]


def _write_bedrmod(stream: IO[bytes], sites: pl.DataFrame, modifications: Sequence[Modification]) -> None:
    # The format allows no other character in a contig's name, so the last column keeps the true one.
    chrom = pl.col("chrom").cast(pl.String).str.replace_all("[^A-Za-z0-9_]", "_")
    columns = _bed_columns(chrom, pl.col("reads"), pl.col("occupancy"), "0,0,0", modifications)
    _write(
        stream, sites.filter("listed"), [*columns, 100 * pl.col("low"), 100 * pl.col("high"), pl.col("chrom")]
    )


def _write_bedmethyl(stream: IO[bytes], sites: pl.DataFrame, modifications: Sequence[Modification]) -> None:
    counts = [pl.col(name) if name in sites.columns else pl.lit(0) for name in BEDMETHYL_COUNTS]
    valid = counts[0] + counts[1] + counts[2]
    columns = _bed_columns(pl.col("chrom"), valid, counts[0] / valid, "255,0,0", modifications)
    _write(stream, sites.filter(valid > 0), [*columns, *counts])


def _write(stream: IO[bytes], sites: pl.DataFrame, columns: Sequence[pl.Expr]) -> None:
    if len(sites):
        sites.select(column.alias(str(number)) for number, column in enumerate(columns)).write_csv(
            stream, separator="\t", include_header=False, quote_style="never", float_precision=2
        )
