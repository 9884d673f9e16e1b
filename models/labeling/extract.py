"""The stage of `label-train` that measures reads and stores them."""

import zlib

import numpy as np
import polars as pl
from pysam import AlignedSegment

from models.formats.inputs import ReadShard, open_inputs
from models.job import Job
from models.labeling.kind import TrainParameters
from models.labeling.kmers import BASES, kmer_numbers
from models.labeling.runs import common_setup
from models.labeling.split import sketch
from models.labeling.store import VALUES_FILE, append_values
from models.labeling.visit import MEASURERS, Measured, visit_reads
from models.signal.shards import plan_reads

READS_FILE = "reads.parquet"
COMPOSITIONS_FILE = "compositions.npy"
ADAPTER_COLUMNS = ("adapter_low", "adapter_median", "adapter_high")
_ADAPTER_SAMPLES = 1500


def plan(job: Job[TrainParameters]) -> list[ReadShard]:
    common_setup(job)
    return plan_reads(job)


def extract(job: Job[TrainParameters], shard: ReadShard) -> None:
    params, inputs = job.params, open_inputs(job)
    drawn_shares = {}
    for role in {sample.role for sample in job.samples}:
        names = [sample.name for sample in job.samples_with_role(role)]
        # Each run of a class gives as many reads as the others, if it has them.
        for name in names:
            drawn_shares[name] = params.max_reads / len(names) / max(inputs.tally(name)["primary"], 1)

    def reason_to_skip(sample: str, record: AlignedSegment) -> str | None:
        if zlib.crc32((record.query_name or "").encode(), params.seed) >= drawn_shares[sample] * 2**32:
            return "not_drawn"
        return "low_mapping_quality" if record.mapping_quality < params.min_mapping_quality else None

    rows, compositions = [], []
    reads = visit_reads(job, shard, MEASURERS[params.classifier], BASES.index(params.base), reason_to_skip)
    with (job.folder / VALUES_FILE).open("wb") as stream:
        for sample, read in reads:
            offset, size = append_values(stream, read.values)
            rows.append({"sample": sample, "offset": offset, "size": size, **_describe(read)})
            kmers = kmer_numbers(read.reference)
            compositions.append(np.bincount(kmers[kmers >= 0] // 4, minlength=256) / len(kmers))
    if rows:
        pl.DataFrame(rows).write_parquet(job.folder / READS_FILE)
        np.save(job.folder / COMPOSITIONS_FILE, np.array(compositions, np.float16))


def _describe(read: Measured) -> dict[str, object]:
    """For the split and for the scores that ought to know nothing. No model sees any of it."""
    record, raw = read.record, read.raw
    adapter = np.sort(raw.samples[read.first_sample : read.first_sample + _ADAPTER_SAMPLES])
    quantiles = adapter[np.array([1, 5, 9]) * len(adapter) // 10].astype(float)
    return {
        "read_id": record.query_name,
        "run_id": raw.run_id,
        "chrom": read.chrom,
        "strand": "-" if record.is_reverse else "+",
        "start": record.reference_start,
        "end": record.reference_end,
        "sketch": sketch(read.reference),
        "length": len(read.reference),
        "sites": read.sites,
        **dict(zip(ADAPTER_COLUMNS, quantiles.tolist(), strict=True)),
    }
