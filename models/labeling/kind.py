"""The declarations of `label-train` and `label`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from models.analysis import Kind, OutputFile, Role, Stage
from models.formats.detect import SIGNAL, TABLES
from models.formats.roles import ALIGNMENTS_COLUMN, ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BY_READ
from models.labeling import tables
from models.signal.declaration import RAW_SIGNAL_HELP, SIGNAL_COLUMN, SIGNAL_STAGES, SignalParameters

Base = Annotated[
    Literal["A", "C", "G", "U"],
    BeforeValidator(lambda given: given.upper().replace("T", "U") if isinstance(given, str) else given),
]

MODEL_FILE = OutputFile("model.safetensors", "The trained model, for label.")
COLOURED_READS = OutputFile(
    "labeled.bam",
    "The samples' reads, red where labelled (YC), with probability (ZP), isoform (ZI) and tail length (ZT).",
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
        200_000, ge=100, description="Reads of each class to learn from, at most; they are drawn at random."
    )
    min_mapping_quality: int = Field(20, ge=0, le=255, description="Leave out reads mapped less surely.")


class LabelParameters(SignalParameters):
    threshold: float = Field(0.5, gt=0, lt=1, description="A read above this probability is called labelled.")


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
        Stage("features", "models.labeling.extract:extract", "models.labeling.extract:plan", gpu=True),
        Stage("train", "models.labeling.train:train", gpu=True),
    ),
    check="models.labeling.check:check_training",
    example="models.simulate.labeling:train_example",
)

_ALIGNMENTS, _SIGNAL = read_roles("", "sample", "the pulse-labelled sample")

LABEL = Kind(
    name="label",
    help="Give each read its probability of being labelled, that is, made during the pulse.",
    roles=(
        Role("model", ("model",), "A model from label-train or from epipore import-rnakinet."),
        _ALIGNMENTS,
        _SIGNAL,
        *read_roles("control_", "control", "untreated cells of the same experiment", required=False),
        REFERENCE,
        Role("assignments", TABLES, "The reads table of isoforms, for the BAM's tags.", required=False),
        Role("tails", TABLES, "The reads table of polya, for the BAM's tags.", required=False),
    ),
    parameters=LabelParameters,
    tables=(tables.READS, tables.CONTROL_READS, tables.FRACTIONS),
    files=(COLOURED_READS, COLOURED_READS_INDEX),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage("score", "models.labeling.score:score", "models.labeling.score:plan", gpu=True),
        Stage("calibrate", "models.labeling.label:calibrate"),
    ),
    check="models.labeling.check:check_labeling",
    example="models.simulate.labeling:label_example",
)
