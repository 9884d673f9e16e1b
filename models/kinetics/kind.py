"""The declarations of `kinetics` and `kinetics-compare`."""

from typing import Literal

from pydantic import Field

from models.analysis import Column, Kind, Parameters, Role, Stage, Table
from models.citations import NANO_ID
from models.formats.detect import TABLES

PULSED, CONTROL = "sample", "control"


class PulseParameters(Parameters):
    pulse_minutes: float | None = Field(
        None, gt=0, le=1e6, description="Length of the labelling pulse. Needed unless the sheet gives it."
    )
    cell_cycle_minutes: float = Field(
        1440, ge=0, description="The cells' doubling time, or 0 for cells that do not divide."
    )
    training_purity: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The share of new molecules in the classifier's labelled training runs. "
        "By default it is estimated from the probabilities.",
    )


class KineticsParameters(PulseParameters):
    method: Literal["mixture", "paper"] = Field(
        "mixture", description="The mixture likelihood with a fitted prior, or nano-ID's count of hard calls."
    )
    min_reads: int = Field(1, ge=1, description="Reads that an isoform or gene needs for a row.")


class CompareParameters(PulseParameters):
    baseline_condition: str | None = Field(
        None, description="The condition that the others are compared with. By default, the first."
    )
    steady_state: bool = Field(
        False,
        description="Every condition was in place long before the pulse, as a knock-out is. "
        "By default a condition starts with the pulse, as a heat shock does.",
    )
    spike_in: str | None = Field(
        None,
        max_length=200,
        description="The prefix of the spike-ins' ids, which then set the scale between samples.",
    )
    min_reads: int = Field(10, ge=1, description="Mean reads per sample that an isoform or gene needs.")
    fdr: float = Field(0.05, gt=0, lt=1, description="The false discovery rate of the calls.")
    min_fold_change: float = Field(1.25, ge=1, description="The smallest change that is called.")


ROLES = (
    Role("labels", TABLES, "The reads table of `label`: read_id, probability.", many=True, sample=PULSED),
    Role(
        "assignments",
        TABLES,
        "The reads table of `isoforms`: read_id, isoform_id, gene_id, assignment.",
        many=True,
        sample=PULSED,
    ),
    Role(
        "control_labels",
        TABLES,
        "The reads table of `label` for the experiment's unlabelled control.",
        required=False,
        many=True,
        sample=CONTROL,
        column="labels",
    ),
    Role(
        "tails",
        TABLES,
        "The reads table of `polya`: read_id, tail_length.",
        required=False,
        many=True,
        sample=PULSED,
    ),
)

_COUNTING_STAGES = (
    Stage("reads", "models.kinetics.partition:partition_file", "models.kinetics.partition:plan_files"),
    Stage("design", "models.kinetics.design:settle_design"),
    Stage("join", "models.kinetics.join:join_partition", "models.kinetics.join:plan_partitions"),
)

_FEATURE = (
    Column("unit", "text", "isoform or gene."),
    Column("feature_id", "text", "The isoform's or the gene's id."),
    Column("gene_id", "text", "The gene."),
)
_CONDITIONS = (
    Column("baseline", "text", "The baseline condition."),
    Column("condition", "text", "The condition compared with it."),
)


def _test_columns(prefix: str, change: str) -> tuple[Column, ...]:
    return (
        Column(f"{prefix}_log2_fold_change", "real", change),
        Column(f"{prefix}_low", "real", "Lower end of that change's 95% interval."),
        Column(f"{prefix}_high", "real", "Upper end of that change's 95% interval."),
        Column(f"{prefix}_p_value", "real", "Two-sided, with replicates as the unit."),
        Column(f"{prefix}_fdr", "real", "Benjamini-Hochberg rate within the comparison and unit."),
        Column(f"{prefix}_called", "boolean", "The change passes fdr and min_fold_change."),
    )


RATES = Table(
    "rates",
    "A row per isoform and per gene, for each sample and for each condition's replicates together.",
    (
        Column("sample", "text", "The sample; empty where replicates are pooled."),
        Column("condition", "text", "The condition in the sheet."),
        Column("pooled", "boolean", "The row rests on all samples of its condition."),
        *_FEATURE,
        Column("reads", "integer", "Reads, with the share of those that fit several isoforms."),
        Column("abundance", "real", "Reads per million assigned reads."),
        Column("new_fraction", "real", "The fraction of molecules made during the pulse."),
        Column("half_life", "real", "Minutes, net of dilution by growth."),
        Column("low", "real", "Lower end of the half-life's 95% interval."),
        Column("high", "real", "Upper end of the half-life's 95% interval."),
        Column("degradation_rate", "real", "Per minute: ln 2 / half_life."),
        Column("synthesis_rate", "real", "Reads per million, per minute."),
        Column("synthesis_low", "real", "Lower end of the synthesis rate's 95% interval."),
        Column("synthesis_high", "real", "Upper end of the synthesis rate's 95% interval."),
        Column("tail_length", "real", "Geometric mean of the reads' poly(A) tails, in nucleotides."),
    ),
)

