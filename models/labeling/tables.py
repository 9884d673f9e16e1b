"""The tables of `label-train` and `label`."""

from dataclasses import replace

from models.analysis import CONDITION, READ_ID, SAMPLE, Column, Table

_LENGTH = Column("length", "integer", "Reference bases that the read spans, without introns.")
_PROBABILITY = Column(
    "probability",
    "real",
    "That the molecule is labelled, at even prior odds: p / (1 - p) is the read's likelihood ratio.",
)

VALIDATION = Table(
    "validation",
    "How well labelled and unlabelled reads separate, each scored by a model that never saw its gene.",
    (
        Column(
            "scores",
            "text",
            "model; one feature layer (signal, basecall, alignment); a score that ought to know nothing "
            "(sequence_only, length_only, adapter_only); or the model on unlabelled reads alone "
            "(control, control_against_control).",
        ),
        Column("subset", "text", "all, a range of read lengths such as 500-999, or a control's name."),
        Column("labeled_reads", "integer", "Reads of labelled runs."),
        Column("unlabeled_reads", "integer", "Reads of unlabelled runs."),
        Column("auroc", "real", "Area under the ROC curve; 0.5 is chance."),
        Column("sensitivity", "real", "Share of the labelled runs' reads with a probability above 0.5."),
        Column("false_positive_rate", "real", "The same share of the unlabelled reads."),
    ),
)

CALIBRATION = Table(
    "calibration",
    "Held-out probabilities against what came true, with both classes weighted alike.",
    (
        Column("probability_from", "real", "The bin's lower edge."),
        Column("probability_to", "real", "The bin's upper edge."),
        Column("reads", "integer", "Reads in the bin."),
        Column("predicted", "real", "Their mean probability."),
        Column("observed", "real", "The share of them that is from a labelled run."),
    ),
)

HELD_OUT = Table(
    "held_out",
    "The reads behind the validation.",
    (
        SAMPLE,
        READ_ID,
        Column("role", "text", "labeled, unlabeled or control."),
        Column("locus", "text", "Where one read of the same gene or template starts."),
        _LENGTH,
        _PROBABILITY,
    ),
)

READS = Table(
    "reads",
    "Every scored read of the samples. The summary counts the others, by reason.",
    (
        SAMPLE,
        CONDITION,
        READ_ID,
        _LENGTH,
        Column("score", "real", "The probability before the control corrects it; RNAkinet's own output."),
        _PROBABILITY,
        Column("labeled", "boolean", "Whether the probability is above the sample's threshold in fractions."),
    ),
)

CONTROL_READS = replace(
    READS, name="control_reads", help="The same for the controls; kinetics takes it as control_labels."
)

FRACTIONS = Table(
    "fractions",
    "The labelled share of each sample's molecules, by the mixture likelihood.",
    (
        SAMPLE,
        Column("role", "text", "sample or control."),
        Column("reads", "integer", "Scored reads."),
        Column("threshold", "real", "The probability above which a read is called labelled."),
        Column("called", "real", "The share of them called labelled; in a control, the false-positive rate."),
        Column("fraction", "real", "The estimated share of labelled molecules."),
        Column("low", "real", "Lower end of its 95% interval, given the label strength of the training."),
        Column("high", "real", "Upper end of its 95% interval."),
    ),
)
