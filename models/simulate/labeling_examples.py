"""The examples of `label-train`, `label` and `analog`. The analog is dense, so that a few reads show it."""

from pathlib import Path

import numpy as np

from models.simulate.example import Example, Output
from models.simulate.labeling import Analog, random_genes, simulate_labeling

_ANALOG = Analog(shift_sd=2.0, incorporation=0.5, miscall_rate=0.4)
_NEW_SHARE = 0.3


def _simulate(folder: Path, runs: dict[str, tuple[int, float]], analog: Analog = _ANALOG) -> dict[str, Path]:
    """`runs` gives each role's prefix its number of reads and its new share."""
    genes = random_genes(np.random.default_rng(0), [240] * 16)
    inputs: dict[str, Path] = {}
    for prefix, (read_count, new_share) in runs.items():
        run = simulate_labeling(
            folder, prefix.rstrip("_") or "pulse", genes, read_count, new_share, analog
        ).files
        inputs |= {f"{prefix}alignments": run.bam, f"{prefix}signal": run.pod5, "reference": run.fasta}
    return inputs


def train_example(folder: Path) -> Example:
    inputs = _simulate(folder, {"labeled_": (70, 1.0), "unlabeled_": (70, 0.0)})
    truth = [{"scores": name, "subset": "all"} for name in ("model", "signal", "alignment", "adapter_only")]
    shown = ["auroc", "false_positive_rate"]
    return Example(inputs, "validation", ["scores", "subset"], shown, truth, {"folds": 2, "epochs": 3})


def label_example(folder: Path) -> Example:
    inputs = _simulate(folder, {"": (100, _NEW_SHARE), "control_": (60, 0.0)})
    truth = [{"sample": "pulse", "true_fraction": _NEW_SHARE}, {"sample": "control", "true_fraction": 0.0}]
    model = Output("label-train", "model.safetensors")
    return Example({**inputs, "model": model}, "fractions", ["sample"], ["fraction", "low", "high"], truth)


def analog_example(folder: Path) -> Example:
    analog = Analog(incorporation=1.0, miscall_rate=0.37)
    inputs = _simulate(folder, {"modified_": (40, 1.0), "unmodified_": (40, 0.0)}, analog)
    truth = [{"sample": "modified", "true_excess": analog.miscall_rate}]
    return Example(inputs, "analogs", ["sample"], ["miscall_rate", "control_miscall_rate", "excess"], truth)
