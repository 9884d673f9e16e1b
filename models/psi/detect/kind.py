"""The declaration of `psi-detect`."""

from typing import Literal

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
from models.formats.roles import REFERENCE, STAGES_BEFORE_PASS, pass_stages
from models.psi.kind import CITATION
from models.sites.declarations import ANNOTATION, ANNOTATION_COLUMNS, EXCLUDE, SITE_STAGES


class DetectParameters(Parameters):
    method: Literal["beta_binomial", "psinanopore"] = Field(
        "beta_binomial",
        description="beta_binomial is epipore's test. psinanopore is that of Tavakoli et al. 2023, which "
        "calls at p < 0.001 where the control has 10 reads and under 10% C.",
    )
    min_depth: int = Field(2, ge=1, description="List sites with at least this many reads of U or C.")
    min_called_depth: int = Field(10, ge=1, description="Call only sites with at least this many.")
    min_base_quality: int = Field(0, ge=0, le=93, description="Leave out worse bases. PsiNanopore uses 13.")
    min_mapping_quality: int = Field(
        0, ge=0, le=255, description="Leave out reads mapped less surely. PsiNanopore uses 20."
    )
    max_fdr: float = Field(0.05, gt=0, lt=1, description="Call sites up to this false discovery rate.")
    min_excess: float = Field(0.1, ge=0, lt=1, description="Call sites from this excess of C on.")


SITES = Table(
    "sites",
    "A row per sample and reference U that is deep enough to call, or else has a read that shows C.",
    (
        SAMPLE,
        CONDITION,
        CHROM,
        POSITION,
        STRAND,
        Column("context", "text", "The reference 5-mer around the site, on the RNA's strand."),
        Column("depth", "integer", "Reads of the site's strand that show U or C."),
        *(
            Column(f"{base.lower()}_reads", "integer", f"Reads that show {base}, on the RNA's strand.")
            for base in "ACGU"
        ),
        Column("mismatch", "real", "C / (C + U). It marks a site, and is no measure of its occupancy."),
        Column("expected", "real", "The mismatch of unmodified RNA, from the control and the 5-mer."),
        Column("excess", "real", "The effect size: mismatch minus expected."),
        Column("p_value", "real", "The chance of so many C in unmodified RNA."),
        Column("fdr", "real", "Benjamini-Hochberg rate among the calls; 1 where a site cannot be called."),
        Column("called", "boolean", "Whether the site passes every threshold and exclude list."),
        Column("filter", "text", "The exclude list that holds the site."),
        Column("control_depth", "integer", "The control's reads of U or C."),
        Column("control_mismatch", "real", "The control's C / (C + U)."),
        *ANNOTATION_COLUMNS,
    ),
)

COUNT = Stage("count", "models.psi.detect.stages:sum_counts", plan="models.psi.detect.stages:plan_count")

PSI_DETECT = Kind(
    name="psi-detect",
    help="Find candidate ψ sites, where reads show C for U more often than unmodified RNA does.",
    roles=(
        Role("alignments", ALIGNMENTS, "Aligned direct RNA reads.", many=True, sample="sample"),
        REFERENCE,
        Role(
            "control",
            ALIGNMENTS,
            "Aligned reads without ψ: in-vitro transcripts or a knock-out.",
            required=False,
            many=True,
            sample="control",
            column="alignments",
        ),
        EXCLUDE,
        ANNOTATION,
    ),
    parameters=DetectParameters,
    tables=(SITES,),
    stages=(
        *STAGES_BEFORE_PASS,
        *SITE_STAGES,
        *pass_stages("models.psi.detect.stages:count_reads"),
        COUNT,
        Stage("test", "models.psi.detect.stages:test"),
    ),
    check="models.psi.detect.check:check",
    example="models.simulate.psi:detect_example",
    figures="models.psi.detect.figures:FIGURES",
    methods="At each reference U, the share of C among reads that showed C or U was tested, strand by "
    "strand, against the rate of its 5-mer and of the unmodified control, if any (test: {method}). "
    "Sites needed {min_called_depth} reads to be called.",
    citation=CITATION,
)
