"""What a labelling model's file says of itself. Cheap to import."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from models.formats.detect import InputFile
from models.learn.model_file import read_metadata

MODEL_KIND = "label-train"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Calibration(_Record):
    """ln(likelihood ratio) = slope × (score − midpoint) × sites / (sites + half_sites) + intercept.

    Evidence adds up along a read until errors that its sites share take over, at about `half_sites`.
    """

    slope: float = Field(ge=0)
    midpoint: float
    half_sites: float = Field(ge=0)
    intercept: float


class NullScores(_Record):
    """Unlabelled reads score around `centre`, with the spread `spread` × (sites / 250)^−`exponent`."""

    centre: float
    spread: float = Field(gt=0)
    exponent: float = Field(ge=0, le=0.5)


class Refit(_Record):
    """What another draw of held-out genes might have given."""

    calibration: Calibration
    null_scores: NullScores


class LabelModel(_Record):
    """Imported weights have no calibration, and take it from a control.

    Version 1 takes the aligner's borders as they are, and has no `refits`.
    """

    classifier: Literal["sites", "paper", "rnakinet"]
    version: Literal[1, 2] = 1
    base: Literal["A", "C", "G", "U"]
    chemistry: Literal["RNA002", "RNA004"]
    basecaller: str | None = Field(None, max_length=500)
    uses_trace: bool = False
    calibration: Calibration | None = None
    null_scores: NullScores = NullScores(centre=0, spread=1, exponent=0)
    refits: tuple[Refit, ...] = Field((), max_length=1000)
    credit: str | None = Field(None, max_length=500)


def read_label_model(file: InputFile) -> LabelModel:
    return read_metadata(file, MODEL_KIND, LabelModel)
