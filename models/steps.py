"""The unit of work that `epipore run` and the server's workers both execute.

An analysis is a series of phases: each stage's plan, its shards, and last the assembly of the result.
The steps of one phase are independent of each other.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from models.analysis import Kind, Parameters
from models.formats.detect import InputFile
from models.job import Device, Job
from models.request import Request, check_request, request_from_json


@dataclass(frozen=True)
class Phase:
    stage: str
    function: str
    action: Literal["single", "plan", "shards"]
    gpu: bool = False


def phases(kind: Kind) -> list[Phase]:
    listed = []
    for stage in kind.stages:
        if stage.plan:
            listed.append(Phase(stage.name, stage.plan, "plan"))
        listed.append(Phase(stage.name, stage.run, "shards" if stage.plan else "single", stage.gpu))
    return [*listed, Phase("assemble", "models.results:assemble", "single")]


def locate(file: InputFile) -> list[str]:
    return [str(file.path), file.name, file.format]


# Successive steps share these. Built anew for each, they would cost the square of the number of samples.
@lru_cache(1)
def _parse_request(text: str) -> Request[Parameters]:
    return request_from_json(json.loads(text), lambda file: InputFile(Path(file[0]), file[1], file[2]))


@lru_cache(16)
def _as_paths(*folders: str) -> Sequence[Path]:
    return tuple(map(Path, folders))


@dataclass(frozen=True)
class Step:
    """Plain JSON values only. `request` is `Request.to_json(locate)`; `finished` maps stages to folders."""

    request: Mapping[str, Any]
    phase: int
    shard: Any
    folder: str
    finished: Mapping[str, Sequence[str]]
    device: Device
    table_format: str = "parquet"
    must_check: bool = False  # for inputs that did not exist when the analysis was submitted

    def execute(self) -> list[Any] | None:
        """Returns the shards, if this step is a plan."""
        request = _parse_request(json.dumps(self.request))
        if self.must_check:
            check_request(request)
        phase = phases(request.kind)[self.phase]
        finished = {stage: _as_paths(*folders) for stage, folders in self.finished.items()}
        job = Job(
            **vars(request),
            folder=Path(self.folder),
            finished=finished,
            device=self.device,
            table_format=self.table_format,
        )
        job.folder.mkdir(parents=True)
        function = resolve_name(phase.function)
        if phase.action == "plan":
            return list(function(job))
        function(job, *([self.shard] if phase.action == "shards" else []))
        return None
