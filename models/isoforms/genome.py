"""Reads on a genome: correct, collapse and assign, a shard of whole loci at a time."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from models.formats.inputs import Inputs, open_inputs
from models.formats.reference import Reference
from models.formats.shards import merge_intervals
from models.isoforms.chains import Reads, correct_chains, join_reads, read_chains
from models.isoforms.discovery import Discovery
from models.isoforms.guides import (
    KNOWN_SCHEMA,
    junctions_between,
    known_isoforms,
    load_guides,
    transcripts_between,
)
from models.isoforms.junctions import Genome, Junctions
from models.isoforms.kind import IsoformParameters
from models.isoforms.matching import Matcher
from models.isoforms.rows import write_assignments
from models.isoforms.transcripts import Catalogue, Transcript
from models.job import Job

_FILES_PER_PASS = 64


def plan_loci(job: Job[IsoformParameters]) -> list[list[int]]:
    """The usual shards, with each cut moved to where it parts no read and no known transcript."""
    if load_guides(job).source != "genome":
        return []
    inputs = open_inputs(job)
    origin = pl.col("origin")
    spans = (
        known_isoforms(job)
        .select(pl.col("starts").list.first() + origin, pl.col("ends").list.last() + origin)
        .collect()
    )
    starts, _ = merge_intervals(
        *(np.concatenate([read, known]) for read, known in zip(inputs.covered, spans, strict=True))
    )
    cuts = starts[
        np.searchsorted(
            starts, [shard[0] for shard in inputs.region_shards(span_per_shard=200_000_000)[1:]], "right"
        )
        - 1
    ]
    borders = np.unique([0, *cuts, inputs.reference.origins[-1]]).tolist()
    return [[low, high] for low, high in pairwise(borders) if inputs.regions([low, high])]


def assign_loci(job: Job[IsoformParameters], shard: list[int]) -> None:
    inputs, params = open_inputs(job), job.params
    genome = Genome(inputs.reference)
    given = junctions_between(job, *shard)
    catalogue = Catalogue(transcripts_between(job, *shard), params.junction_tolerance, given)
    given |= {
        intron: catalogue.transcripts[holders[0][0]].strand for intron, holders in catalogue.holders.items()
    }
    guides = load_guides(job)
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        reads, first_seen = _read_once(job, inputs, shard, Path(scratch))
        junctions = Junctions(reads.intron_counts(), given, genome, params.junction_tolerance)
        reads = correct_chains(reads, junctions)
        if params.novel:
            inner_sites = {"auto": not guides.cdna, "on": True, "off": False}[params.inner_polya_sites]
            Discovery(catalogue, reads, junctions, genome, params, inner_sites).add_novel_isoforms()
        write_assignments(
            job, _hits(catalogue, reads, _id_batches(Path(scratch), first_seen), params.end_tolerance)
        )
    novel = [each for each in catalogue.transcripts if each.origin != "known"]
    _structures(novel, inputs.reference).write_parquet(job.folder / "structures.parquet")


def _read_once(
    job: Job[IsoformParameters], inputs: Inputs, shard: list[int], names: Path
) -> tuple[Reads, np.ndarray]:
    """The reads, and which records are the first of their read. The ids wait in files under `names`."""
    batches: list[Reads] = []
    hashes = []
    stranded, quality = load_guides(job).stranded, job.params.min_mapping_quality
    for sample, records, batch in read_chains(inputs, inputs.regions(shard), stranded, quality):
        ids = pl.DataFrame({"read_id": records.names()}).with_columns(sample=pl.lit(sample))
        ids.write_ipc(names / f"{len(batches):08}.arrow")
        batches.append(batch)
        hashes.append(ids.hash_rows())
    first_seen = pl.concat(hashes).is_first_distinct().to_numpy()
    return join_reads(batches).select(first_seen), first_seen


def _hits(
    catalogue: Catalogue, reads: Reads, id_batches: Iterator[pl.DataFrame], end_tolerance: int
) -> Iterator[pl.DataFrame]:
    matcher = Matcher(catalogue, reads, end_tolerance)
    isoforms = pl.Series([*(each.isoform_id for each in catalogue.transcripts), None], dtype=pl.String)
    genes = pl.Series([*(each.gene_id for each in catalogue.transcripts), None], dtype=pl.String)
    first = 0
    for ids in id_batches:
        batch = reads.select(slice(first, first + len(ids)))
        first += len(ids)
        matches = matcher.match(batch)
        lost = np.flatnonzero(np.bincount(matches.read, minlength=len(batch)) == 0)
        keys, inverse = np.unique(batch.chain[lost] * 3 + batch.strand[lost] + 1, return_inverse=True)
        by_sites = np.array(
            [catalogue.relative(reads.chains[key // 3], key % 3 - 1) for key in keys.tolist()], np.int64
        )[inverse]
        by_exons = matcher.overlapping(batch.start[lost], batch.end[lost], batch.strand[lost])
        read = np.concatenate([matches.read, lost])
        yield ids[read].with_columns(
            read=read,
            isoform_id=isoforms[np.concatenate([matches.transcript, np.full(len(lost), -1)])],
            gene_id=genes[np.concatenate([matches.transcript, np.where(by_sites < 0, by_exons, by_sites)])],
            full_length=np.concatenate([matches.full_length, np.zeros(len(lost), bool)]),
        )


def _id_batches(folder: Path, kept: np.ndarray) -> Iterator[pl.DataFrame]:
    paths, first = sorted(folder.iterdir()), 0
    for start in range(0, len(paths), _FILES_PER_PASS):
        ids = pl.concat(
            [pl.read_ipc(path, memory_map=False) for path in paths[start : start + _FILES_PER_PASS]],
            rechunk=True,
        )
        yield ids.filter(kept[first : first + len(ids)])
        first += len(ids)


def _structures(transcripts: list[Transcript], reference: Reference) -> pl.DataFrame:
    contigs = np.searchsorted(reference.origins, [each.start for each in transcripts], "right") - 1
    origins = reference.origins[contigs].tolist()
    rows = [
        (
            each.isoform_id, each.gene_name, reference.names[contig], each.strand,
            [start - origin for start, _ in each.exons], [end - origin for _, end in each.exons],
            each.origin,
        )
        for each, contig, origin in zip(transcripts, contigs, origins, strict=True)
    ]  # fmt: skip
    columns = ("isoform_id", "gene_name", "chrom", "strand", "starts", "ends")
    return pl.DataFrame(
        rows, {name: KNOWN_SCHEMA[name] for name in columns} | {"origin": pl.String()}, orient="row"
    )
