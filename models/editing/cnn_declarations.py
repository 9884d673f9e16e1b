"""The roles and stages that `editing` declares for `method=cnn`."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from models.analysis import Role, Stage
from models.errors import InputError
from models.job import Job
from models.request import Request
from models.signal.declaration import (
    INDEX_SIGNAL,
    SIGNAL_COLUMN,
    SIGNAL_HELP,
    SIGNAL_OR_EVENTALIGN,
    UNPACK_SIGNAL,
)

CNN_ROLES = tuple(
    Role(name, SIGNAL_OR_EVENTALIGN, help, required=False, many=True, sample=sample, column=SIGNAL_COLUMN)
    for name, sample, help in (
        ("signal", "sample", f"For the method cnn. {SIGNAL_HELP}"),
        ("control_signal", "control", "The control's signal, for the method cnn."),
    )
)

# They follow the stages of `models.formats.roles`, and have no shard under another method.
CNN_STAGES = (
    replace(UNPACK_SIGNAL, run=f"{__name__}:list_signal"),
    replace(INDEX_SIGNAL, plan=f"{__name__}:plan_index"),
    Stage("currents", "models.editing.cnn_windows:collect_windows", f"{__name__}:plan_currents", gpu=True),
    Stage("train network", "models.editing.cnn:train", f"{__name__}:plan_training", gpu=True),
    Stage("score currents", "models.editing.cnn:score", f"{__name__}:plan_scoring", gpu=True),
)
_WINDOW_SHARDS_PER_SCORING = 20


def check_cnn(request: Request[Any]) -> None:
    if request.params.method != "cnn":
        return
    without = [sample.name for sample in request.samples if not sample.files.get(SIGNAL_COLUMN)]
    if without:
        raise InputError(f"The method cnn reads currents, and {without[0]} has none; give its signal too.")
    from models.signal.check import check_signal

    check_signal(request)


def list_signal(job: Job[Any]) -> None:
    if job.params.method == "cnn":
        resolve_name(UNPACK_SIGNAL.run)(job)
    elif any(sample.files.get(SIGNAL_COLUMN) for sample in job.samples):
        job.write_summary({"signal": "Not read: only the method cnn uses it."})


def plan_index(job: Job[Any]) -> list[Any]:
    return resolve_name(str(INDEX_SIGNAL.plan))(job) if job.params.method == "cnn" else []


def plan_currents(job: Job[Any]) -> list[Any]:
    return resolve_name("models.signal.shards:plan_reads")(job) if job.params.method == "cnn" else []


def plan_training(job: Job[Any]) -> list[int]:
    return [0] if job.shard_folders("currents") else []


def plan_scoring(job: Job[Any]) -> list[list[int]]:
    numbers = list(range(len(job.shard_folders("currents"))))
    return [
        numbers[first : first + _WINDOW_SHARDS_PER_SCORING] for first in numbers[::_WINDOW_SHARDS_PER_SCORING]
    ]
