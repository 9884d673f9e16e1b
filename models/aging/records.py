"""What the files of `cohort` and `clock-train` record besides their arrays."""

from typing import Literal

from pydantic import BaseModel, Field

from models.aging.kind import COHORT_FILE
from models.enrichment.libraries import Library
from models.errors import InputError
from models.formats.detect import InputFile
from models.learn.model_file import read_metadata

Scale = Literal["counts", "log", "none"]


class NormalizationRecord(BaseModel):
    """`level_genes` are among `genes`, and `anchors` among `spike_ins`."""

    procedure: str
    scale: Scale
    genes: list[str] = Field(min_length=1)
    level_genes: list[str]
    spike_ins: list[str] = []
    anchors: list[str] = []


class CohortRecord(BaseModel):
    normalization: NormalizationRecord
    genes: list[str]
    libraries: list[Library] = Field(min_length=1)


class ClockRecord(BaseModel):
    """The model's features are the expression of `expression_genes`, then the levels of `level_genes`."""

    normalization: NormalizationRecord
    expression_genes: list[str]
    level_genes: list[str]
    is_forest: bool
    is_calibrated: bool
    intercept: float = Field(allow_inf_nan=False)
    median_age: float = Field(allow_inf_nan=False)


def open_cohort(file: InputFile) -> tuple[InputFile, CohortRecord]:
    """`file` may be the folder of a cohort's results."""
    if file.format == "folder":
        if not (file.path / COHORT_FILE).is_file():
            raise InputError(f"{file.name} holds no {COHORT_FILE}; give the result of a cohort analysis.")
        file = InputFile.from_path(file.path / COHORT_FILE)
    return file, read_metadata(file, "cohort", CohortRecord)
