"""`method=cnn`: train the current network on each sample's own C and U calls, then score its U calls at C."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.torch import load_file, save_file

from models.editing.cnn_calls import scores_path
from models.editing.cnn_network import FOLDS, CrossFitted, CurrentNetwork, cross_fit, fold_of
from models.editing.cnn_windows import Windows, window_path
from models.errors import InputError
from models.formats.bases import T
from models.formats.inputs import open_inputs
from models.job import Job
from models.learn.validation import metrics
from models.pileup.sites import site_keys
from models.signal.declaration import SignalParameters
from models.signal.shards import summarise_samples

_MIN_WINDOWS = 500
_MIN_SITES = 20


def train(job: Job[SignalParameters], _: int) -> None:
    summary = summarise_samples(job, "currents")
    for number, sample in enumerate(job.samples):
        paths = [window_path(folder, number, "training") for folder in job.shard_folders("currents")]
        windows = Windows.join([Windows.load(path) for path in paths if path.exists()])
        is_u = windows.reference == T
        _require_enough(sample.name, windows.places, is_u)
        fitted = cross_fit(windows.values, is_u, windows.places, job.params.seed, job.device)
        for fold, network in enumerate(fitted.networks):
            save_file(network.state_dict(), _network_path(job.folder, number, fold))
        summary[sample.name]["validation"] = _validate(fitted, windows, is_u)
    job.write_summary({"cnn": summary})


def score(job: Job[SignalParameters], numbers: list[int]) -> None:
    origins = open_inputs(job).reference.origins
    for number in range(len(job.samples)):
        paths = [window_path(job.shard_folders("currents")[shard], number, "scoring") for shard in numbers]
        if not (parts := [Windows.load(path) for path in paths if path.exists()]):
            continue
        networks = [CurrentNetwork().to(job.device).eval() for _ in range(FOLDS)]
        for fold, network in enumerate(networks):
            network.load_state_dict(load_file(_network_path(job.stage_folder("train network"), number, fold)))
        windows = Windows.join(parts)
        contigs = origins.searchsorted(windows.places, "right") - 1
        rows = {
            "key": site_keys(contigs, windows.places - origins[contigs], windows.reverse),
            "read_id": pl.Series(windows.read_ids).cast(pl.String),
            "probability": CrossFitted(networks).probabilities(windows.values, windows.places),
        }
        pl.DataFrame(rows).sort("key", "read_id").write_parquet(scores_path(job.folder, number))


def _network_path(folder: Path, sample_number: int, fold: int) -> Path:
    return folder / f"network-{sample_number}-{fold}.safetensors"


def _require_enough(sample: str, places: np.ndarray, is_u: np.ndarray) -> None:
    for fold in range(FOLDS):
        for label in (False, True):
            seen = places[(fold_of(places) != fold) & (is_u == label)]
            if len(seen) < _MIN_WINDOWS or len(np.unique(seen)) < _MIN_SITES:
                raise InputError(
                    f"{sample} has too few reads with signal, or too short a reference, to train the network "
                    "on; give more reads, or use the method mixture."
                )


def _validate(fitted: CrossFitted, windows: Windows, is_u: np.ndarray) -> dict[str, Any]:
    """Every window is scored by a network that saw no read of its site."""
    probabilities = np.clip(fitted.probabilities(windows.values, windows.places), 1e-6, 1 - 1e-6)
    sizes = {"windows": len(is_u), "sites": len(np.unique(windows.places))}
    return sizes | metrics(np.log(probabilities / (1 - probabilities)), is_u)
