"""Samples, from a sample sheet or from files given directly."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from models.analysis import Kind, Role
from models.errors import InputError
from models.formats.detect import InputFile

_MAX_ROWS = 100_000
_MAX_FAULTS_SHOWN = 20
_DESIGN_COLUMNS = ("role", "condition", "replicate", "batch")


@dataclass(frozen=True)
class Sample:
    """`files` is keyed by sheet column. `values` holds the sheet's other columns, as text."""

    name: str
    role: str
    files: dict[str, list[InputFile]] = field(default_factory=dict)
    condition: str | None = None
    replicate: str | None = None
    batch: str | None = None
    values: dict[str, str] = field(default_factory=dict)


def samples_from_inputs(kind: Kind, inputs: Mapping[str, Sequence[InputFile]]) -> list[Sample]:
    samples: dict[str, Sample] = {}
    for role in kind.roles:
        if role.sample and role.name in inputs:
            if role.sample not in samples:
                name = PurePath(inputs[role.name][0].name.removesuffix(".gz")).stem
                taken = any(sample.name == name for sample in samples.values())
                samples[role.sample] = Sample(f"{name}_{role.sample}" if taken else name, role.sample)
            samples[role.sample].files[role.sheet_column] = list(inputs[role.name])
    return list(samples.values())


def read_sample_sheet(
    sheet: InputFile,
    inputs: Sequence[Role],
    find_file: Callable[[str], InputFile],
    taken_names: Collection[str],
) -> list[Sample]:
    """Rows that repeat a sample add files to it. All faults are reported together, by row."""
    from models.formats.tables import read_table  # polars is slow to import, and most requests have no sheet

    table = read_table(sheet, expect=["sample"])
    if len(table) > _MAX_ROWS:
        raise InputError(f"{sheet.name} has more than {_MAX_ROWS:,} rows; split the experiment.")
    roles = list(dict.fromkeys(str(role.sample) for role in inputs if role.sample))
    file_columns = list(dict.fromkeys(role.sheet_column for role in inputs if role.sample))
    stray = [r.name for r in inputs if r.name not in file_columns and table.find(r.name)]
    if stray:
        raise InputError(
            f"{sheet.name} has a column '{stray[0]}', which a sheet cannot hold; give it as an input of its "
            f"own, or list its files under {' or '.join(file_columns)} with a role ({', '.join(roles)})."
        )

    cells: dict[str, dict[str, str]] = {}
    files: dict[str, dict[str, list[InputFile]]] = {}
    faults: list[str] = []
    for line, row in table.records():
        try:
            name = row.pop("sample", "")
            if not name or name in taken_names:
                raise InputError(
                    f"'{name}' also names a file given directly" if name else "the sample has no name"
                )
            for column in file_columns:
                if column in row:
                    files.setdefault(name, {}).setdefault(column, []).append(find_file(row.pop(column)))
            if "role" in row:
                row["role"] = row["role"].casefold()
                if row["role"] not in roles:
                    raise InputError(f"the role '{row['role']}' is not one of {', '.join(roles)}")
            _merge_cells(name, cells.setdefault(name, {}), row)
        except InputError as error:
            faults.append(f"row {line}: {str(error).rstrip('.')}")
    if faults:
        more = f"; and {len(faults) - _MAX_FAULTS_SHOWN} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
        raise InputError(f"Correct {sheet.name}: {'; '.join(faults[:_MAX_FAULTS_SHOWN])}{more}.")

    # "KO" and "ko" are one condition, spelled as it first appears.
    spellings: dict[tuple[str, str], str] = {}
    samples = []
    for name, values in cells.items():
        design = {
            column: spellings.setdefault((column, label.casefold()), label)
            for column in _DESIGN_COLUMNS
            if (label := values.pop(column, None))
        }
        samples.append(Sample(name, files=files.get(name, {}), values=values, **{"role": roles[0], **design}))
    return samples


def sheet_text(samples: Iterable[tuple[Mapping[str, str | None], Mapping[str, Sequence[str]]]]) -> str:
    """A sheet of each sample's cells, and of its files by column."""
    rows: list[Mapping[str, str | None]] = []
    for cells, files in samples:
        rows += [{**cells, column: file} for column, listed in files.items() for file in listed] or [cells]
    text = io.StringIO()
    columns = dict.fromkeys(["sample", *(column for row in rows for column in row)])
    writer = csv.DictWriter(text, list(columns), delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _merge_cells(name: str, known: dict[str, str], row: Mapping[str, str]) -> None:
    for column, value in row.items():
        if known.setdefault(column, value).casefold() != value.casefold() and column in _DESIGN_COLUMNS:
            raise InputError(f"sample {name} has the {column} '{value}' here and '{known[column]}' above")
