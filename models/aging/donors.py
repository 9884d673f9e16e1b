"""The donors of a sheet of libraries."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from models.enrichment.libraries import Libraries
from models.errors import InputError

_IS_VALIDATION = {
    **dict.fromkeys(["discovery", "training", "train"], False),
    **dict.fromkeys(["validation", "test"], True),
}


@dataclass(frozen=True)
class Donors:
    """A row per input library. `inputs` and `enriched` index the libraries, and `ages` may hold NaN.

    `people` repeats a name where one donor gave several samples.
    """

    sheet_name: str
    names: list[str]
    people: list[str]
    inputs: np.ndarray
    enriched: np.ndarray | None
    ages: np.ndarray
    values: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.names)

    def require_ages(self, least: int, among: np.ndarray | None = None) -> None:
        """`among` marks the donors that the analysis learns from."""
        among = np.ones(len(self), bool) if among is None else among
        if unknown := [self.names[at] for at in np.flatnonzero(np.isnan(self.ages) & among)]:
            raise InputError(f"{self.sheet_name} gives no age for {', '.join(unknown[:10])}; fill in 'age'.")
        if len(set(np.array(self.people)[among])) < least or len(set(self.ages[among])) < 3:
            raise InputError(
                f"{self.sheet_name} has too few donors to learn from; give at least {least}, "
                "of three or more ages."
            )

    @property
    def in_validation(self) -> np.ndarray:
        labels = [values.get("cohort", "").casefold() for values in self.values]
        if not any(labels):
            return np.zeros(len(self), bool)
        side_of: dict[str, bool] = {}
        for name, person, label in zip(self.names, self.people, labels, strict=True):
            if label not in _IS_VALIDATION:
                raise InputError(
                    f"{self.sheet_name} puts {name} in the cohort '{label}'; write Discovery or Validation."
                )
            if side_of.setdefault(person, _IS_VALIDATION[label]) != _IS_VALIDATION[label]:
                raise InputError(f"{self.sheet_name} puts {person} in both cohorts; choose one.")
        return np.array([side_of[person] for person in self.people])


def find_donors(libraries: Libraries, *, paired: bool) -> Donors:
    rows, sheet = libraries.rows, libraries.sheet_name
    if paired and libraries.unpaired:
        raise InputError(
            f"Levels need an Input and an Enrich library of each donor, but {sheet} gives no partner to "
            f"{', '.join(libraries.unpaired[:10])}; fill in 'enrich' and 'donor', or drop those rows."
        )
    partner = dict(zip(libraries.pairs.inputs, libraries.pairs.enriched, strict=True))
    inputs = sorted(
        (at for at, row in enumerate(rows) if not row.enriched), key=lambda at: rows[at].donor or ""
    )
    if not inputs:
        raise InputError(f"{sheet} has no Input library; expression is measured in those.")
    people = [rows[at].donor or rows[at].name for at in inputs]
    ages, values = [], []
    for person, at in zip(people, inputs, strict=True):
        own, other = rows[at], rows[partner.get(at, at)]
        stated = {row.age for row in (own, other) if row.age is not None}
        cohorts = {row.values["cohort"].casefold() for row in (own, other) if "cohort" in row.values}
        if len(stated) > 1 or len(cohorts) > 1:
            what = "ages" if len(stated) > 1 else "cohorts"
            raise InputError(
                f"{sheet} gives {person} two {what}, in {own.name} and {other.name}; correct one."
            )
        ages.append(stated.pop() if stated else np.nan)
        values.append(other.values | own.values)
    repeats = Counter(people)
    names = [
        person if repeats[person] == 1 else rows[at].name for person, at in zip(people, inputs, strict=True)
    ]
    enriched = np.array([partner[at] for at in inputs]) if paired else None
    return Donors(sheet, names, people, np.array(inputs), enriched, np.array(ages), values)
