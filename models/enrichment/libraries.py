"""The sample sheet of a count-based analysis: a row per library."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from models.errors import InputError
from models.formats.cells import CellError, parse_numbers
from models.formats.detect import InputFile
from models.formats.tables import UserTable, column_key, read_table

MAX_LIBRARIES = 5000
ONLY_GROUP = "all"
NAME_HEADERS = ("sample", "id", "library", "sample_id", "library_id", "sample_name")
DESIGN_HEADERS = {
    "assay": ("enrich", "assay"),
    "condition": ("condition", "group"),
    "donor": ("donor", "donor_id", "subject", "replicate"),
    "batch": ("batch",),
}
_INPUT, _ENRICH = "input", "enrich"
_ENRICH_SPELLINGS = (_ENRICH, "enriched", "enrichment", "ip", "pulldown", "eluate")
_MAX_FAULTS_SHOWN = 20

Faults = list[tuple[int, str]]


@dataclass(frozen=True)
class Library:
    """`values` holds the sheet's other columns, as text."""

    name: str
    enriched: bool
    group: str
    donor: str | None
    batch: str | None
    age: float | None
    values: dict[str, str]


class Pairs(NamedTuple):
    """A donor's two libraries, as indices."""

    groups: list[str]
    donors: list[str]
    inputs: np.ndarray
    enriched: np.ndarray

    def difference(self, values: np.ndarray) -> np.ndarray:
        return values[self.enriched] - values[self.inputs]


@dataclass(frozen=True)
class Libraries:
    """Sorted by name, so the sheet's row order never matters."""

    sheet_name: str
    rows: Sequence[Library]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @cached_property
    def groups(self) -> list[str]:
        return sorted({row.group for row in self.rows})

    @cached_property
    def assays(self) -> np.ndarray:
        """0 for input and 1 for enrichment."""
        return np.array([row.enriched for row in self.rows], int)

    @cached_property
    def conditions(self) -> np.ndarray:
        """Twice the group's index, plus the assay."""
        return 2 * codes(row.group for row in self.rows) + self.assays

    @cached_property
    def batches(self) -> np.ndarray:
        return codes(row.batch or "" for row in self.rows)

    @cached_property
    def pairs(self) -> Pairs:
        places = {(row.group, row.donor, row.enriched): at for at, row in enumerate(self.rows) if row.donor}
        keys = sorted(key[:2] for key in places if key[2] and (*key[:2], False) in places)
        inputs, enriched = (np.array([places[*key, assay] for key in keys], int) for assay in (False, True))
        return Pairs([key[0] for key in keys], [key[1] for key in keys], inputs, enriched)

    @property
    def unpaired(self) -> list[str]:
        paired = {*self.pairs.inputs, *self.pairs.enriched}
        return [name for at, name in enumerate(self.names) if at not in paired]


def codes(labels: Iterable[str]) -> np.ndarray:
    return np.unique(list(labels), return_inverse=True)[1]


def indicators(labels: np.ndarray) -> np.ndarray:
    """A column for each distinct label."""
    return (labels[:, None] == np.unique(labels)).astype(float)


