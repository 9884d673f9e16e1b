"""The declarations of `label-train` and `label`."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from models.analysis import Kind, OutputFile, Role, Stage
from models.citations import NANO_ID
from models.formats.detect import SIGNAL, TABLES
from models.formats.roles import ALIGNMENTS_COLUMN, ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BY_READ
from models.labeling import tables
from models.signal.declaration import RAW_SIGNAL_HELP, SIGNAL_COLUMN, SIGNAL_STAGES, SignalParameters

Base = Annotated[
    Literal["A", "C", "G", "U"],
    BeforeValidator(lambda given: given.upper().replace("T", "U") if isinstance(given, str) else given),
]

MEASURE_STAGE, SPLIT_STAGE, FIT_STAGE = "measure reads", "group reads", "train"
TAGS_STAGE, SCORE_STAGE, RECALIBRATE_STAGE, CALL_STAGE = "index tags", "score", "recalibrate", "call"

MODEL_FILE = OutputFile("model.safetensors", "The trained model, for label.")
COLOURED_READS = OutputFile(
    "labeled.bam",
    "The samples' scored reads, red where labelled (YC), with probability (ZP), isoform (ZI) and tail "
    "length (ZT).",
)
COLOURED_READS_INDEX = OutputFile("labeled.bam.csi", "The index of labeled.bam.")


class TrainParameters(SignalParameters):
    base: Base = Field("U", description="The base that the analog replaces.")
    classifier: Literal["sites", "paper"] = Field(
        "sites",
        description="sites is epipore's model, which pools evidence from each site of a read. paper is the "
        "eight-layer network of Maier et al. 2020 on their features, which needs move tables.",
    )
    epochs: int = Field(40, ge=1, le=1000, description="Passes over the training reads, at most.")
    folds: int = Field(5, ge=2, le=10, description="Parts that the genes are split into for validation.")
    max_reads: int = Field(
        100_000,
        ge=100,
        le=2_000_000,
        description="About as many reads of each class are drawn at random to learn from.",
    )
    min_mapping_quality: int = Field(20, ge=0, le=255, description="Leave out reads mapped less surely.")


class LabelParameters(SignalParameters):
    threshold: float = Field(0.5, gt=0, lt=1, description="A read above this probability is called labelled.")
    max_false_positive_rate: float = Field(
        0.05,
        gt=0,
        le=1,
        description="The threshold rises until it calls at most this share of the control's reads.",
    )


def read_roles(prefix: str, sample: str, reads: str, required: bool = True) -> tuple[Role, Role]:
    alignments, signal = (
        Role(f"{prefix}{column}", formats, help, required, many=True, sample=sample, column=column)
        for column, formats, help in (
            (ALIGNMENTS_COLUMN, ALIGNMENTS_OR_RUN, f"Alignments of {reads}."),
            (SIGNAL_COLUMN, SIGNAL, RAW_SIGNAL_HELP),
        )
    )
    return alignments, signal


LABEL_TRAIN = Kind(
    name="label-train",
    help="Learn to tell labelled molecules from unlabelled ones, from runs of each.",
    roles=(
        *read_roles("labeled_", "labeled", "a long labelling pulse, such as 24 h of 5EU"),
        *read_roles("unlabeled_", "unlabeled", "untreated cells"),
        *read_roles("control_", "control", "an untreated run that is only tested on", required=False),
        REFERENCE,
    ),
    parameters=TrainParameters,
    tables=(tables.VALIDATION, tables.CALIBRATION, tables.HELD_OUT),
    files=(MODEL_FILE,),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage(MEASURE_STAGE, "models.labeling.extract:extract", "models.labeling.extract:plan", gpu=True),
        Stage(SPLIT_STAGE, "models.labeling.design:gather"),
        Stage(FIT_STAGE, "models.labeling.train:train", "models.labeling.train:plan", gpu=True),
        Stage("validate", "models.labeling.validation:validate"),
    ),
    check="models.labeling.check:check_training",
    example="models.simulate.labeling_examples:train_example",
    figures="models.labeling.figures:TRAINING",
    methods=(
        "A classifier of labelled reads (model: {classifier}) was trained with epipore on labelled and "
        "unlabelled direct RNA runs, with {base} as the target base, from reads of mapping quality "
        "{min_mapping_quality} or more. Classes were balanced by gene and length. Accuracy and "
        "calibration were estimated by cross-validation in up to {folds} folds, which held out genes and "
        "runs where the data had several."
    ),
    citation=NANO_ID,
)

_ALIGNMENTS, _SIGNAL = read_roles("", "sample", "the pulse-labelled sample")

LABEL = Kind(
    name="label",
    help="Give each read its probability of being labelled, that is, made during the pulse.",
    roles=(
        Role("model", ("model",), "A model from label-train or from epipore import-rnakinet."),
        replace(_ALIGNMENTS, required=False, help=f"{_ALIGNMENTS.help} Only RNAkinet's weights do without."),
        _SIGNAL,
        *read_roles("control_", "control", "untreated cells of the same experiment", required=False),
        replace(REFERENCE, required=False),
        Role("assignments", TABLES, "The reads table of isoforms, for the BAM's tags.", required=False),
        Role("tails", TABLES, "The reads table of polya, for the BAM's tags.", required=False),
    ),
    parameters=LabelParameters,
    tables=(tables.READS, tables.CONTROL_READS, tables.FRACTIONS),
    files=(COLOURED_READS, COLOURED_READS_INDEX),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage(TAGS_STAGE, "models.labeling.colour:index_tag_tables"),
        Stage(SCORE_STAGE, "models.labeling.score:score", "models.labeling.score:plan", gpu=True),
        Stage(RECALIBRATE_STAGE, "models.labeling.recalibrate:recalibrate"),
        Stage(CALL_STAGE, "models.labeling.call:call", "models.labeling.call:plan"),
        Stage("merge", "models.labeling.call:finish"),
    ),
    check="models.labeling.check:check_labeling",
    example="models.simulate.labeling_examples:label_example",
    figures="models.labeling.figures:LABELING",
    methods=(
        "Each read was scored with epipore and given its probability of being labelled at even prior "
        "odds. Where an unlabelled control was given, scores were first corrected by it, by read length. "
        "Reads above {threshold} were called labelled, or above the probability that kept the control's "
        "false-positive rate to {max_false_positive_rate} if that was higher. Labelled fractions were "
        "estimated by maximum likelihood from the probabilities."
    ),
    citation=NANO_ID,
)
