"""The declaration of the `editing` kind."""

from typing import Literal

from pydantic import Field

from models.analysis import (
    CHROM,
    CONDITION,
    POSITION,
    READ_ID,
    SAMPLE,
    STRAND,
    Column,
    Kind,
    Role,
    Stage,
    Table,
)
from models.editing.cnn_declarations import CNN_ROLES, CNN_STAGES
from models.editing.workflow_declarations import MOTIF_STAGE, WORKFLOW_FILES, WORKFLOW_ROLES, WORKFLOW_STAGES
from models.formats.roles import ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BEFORE_PASS, pass_stages
from models.signal.declaration import SignalParameters
from models.sites.declarations import ANNOTATION, ANNOTATION_COLUMNS, EXCLUDE, SITE_STAGES


class EditingParameters(SignalParameters):
    method: Literal["mixture", "iforest", "iforest_plus", "cnn"] = Field(
        "mixture", description="mixture is epipore's method; the others are those of Fonzino et al. 2024."
    )
    min_depth: int = Field(10, ge=1, description="List sites with at least this many reads on their strand.")
    min_mapping_quality: int = Field(0, ge=0, le=255, description="Leave out reads mapped less surely.")
    max_fdr: float = Field(
        0.05, gt=0, le=0.5, description="The share of false calls that mixture may expect in a sample."
    )
    min_level: float = Field(0.01, ge=0, lt=1, description="Call only sites edited above this level.")
    reads: Literal["called", "candidates", "all", "none"] = Field(
        "called",
        description="The sites whose reads fill the table reads: those called, those with a U call, "
        "all that are listed, or none.",
    )
    baseline_condition: str | None = Field(
        None, description="The condition that the others are compared with; by default the sheet's first."
    )


SITES = Table(
    "sites",
    "Every reference C with enough reads, edited or not: a row per sample and site.",
    (
        SAMPLE,
        CONDITION,
        CHROM,
        POSITION,
        STRAND,
        Column("context", "text", "The reference 5-mer around the site, on the RNA's strand."),
        Column("depth", "integer", "Reads of the site's strand with a base there."),
        Column("u_reads", "integer", "Reads that the alignment shows as U."),
        Column("level", "real", "The estimated fraction of molecules that carry U."),
        Column("low", "real", "Lower end of the level's 95% interval."),
        Column("high", "real", "Upper end of the level's 95% interval."),
        Column("effective_reads", "real", "The error-free reads that would give as narrow an interval."),
        Column("probability", "real", "The probability that the site is edited (mixture only)."),
        Column("called", "boolean", "Whether the site is edited and passes every filter."),
        Column("filter", "text", "Why the site cannot be called: an exclude list, or edited_in_control."),
        Column("control_status", "text", "edited, unedited or no_coverage in the control."),
        Column("control_depth", "integer", "The control's depth."),
        Column("control_level", "real", "The control's level."),
        Column("replicates_covered", "integer", "Samples of this condition that list the site."),
        Column("replicates_called", "integer", "Samples of this condition in which the site is called."),
        *ANNOTATION_COLUMNS,
        Column("motif_log_ratio", "real", "Log likelihood ratio of the motif against its background."),
        Column("motif_p_value", "real", "The share of background sequences with at least that ratio."),
        Column("motif_chi2_p_value", "real", "The paper's χ² p-value of the motif."),
    ),
)

READS = Table(
    "reads",
    "A row per read over a called site; the parameter reads chooses other sites.",
    (
        SAMPLE,
        READ_ID,
        CHROM,
        POSITION,
        STRAND,
        Column("base", "text", "What the alignment shows at the site: A, C, G, U, N or deletion."),
        Column(
            "probability", "real", "The probability that this molecule carries U, given the site's level."
        ),
    ),
)

DIFFERENCES = Table(
    "differences",
    "Each condition against the baseline, at the sites that are called in any sample.",
    (
        CHROM,
        POSITION,
        STRAND,
        Column("baseline", "text", "The baseline condition."),
        Column("condition", "text", "The condition compared with it."),
        Column("baseline_level", "real", "The level over the baseline's replicates."),
        Column("level", "real", "The level over the condition's replicates."),
        Column("difference", "real", "level minus baseline_level."),
        Column("low", "real", "Lower end of the difference's 95% interval."),
        Column("high", "real", "Upper end of the difference's 95% interval."),
        Column("p_value", "real", "Two-sided, with replicates as the unit."),
        Column("fdr", "real", "Benjamini-Hochberg false discovery rate within the comparison."),
        *ANNOTATION_COLUMNS,
    ),
)

EDITING = Kind(
    name="editing",
    help="Find C-to-U editing sites in direct RNA reads and measure their levels.",
    roles=(
        Role(
            "alignments", ALIGNMENTS_OR_RUN, "Aligned reads with base qualities.", many=True, sample="sample"
        ),
        REFERENCE,
        Role(
            "control",
            ALIGNMENTS_OR_RUN,
            "Aligned reads without editing: a knock-out or in-vitro transcripts.",
            required=False,
            many=True,
            sample="control",
            column="alignments",
        ),
        EXCLUDE,
        ANNOTATION,
        *WORKFLOW_ROLES,
        *CNN_ROLES,
    ),
    parameters=EditingParameters,
    tables=(SITES, READS, DIFFERENCES),
    files=WORKFLOW_FILES,
    stages=(
        *STAGES_BEFORE_PASS,
        *SITE_STAGES,
        *WORKFLOW_STAGES,
        *CNN_STAGES,
        Stage("learn", "models.editing.stages:learn", "models.editing.stages:plan_learning"),
        *pass_stages("models.editing.stages:count_reads"),
        Stage("count", "models.editing.stages:sum_counts", "models.editing.stages:plan_sites"),
        Stage("calibrate", "models.editing.stages:calibrate", "models.editing.stages:plan_pools"),
        MOTIF_STAGE,
        Stage("call", "models.editing.calling:call", "models.editing.calling:plan_calls"),
        Stage("report", "models.editing.report:report"),
    ),
    check="models.editing.check:check",
    example="models.simulate.editing:example",
    figures="models.editing.figures:FIGURES",
    methods="C-to-U editing was assessed at each reference C with at least {min_depth} primary alignments "
    "of mapping quality {min_mapping_quality} or more on its strand, by epipore's method {method}. "
    "(The method mixture realigns each read to both alleles, scores U calls with a model trained on "
    "the sample's own calls, tests each site against the errors expected of its context at a false "
    "discovery rate of {max_fdr}, and estimates the level by a mixture likelihood. The methods "
    "iforest, iforest_plus and cnn count the U calls that the models of Fonzino et al. judge real.) "
    "A call needed two U reads and a level above {min_level}, and had to be absent from any control "
    "and exclusion list.",
    citation="Fonzino A, et al. (2024). Unraveling C-to-U RNA editing events from direct RNA sequencing. "
    "RNA Biology 21(1).",
)
