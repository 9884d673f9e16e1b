"""A study while a design lays it out: named analyses, whose inputs may be the outputs of earlier ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from models.analysis import SAMPLE_SHEET, Parameters, Role
from models.catalog import load_kind
from models.errors import InputError
from models.formats.detect import Format, InputFile
from models.request import Request, check_files, check_roles
from models.samples import Sample, read_sample_sheet

MAX_PARTS = 5000


@dataclass(frozen=True)
class Pending(InputFile):
    """The table or file `name` that the part `part` will write."""

    part: str


@dataclass(frozen=True)
class Part:
    name: str
    number: int

    def output(self, name: str, format: Format = "parquet") -> list[InputFile]:
        return [Pending(Path(f"/{self.number}/{name}"), name, format, self.name)]


class Draft:
    """`inputs` are shared by all samples, and `params` is keyed by kind."""

    def __init__(
        self,
        inputs: Mapping[str, Sequence[InputFile]],
        params: Mapping[str, Mapping[str, Any]],
        find_file: Callable[[str], InputFile],
    ) -> None:
        self.inputs, self._params, self._find_file = inputs, params, find_file
        self._used_inputs = {SAMPLE_SHEET.name}
        self._parts: dict[str, Request[Parameters]] = {}

    def read_samples(self, roles: Sequence[Role]) -> list[Sample]:
        check_files(SAMPLE_SHEET, self.inputs[SAMPLE_SHEET.name])
        return read_sample_sheet(self.inputs[SAMPLE_SHEET.name][0], roles, self._find_file, taken_names=())

    def take(self, role: str) -> Sequence[InputFile]:
        self._used_inputs.add(role)
        return self.inputs.get(role, ())

    def add(
        self, name: str, kind_name: str, samples: Sequence[Sample] = (), **inputs: Sequence[InputFile]
    ) -> Part:
        """The part also gets each shared input that its kind has a role for, and of each sample only the
        files that its kind reads, so that nothing else stands in the way of reusing it."""
        if len(self._parts) >= MAX_PARTS:
            raise InputError(f"A study has at most {MAX_PARTS:,} analyses; split the sheet.")
        kind = load_kind(kind_name)
        shared = {
            role.name: inputs[role.name] if role.name in inputs else self.take(role.name)
            for role in kind.roles
            if not role.sample
        }
        columns = {(role.sample, role.sheet_column) for role in kind.sample_roles}
        own = [
            replace(
                sample,
                files={key: files for key, files in sample.files.items() if (sample.role, key) in columns},
            )
            for sample in samples
        ]
        try:
            params = kind.parameters.model_validate(self._params.get(kind_name, {}))
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, ['params', kind_name, *each['loc']]))}: {each['msg']}"
                for each in error.errors()
            )
            raise InputError(f"{'; '.join(faults)}.") from None
        request = Request(kind, params, {role: files for role, files in shared.items() if files}, own)
        check_roles(request)
        self._parts[name] = request
        return Part(name, len(self._parts))

    def finish(self) -> dict[str, Request[Parameters]]:
        kinds = dict.fromkeys(request.kind.name for request in self._parts.values())
        if unused := self.inputs.keys() - self._used_inputs:
            raise InputError(f"No part of this study reads the input '{min(unused)}'; check its name.")
        if unused := self._params.keys() - kinds.keys():
            raise InputError(
                f"params has '{min(unused)}', which this study does not run; it runs {', '.join(kinds)}."
            )
        return self._parts
