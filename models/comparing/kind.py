"""The declaration of `compare`."""

from dataclasses import replace

from pydantic import Field

from models.analysis import CHROM, POSITION, STRAND, Column, Kind, Parameters, Role, Stage, Table
from models.errors import InputError
from models.formats.detect import TABLES
from models.request import Request
from models.stats.columns import OCCUPANCY_DIFFERENCE_COLUMNS
from models.stats.conditions import check_baseline


class CompareParameters(Parameters):
    baseline_condition: str | None = Field(
        None, description="The condition that the others are compared with. By default, the first."
    )


def _as_level(column: Column) -> Column:
    return replace(
        column, name=column.name.replace("occupancy", "level"), help=column.help.replace("occupancy", "level")
    )


DIFFERENCES = Table(
    "differences",
    "Each condition against the baseline. Where the tables have `called`, at the sites that a sample calls.",
    (
        CHROM,
        POSITION,
        STRAND,
        Column("site", "text", "The site's name, from psi-quantify."),
        Column("modification", "text", "The modification, from `modifications`."),
        *map(_as_level, OCCUPANCY_DIFFERENCE_COLUMNS),
    ),
)

COMPARE = Kind(
    name="compare",
    help="Test editing levels or occupancies between conditions, from each sample's own result.",
    roles=(
        Role(
            "sites",
            TABLES,
            "A sample's `sites` table of editing, or its `occupancy` table of psi-quantify or modifications.",
            sample="sample",
        ),
    ),
    parameters=CompareParameters,
    tables=(DIFFERENCES,),
    stages=(Stage("compare", "models.comparing.stage:compare"),),
    check="models.comparing.kind:check",
    example="models.simulate.comparing:example",
    figures="models.comparing.figures:FIGURES",
    methods="Each condition's levels were compared with the baseline's, with replicates as the unit and each "
    "weighted by its effective reads. P values were adjusted by the Benjamini-Hochberg method.",
)


def check(request: Request[CompareParameters]) -> None:
    check_baseline(request.samples, request.params.baseline_condition)
    if lacking := [sample.name for sample in request.samples if not sample.condition]:
        raise InputError(f"The sample {lacking[0]} has no condition; give a sample sheet with one for each.")
    if len({sample.condition for sample in request.samples}) < 2:
        raise InputError("All samples have the same condition; add those of a second one.")
