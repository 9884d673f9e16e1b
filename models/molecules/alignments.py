"""From the alignments: each read's span and quality, and Dorado's calls at the listed sites."""

import json

import numpy as np
import polars as pl

from models.formats.extents import measure_extents
from models.formats.inputs import RegionShard, alignment_files, job_reference, open_inputs
from models.formats.modification_declarations import MODIFICATIONS
from models.formats.records import NO_QUALITY
from models.modifications.tags import BIN_BORDERS, CallCounter
from models.molecules.design import TAGS_FILE
from models.molecules.gather import DORADO, SPANS, MoleculeJob, gather
from models.molecules.kind import MODIFICATIONS as SITE_LIST
from models.molecules.kind import MODIFIED_SITES
from models.molecules.sources import DORADO_PREFIX, read_modified_sites
from models.molecules.spill import rebatched
from models.pileup.columns import CALLS, REVERSE_FLAG
from models.pileup.sites import find_keys, site_keys
from models.pileup.stream import Batch, Pileup, records_near
from models.sites.placing import ContigFinder

_SITES_FILE = "sites.parquet"
_STRANDS = pl.Series(["+", "-"])
_BIN_PROBABILITIES = (BIN_BORDERS[:-1] + BIN_BORDERS[1:]) / 512
_ERROR_PROBABILITIES = np.append(10 ** (-np.arange(NO_QUALITY) / 10), np.nan).astype(np.float32)
# About how often unmodified U is read as C, or A as G.
_USUAL_MISCALLS = 0.02
_MAX_MISCALLS = 0.9


def list_modified_sites(job: MoleculeJob) -> None:
    """`miscalls` is the share of modified molecules that the basecaller reads as another base."""
    file, reference = job.optional_file(SITE_LIST), job_reference(job)
    if not (file and reference):
        return
    listed, finder = pl.concat(read_modified_sites(file)), ContigFinder(file.name, reference)
    contigs = finder.find(listed["chrom"])
    finder.require_a_match()
    listed, contigs = listed.filter(contigs >= 0), contigs[contigs >= 0]
    reverse = listed["strand"].eq_missing("-").to_numpy()
    excess = (pl.col("miscalled") - _USUAL_MISCALLS) / pl.col("occupancy")
    listed.select(
        "position",
        "modification",
        chrom=pl.Series(reference.names).gather(contigs),
        strand=_STRANDS.gather(reverse.astype(np.uint32)),
        key=site_keys(contigs, listed["position"].to_numpy() - 1, reverse),
        miscalls=(_USUAL_MISCALLS + excess.fill_nan(0).fill_null(0)).clip(_USUAL_MISCALLS, _MAX_MISCALLS),
    ).group_by(pl.exclude("miscalls")).mean().sort("key").write_parquet(job.folder / _SITES_FILE)


def plan(job: MoleculeJob) -> list[RegionShard]:
    return open_inputs(job).region_shards() if alignment_files(job) else []


def read_alignments(job: MoleculeJob, shard: RegionShard) -> None:
    inputs, path = open_inputs(job), job.stage_folder(MODIFIED_SITES.name) / _SITES_FILE
    listed = pl.read_parquet(path, glob=False).partition_by("modification") if path.exists() else []
    bases = sorted({"ACGT".index(MODIFICATIONS[sites["modification"][0]].base) for sites in listed})
    bams, names = inputs.bams(job.samples[0].name), pl.Series(inputs.reference.names)
    counter, spans = CallCounter(MODIFICATIONS), []

    def calls_of(batch: Batch) -> pl.DataFrame:
        read_ids = pl.Series(batch.records.names(), dtype=pl.String)
        spans.append(_spans(batch, read_ids, names))
        return _calls(batch, read_ids, listed, counter) if listed else pl.DataFrame()

    regions = inputs.regions(shard)
    pileup = Pileup(records_near(bams, regions), inputs.reference, bases, regions=regions)
    batches = (each for each in pileup if len(each.owned))
    gather(job, DORADO, 0, bams[0].name, rebatched(map(calls_of, batches)))
    gather(job, SPANS, 0, bams[0].name, rebatched(spans))
    (job.folder / TAGS_FILE).write_text(json.dumps(counter.fates))


def _spans(batch: Batch, read_ids: pl.Series, names: pl.Series) -> pl.DataFrame:
    core, borders = batch.records.core, batch.columns.query_borders
    errors = np.add.reduceat(_ERROR_PROBABILITIES[batch.columns.qualities[: borders[-1]]], borders[:-1])
    columns = {
        "read_id": read_ids,
        "chrom": names.gather(core["contig"].astype(np.int64)),
        "position": core["start"].astype(np.int64) + 1,
        "end": measure_extents(batch.records).end,
        "strand": _STRANDS.gather((core["flag"] & REVERSE_FLAG > 0).astype(np.uint32)),
        "read_quality": (-10 * np.log10(errors / np.diff(borders))).round(2),
    }
    return pl.DataFrame(columns, nan_to_null=True).with_columns(sample=pl.lit("")).filter(batch.owned)


def _calls(
    batch: Batch, read_ids: pl.Series, listed: list[pl.DataFrame], counter: CallCounter
) -> pl.DataFrame:
    """At even prior odds. The counter sums by site, so each visit is shown to it as a site of its own."""
    columns = batch.columns
    rows_of_sites = [find_keys(sites["key"].to_numpy(), batch.keys) for sites in listed]
    visits = np.flatnonzero((np.max(rows_of_sites, axis=0) >= 0)[columns.visit_site])
    apart = columns._replace(
        visit_borders=visits.searchsorted(columns.visit_borders),
        visit_column=columns.visit_column[visits],
        visit_site=np.arange(len(visits), dtype=np.int32),
    )
    counts = np.zeros((len(visits), CALLS + counter.extra_columns), np.int32)
    counter(batch._replace(columns=apart), counts)

    frames = []
    for sites, row_of_site in zip(listed, rows_of_sites, strict=True):
        modification, rows = MODIFICATIONS[sites["modification"][0]], row_of_site[columns.visit_site[visits]]
        own, visited = visits[rows >= 0], sites[rows[rows >= 0]]
        called = counts[rows >= 0][:, counter.columns_of(modification)[CALLS:]] @ _BIN_PROBABILITIES
        odds = np.where(called > 0, called / (1 - called), np.nan)
        if modification.miscall:  # such a read has no call, and the miscall is its evidence
            miscalls = visited["miscalls"].to_numpy()
            is_miscalled = columns.call[columns.visit_column[own]] == "ACGT".index(modification.miscall)
            odds = np.where(
                is_miscalled, miscalls / _USUAL_MISCALLS, odds * (1 - miscalls) / (1 - _USUAL_MISCALLS)
            )
        frames.append(
            visited.select("chrom", "position", "strand").with_columns(
                read_id=read_ids.gather(columns.reads_of(own)),
                sample=pl.lit(""),
                mark=pl.lit(DORADO_PREFIX + modification.name),
                probability=pl.Series(odds / (1 + odds), nan_to_null=True),
            )
        )
    return pl.concat(frames)
