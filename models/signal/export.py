"""Write nanopolish's eventalign table. A base is one event, and a k-mer needs all its bases aligned."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from models.formats.eventalign import COLUMNS, SUMMARY_COLUMNS
from models.formats.inputs import job_reference
from models.job import Job
from models.signal.kind import EVENTALIGN_FILE, EVENTALIGN_SUMMARY_FILE, SignalAlignParameters
from models.signal.levels import BUILT_IN_K, kmer_names
from models.signal.reads import ReadSignal

_FLANK = BUILT_IN_K // 2
_KMERS = pl.Series(kmer_names(BUILT_IN_K))
_PLACE_VALUES = 4 ** np.arange(BUILT_IN_K - 1, -1, -1)
_BATCH_SAMPLES = 1 << 22
_DECIMALS = {
    "event_level_mean": 2, "event_stdv": 3, "event_length": 5, "model_mean": 2, "model_stdv": 2,
    "standardized_level": 2,
}  # fmt: skip


class EventWriter:
    """A shard's rows, with reads numbered from 0."""

    def __init__(self, job: Job[SignalAlignParameters]) -> None:
        self._job, self._reference = job, job_reference(job)
        self._reads: list[ReadSignal] = []
        self._sample_count = self._read_count = self._batch_count = 0

    def __enter__(self) -> "EventWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def add(self, read: ReadSignal) -> None:
        self._reads.append(read)
        self._sample_count += int(read.length.sum())
        if self._sample_count >= _BATCH_SAMPLES:
            self._flush()

    def _flush(self) -> None:
        if not self._reads:
            return
        each = [self._events(read) for read in self._reads]
        columns = {name: np.concatenate([events[name] for events in each]) for name in each[0]}
        samples, owner = (
            columns.pop("samples"),
            np.repeat(np.arange(len(each)), [len(e["position"]) for e in each]),
        )
        sample_counts = columns.pop("sample_count")
        rows = pl.DataFrame(columns).with_columns(
            contig=pl.Series([read.chrom for read in self._reads]).gather(owner),
            read_name=pl.Series([read.read_id for read in self._reads]).gather(owner),
            read_index=owner + self._read_count,
            reference_kmer=_KMERS.gather(columns["reference_kmer"]),
            model_kmer=_KMERS.gather(columns["model_kmer"]),
            standardized_level=(pl.col("event_level_mean") - pl.col("model_mean")) / pl.col("model_stdv"),
        )
        if self._job.params.eventalign_samples:
            lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(sample_counts)), samples.round(2))
            rows = rows.with_columns(samples=pl.Series(lists).cast(pl.List(pl.String)).list.join(","))
        rows = rows.with_columns(
            pl.col(name).cast(pl.Float64).round(places) for name, places in _DECIMALS.items()
        )
        rows.write_ipc(self._job.folder / f"events{self._batch_count:08}.arrow", compression="lz4")
        self._read_count += len(self._reads)
        self._reads, self._sample_count, self._batch_count = [], 0, self._batch_count + 1

    def _events(self, read: ReadSignal) -> dict[str, np.ndarray]:
        assert self._reference and read.chrom
        rising = np.arange(len(read.positions))[:: -1 if read.strand == "-" else 1]
        positions = read.positions[rising]
        exons = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
        codes = np.concatenate([self._reference.codes(read.chrom, exon[0], exon[-1] + 1) for exon in exons])
        kmers = sliding_window_view(np.pad(codes, _FLANK, constant_values=4), BUILT_IN_K)
        is_unbroken = np.pad(positions[2 * _FLANK :] - positions[: -2 * _FLANK] == 2 * _FLANK, _FLANK)[
            : len(codes)
        ]
        kept = (
            (read.length[rising] > 0)
            & (kmers < 4).all(axis=1)
            & is_unbroken
            & ~np.isnan(read.expected[rising])
        )
        index, kmers = rising[kept], kmers[kept]
        with_samples = index.tolist() if self._job.params.eventalign_samples else []
        samples = [read.samples(base) for base in with_samples]
        return {
            "position": read.positions[index] - _FLANK,
            "reference_kmer": kmers @ _PLACE_VALUES,
            "event_index": index,
            "event_level_mean": read.mean[index],
            "event_stdv": read.sd[index],
            "event_length": read.dwell_s[index],
            "model_kmer": (3 - kmers[:, ::-1] if read.strand == "-" else kmers) @ _PLACE_VALUES,
            "model_mean": read.expected[index],
            "model_stdv": read.spread[index],
            "start_idx": read.start[index],
            "end_idx": read.start[index] + read.length[index],
            "sample_count": np.array([len(some) for some in samples], np.int64),
            "samples": np.concatenate([np.empty(0, np.float32), *samples]),
        }


def write_eventalign(job: Job[SignalAlignParameters], folders: Sequence[Path]) -> None:
    is_numbered = job.params.eventalign_read_index
    names = [
        "read_index" if is_numbered and name == "read_name" else name
        for name in COLUMNS
        if name != "samples" or job.params.eventalign_samples
    ]
    with ExitStack() as stack:
        table = stack.enter_context(job.output_path(EVENTALIGN_FILE).open("wb", buffering=0))
        table.write(("\t".join(names) + "\n").encode())
        if is_numbered:
            summary = stack.enter_context(job.output_path(EVENTALIGN_SUMMARY_FILE).open("wb", buffering=0))
            summary.write(("\t".join(SUMMARY_COLUMNS) + "\n").encode())
        next_number = 0
        for folder in folders:
            first_number = next_number
            for path in sorted(folder.glob("events*.arrow")):
                rows = pl.read_ipc(path.read_bytes()).with_columns(
                    pl.col("read_index") + first_number, strand=pl.lit("t")
                )
                next_number = rows["read_index"][-1] + 1 if len(rows) else next_number
                rows.select(names).write_csv(table, separator="\t", include_header=False, quote_style="never")
                if is_numbered:
                    _summarise(rows).write_csv(
                        summary, separator="\t", include_header=False, quote_style="never"
                    )


def _summarise(rows: pl.DataFrame) -> pl.DataFrame:
    """Levels in the table are scaled already, so shift and scale are neutral."""
    reads = rows.group_by("read_index", "read_name", maintain_order=True).agg(
        num_events=pl.len(),
        num_steps=(pl.col("event_index").diff().abs() == 1).sum(),
        num_skips=(pl.col("event_index").diff().abs() > 1).sum(),
        total_duration=pl.col("event_length").sum().round(2),
    )
    constants = {"fast5_path": ".", "model_name": "epipore", "strand": "template", "num_stays": 0}
    constants |= {"shift": 0, "scale": 1, "drift": 0, "var": 1}
    return reads.with_columns(**{name: pl.lit(value) for name, value in constants.items()}).select(
        SUMMARY_COLUMNS
    )