DIFFERENCES = Table(
    "differences",
    "Changes in synthesis and in stability from the baseline, per isoform and per gene.",
    (
        *_CONDITIONS,
        *_FEATURE,
        Column("reads", "integer", "Reads in both conditions."),
        Column("baseline_half_life", "real", "Minutes; empty where no decay is seen."),
        Column("half_life", "real", "Minutes, in the condition; empty where no decay is seen."),
        *_test_columns("synthesis", "Of the synthesis rate."),
        *_test_columns(
            "stability", "Of the old RNA that survives the pulse; with steady_state, of the turnover time."
        ),
        Column("tail_log2_fold_change", "real", "Of the poly(A) tail's length."),
    ),
)

DEPARTURES = Table(
    "departures",
    "Whether an isoform changes otherwise than the rest of its gene.",
    (
        *_CONDITIONS,
        Column("isoform_id", "text", "The isoform."),
        Column("gene_id", "text", "Its gene."),
        *_test_columns("synthesis", "The isoform's change in synthesis, less that of the gene's others."),
        *_test_columns("stability", "The isoform's change in stability, less that of the gene's others."),
    ),
)

TAIL_CORRELATIONS = Table(
    "tail_correlations",
    "Poly(A) tail length against half-life, within each condition and for the changes between them.",
    (
        Column("baseline", "text", "Where changes are correlated, the baseline condition."),
        Column("condition", "text", "The condition."),
        _FEATURE[0],
        Column("features", "integer", "Isoforms or genes with both values."),
        Column("spearman", "real", "Their rank correlation."),
        Column("p_value", "real", "Two-sided."),
    ),
)

KINETICS = Kind(
    name="kinetics",
    help="Half-life, degradation and synthesis of each isoform and gene, from labelled and assigned reads.",
    roles=ROLES,
    parameters=KineticsParameters,
    tables=(RATES,),
    stages=(
        *_COUNTING_STAGES,
        Stage("samples", "models.kinetics.fit:fit_sample", "models.kinetics.fit:plan_samples"),
        Stage("rates", "models.kinetics.rates:write_rates", "models.kinetics.rates:plan_conditions"),
        Stage("summary", "models.kinetics.rates:summarise"),
    ),
    check="models.kinetics.check:check_kinetics",
    example="models.simulate.kinetics:kinetics_example",
    figures="models.kinetics.figures:RATE_FIGURES",
    methods="Half-lives were estimated with epipore's method {method}, assuming first-order kinetics at "
    "steady state and a doubling time of {cell_cycle_minutes} minutes (0 for none). Reads that fit several "
    "isoforms were shared by expectation-maximisation. (The method mixture calibrates the reads' "
    "probabilities, against any unlabelled control, and reports the median and 95% interval of each "
    "half-life's posterior, from the mixture likelihood and a log-normal prior fitted across RNAs. The "
    "method paper counts the reads called labelled.)",
    citation=NANO_ID,
)

KINETICS_COMPARE = Kind(
    name="kinetics-compare",
    help="Changes in synthesis and stability between conditions, with replicates as the unit.",
    roles=ROLES,
    parameters=CompareParameters,
    tables=(DIFFERENCES, DEPARTURES, TAIL_CORRELATIONS),
    stages=(
        *_COUNTING_STAGES,
        Stage("samples", "models.kinetics.fit:fit_sample", "models.kinetics.fit:plan_samples"),
        Stage("compare", "models.kinetics.compare:compare_conditions"),
    ),
    check="models.kinetics.check:check_compare",
    example="models.simulate.kinetics:compare_example",
    figures="models.kinetics.figures:COMPARE_FIGURES",
    methods="Amounts of new and old RNA were estimated with epipore by a mixture likelihood, for isoforms "
    "and genes with at least {min_reads} reads per sample. Stability was measured by the old RNA that "
    "survived the pulse or, for conditions at steady state (here: {steady_state}), by the new fraction. "
    "Conditions were compared by a moderated t test with replicates as the unit. A call needed a false "
    "discovery rate of at most {fdr} and a fold change of at least {min_fold_change}.",
    citation=NANO_ID,
)
