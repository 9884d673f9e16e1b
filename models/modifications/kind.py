"""The declaration of `modifications`."""

from pydantic import Field

from models.analysis import (
    CHROM,
    CONDITION,
    POSITION,
    SAMPLE,
    STRAND,
    Column,
    Kind,
    Parameters,
    Role,
    Stage,
    Table,
)
from models.formats.detect import ALIGNMENTS
from models.formats.modification_declarations import BED_FILES, BedRModHeader
from models.formats.roles import REFERENCE, STAGES_BEFORE_PASS, pass_stages
from models.sites.declarations import ANNOTATION, ANNOTATION_COLUMNS, EXCLUDE, SITE_STAGES
from models.stats.columns import OCCUPANCY_COLUMNS, OCCUPANCY_DIFFERENCE_COLUMNS


class ModificationParameters(BedRModHeader, Parameters):
    min_depth: int = Field(5, ge=1, description="List sites with at least this many usable reads.")
    min_mapping_quality: int = Field(0, ge=0, le=255, description="Leave out reads mapped less surely.")
    min_occupancy: float = Field(
        0.05, ge=0, lt=1, description="Call a site when its whole 95% interval lies above this."
    )
    baseline_condition: str | None = Field(
        None, description="The condition that the others are compared with; by default the sheet's first."
    )


MODIFICATION = Column("modification", "text", "psi, m6A, m5C, inosine, Am, Cm, Gm or Um.")

OCCUPANCY = Table(
    "occupancy",
    "A row per sample, site and modification that the basecaller looked for.",
    (
        SAMPLE,
        CONDITION,
        CHROM,
        POSITION,
        STRAND,
        MODIFICATION,
        Column("reads", "integer", "The reads that the estimate rests on: those with a call, and miscalled."),
        *OCCUPANCY_COLUMNS,
        Column("called", "boolean", "Whether low is above min_occupancy and no filter applies."),
        Column(
            "filter", "text", "An exclude list that holds the site, miscalls_only or control_is_modified."
        ),
        Column("modified_reads", "integer", "Reads whose call gives the modification more than even odds."),
        Column("other_modification_reads", "integer", "Reads whose call gives them to another one."),
        Column("miscalled_reads", "integer", "Reads that show C at a ψ site, or G at an inosine site."),
        Column("other_base_reads", "integer", "Reads that show any other base. They are left out."),
        Column("deleted_reads", "integer", "Reads with a deletion. They are left out."),
        Column("no_call_reads", "integer", "Reads with the right base and no call. They are left out."),
        *ANNOTATION_COLUMNS,
    ),
)

DIFFERENCES = Table(
    "differences",
    "Each condition against the baseline, at the sites that are called in any sample.",
    (CHROM, POSITION, STRAND, MODIFICATION, *OCCUPANCY_DIFFERENCE_COLUMNS),
)

COUNT = Stage("count", "models.modifications.count:sum_counts", plan="models.modifications.count:plan")
BACKGROUND = Stage("background", "models.modifications.stages:learn_backgrounds")
ESTIMATE = Stage(
    "estimate", "models.modifications.stages:estimate", plan="models.modifications.stages:plan_estimate"
)

MODIFICATIONS = Kind(
    name="modifications",
    help="Measure the occupancy of ψ, m6A, m5C and inosine from Dorado's modification calls.",
    roles=(
        Role("alignments", ALIGNMENTS, "Aligned reads with MM and ML tags.", many=True, sample="sample"),
        REFERENCE,
        Role(
            "control",
            ALIGNMENTS,
            "Unmodified reads, such as in-vitro transcripts, called by the same models.",
            required=False,
            many=True,
            sample="control",
            column="alignments",
        ),
        EXCLUDE,
        ANNOTATION,
    ),
    parameters=ModificationParameters,
    tables=(OCCUPANCY, DIFFERENCES),
    files=BED_FILES,
    stages=(
        *STAGES_BEFORE_PASS,
        *SITE_STAGES,
        *pass_stages("models.modifications.count:count_reads"),
        COUNT,
        BACKGROUND,
        ESTIMATE,
        Stage("merge", "models.modifications.stages:merge"),
    ),
    check="models.modifications.check:check",
    example="models.simulate.modifications:example",
    figures="models.modifications.figures:FIGURES",
    methods="The basecaller's modification probabilities were taken as likelihood ratios, and the occupancy "
    "of each site with {min_depth} reads or more was estimated by maximum likelihood, with a 95% "
    "interval. Excess U-to-C and A-to-G miscalls counted as pseudouridine and inosine. Where an "
    "unmodified control covered a site, its background was subtracted. Sites were called when their "
    "interval lay above {min_occupancy}.",
)
