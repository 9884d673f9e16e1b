"""The BAM that IGV colours by label, with each read's probability, isoform and tail length in tags."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from pysam import AlignedSegment

from models.formats.bam_pieces import as_tag_text, find_pieces, join_pieces, write_piece
from models.formats.inputs import ReadShard, open_inputs
from models.job import Job
from models.labeling.kind import CALL_STAGE, COLOURED_READS, COLOURED_READS_INDEX, TAGS_STAGE, LabelParameters
from models.labeling.visit import NOT_PRIMARY

_COLOURS = {True: "255,0,0", False: "160,160,160"}
_TAG_COLUMNS = {"assignments": "isoform_id", "tails": "tail_length"}
_ISOFORM_NAMES_FILE = "isoforms.json"
_MATCHES_FILE = "matches.json"

Calls = Mapping[str, tuple[float, bool]]  # probability and call, by read


def _keys(read_ids: Iterable[str]) -> np.ndarray:
    import polars as pl  # slow to import, and most analyses have no such table

    return pl.Series(read_ids, dtype=pl.String).hash(0).to_numpy()


def index_tag_tables(job: Job[LabelParameters]) -> None:
    """Sorted arrays that each shard searches in place. An isoform is stored as the number of its name."""
    for role, column in _TAG_COLUMNS.items():
        if file := job.optional_file(role):
            from models.formats.table_batches import read_table_batches

            numbers: dict[str, int] = {}
            keys, values = [], []
            for table in read_table_batches(file, expect=["read_id", column]):
                found = table.numbers(column) if role == "tails" else table.text(column)
                keys.append(_keys(table.text("read_id", complete=True).filter(found.is_not_null())))
                found = found.drop_nulls()
                if role == "assignments":
                    names = found.unique(maintain_order=True)
                    found = found.replace_strict(
                        names, [numbers.setdefault(name, len(numbers)) for name in names]
                    )
                values.append(found.to_numpy().astype(np.float32 if role == "tails" else np.int32))
            joined = np.concatenate(keys)
            order = np.argsort(joined, kind="stable")
            np.save(job.folder / f"{role}.keys.npy", joined[order])
            np.save(job.folder / f"{role}.values.npy", np.concatenate(values)[order])
            if role == "assignments":
                (job.folder / _ISOFORM_NAMES_FILE).write_text(json.dumps(list(map(as_tag_text, numbers))))


def _look_up(folder: Path, role: str, read_ids: Sequence[str]) -> dict[str, list]:
    if not (folder / f"{role}.keys.npy").exists():
        return {}
    known, values = (np.load(folder / f"{role}.{part}.npy", mmap_mode="r") for part in ("keys", "values"))
    keys = _keys(read_ids)
    spans = zip(read_ids, known.searchsorted(keys), known.searchsorted(keys, "right"), strict=True)
    return {read_id: values[first:end].tolist() for read_id, first, end in spans if end > first}


def write_coloured_reads(job: Job[LabelParameters], shard: ReadShard, calls: Mapping[str, Calls]) -> None:
    inputs, folder = open_inputs(job), job.stage_folder(TAGS_STAGE)
    samples = [sample.name for sample in job.samples_with_role("sample")]
    read_ids = [read_id for sample in samples for read_id in calls.get(sample, ())]
    isoforms, tails = (_look_up(folder, role, read_ids) for role in _TAG_COLUMNS)
    names = json.loads((folder / _ISOFORM_NAMES_FILE).read_text()) if isoforms else []

    def tagged(piece: list[int], own: Calls) -> Iterator[AlignedSegment]:
        for _, _, record in inputs.records([piece]):
            read_id = record.query_name or ""
            if read_id in own and not record.flag & NOT_PRIMARY:
                probability, labeled = own[read_id]
                record.set_tag("YC", _COLOURS[labeled], "Z")
                record.set_tag("ZP", probability, "f")
                if read_id in isoforms:
                    record.set_tag(
                        "ZI", ",".join(names[number] for number in dict.fromkeys(isoforms[read_id])), "Z"
                    )
                if read_id in tails:
                    record.set_tag("ZT", tails[read_id][0], "f")
                yield record

    for piece in shard:
        bam = inputs.files[piece[0]]
        if bam.sample in samples and bam.sample in calls:
            with bam.open() as stream:
                group = bam.sample if len(samples) > 1 else None
                write_piece(job.folder, piece[0], stream.header, tagged(piece, calls[bam.sample]), group)
    counts = {"assignments": len(isoforms), "tails": len(tails)}
    (job.folder / _MATCHES_FILE).write_text(json.dumps(counts))


def join_coloured_reads(job: Job[LabelParameters]) -> dict[str, int]:
    """Returns the number of reads that each given table tagged."""
    folders = job.shard_folders(CALL_STAGE)
    if pieces := find_pieces(folders):
        join_pieces(
            pieces,
            job.folder,
            *(job.output_path(file.name) for file in (COLOURED_READS, COLOURED_READS_INDEX)),
        )
    matches = [
        json.loads((folder / _MATCHES_FILE).read_text())
        for folder in folders
        if (folder / _MATCHES_FILE).exists()
    ]
    return {role: sum(counts[role] for counts in matches) for role in _TAG_COLUMNS if job.files(role)}
