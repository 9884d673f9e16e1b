"""The reference page of kinds, from their declarations: `make docs` writes it to docs/kinds.md."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from models.analysis import Kind, Role
from models.catalog import all_kinds

_INTRODUCTION = """# Kinds

<!-- Written by `make docs` from the declarations. -->

`position` is 1-based, `strand` is the RNA's, fractions run from 0 to 1, `low` and `high` bound a 95%
interval, and times are in minutes. On the command line an underscore in a name is a hyphen. Every kind also
writes `report.html`. "In a sheet" gives the column and the `role` under which a
[sample sheet](tables.md#sample-sheets) lists that input.
"""


def reference_page() -> str:
    kinds = all_kinds()
    index = _table(
        ["Kind", "What it does"], ([f"[`{kind.name}`](#{kind.name})", kind.help] for kind in kinds)
    )
    return "\n".join([_INTRODUCTION, index, *(part for kind in kinds for part in _describe(kind))])


def _describe(kind: Kind) -> Iterator[str]:
    yield f"## {kind.name}\n"
    yield _table(["Input", "Formats", "In a sheet", "Meaning"], map(_role_row, kind.input_roles))
    parameters = kind.parameters.model_json_schema()["properties"]
    yield _table(["Parameter", "Default", "Meaning"], (_parameter_row(*item) for item in parameters.items()))
    for table in kind.tables:
        yield f"**Table `{table.name}`.** {table.help}\n"
        yield _table(["Column", "Type", "Meaning"], ([f"`{c.name}`", c.type, c.help] for c in table.columns))
    if kind.files:
        yield _table(["File", "Content"], ([f"`{file.name}`", file.help] for file in kind.files))


def _role_row(role: Role) -> list[str]:
    notes = [note for note, holds in (("optional", not role.required), ("one or more", role.many)) if holds]
    name = f"`{role.name}`" + (f" ({', '.join(notes)})" if notes else "")
    in_sheet = f"`{role.sheet_column}`, `{role.sample}`" if role.sample else ""
    return [name, ", ".join(role.formats), in_sheet, role.help]


def _parameter_row(name: str, schema: dict[str, Any]) -> list[str]:
    default = "" if schema.get("default") in (None, []) else f"`{json.dumps(schema['default'])}`"
    choices = f" One of {', '.join(f'`{choice}`' for choice in schema['enum'])}." if "enum" in schema else ""
    return [f"`{name}`", default, schema.get("description", "") + choices]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


if __name__ == "__main__":
    print(reference_page(), end="")
