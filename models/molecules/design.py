"""From the digests: which rows are the sample's, the numbered sites and genes, and the later shards."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter

from models.errors import InputError
from models.formats.contigs import list_names
from models.kinetics.read_tables import ASSIGNMENTS, LABELS, TAILS
from models.molecules.association import MIN_CONTRAST
from models.molecules.gather import BUCKETS, MARK_SOURCES, MoleculeJob, load_digest, place_key
from models.molecules.kind import CALLS, DESIGN, GATHER
from models.molecules.posteriors import log_odds
from models.molecules.sources import SITE_COLUMNS
from models.molecules.spill import cut_ranges
from models.stats.mixture import estimate_fractions

NO_GENE = 0
TAGS_FILE = "tags.json"

_ROWS_PER_PARTITION = 1_500_000
_ROWS_PER_SHARD = 500_000
_NO_SITES = pl.DataFrame(
    schema={"chrom": pl.String, "position": pl.Int64, "mark": pl.String, "strand": pl.String}
    | {"rounded": pl.Float64, "len": pl.Int64}
)


@dataclass(frozen=True)
class Source:
    """One folder of gathered rows. `sample` is the one to keep of the several that it holds."""

    kind: str
    name: str
    sample: str | None


@dataclass(frozen=True)
class Design:
    """The shards are half-open ranges of buckets, genes and sites. `new_fraction` is the whole sample's."""

    sample: str
    sources: list[Source]
    rows_of_other_samples: int
    new_fraction: float
    partitions: list[list[int]]
    gene_shards: list[list[int]]
    site_shards: list[list[int]]


_DESIGN = TypeAdapter(Design)


def load_design(job: MoleculeJob) -> Design:
    return _DESIGN.validate_json((job.stage_folder(DESIGN.name) / "design.json").read_bytes())


def scan_list(job: MoleculeJob, name: str) -> pl.LazyFrame:
    """The list of genes or of sites, each numbered, with the `share` of its molecules that tests use."""
    return pl.scan_parquet(job.stage_folder(DESIGN.name) / f"{name}.parquet", glob=False)


def source_folders(job: MoleculeJob) -> list[Path]:
    shards = [*job.shard_folders(CALLS.name), *job.shard_folders(GATHER.name)]
    return [folder for shard in shards for folder in sorted(shard.glob("source-*"))]


def tag_fates(job: MoleculeJob) -> Counter[str]:
    """How many aligned reads had usable MM and ML tags, and why the others had none."""
    fates = Counter[str]()
    for folder in job.shard_folders(CALLS.name):
        fates.update(json.loads((folder / TAGS_FILE).read_text()))
    return fates


def settle_design(job: MoleculeJob) -> None:
    _check_tags(tag_fates(job))
    folders = source_folders(job)
    whole = [load_digest(folder) for folder in folders]
    sample, kept = _choose_sample(job, whole)
    digests = [
        digest.filter(name is None or pl.col("sample") == name)
        for digest, name in zip(whole, kept, strict=True)
    ]
    sources = [
        Source(folder.name.rsplit("-", 1)[1], digest["name"][0], name)
        for folder, digest, name in zip(folders, digests, kept, strict=True)
    ]

    def digests_of(*kinds: str) -> list[pl.DataFrame]:
        return [each for each, source in zip(digests, sources, strict=True) if source.kind in kinds]

    rows = sum(int(digest["len"].sum()) for digest in digests)
    genes = _list_genes(job, digests_of(ASSIGNMENTS), rows)
    sites = _list_sites(job, digests_of(*MARK_SOURCES))
    if not len(sites) and not {source.kind for source in sources} & {ASSIGNMENTS, LABELS, TAILS}:
        raise InputError("No read covers a called site of 'modifications'; give the table of these reads.")
    genes.write_parquet(job.folder / "genes.parquet")
    sites.write_parquet(job.folder / "sites.parquet")
    partitions = min(1 + rows // _ROWS_PER_PARTITION, BUCKETS)
    design = Design(
        sample,
        sources,
        sum(int(digest["len"].sum()) for digest in whole) - rows,
        _new_fraction(digests_of(LABELS)),
        [[BUCKETS * n // partitions, BUCKETS * (n + 1) // partitions] for n in range(partitions)],
        *(cut_ranges((each["len"] * each["share"]).to_numpy(), _ROWS_PER_SHARD) for each in (genes, sites)),
    )
    (job.folder / "design.json").write_bytes(_DESIGN.dump_json(design))


def _check_tags(fates: Counter[str]) -> None:
    if 2 * fates["with_calls"] < fates.total():
        raise InputError(
            f"Only {fates['with_calls']:,} of {fates.total():,} aligned reads have MM and ML tags that fit "
            "them; give the alignments that `modifications` was run on."
        )


def _choose_sample(job: MoleculeJob, digests: Sequence[pl.DataFrame]) -> tuple[str, list[str | None]]:
    """A table of one sample is taken whatever that is called, since runs name it after their first file."""
    held = [digest["sample"].unique().sort().to_list() for digest in digests]
    alone = sorted({names[0] for names in held if len(names) == 1} - {""})
    chosen = job.params.sample_name or (job.samples[0].name if job.files("samples") else None)
    name = chosen or (alone[0] if len(alone) == 1 else None)
    for names, digest in zip(held, digests, strict=True):
        if len(names) > 1 and name not in names:
            raise InputError(
                f"{digest['name'][0]} holds the samples {list_names(names)}; give one of them as sample_name."
            )
    return name or job.samples[0].name, [name if len(names) > 1 else None for names in held]


def _share(job: MoleculeJob) -> pl.Expr:
    return (job.params.max_molecules / pl.col("len")).clip(None, 1)


def _list_genes(job: MoleculeJob, digests: Sequence[pl.DataFrame], rows: int) -> pl.DataFrame:
    """The first stands for the molecules of no gene, of which only an upper bound is known."""
    unassigned = pl.DataFrame({"gene_id": [None], "len": [rows]}, {"gene_id": pl.String, "len": pl.Int64})
    counts = pl.concat([unassigned, *(digest.select("gene_id", "len").drop_nulls() for digest in digests)])
    genes = counts.group_by("gene_id").sum().sort("gene_id")
    return genes.with_row_index("gene").with_columns(share=_share(job))


def _list_sites(job: MoleculeJob, digests: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """In the genome's order. `rank` counts the testable ones."""
    counts = pl.concat([_NO_SITES, *(digest.select(_NO_SITES.columns) for digest in digests)])
    rows, rounded = pl.col("len"), pl.col("rounded")
    sums = counts.drop_nulls("rounded").with_columns(total=rows * rounded, squares=rows * rounded**2)
    sites = sums.drop("rounded").group_by(SITE_COLUMNS).sum()
    contrast = pl.col("squares") - pl.col("total") ** 2 / rows
    testable = (rows >= job.params.min_molecules) & (contrast >= MIN_CONTRAST)
    return (
        sites.sort(SITE_COLUMNS)
        .with_row_index("site")
        .with_columns(place=place_key(), share=_share(job), testable=testable, rank=testable.cum_sum())
    )


def _new_fraction(digests: Sequence[pl.DataFrame]) -> float:
    scored = pl.concat(digests).drop_nulls("label").sort("label", "len") if digests else pl.DataFrame()
    if not len(scored):
        return 0.5
    fit = estimate_fractions(log_odds(scored["label"].to_numpy()), weights=scored["len"].to_numpy())
    return float(pl.Series(fit.value).fill_nan(0.5).clip(0.01, 0.99)[0])