def read_libraries(sheet: InputFile, *, need_assays: bool, ages: bool = False) -> Libraries:
    """All faults are reported together, by row. Without assays, every library counts as an input."""
    table = read_table(sheet, expect=[(*NAME_HEADERS, "condition", "age")])
    if len(table) > MAX_LIBRARIES:
        raise InputError(f"{sheet.name} has more than {MAX_LIBRARIES:,} libraries; split the experiment.")
    unnamed = table.columns[0] == "column 1"  # R's row names
    name_column = table.find(*NAME_HEADERS) or ("column 1" if unnamed else table.require(*NAME_HEADERS))
    header = {field: column_key(table.find(*names) or "") for field, names in DESIGN_HEADERS.items()}
    faults: Faults = []
    age_of = _read_ages(table, faults) if ages else {}
    records = sorted(table.records(), key=lambda record: record[1].get(column_key(name_column), ""))
    design = {field: _one_spelling(row.pop(key, "") for _, row in records) for field, key in header.items()}
    assays = [
        assay.casefold() or _assay_in(condition)
        for assay, condition in zip(design["assay"], design["condition"], strict=True)
    ]
    if need_assays and not any(assays):
        raise InputError(f"{sheet.name} has no column 'enrich'; add it, with Input or Enrich in each row.")
    others = set(assays) - {_INPUT, ""}
    enrich_labels = set(_ENRICH_SPELLINGS) | (others if len(others) == 1 and _INPUT in assays else set())
    groups = _groups(design["condition"], assays)
    if header["donor"] == "replicate" and not any(assays):
        design["donor"] = [""] * len(records)
    elif header["donor"] == "replicate" and len(set(groups)) > 1:  # each group has a replicate 1 of its own
        design["donor"] = [
            own and f"{group} {own}" for group, own in zip(groups, design["donor"], strict=True)
        ]

    rows, seen = [], dict[tuple[object, ...], int]()
    filled = [field for field in ("condition", "donor", "batch") if any(design[field])]
    for at, (line, values) in enumerate(records):
        name, enriched = values.pop(column_key(name_column), ""), assays[at] in enrich_labels
        donor, batch = design["donor"][at] or None, design["batch"][at] or None
        problems = [f"the {header[field]} is empty" for field in filled if not design[field][at]]
        if not name:
            problems.append("the library has no name")
        elif seen.setdefault((name,), line) != line:
            problems.append(f"the library {name} is also in row {seen[name,]}")
        if any(assays) and not enriched and assays[at] != _INPUT:
            problems.append(f"'{design['assay'][at]}' is neither Input nor Enrich")
        elif (stated := _assay_in(design["condition"][at])) and (stated != _INPUT) != enriched:
            problems.append(f"the condition {design['condition'][at]} contradicts '{design['assay'][at]}'")
        elif donor and any(assays) and seen.setdefault(key := (groups[at], donor, enriched), line) != line:
            problems.append(
                f"{header['donor']} {donor} has a library of this condition in row {seen[key]} too"
            )
        faults += [(line, problem) for problem in problems]
        values.pop("age", None)
        rows.append(Library(name, enriched, groups[at], donor, batch, age_of.get(line), values))
    if faults:
        listed = [f"row {line}: {problem}" for line, problem in sorted(faults)]
        more = [f"and {len(listed) - _MAX_FAULTS_SHOWN} more"] * (len(listed) > _MAX_FAULTS_SHOWN)
        raise InputError(f"Correct {sheet.name}: {'; '.join(listed[:_MAX_FAULTS_SHOWN] + more)}.")
    return Libraries(sheet.name, rows)


def check_design(libraries: Libraries) -> None:
    sizes = Counter((row.group, row.enriched) for row in libraries.rows)
    for group in libraries.groups:
        for enriched, assay in enumerate(["Input", "Enrich"]):
            if not sizes[group, bool(enriched)]:
                owner = "" if group == ONLY_GROUP else f" in the group '{group}'"
                raise InputError(
                    f"{libraries.sheet_name} has no {assay} library{owner}; each group needs both assays, "
                    "under conditions such as Old.Input and Old.Enrich."
                )
    if max(sizes.values()) < 2:
        raise InputError(
            f"{libraries.sheet_name} has no replicates, so the noise cannot be estimated; "
            "give at least two libraries of a condition."
        )


def _one_spelling(labels: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    return [spellings.setdefault(label.casefold(), label) for label in labels]


def _assay_in(condition: str) -> str:
    words = re.split(r"[\W_]+", condition.casefold())
    return next((word for word in (words[-1], words[0]) if word in (_INPUT, _ENRICH)), "")


def _groups(conditions: Sequence[str], assays: Sequence[str]) -> list[str]:
    """Old.Input, Input_Old and Old are all the group Old."""
    groups = []
    for condition, assay in zip(conditions, assays, strict=True):
        word = "|".join(map(re.escape, [assay or _INPUT, _INPUT, *_ENRICH_SPELLINGS]))
        pattern = rf"(?i)(^|[\s._:/-]{{1,3}})({word})$|^({word})[\s._:/-]+|(?-i:Input|Enrich)$"
        groups.append(re.sub(pattern, "", condition, count=1) or ONLY_GROUP)
    groups = _one_spelling(groups)
    # One condition per assay, such as Control and Pulldown, is one group.
    if len(set(groups)) == len(set(assays)) == len(set(zip(groups, assays, strict=True))) == 2:
        return [ONLY_GROUP] * len(groups)
    return groups


def _read_ages(table: UserTable, faults: Faults) -> dict[int, float]:
    if not table.find("age"):
        return {}
    cells = table.text("age")
    while True:
        try:
            ages = dict(zip(table.row_numbers, parse_numbers(cells), strict=True))
            break
        except CellError as error:
            faults.append((table.row_numbers[error.index], f"the age '{cells[error.index]}' is not a number"))
            cells = cells.scatter(error.index, None)
    known = {line: age for line, age in ages.items() if age is not None}
    faults += [(line, f"the age {age:g} is impossible") for line, age in known.items() if not 0 <= age < 1e5]
    return known
