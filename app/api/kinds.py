"""The kinds of analysis, and the request schema that their declarations give."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal, cast

from fastapi import APIRouter
from pydantic import BaseModel, Field, create_model

from app.api.common import Body, Caller, Metadata, Name, ProjectField
from app.errors import NotFound
from models.analysis import Kind, OutputFile, Parameters, Role, Table
from models.catalog import DECLARATIONS, all_kinds, load_kind

router = APIRouter(prefix="/kinds", tags=["kinds"])


class Inputs(Body):
    def by_role(self) -> dict[str, list[str]]:
        return listed_ids(dict(self))


def listed_ids(inputs: Mapping[str, str | list[str] | None]) -> dict[str, list[str]]:
    return {role: [ids] if isinstance(ids, str) else ids for role, ids in inputs.items() if ids}


class Work(Body):
    """What the request for an analysis and for a study share."""

    project: ProjectField = None
    metadata: Metadata = Field(default_factory=dict)
    reuse: bool = Field(True, description="Take the result of identical earlier work in the project.")
    max_memory_mb: int | None = Field(
        None, gt=0, lt=2**31, description="Per process; at most the server's limit."
    )
    max_time_s: float | None = Field(
        None, gt=0, description="Summed over an analysis's steps; at most the server's."
    )


class Submission(Work):
    kind: str
    inputs: Inputs
    params: Parameters


def _submission_model(kind: Kind) -> type[Submission]:
    title = kind.name.title().replace("-", "")
    # `build_request` says which role is missing, since a sample sheet can stand in for some.
    roles: dict[str, Any] = {
        role.name: (Name | list[Name] | None, Field(None, description=role.help)) for role in kind.input_roles
    }
    return create_model(
        f"{title}Submission",
        __base__=Submission,
        kind=cast(Any, Literal[kind.name]),
        inputs=create_model(f"{title}Inputs", __base__=Inputs, **roles),
        params=(kind.parameters, Field(default_factory=dict, validate_default=True)),
    )


ANY_SUBMISSION: Any = reduce(operator.or_, map(_submission_model, all_kinds()))


class KindRead(BaseModel):
    name: str
    help: str
    inputs: list[Role]
    params: dict[str, Any] = Field(description="The parameters, as JSON Schema.")
    tables: list[Table]
    files: list[OutputFile]
    citation: str


def _describe(kind: Kind) -> KindRead:
    return KindRead(
        name=kind.name,
        help=kind.help,
        inputs=list(kind.input_roles),
        params=kind.parameters.model_json_schema(),
        tables=list(kind.tables),
        files=list(kind.files),
        citation=kind.citation,
    )


@router.get("")
def list_kinds(_: Caller) -> dict[str, KindRead]:
    return {kind.name: _describe(kind) for kind in all_kinds()}


@router.get("/{name}")
def read_kind(name: Name, _: Caller) -> KindRead:
    if name not in DECLARATIONS:
        raise NotFound(f"There is no kind '{name}'; choose from {', '.join(DECLARATIONS)}.")
    return _describe(load_kind(name))
