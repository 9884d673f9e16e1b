"""Index the reference once, then align batches of reads with minimap2's settings for direct RNA."""

import copy
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import mappy
import numpy as np
import pysam

from models.align.basecalls import flip
from models.align.collect import list_batches
from models.align.kind import AlignParameters
from models.align.memory import room_for
from models.formats.alignments import create_scratch_bam, open_alignments, read_records
from models.formats.inputs import job_reference
from models.job import Job

PART_FILE = "part.bam"
STATUSES_FILE = "statuses.json"

_INDEX_FILE = "reference.mmi"
_REPEATS_FILE = "repeated.npz"
_K = 14
_PIECE_BASES = 1 << 24
# Every shard loads the index, so a genome's shards hold more batches.
_INDEX_BYTES_PER_BATCH = 200 << 20


def _aligner(job: Job[AlignParameters], source: str, **options: Any) -> Any:
    preset = "splice" if job.params.spliced else "map-ont"
    aligner = mappy.Aligner(source, preset=preset, k=_K, n_threads=1, **options)
    if not aligner:
        raise RuntimeError("minimap2 could not build or load its index")
    return aligner


def build_index(job: Job[AlignParameters]) -> None:
    reference, fasta = job_reference(job), job.folder / "plain.fa"
    assert reference
    with fasta.open("wb") as stream:  # so that minimap2 counts positions as every other analysis does
        for name, length in zip(reference.names, reference.lengths.tolist(), strict=True):
            stream.write(f">{name}\n".encode())
            for start in range(0, length, _PIECE_BASES):
                stream.write(reference.sequence(name, start, min(start + _PIECE_BASES, length)) + b"\n")
    _aligner(job, str(fasta), fn_idx_out=str(job.folder / _INDEX_FILE))
    fasta.unlink()

    fingerprints = [np.load(batch.with_suffix(".npy")) for batch in list_batches(job)]
    repeated = np.ones(sum(map(len, fingerprints)), bool)
    repeated[np.unique(np.concatenate(fingerprints), return_index=True)[1]] = False
    np.savez(job.folder / _REPEATS_FILE, *np.split(repeated, np.cumsum(list(map(len, fingerprints)))[:-1]))


def plan(job: Job[AlignParameters]) -> list[list[int]]:
    size = 1 + (job.stage_folder("index") / _INDEX_FILE).stat().st_size // _INDEX_BYTES_PER_BATCH
    numbers = list(range(len(list_batches(job))))
    return [numbers[start : start + size] for start in numbers[::size]]


def align(job: Job[AlignParameters], numbers: list[int]) -> None:
    index = job.stage_folder("index") / _INDEX_FILE
    with room_for(index.stat().st_size):
        _align_batches(job, _aligner(job, str(index)), numbers)


def _align_batches(job: Job[AlignParameters], aligner: Any, numbers: list[int]) -> None:
    buffer = mappy.ThreadBuffer()
    rows: list[dict[str, Any]] = []
    with open_alignments(list_batches(job)[0], "a batch") as batch:
        header = batch.header.copy()
    with create_scratch_bam(job.folder / PART_FILE, header) as part:
        for record, repeated in _reads(job, numbers):
            sequence = record.query_sequence or ""
            row = {"read_id": record.query_name, "length": len(sequence)}
            if repeated or not sequence:
                rows.append(row | {"status": "repeated" if repeated else "no_basecall"})
                continue
            found = aligner.map(sequence, name=record.query_name, buf=buffer, MD=True)
            hits = [hit for hit in found if hit.is_primary]  # the best, and then other parts of the read
            rows.append(row | (_describe(hits[0]) if hits else {"status": "unmapped"}))
            for placed in _place(record, hits) if hits else [record]:
                part.write(placed)
    columns = job.kind.table("reads").column_names
    job.write_rows("reads", {column: [row.get(column) for row in rows] for column in columns})
    (job.folder / STATUSES_FILE).write_text(json.dumps(Counter(row["status"] for row in rows)))


def _reads(job: Job[AlignParameters], numbers: list[int]) -> Iterator[tuple[pysam.AlignedSegment, bool]]:
    batches = list_batches(job)
    with np.load(job.stage_folder("index") / _REPEATS_FILE) as repeats:
        for number in numbers:
            with open_alignments(batches[number], "a batch") as batch:
                yield from zip(read_records(batch, "a batch"), repeats[f"arr_{number}"], strict=True)


def _describe(hit: Any) -> dict[str, Any]:
    return {
        "status": "aligned",
        "chrom": hit.ctg,
        "position": hit.r_st + 1,
        "last_position": hit.r_en,
        "strand": "+" if hit.strand > 0 else "-",
        "mapping_quality": hit.mapq,
        "identity": hit.mlen / hit.blen,
        "introns": hit.cigar_str.count("N"),
    }


def _place(read: pysam.AlignedSegment, hits: Sequence[Any]) -> list[pysam.AlignedSegment]:
    """Every record is soft-clipped, so the tags that describe the whole read hold on each."""
    records = [read, *(copy.copy(read) for _ in hits[1:])]
    for record, hit in zip(records, hits, strict=True):
        clips = [hit.q_st, record.query_length - hit.q_en][:: hit.strand]
        record.is_unmapped, record.is_supplementary, record.is_reverse = (
            False,
            record is not read,
            hit.strand < 0,
        )
        if record.is_reverse:
            flip(record)
        record.reference_name, record.reference_start, record.mapping_quality = hit.ctg, hit.r_st, hit.mapq
        operations = [(clips[0], pysam.CSOFT_CLIP), *hit.cigar, (clips[1], pysam.CSOFT_CLIP)]
        record.cigartuples = [(operation, length) for length, operation in operations if length]
        record.set_tag("NM", hit.NM)
        record.set_tag("MD", hit.MD)
    if len(records) > 1:
        entries = [
            f"{hit.ctg},{hit.r_st + 1},{'+-'[hit.strand < 0]},{record.cigarstring},{hit.mapq},{hit.NM};"
            for record, hit in zip(records, hits, strict=True)
        ]
        for own, record in enumerate(records):
            record.set_tag("SA", "".join(entries[:own] + entries[own + 1 :]))
    return records
