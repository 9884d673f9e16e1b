"""The command-line flags of a kind, from its declaration."""

import argparse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from models.analysis import SAMPLE_SHEET, Parameters
from models.catalog import load_kind
from models.formats.detect import InputFile
from models.request import Request, build_request


class KindParser(argparse.ArgumentParser):
    def __init__(self, command: str, kind: str) -> None:
        self._kind = load_kind(kind)
        super().__init__(f"epipore {command} {kind}", "%(prog)s FLAGS", self._kind.help, allow_abbrev=False)
        inputs = self.add_argument_group("inputs")
        for role in self._kind.input_roles:
            inputs.add_argument(
                flag(role.name),
                type=Path,
                action="extend",
                nargs="+",
                metavar="FILE",
                required=role.required and not role.sample,
                help=_literal(role.help),
            )
        parameters = self.add_argument_group("parameters")
        for name, schema in self._kind.parameters.model_json_schema()["properties"].items():
            parameters.add_argument(flag(name), default=argparse.SUPPRESS, **_flag_options(schema))

    def request(self, flags: argparse.Namespace) -> Request[Parameters]:
        """A sheet's relative paths start from the sheet's folder."""
        params = self._parameters(flags)
        paths = {role.name: given for role in self._kind.input_roles if (given := getattr(flags, role.name))}
        for role in self._kind.sample_roles:
            if role.required and role.name not in paths and SAMPLE_SHEET.name not in paths:
                self.error(f"give {flag(role.name)}, or a sample sheet as --samples")

        def find_in_sheet(cell: str) -> InputFile:
            return InputFile.from_path(paths[SAMPLE_SHEET.name][0].parent / Path(cell).expanduser())

        inputs = {role: [InputFile.from_path(path) for path in given] for role, given in paths.items()}
        return build_request(self._kind, inputs, params, find_in_sheet)

    def _parameters(self, flags: argparse.Namespace) -> Parameters:
        model = self._kind.parameters
        try:
            return model.model_validate(
                {name: value for name, value in vars(flags).items() if name in model.model_fields}
            )
        except ValidationError as error:
            faults = [
                (f"{flag(str(fault['loc'][0]))}: " if fault["loc"] else "")
                + fault["msg"].removeprefix("Value error, ")
                for fault in error.errors()
            ]
            self.error("; ".join(faults))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _flag_options(schema: dict[str, Any]) -> dict[str, Any]:
    """Values stay text here: pydantic converts and checks them, as it does over HTTP."""
    shape = next(option for option in schema.get("anyOf", [schema]) if option.get("type") != "null")
    default = "" if schema.get("default") in (None, []) else f" Default: {schema['default']}."
    options: dict[str, Any] = {"help": _literal(schema.get("description", "") + default), "metavar": "VALUE"}
    if shape.get("type") == "array":
        options |= {"action": "extend", "nargs": "+"}
        shape = shape.get("items", {})
    if shape.get("type") == "boolean":
        options |= {"nargs": "?", "const": "true", "metavar": "true|false"}
    if "enum" in shape:
        choices = {str(choice): choice for choice in shape["enum"]}
        options |= {"metavar": "|".join(choices), "type": lambda text: choices.get(text, text)}
    return options


def _literal(help: str) -> str:
    return help.replace("%", "%%")
