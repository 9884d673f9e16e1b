"""The command-line flags of a kind, from its declaration."""

import argparse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from models.analysis import Kind, Parameters


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_kind_flags(parser: argparse.ArgumentParser, kind: Kind) -> None:
    inputs = parser.add_argument_group("inputs")
    for role in kind.input_roles:
        inputs.add_argument(
            flag(role.name),
            type=Path,
            action="extend",
            nargs="+",
            metavar="FILE",
            required=role.required and not role.sample,
            help=_literal(role.help),
        )
    parameters = parser.add_argument_group("parameters")
    for name, schema in kind.parameters.model_json_schema()["properties"].items():
        parameters.add_argument(flag(name), default=argparse.SUPPRESS, **_flag_options(schema))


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


def given_paths(
    parser: argparse.ArgumentParser, kind: Kind, arguments: argparse.Namespace
) -> dict[str, list[Path]]:
    paths = {role.name: given for role in kind.input_roles if (given := getattr(arguments, role.name))}
    for role in kind.sample_roles:
        if role.required and role.name not in paths and "samples" not in paths:
            parser.error(f"give {flag(role.name)}, or a sample sheet as --samples")
    return paths


def given_parameters(
    parser: argparse.ArgumentParser, kind: Kind, arguments: argparse.Namespace
) -> Parameters:
    given = {name: value for name, value in vars(arguments).items() if name in kind.parameters.model_fields}
    try:
        return kind.parameters.model_validate(given)
    except ValidationError as error:
        faults = [
            (f"{flag(str(fault['loc'][0]))}: " if fault["loc"] else "")
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        parser.error("; ".join(faults))
