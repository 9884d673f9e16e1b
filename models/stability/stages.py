"""The training stage: each determinant's predictions for each fold of genes."""

from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.job import Job
from models.stability.features import load_features
from models.stability.kind import TRACK_ROLES, StabilityParameters
from models.stability.rnas import MIN_GENES, load_rnas
from models.stability.sequence import COUNTED_K

DETERMINANTS = ("sequence", "tail_length", "folding", *TRACK_ROLES)
_ROWS_PER_SHARD = 25_000


def plan_folds(job: Job[StabilityParameters]) -> list[list[dict[str, Any]]]:
    """A shard is a list of tasks. The shuffled control is the fullest model, on other RNAs' features."""
    shards: list[list[dict[str, Any]]] = []
    load = _ROWS_PER_SHARD
    for (unit,), rnas in load_rnas(job).drop("sequence").collect().group_by("unit", maintain_order=True):
        given = [name for name in (*DETERMINANTS, "read_depth") if _is_given(job, name, rnas)]
        biological = [name for name in given if name != "read_depth"]
        if not biological:
            continue
        models = {name: [name] for name in given} | ({"pooled": biological} if len(biological) > 1 else {})
        for name, parts in (models | {"shuffled": biological}).items():
            for fold in range(job.params.folds):
                if load >= _ROWS_PER_SHARD:
                    shards.append([])
                    load = 0
                shards[-1].append({"unit": unit, "determinant": name, "parts": parts, "fold": fold})
                load += len(rnas)
    if not shards:
        raise InputError(
            f"Nothing is known of {MIN_GENES} or more genes but their half-lives; give sequences, an "
            "annotation with its reference, tracks, or a tail_length column."
        )
    return shards


def _is_given(job: Job[StabilityParameters], determinant: str, rnas: pl.DataFrame) -> bool:
    features = load_features(job, determinant, rnas["rna"].to_numpy())
    if features is None:
        return False
    known = rnas.filter(~np.isnan(features[:, 0]))
    return known["gene_id"].n_unique() >= MIN_GENES and known["stable"].n_unique() == 2


def predict_fold(job: Job[StabilityParameters], tasks: list[dict[str, Any]]) -> None:
    for task in tasks:
        _predict(job, **task)


def _predict(job: Job[StabilityParameters], unit: str, determinant: str, parts: list[str], fold: int) -> None:
    from models.stability.network import Inputs, predict_held_out  # the plan needs no torch

    params = job.params
    sequence = pl.col("sequence").fill_null("") if params.longest_kmer > COUNTED_K else pl.lit("")
    rnas = load_rnas(job).filter(unit=unit).with_columns(sequence=sequence).collect()
    features = {name: np.asarray(load_features(job, name, rnas["rna"].to_numpy())) for name in parts}
    rows = np.flatnonzero(np.any([~np.isnan(matrix[:, 0]) for matrix in features.values()], axis=0))
    source = np.random.default_rng(params.seed).permutation(rows) if determinant == "shuffled" else rows
    nothing = np.zeros((len(rnas), 0), np.float32)
    composition = features.pop("sequence", nothing)[source]
    inputs = Inputs(
        composition, np.hstack([nothing, *features.values()])[source], rnas["sequence"][source].to_list()
    )
    rnas = rnas[rows]
    held_out = (rnas["fold"] == fold).to_numpy()
    if held_out.any():
        genes = rnas["gene_id"].rank("dense").to_numpy()
        logits = predict_held_out(
            inputs,
            rnas["rank"].to_numpy(),
            genes,
            held_out,
            params.longest_kmer,
            params.seed + fold,
            job.device,
        )
        predictions = rnas.filter(held_out).select("unit", "feature_id", "gene_id", "stable")
        job.write_rows(
            "predictions",
            predictions.with_columns(
                determinant=pl.lit(determinant), predicted_rank=1 / (1 + np.exp(-logits))
            ),
        )
