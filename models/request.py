"""A checked request: a kind, its parameters, its input files and its samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from models.analysis import SAMPLE_SHEET, Kind, Parameters, Role
from models.catalog import load_kind
from models.errors import InputError
from models.formats.detect import InputFile
from models.samples import Sample, read_sample_sheet, samples_from_inputs

P = TypeVar("P", bound=Parameters, covariant=True)


@dataclass(frozen=True)
class Request(Generic[P]):
    """`inputs` holds the roles that belong to no sample. Each sample holds its own files."""

    kind: Kind
    params: P
    inputs: Mapping[str, Sequence[InputFile]]
    samples: Sequence[Sample]

    def files(self, role: str) -> Sequence[InputFile]:
        return self.inputs.get(role, ())

    def file(self, role: str) -> InputFile:
        return self.inputs[role][0]

    def optional_file(self, role: str) -> InputFile | None:
        return next(iter(self.files(role)), None)

    def samples_with_role(self, role: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.role == role]

    def to_json(self, describe: Callable[[InputFile], Any]) -> dict[str, Any]:
        """The request as plain values, with each file written as `describe` gives it."""
        params = self.params.model_dump(mode="json")
        samples = [vars(sample) for sample in self.samples]
        return map_files(
            {"kind": self.kind.name, "params": params, "inputs": self.inputs, "samples": samples}, describe
        )


def map_files(record: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy of what `Request.to_json` gives, with each file changed."""

    def each(files: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        return {role: [change(file) for file in given] for role, given in files.items()}

    samples = [{**sample, "files": each(sample["files"])} for sample in record["samples"]]
    return {**record, "inputs": each(record["inputs"]), "samples": samples}


def request_from_json(record: Mapping[str, Any], find: Callable[[Any], InputFile]) -> Request[Parameters]:
    kind, found = load_kind(record["kind"]), map_files(record, find)
    samples = [Sample(**sample) for sample in found["samples"]]
    return Request(kind, kind.parameters.model_validate(record["params"]), found["inputs"], samples)


def build_request(
    kind: Kind,
    inputs: Mapping[str, Sequence[InputFile]],
    params: Parameters,
    find_file: Callable[[str], InputFile],
) -> Request[Parameters]:
    """Check all that is cheap to check. `find_file` turns a cell of the sample sheet into a file."""
    inputs = {role: files for role, files in inputs.items() if files}
    samples = samples_from_inputs(kind, inputs)
    if kind.sample_roles and SAMPLE_SHEET.name in inputs:
        check_files(SAMPLE_SHEET, inputs[SAMPLE_SHEET.name])
        [sheet] = inputs[SAMPLE_SHEET.name]
        samples += read_sample_sheet(sheet, kind.roles, find_file, taken_names={s.name for s in samples})
    shared = {
        role.name: inputs[role.name] for role in kind.input_roles if role.name in inputs and not role.sample
    }
    request = Request(kind, params, shared, samples)
    check_request(request)
    return request


def check_request(request: Request[Parameters]) -> None:
    check_roles(request)
    resolve_name(request.kind.check)(request)


def check_roles(request: Request[Parameters]) -> None:
    """What can be checked without opening a file."""
    for role in request.kind.roles:
        _check_role(request, role)


def _check_role(request: Request[Parameters], role: Role) -> None:
    if role.sample is None:
        holders = {"": request.files(role.name)}
    else:
        holders = {
            f" for sample {sample.name}": sample.files.get(role.sheet_column, ())
            for sample in request.samples_with_role(role.sample)
        }
    for owner, files in (holders or {"": ()}).items():
        if role.required and not files:
            raise InputError(f"{request.kind.name} needs the input '{role.name}'{owner}. {role.help}")
        check_files(role, files)


def check_files(role: Role, files: Sequence[InputFile]) -> None:
    if len(files) > 1 and not role.many:
        raise InputError(f"'{role.name}' takes one file, but {len(files)} were given; keep one.")
    seen = set()
    for file in files:
        if file.format not in role.formats:
            found = (
                "not in a format that epipore reads"
                if file.format == "unknown"
                else f"in {file.format} format"
            )
            raise InputError(f"{file.name} is {found}; give '{role.name}' as {', '.join(role.formats)}.")
        if file.path.resolve() in seen:
            raise InputError(f"{file.name} is given twice as '{role.name}' and would count twice; keep one.")
        seen.add(file.path.resolve())
