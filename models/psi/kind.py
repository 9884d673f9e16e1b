"""The declarations of `psi-train` and `psi-quantify`."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from models.analysis import Kind, OutputFile, Role, Stage
from models.formats.detect import ALIGNMENTS, TABLES
from models.formats.modification_declarations import BED_FILES, BedRModHeader
from models.formats.roles import REFERENCE, STAGES_BY_POSITION
from models.psi import tables
from models.signal.declaration import SIGNAL_HELP, SIGNAL_OR_EVENTALIGN, SIGNAL_STAGES, SignalParameters

FeatureSet = Literal["full", "signal", "paper35", "paper60"]
ClassifierName = Literal["ensemble", "gbc", "rf", "svm", "lr", "knn"]
Positions = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]

CITATION = (
    "Makhamreh A, Tavakoli S, et al. (2022). Messenger-RNA modification standards and machine "
    "learning models facilitate absolute site-specific pseudouridine quantification. bioRxiv "
    "10.1101/2022.05.06.490948."
)

MODEL_FILE = OutputFile("model.safetensors", "The model of every site, for psi-quantify.")
STANDARD_FEATURES = {
    role: OutputFile(f"{role}_features.parquet", f"The features taken from the {role} standard's reads.")
    for role in ("modified", "unmodified")
}
TAGGED_READS = OutputFile("reads.bam", "The scored reads, with their ψ probabilities in MM and ML tags.")
TAGGED_READS_INDEX = OutputFile("reads.bam.csi", "The index of reads.bam.")


class ReadParameters(SignalParameters):
    min_mapping_quality: int = Field(
        0, ge=0, le=255, description="Leave out reads mapped less surely. The paper uses 50."
    )


class TrainParameters(ReadParameters):
    site: Positions = Field(
        [], max_length=10_000, description="The modified U of the standards, as CONTIG:POSITION (1-based)."
    )
    feature_set: FeatureSet = Field(
        "full",
        description="The features taken from reads: full (current and basecalls), signal (current alone), "
        "or the 35 or 60 of Makhamreh et al. 2022. A feature table is used as it is.",
    )
    classifier: ClassifierName = Field(
        "ensemble",
        description="ensemble is epipore's model. The others are the paper's: gradient boosting, random "
        "forest, support vector machine, logistic regression and nearest neighbours.",
    )
    compare: bool = Field(False, description="Validate the other five classifiers beside the chosen one.")


class QuantifyParameters(BedRModHeader, ReadParameters):
    site: Positions = Field(
        [],
        max_length=10_000,
        description="Where to measure, as CONTIG:POSITION (1-based). By default, at the positions that the "
        "model records, or else wherever the reference has a site's sequence context.",
    )
    estimator: Literal["mixture", "recorrected", "count"] = Field(
        "mixture",
        description="mixture is epipore's. count is the paper's share of complete reads called ψ, and "
        "recorrected its correction by the standards' error rates; both are biased.",
    )
    target_width: float = Field(
        0.1, gt=0, lt=1, description="The width of interval that reads_needed is worked out for."
    )
    baseline_condition: str | None = Field(
        None, description="The condition that the others are compared with; by default the sheet's first."
    )


def _read_roles(prefix: str, sample: str, reads: str) -> tuple[Role, ...]:
    """A sample is alignments with signal, or a table of features."""
    table_help = f"In place of the two above, a table of {reads}: read_id and numeric features."
    return tuple(
        Role(f"{prefix}{column}", formats, help, required=False, many=True, sample=sample, column=column)
        for column, formats, help in (
            ("alignments", ALIGNMENTS, f"Alignments of {reads}."),
            ("signal", SIGNAL_OR_EVENTALIGN, SIGNAL_HELP),
            ("features", TABLES, table_help),
        )
    )


LOCATE = Stage("locate sites", "models.psi.locate:locate_in_samples")
LOCATE_IN_STANDARDS = replace(LOCATE, run="models.psi.locate:locate_in_standards")
READ_STAGE = "read"
QUANTIFY = Stage("quantify", "models.psi.quantify:quantify")
CURRENTS_FILE = "currents.json"
FIT_FOLDS = Stage("fit folds", "models.psi.folds:fit", plan="models.psi.folds:plan")
TRAIN = Stage("train", "models.psi.train:train_site", plan="models.psi.train:plan")

PSI_TRAIN = Kind(
    name="psi-train",
    help="Learn to tell ψ from U at given sites, from a modified and an unmodified standard.",
    roles=(
        *_read_roles("modified_", "modified", "reads with ψ at every site"),
        *_read_roles("unmodified_", "unmodified", "reads with U at every site"),
        replace(REFERENCE, required=False),
        Role(
            "sites",
            TABLES,
            "In place of the parameter site, a row per site: construct, construct_position, and optionally "
            "site (a name), chrom and position (on the genome), and unmodified_construct and "
            "unmodified_position (where the unmodified standard is another construct).",
            required=False,
        ),
    ),
    parameters=TrainParameters,
    tables=(tables.VALIDATION, tables.ROC, tables.IMPORTANCE, tables.TITRATION),
    files=(MODEL_FILE, *STANDARD_FEATURES.values()),
    stages=(
        *STAGES_BY_POSITION,
        *SIGNAL_STAGES,
        LOCATE_IN_STANDARDS,
        Stage(READ_STAGE, "models.psi.collect:collect", plan="models.psi.shards:plan", gpu=True),
        FIT_FOLDS,
        TRAIN,
        Stage("save", "models.psi.train:save"),
    ),
    check="models.psi.check:check_training",
    example="models.simulate.psi:train_example",
    figures="models.psi.figures:TRAIN_FIGURES",
    methods="For each site, a classifier ({classifier}) was trained to tell reads of a fully "
    "pseudouridylated standard from those of an unmodified one. It was validated and calibrated by "
    "five-fold cross-validation. Features came from a table, or from the current and basecalls "
    "around the site (set: {feature_set}).",
    citation=CITATION,
)

PSI_QUANTIFY = Kind(
    name="psi-quantify",
    help="Measure ψ occupancy at a model's sites, and give each read's probability.",
    roles=(
        Role("model", ("model",), "A model from psi-train."),
        *_read_roles("", "sample", "the sample's reads"),
        *_read_roles("control_", "control", "unmodified reads, such as in-vitro transcripts"),
        replace(REFERENCE, required=False),
    ),
    parameters=QuantifyParameters,
    tables=(tables.OCCUPANCY, tables.READS, tables.DIFFERENCES),
    files=(*BED_FILES, TAGGED_READS, TAGGED_READS_INDEX),
    stages=(
        *STAGES_BY_POSITION,
        *SIGNAL_STAGES,
        LOCATE,
        Stage(READ_STAGE, "models.psi.score:score", plan="models.psi.shards:plan", gpu=True),
        QUANTIFY,
        Stage("tag reads", "models.psi.tag:join_tagged_reads"),
    ),
    check="models.psi.check:check_quantification",
    example="models.simulate.psi:quantify_example",
    figures="models.psi.figures:QUANTIFY_FIGURES",
    methods="Reads over each site were scored by a classifier trained on standards of the same sequence. "
    "Pseudouridine occupancy was estimated from the scores (estimator: {estimator}) and, where an "
    "unmodified control covered the site, corrected for the control's apparent occupancy. Samples "
    "whose features fitted no mixture of the standards were given no estimate.",
    citation=CITATION,
)
