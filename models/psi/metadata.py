"""What a ψ model file says about itself. Cheap to import."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from models.formats.detect import InputFile
from models.learn.model_file import MemberType, read_metadata
from models.psi.kind import PSI_TRAIN, ClassifierName, FeatureSet

FOLDS = 5
FLANK_BASES = 30
"""Of a site's recorded sequence, on each side."""
MAX_FEATURES = 1_000
UNNAMED_SITE = "site"

Name = Annotated[str, Field(min_length=1, max_length=1_000)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Place(Record):
    """`position` is 1-based."""

    chrom: Name
    position: int = Field(ge=1, lt=2**40)
    strand: Literal["+", "-"] | None = None

    def __str__(self) -> str:
        return f"{self.chrom}:{self.position}"


class SiteRecord(Record):
    """`sequence` runs 5' to 3' with the site in its middle, and N past the ends of the contig."""

    name: Name
    standard: Place | None = None
    genome: Place | None = None
    sequence: str | None = Field(None, pattern=f"^[ACGTN]{{{FLANK_BASES}}}T[ACGTN]{{{FLANK_BASES}}}$")
    features: list[Name] = Field(min_length=1, max_length=MAX_FEATURES)
    members: list[MemberType] = Field(min_length=1, max_length=10)
    validation: dict[str, float]


class PsiMetadata(Record):
    """A model from feature tables knows no feature set, chemistry, basecaller, aligner or sequence."""

    classifier: ClassifierName
    feature_set: FeatureSet | None = None
    chemistry: Name | None = None
    basecaller: Name | None = None
    aligner: Name | None = None
    sites: list[SiteRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _sites_agree(self) -> Self:
        if len({site.name for site in self.sites}) < len(self.sites):
            raise ValueError("two sites share a name")
        if any((site.sequence is None) != (self.feature_set is None) for site in self.sites):
            raise ValueError("a site's sequence does not fit the feature set")
        return self


def read_psi_metadata(file: InputFile) -> PsiMetadata:
    return read_metadata(file, PSI_TRAIN.name, PsiMetadata)
