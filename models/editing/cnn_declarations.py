"""The roles and stages that `editing` declares for `method=cnn`."""

from typing import Any

from models.analysis import Role, Stage
from models.errors import InputError
from models.job import Job
from models.request import Request
from models.signal.declaration import SIGNAL_COLUMN, SIGNAL_HELP, SIGNAL_OR_EVENTALIGN, SIGNAL_STAGES

CNN_ROLES = tuple(
    Role(name, SIGNAL_OR_EVENTALIGN, help, required=False, many=True, sample=sample, column=SIGNAL_COLUMN)
    for name, sample, help in (
        ("signal", "sample", f"For the method cnn. {SIGNAL_HELP}"),
        ("control_signal", "control", "The control's signal, for the method cnn."),
    )
)

# They follow the stages of `models.formats.roles`, and have no shard under another method.
CNN_STAGES = (
    *SIGNAL_STAGES,
    Stage("currents", "models.editing.cnn_windows:collect_windows", f"{__name__}:plan_currents", gpu=True),
    Stage("train network", "models.editing.cnn:train", f"{__name__}:plan_training", gpu=True),
    Stage("score currents", "models.editing.cnn:score", f"{__name__}:plan_scoring", gpu=True),
)
_WINDOW_SHARDS_PER_SCORING = 20


def check_cnn(request: Request[Any]) -> None:
    without = [sample.name for sample in request.samples if not sample.files.get(SIGNAL_COLUMN)]
    if request.params.method == "cnn" and without:
        raise InputError(f"The method cnn reads currents, and {without[0]} has none; give its signal too.")
    if len(without) < len(request.samples):
        from models.signal.check import check_signal

        check_signal(request)


def plan_currents(job: Job[Any]) -> list[Any]:
    if job.params.method != "cnn":
        return []
    from models.signal.shards import plan_reads

    return plan_reads(job)


def plan_training(job: Job[Any]) -> list[int]:
    return [0] if job.shard_folders("currents") else []


def plan_scoring(job: Job[Any]) -> list[list[int]]:
    numbers = list(range(len(job.shard_folders("currents"))))
    return [
        numbers[first : first + _WINDOW_SHARDS_PER_SCORING] for first in numbers[::_WINDOW_SHARDS_PER_SCORING]
    ]
