"""The kinds of analysis, and the request schema that their declarations give."""

import operator
from functools import reduce
from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter
from pydantic import BaseModel, Field, StrictBool, StrictInt, StringConstraints, create_model

from app.api.common import Caller, Name
from app.errors import NotFound
from models.analysis import Kind, OutputFile, Parameters, Role, Table
from models.catalog import DECLARATIONS, all_kinds, load_kind

router = APIRouter(prefix="/kinds", tags=["kinds"])

_MetadataText = Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00]*$")]
_MetadataNumber = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Metadata = Annotated[
    dict[Name, _MetadataText | StrictBool | StrictInt | _MetadataNumber | None], Field(max_length=100)
]


class Inputs(BaseModel, extra="forbid"):
    def by_role(self) -> dict[str, list[str]]:
        return {role: [ids] if isinstance(ids, str) else ids for role, ids in self if ids}


class Submission(BaseModel, extra="forbid"):
    kind: str
    inputs: Inputs
    params: Parameters
    project: Name | None = Field(None, description="An id or name. Default: the caller's own.")
    metadata: Metadata = Field({}, description="The caller's own keys and values, returned as they are.")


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


def _describe(kind: Kind) -> KindRead:
    return KindRead(
        name=kind.name,
        help=kind.help,
        inputs=list(kind.input_roles),
        params=kind.parameters.model_json_schema(),
        tables=list(kind.tables),
        files=list(kind.files),
    )


@router.get("")
def list_kinds(_: Caller) -> dict[str, KindRead]:
    return {kind.name: _describe(kind) for kind in all_kinds()}


@router.get("/{name}")
def read_kind(name: Name, _: Caller) -> KindRead:
    if name not in DECLARATIONS:
        raise NotFound(f"There is no kind '{name}'; choose from {', '.join(DECLARATIONS)}.")
    return _describe(load_kind(name))
