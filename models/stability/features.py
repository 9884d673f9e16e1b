"""The stage that measures each determinant: a matrix with a row per RNA, NaN where it is unknown."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.folding import folding_available, folding_energy
from models.formats.tracks import track_sums
from models.job import Job
from models.stability.kind import TRACK_ROLES, StabilityParameters
from models.stability.rnas import load_exons, load_rnas
from models.stability.sequence import BLOCK_WIDTHS, composition

_TILE_NT, _LONGEST_FOLDED_NT = 13, 5000
_CENTILES = np.arange(0, 101, 10)
_PARTS = 3
# Rough CPU seconds, which size the shards. Folding a whole RNA goes by the square of its length.
_SECONDS_PER_NT, _SECONDS_PER_SQUARED_NT, _SECONDS_PER_SHARD = 2e-6, 1e-6, 15
_TRACK_BYTES_PER_SHARD = 50 << 20


def folding_mode(params: StabilityParameters) -> str:
    return ("tiles" if folding_available() else "off") if params.folding == "auto" else params.folding


def plan_features(job: Job[StabilityParameters]) -> list[dict[str, Any]]:
    lengths = (
        load_rnas(job)
        .select(pl.col("sequence").str.len_bytes().fill_null(0))
        .collect()
        .to_series()
        .to_numpy()
    )
    folding, shards = folding_mode(job.params), list[dict[str, Any]]()
    if lengths.any():
        seconds = lengths * _SECONDS_PER_NT
        if folding == "whole":
            seconds += np.where(lengths <= _LONGEST_FOLDED_NT, lengths**2.0, 0) * _SECONDS_PER_SQUARED_NT
        cuts = np.flatnonzero(np.diff(np.cumsum(seconds) // _SECONDS_PER_SHARD)) + 1
        shards += [{"rows": rows, "folding": folding} for rows in pairwise([0, *cuts.tolist(), len(lengths)])]
    size = _TRACK_BYTES_PER_SHARD
    for role in TRACK_ROLES:
        for number, file in enumerate(job.files(role)):
            if size >= _TRACK_BYTES_PER_SHARD:
                shards.append({"tracks": []})
                size = 0
            shards[-1]["tracks"].append([role, number])
            size += file.path.stat().st_size
    return shards


def measure(job: Job[StabilityParameters], shard: dict[str, Any]) -> None:
    if "tracks" in shard:
        parts, count = _parts(load_exons(job)), load_rnas(job).select(pl.len()).collect().item()
        for role, number in shard["tracks"]:
            np.save(job.folder / f"{role}-{number:05}", _coverage(job.files(role)[number], parts, count))
        return
    first, last = shard["rows"]
    sequences = load_rnas(job).slice(first, last - first).select("sequence").collect().to_series()
    unknown = np.full(sum(BLOCK_WIDTHS), np.nan, np.float32)
    np.save(
        job.folder / "sequence-0", np.array([composition(each) if each else unknown for each in sequences])
    )
    if shard["folding"] != "off":
        np.save(
            job.folder / "folding-0",
            [_folding(each or "", shard["folding"] == "whole") for each in sequences],
        )


def load_features(job: Job[StabilityParameters], determinant: str, rows: np.ndarray) -> np.ndarray | None:
    """Of the sorted `rows`; None if the inputs do not give the determinant."""
    if column := {"tail_length": "tail_length", "read_depth": "reads"}.get(determinant):
        values = load_rnas(job).select(column).collect().to_numpy()[rows]
        return None if np.isnan(values).all() else np.arcsinh(values).astype(np.float32)
    paths = [
        path
        for folder in job.shard_folders("features")
        for path in sorted(folder.glob(f"{determinant}-*.npy"))
    ]
    arrays = [np.load(path, mmap_mode="r") for path in paths]
    if not arrays:
        return None
    if determinant in TRACK_ROLES:
        return np.hstack([array[rows] for array in arrays])
    matrix, first = np.empty((len(rows), arrays[0].shape[1]), np.float32), 0
    for array in arrays:
        inside = slice(*np.searchsorted(rows, [first, first + len(array)]))
        matrix[inside] = array[rows[inside] - first]
        first += len(array)
    return matrix


def _folding(sequence: str, whole: bool) -> np.ndarray:
    """The tiles' mean energy and centiles, and the whole RNA's energy per nucleotide."""
    tiles = [
        folding_energy(sequence[start : start + _TILE_NT])
        for start in range(0, len(sequence) - _TILE_NT + 1, _TILE_NT)
    ]
    features = np.full(len(_CENTILES) + 1 + whole, np.nan, np.float32)
    if tiles:
        features[: len(_CENTILES) + 1] = [np.mean(tiles), *np.percentile(tiles, _CENTILES)]
        if whole and len(sequence) <= _LONGEST_FOLDED_NT:
            features[-1] = folding_energy(sequence) / len(sequence)
    return features


def _parts(exons: pl.DataFrame) -> pl.DataFrame:
    """The exons, cut where each third of their RNA ends. Parts are numbered from the 5' end."""
    size, part = pl.col("end") - pl.col("start"), pl.col("part")
    exons = exons.with_columns(
        origin=pl.col("end") - size.cum_sum().over("rna"), length=size.sum().over("rna")
    )
    return (
        exons.join(pl.DataFrame({"part": range(_PARTS)}), how="cross")
        .with_columns(
            start=pl.max_horizontal("start", pl.col("origin") + pl.col("length") * part // _PARTS),
            end=pl.min_horizontal("end", pl.col("origin") + pl.col("length") * (part + 1) // _PARTS),
            part=pl.when(strand="-").then(_PARTS - 1 - part).otherwise(part),
        )
        .filter(size > 0)
    )


def _coverage(file: InputFile, parts: pl.DataFrame, count: int) -> np.ndarray:
    """The mean over the whole RNA and over each third, on a scale that turns logarithmic at the median."""
    if parts.is_empty():
        raise InputError(f"{file.name} cannot be placed on the RNAs; give their annotation.")
    cell = (parts["rna"].cast(pl.Int64) * _PARTS + parts["part"]).to_numpy()
    sums, sizes = (
        np.bincount(cell, values, count * _PARTS).reshape(count, _PARTS)
        for values in (track_sums(file, parts), (parts["end"] - parts["start"]).to_numpy())
    )
    with np.errstate(invalid="ignore"):
        means = np.column_stack([sums.sum(axis=1) / sizes.sum(axis=1), sums / sizes])
    filled = np.abs(means[np.abs(means) > 0])
    return np.arcsinh(means / (np.median(filled) if len(filled) else 1)).astype(np.float32)
