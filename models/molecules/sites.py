"""For a range of sites: their fractions, and their tests against isoform, label, tail and later sites."""

from collections.abc import Iterator

import polars as pl

from models.molecules.association import associate
from models.molecules.design import NO_GENE, load_design, scan_list
from models.molecules.gather import MoleculeJob
from models.molecules.genes import scan_groups
from models.molecules.join import scan_joined
from models.molecules.kind import SITES, MoleculeParameters
from models.molecules.posteriors import group_fractions, posterior
from models.molecules.sources import EDIT_MARK, SITE_COLUMNS
from models.molecules.tables import LINKS, TAIL_LINKS
from models.molecules.traits import QUALITY, QUALITY_AND_LABEL, compare_isoforms, save_tests, with_traits

_PRIOR_READS = 1


def plan(job: MoleculeJob) -> list[list[int]]:
    return load_design(job).site_shards


def scan_site_fits(job: MoleculeJob) -> pl.LazyFrame:
    """Each site's number, place and gene, and the `prior` that turns its probabilities into posteriors."""
    paths = [folder / "sites.parquet" for folder in job.shard_folders(SITES.name)]
    if paths:
        return pl.scan_parquet(paths, glob=False)
    return scan_list(job, "sites").select("site", *SITE_COLUMNS, prior=0.5, gene=pl.col("site"))


def examine_sites(job: MoleculeJob, shard: list[int]) -> None:
    sites, rows = _load(job, shard)
    sites, rows = _fit_sites(sites, rows)
    own = sites.filter(pl.col("site") < shard[1])
    own.select("site", *SITE_COLUMNS, "prior", "gene").write_parquet(job.folder / "sites.parquet")
    named = own.join(scan_list(job, "genes").collect(), on="gene", how="left", maintain_order="left")
    columns = (*SITE_COLUMNS, "gene_id", "fraction", "reliability", "testable")
    job.write_rows("sites", named.select(*columns, molecules="len"))

    testable = sites.filter("testable", pl.col("reliability") > 0)
    rows = rows.join(
        testable.select("site", "rank", "fraction", "reliability"), on="site", maintain_order="left"
    )
    rows = rows.with_columns(
        outcome=pl.col("fraction") + (pl.col("probability") - pl.col("fraction")) / pl.col("reliability")
    )
    here, least = rows.filter(pl.col("site") < shard[1]), job.params.min_molecules
    shares = scan_groups(job, "shares").join(here.lazy().select("group").unique(), on="group").collect()
    scored = here.rename({"new": "trait"}).drop_nulls("trait")
    tailed = (
        here.drop("reliability").with_columns(trait="probability", outcome="log2_tail").drop_nulls("outcome")
    )
    by_isoform = compare_isoforms(here, ["site", "gene"], shares, least)
    save_tests(
        job.folder,
        [
            *((LINKS.name, "isoform", each) for each in by_isoform),
            (LINKS.name, "new", associate(scored, ["site"], QUALITY, least, trait_causes_miscalls=True)),
            *((LINKS.name, "site", each) for each in _link_sites(testable, here, rows, job.params)),
            (TAIL_LINKS.name, "site", associate(tailed, ["site"], QUALITY_AND_LABEL, least)),
        ],
    )


def _load(job: MoleculeJob, shard: list[int]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The shard's sites and the testable ones that follow them, with their molecules."""
    site, listed = pl.col("site"), scan_list(job, "sites")
    following = listed.filter(site >= shard[1], "testable").head(job.params.neighbours)
    sites = pl.concat([listed.filter(site >= shard[0], site < shard[1]), following]).collect()
    rows = scan_joined(job, "by_site", "site", shard[0], sites["site"][-1] + 1)
    rows = rows.filter(site.is_in(sites["site"].implode())).join(scan_groups(job, "groups"), on="group")
    return sites, with_traits(rows.sort("site", "group", "read").collect())


def _fit_sites(sites: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`reliability` is how much higher the mean posterior is in marked than in unmarked molecules."""
    index = sites["site"].to_numpy().searchsorted(rows["site"].to_numpy())
    fitted = group_fractions(rows["probability"].to_numpy(), index, len(sites), 0.5, _PRIOR_READS)
    sites = sites.with_columns(prior=pl.when(pl.col("mark") == EDIT_MARK).then(0.5).otherwise(fitted))
    rows = rows.with_columns(prior=sites["prior"].gather(index))
    rows = rows.with_columns(probability=posterior("probability", "prior"))
    fits = rows.group_by("site").agg(fraction=pl.mean("probability"), variance=pl.var("probability", ddof=0))
    reliability = pl.col("variance") / (pl.col("fraction") * (1 - pl.col("fraction")))
    genes = rows.filter(pl.col("gene") != NO_GENE).group_by("site", "gene").len()
    genes = genes.sort("len", "gene").unique("site", keep="last").drop("len")
    for found in (fits.with_columns(reliability=reliability.fill_nan(None).clip(0, 1)), genes):
        sites = sites.join(found, on="site", how="left", maintain_order="left")
    return sites, rows


def _link_sites(
    sites: pl.DataFrame, here: pl.DataFrame, rows: pl.DataFrame, params: MoleculeParameters
) -> Iterator[pl.DataFrame]:
    """Each site against the next, then against the one after that, and so on."""
    # A read's hash plus a site's rank names a row, and adding to it names the read's row at a later site.
    key = pl.col("read") // 2 + pl.col("rank")
    traits = rows.select(key=key, other="site", trait="probability")
    outcomes = here.select("site", "group", "outcome", "reliability", *QUALITY_AND_LABEL, key=key)
    places = sites.select("site", pl.col("rank").cast(pl.Int64), "chrom", "position")
    for step in range(1, params.neighbours + 1):
        pairs = places.join(places.with_columns(pl.col("rank") - step), on="rank")
        distance = (pl.col("position_right") - pl.col("position")).fill_null(params.min_distance)
        pairs = pairs.filter(
            distance >= params.min_distance, pl.col("chrom").eq_missing(pl.col("chrom_right"))
        )
        paired = outcomes.filter(pl.col("site").is_in(pairs["site"].implode())).with_columns(
            pl.col("key") + step
        )
        paired = paired.join(traits, on="key", maintain_order="left")
        yield associate(paired, ["site", "other"], QUALITY_AND_LABEL, params.min_molecules)
