"""What a kind declares to write its sites as bedRMod and bedMethyl, and the modifications' names."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from models.analysis import OutputFile


@dataclass(frozen=True)
class Modification:
    """`code` and `chebi` name it in an MM tag, and `modomics` in bedRMod. Bases are spelled as in a BAM.

    `miscall` is the base that basecallers often write in its place.
    """

    name: str
    base: str
    code: str
    chebi: int
    modomics: str
    miscall: str | None = None


PSI = Modification("psi", "T", "17802", 17802, "Y", miscall="C")
MODIFICATIONS = (
    PSI,
    Modification("m6A", "A", "a", 28871, "m6A"),
    Modification("m5C", "C", "m", 27551, "m5C"),
    Modification("inosine", "A", "17596", 17596, "I", miscall="G"),
    Modification("Am", "A", "69426", 69426, "Am"),
    Modification("Cm", "C", "19228", 19228, "Cm"),
    Modification("Gm", "G", "19229", 19229, "Gm"),
    Modification("Um", "T", "19227", 19227, "Um"),
)

BEDRMOD = OutputFile("sites.bedrmod", "One sample's measured sites as bedRMod v2, with their occupancy.")
BEDMETHYL = OutputFile("sites.bedmethyl", "One sample's counts of hard calls, as bedMethyl.")
BED_ARCHIVE = OutputFile("sites.zip", "With several samples, the two files above for each of them.")
BED_FILES = (BEDRMOD, BEDMETHYL, BED_ARCHIVE)

_ONE_LINE = r"^[ -~]{1,200}$"


class BedRModHeader(BaseModel):
    organism: int = Field(32644, ge=1, description="NCBI taxon id for bedRMod; 32644 means unidentified.")
    assembly: str | None = Field(
        None, pattern=_ONE_LINE, description="The assembly for bedRMod; by default the reference's name."
    )
    annotation_source: str = Field("none", pattern=_ONE_LINE, description="For bedRMod, such as Ensembl.")
    annotation_version: str = Field("none", pattern=_ONE_LINE, description="For bedRMod, such as 110.")
