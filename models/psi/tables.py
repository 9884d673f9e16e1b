"""The tables of `psi-train` and `psi-quantify`."""

from models.analysis import CHROM, CONDITION, POSITION, READ_ID, SAMPLE, STRAND, Column, Table
from models.stats.columns import OCCUPANCY_COLUMNS, OCCUPANCY_DIFFERENCE_COLUMNS

SITE = Column("site", "text", "The site's name in the model.")
_CLASSIFIER = Column("classifier", "text", "The classifier's name.")

VALIDATION = Table(
    "validation",
    "Five-fold cross-validation on the standards: a row per site and classifier, the model's first.",
    (
        SITE,
        _CLASSIFIER,
        Column("selected", "boolean", "Whether this classifier is the one in the model file."),
        Column("modified_reads", "integer", "Modified reads scored; the paper's need complete ones."),
        Column("unmodified_reads", "integer", "Unmodified reads scored."),
        Column("accuracy", "real", "The mean of sensitivity and specificity."),
        Column("sensitivity", "real", "The share of modified reads called ψ."),
        Column("specificity", "real", "The share of unmodified reads called U."),
        Column("auc", "real", "The area under the ROC curve."),
        Column("modified_complete", "real", "The share of modified reads that lack no feature."),
        Column("unmodified_complete", "real", "The share of unmodified reads that lack no feature."),
    ),
)

ROC = Table(
    "roc",
    "ROC curves of the cross-validation, at up to 200 points each.",
    (
        SITE,
        _CLASSIFIER,
        Column("false_positive_rate", "real", "The share of unmodified reads above a threshold."),
        Column("true_positive_rate", "real", "The share of modified reads above it."),
    ),
)

IMPORTANCE = Table(
    "importance",
    "What each feature gives to the model's classifier, the most first.",
    (
        SITE,
        Column("feature", "text", "The feature's name."),
        Column("importance", "real", "The rise in held-out Brier score when the feature is shuffled."),
    ),
)

TITRATION = Table(
    "titration",
    "What each method reads in mixtures of held-out reads, made in 5% steps before any filter.",
    (
        SITE,
        Column("fraction", "real", "The true share of modified reads."),
        Column("mixture", "real", "epipore's estimate, calibrated on the other folds."),
        Column("count", "real", "The paper's share of complete reads called ψ."),
        Column("recorrected", "real", "The paper's re-correction of that share."),
        Column("true_positives", "real", "The part of count that comes from modified reads."),
        Column("false_positives", "real", "The part of count that comes from unmodified reads."),
        Column("u_to_c", "real", "The baseline: C / (C + U) at the site. Empty for feature tables."),
    ),
)

OCCUPANCY = Table(
    "occupancy",
    "A row per sample and site. occupancy, low and high are empty unless quality is pass.",
    (
        SAMPLE,
        CONDITION,
        SITE,
        CHROM,
        POSITION,
        STRAND,
        Column("reads", "integer", "The reads that the estimate rests on."),
        *OCCUPANCY_COLUMNS,
        Column("quality", "text", "pass, no_reads, fits_neither_standard, or control_is_modified."),
        Column("misfit", "real", "Distance of the reads from the nearest mixture of the standards."),
        Column("misfit_p_value", "real", "Its chance. Below 0.0001, a misfit above 0.6 fails."),
        Column("misfit_feature", "text", "The feature that fits worst, where the check fails."),
        Column("reads_needed", "integer", "Reads for an interval of target_width; empty if none would do."),
        Column("narrowest_width", "real", "The width that the standards and control leave at any depth."),
    ),
)

READS = Table(
    "reads",
    "A row per read and site.",
    (
        SAMPLE,
        READ_ID,
        SITE,
        CHROM,
        POSITION,
        STRAND,
        Column("probability", "real", "The probability of ψ at even prior odds."),
        Column("complete", "boolean", "Whether the read lacks no feature."),
    ),
)

DIFFERENCES = Table(
    "differences",
    "Each condition against the baseline, from the samples that pass the quality check.",
    (SITE, CHROM, POSITION, STRAND, *OCCUPANCY_DIFFERENCE_COLUMNS),
)
