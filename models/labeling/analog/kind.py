"""The declaration of `analog`."""

from dataclasses import replace

from pydantic import Field

from models.analysis import SAMPLE, Column, Kind, Role, Stage, Table
from models.citations import NANO_ID
from models.formats.roles import REFERENCE, STAGES_BY_READ
from models.labeling.kind import Base, read_roles
from models.signal.declaration import SIGNAL_STAGES, SignalParameters

COUNT_STAGE = "count"


class AnalogParameters(SignalParameters):
    base: Base = Field(
        "U", description="The base that the analog replaces. A sheet's column base overrides it by sample."
    )
    incorporation: float = Field(
        0.028, gt=0, le=1, description="The share of that base which the analog would replace in cells."
    )


_MISCALLS = (
    Column("sites", "integer", "Times that a read covers the base."),
    Column("miscall_rate", "real", "The share of those that is substituted or deleted."),
    Column("control_sites", "integer", "The same count in the unmodified reads."),
    Column("control_miscall_rate", "real", "The same share in the unmodified reads."),
)
_SHIFT = Column("shift_pa", "real", "Mean current, modified minus unmodified; empty without signal.")

ANALOGS = Table(
    "analogs",
    "A row per modified sample, against the pooled unmodified ones.",
    (
        SAMPLE,
        Column("base", "text", "The base that the analog replaces."),
        Column("reads", "integer", "Aligned reads."),
        Column("control_reads", "integer", "Aligned unmodified reads."),
        Column("median_length", "real", "Median reference bases that a read spans."),
        Column("control_median_length", "real", "The same of the unmodified reads."),
        *_MISCALLS,
        Column("low", "real", "Lower end of the miscall rate's 95% interval, with reads as the unit."),
        Column("high", "real", "Upper end of that interval."),
        Column("detectable", "real", "The paper's d × (1 - b): miscalled here and not in a control."),
        Column(
            "excess", "real", "(d - b) / (1 - b), which unlike the paper's figure is 0 without an effect."
        ),
    ),
)

KMERS = Table(
    "kmers",
    "A row per reference 5-mer, 5' to 3'. Miscalls are those of its central base.",
    (SAMPLE, Column("kmer", "text", "The 5-mer, with U."), *_MISCALLS, _SHIFT),
)

CURRENTS = Table(
    "currents",
    "Each read's mean current by central base, as a distance from the level table, averaged over reads.",
    (
        SAMPLE,
        Column("base", "text", "The central base."),
        Column("reads", "integer", "Modified reads with signal."),
        Column("residual_pa", "real", "The distance in the modified reads."),
        Column("control_residual_pa", "real", "The distance in the unmodified reads."),
        _SHIFT,
        Column("low", "real", "Lower end of the shift's 95% interval."),
        Column("high", "real", "Upper end of that interval."),
    ),
)

DETECTION = Table(
    "detection",
    "The chance that a labelled molecule shows the analog at least once. It is no classifier's accuracy.",
    (
        SAMPLE,
        Column("length", "integer", "The read's length in bases."),
        Column("probability", "real", "By the paper's formula, from detectable."),
        Column("excess_probability", "real", "The same from excess."),
    ),
)


def _roles(sample: str, reads: str) -> tuple[Role, Role]:
    alignments, signal = read_roles(f"{sample}_", sample, reads)
    return alignments, replace(signal, required=False)


ANALOG = Kind(
    name="analog",
    help="Measure how well a nucleoside analog shows in the reads of fully substituted transcripts.",
    roles=(
        *_roles("modified", "transcripts made with the analog"),
        *_roles("unmodified", "the same templates made without it"),
        REFERENCE,
    ),
    parameters=AnalogParameters,
    tables=(ANALOGS, KMERS, CURRENTS, DETECTION),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage(COUNT_STAGE, "models.labeling.analog.count:count", "models.signal.shards:plan_reads", gpu=True),
        Stage("compare", "models.labeling.analog.compare:compare"),
    ),
    check="models.labeling.analog.check:check_analog",
    example="models.simulate.labeling_examples:analog_example",
    figures="models.labeling.analog.figures:FIGURES",
    methods=(
        "Reads of fully substituted transcripts were compared with unmodified ones with epipore. The "
        "miscall rate is the share of substitutions and deletions at the replaced base. Where signal was "
        "given, each read's current was scaled on the 5-mers without that base. The probability of "
        "detection by read length assumes that the analog replaces {incorporation} of a base that makes "
        "up a quarter of the transcript."
    ),
    citation=NANO_ID,
)
