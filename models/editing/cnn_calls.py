"""The network's verdicts, for the stages that fill the tables. Reading them needs no torch."""

from pathlib import Path

import polars as pl

from models.analysis import Parameters
from models.formats.inputs import RegionShard
from models.job import Job

MIN_PROBABILITY = 0.8

_SCHEMA = {"place": pl.Int64, "reverse": pl.Boolean, "read_id": pl.String, "probability": pl.Float64}


def scores_path(folder: Path, sample_number: int) -> Path:
    return folder / f"scores-{sample_number}.parquet"


def scored_calls(job: Job[Parameters], sample: str, shard: RegionShard) -> pl.DataFrame:
    """The sample's U calls at a reference C that have a current, each with its probability of being U."""
    number = [sample.name for sample in job.samples].index(sample)
    paths = [scores_path(folder, number) for folder in job.shard_folders("score currents")]
    if not (paths := [path for path in paths if path.exists()]):
        return pl.DataFrame(schema=_SCHEMA)
    inside = pl.col("place").is_between(shard[0], shard[1], closed="left")
    return pl.scan_parquet(paths, glob=False).filter(inside).collect()
