"""Compare aligners as they compare with each other: by the levels that their intervals give.

A level is the mean of a base's raw samples, scaled per read to the mean and SD of ONT's table at its bases.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.signal_data import ReadSet
from benchmarks.signal_tables import ont_levels
from models.formats.bases import N, encode


@cache
def _running_sums(reads: ReadSet) -> Mapping[str, np.ndarray]:
    return {str(p.record.query_name): np.append(0, np.cumsum(p.raw.samples)) for p in reads.passages()}


@cache
def _expected_levels(fasta: Path, chemistry: str) -> Mapping[str, np.ndarray]:
    table, expected = ont_levels(chemistry), {}
    with pysam.FastxFile(str(fasta)) as contigs:
        for contig in contigs:
            codes = np.pad(encode(str(contig.sequence).replace("U", "T")), 2, constant_values=N)
            is_known = np.convolve(codes == N, np.ones(5), "valid") == 0
            levels = table[np.convolve(codes % 4, 4 ** np.arange(5), "valid")]
            expected[str(contig.name)] = np.where(is_known, levels, np.nan)
    return expected


def own_intervals(result_folder: Path) -> pl.DataFrame:
    """In the peers' columns. They align no antisense reads."""
    bases = pl.read_parquet(result_folder / "bases.parquet").filter(strand="+")
    return bases.select("read_id", "start", "length", contig="chrom", pos=pl.col("position") - 1)


def peer_intervals(reads: ReadSet, tool: str) -> pl.DataFrame:
    folder = reads.bam.parent / "golden"
    name = f"{reads.bam.stem}.{tool}.parquet"
    return pl.read_parquet(folder / name if (folder / name).exists() else folder / f"{tool}.parquet")


def levels(intervals: pl.DataFrame, reads: ReadSet, chemistry: str = "RNA002") -> pl.DataFrame:
    """read_id, pos, level and expected."""
    frames = []
    for (read_id, contig), rows in intervals.filter(pl.col("length") > 0).group_by("read_id", "contig"):
        positions, start, length = (
            rows[name].to_numpy().astype(np.int64) for name in ("pos", "start", "length")
        )
        sums, expected = (
            _running_sums(reads)[read_id],
            _expected_levels(reads.fasta, chemistry)[contig][positions],
        )
        known = np.isfinite(expected)
        means, expected = ((sums[start + length] - sums[start]) / length)[known], expected[known]
        level = (means - means.mean()) / means.std() * expected.std() + expected.mean()
        frames.append(
            pl.DataFrame({"read_id": read_id, "pos": positions[known], "level": level, "expected": expected})
        )
    return pl.concat(frames)


def correlation(first: pl.DataFrame, second: pl.DataFrame) -> float:
    return float(first.join(second, on=["read_id", "pos"]).select(pl.corr("level", "level_right")).item())


def median_distance_pa(bases: pl.DataFrame) -> float:
    return float(bases.select((pl.col("level") - pl.col("expected")).abs().median()).item())


def separation(native: pl.DataFrame, unmodified: pl.DataFrame, site: int) -> float:
    """The largest Kolmogorov-Smirnov distance among the five 5-mers that hold a 1-based site."""
    distances = [0.0]
    for centre in range(site - 3, site + 2):
        first, second = (np.sort(bases.filter(pos=centre)["level"]) for bases in (native, unmodified))
        if not len(first) or not len(second):
            continue
        both = np.append(first, second)
        shares = [levels.searchsorted(both, "right") / len(levels) for levels in (first, second)]
        distances.append(float(np.abs(shares[0] - shares[1]).max()))
    return max(distances)
