"""The declarations of `cohort`, `clock-train` and `clock`."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from models.analysis import Column, Kind, OutputFile, Parameters, Role, Stage, Table
from models.enrichment.kind import (
    ANNOTATION,
    CALLED,
    CITATION,
    COUNTS,
    DONOR,
    FDR,
    GENE,
    LEVEL,
    LIBRARIES,
    LOG2_FOLD_CHANGE,
    P_VALUE,
    NormalizationParameters,
    SpikeInParameters,
)
from models.formats.detect import TABLES

COHORT_FILE = "cohort.safetensors"
MODEL_FILE = "model.safetensors"

_EXPRESSION = Column("expression", "real", "log2 of the normalized input count plus 1.")
_AGE = Column("age", "real", "Age in years.")
_LAYER = Column("layer", "text", "level or expression.")
_CLUSTER = Column("cluster", "integer", "The cluster, from 1.")
_GENES = Column("genes", "integer", "The number of genes.")


class CohortParameters(NormalizationParameters):
    clusters: int = Field(2, ge=1, le=20, description="The number of clusters of genes, and of donors.")


COHORT = Kind(
    name="cohort",
    help="Relate modification levels and expression to age, on a normalization that never saw age.",
    roles=(
        COUNTS,
        replace(LIBRARIES, help="A row per library: sample (or id), enrich, donor, age; batch, sex, cohort."),
        ANNOTATION,
        Role("reference", ("fasta",), "The annotation's genome, for 5' folding energies.", required=False),
        Role("pathways", ("text",), "Gene sets in GMT format, by gene id or name.", required=False),
    ),
    parameters=CohortParameters,
    tables=(
        Table(
            "donors",
            "Each donor's distance from the cohort's mean profile.",
            (
                DONOR,
                _AGE,
                Column(
                    "modified_genes", "integer", "Called genes with a level of min_log2_fold_change or more."
                ),
                Column("jsd_level", "real", "Jensen-Shannon distance of the called genes' levels."),
                Column("jsd_expression", "real", "Jensen-Shannon distance of all genes' expression."),
                _CLUSTER,
            ),
        ),
        Table(
            "associations",
            "Spearman's correlation with age, of called genes' levels and all genes' expression.",
            (
                _LAYER,
                GENE,
                Column("rho", "real", "Spearman's rho."),
                P_VALUE,
                FDR,
                Column("associated", "boolean", "p < 0.05 unadjusted, and |rho| ≥ 0.3 (level) or 0.5."),
            ),
        ),
        Table(
            "genes",
            "Each gene's call over all donors, its cluster and its annotation.",
            (
                GENE,
                LOG2_FOLD_CHANGE,
                FDR,
                CALLED,
                _CLUSTER,
                Column("gene_name", "text", "The gene's name."),
                Column("biotype", "text", "The gene's biotype."),
                Column("chromosome", "text", "The gene's contig."),
                Column("length", "integer", "Bases in any exon of the gene."),
                Column("introns", "integer", "Introns of the gene's longest transcript."),
                Column("folding_energy", "real", "Of that transcript's first 100 bases, in kcal/mol."),
            ),
        ),
        Table("levels", "Each donor's level of each called gene.", (GENE, DONOR, LEVEL, _EXPRESSION)),
        Table(
            "trajectories",
            "LOESS of each cluster's mean z-score on age.",
            (
                _LAYER,
                _CLUSTER,
                _AGE,
                Column("fit", "real", "The fitted mean z-score."),
                Column("standard_error", "real", "Its standard error."),
                Column("low", "real", "Lower bound of the 95% interval."),
                Column("high", "real", "Upper bound of the 95% interval."),
            ),
        ),
        Table(
            "composition",
            "The calls by biotype and by chromosome.",
            (
                Column("property", "text", "biotype or chromosome."),
                Column("value", "text", "The biotype or contig."),
                _GENES,
                Column("called_genes", "integer", "How many of them are called."),
            ),
        ),
        Table(
            "quintiles",
            "Properties of the calls, by fifths of their enrichment.",
            (
                Column("property", "text", "length, introns or folding_energy."),
                Column("quintile", "integer", "From 1, the least enriched, to 5."),
                _GENES,
                Column("mean", "real", "The property's mean."),
                Column("median", "real", "The property's median."),
                Column("p_value", "real", "ANOVA over the five quintiles."),
            ),
        ),
        Table(
            "pathways",
            "Over-representation of each pathway, against all kept genes.",
            (
                Column("gene_set", "text", "called, or a cluster of the called genes."),
                Column("pathway", "text", "The pathway's name."),
                _GENES,
                Column("overlap", "integer", "How many of them are in the set."),
                Column("expected", "real", "The overlap expected by chance."),
                P_VALUE,
                FDR,
            ),
        ),
    ),
    files=(OutputFile(COHORT_FILE, "The cohort's counts, donors and normalization, for clock-train."),),
    stages=(Stage("cohort", "models.aging.cohort:run"),),
    check="models.aging.check:check_cohort",
    example="models.simulate.enrichment:cohort_example",
    figures="models.aging.figures:COHORT_FIGURES",
    methods="Counts were normalized by median ratios and, where that ranked better or was asked for, by RUV "
    "factors, without knowledge of age. Enriched genes were called over all donors (log2 fold change of at "
    "least {min_log2_fold_change}, false discovery rate below {max_fdr}). Their levels and all genes' "
    "expression were related to age by Spearman's correlation, and heterogeneity was measured as the "
    "Jensen-Shannon distance from the mean profile. Z-scored levels were cut into {clusters} clusters by "
    "complete linkage, and each cluster's trajectory was fitted by LOESS.",
    citation=CITATION,
)


class ClockTrainParameters(SpikeInParameters):
    method: Literal["elastic-net", "lasso", "ridge", "random-forest"] = Field(
        "elastic-net", description="The model."
    )
    layers: Literal["both", "expression", "level"] = Field(
        "both", description="The features to use. Levels need paired Input and Enrich libraries."
    )
    scale: Literal["auto", "counts", "log", "none"] = Field(
        "auto",
        description="counts: scale by median ratios, then log. log: log2(x + 1). none: as given. "
        "auto: counts for whole numbers, log for skewed positive values, otherwise none.",
    )
    selection: Literal["tuned", "paper", "none"] = Field(
        "tuned",
        description="paper: features that correlate with age in the training fold. none: all. "
        "tuned: whichever predicts better in that fold.",
    )
    l1_ratio: float | None = Field(None, gt=0, le=1, description="The elastic net's alpha; tuned if empty.")
    penalty: float | None = Field(None, gt=0, description="glmnet's lambda; tuned if empty.")
    calibrate: bool = Field(
        True, description="Turn a linear model's output into the median age of training donors who score so."
    )
    trees: int = Field(500, ge=10, le=5000, description="The random forest's size.")
    folds: int = Field(10, ge=2, le=1000, description="Outer folds. One per donor gives leave-one-out.")


_CLOCK_ROLES = (
    Role("features", TABLES, "Genes by samples: raw counts or other values.", required=False, many=True),
    Role(
        "samples",
        TABLES,
        "A row per column of features: sample (or id), age; enrich, donor, sex, cohort, and any phenotypes.",
        required=False,
    ),
    Role("cohort", ("model", "folder"), f"A cohort's {COHORT_FILE}, in place of both.", required=False),
)
_PREDICTIONS = Table(
    "predictions",
    "Each donor's predicted age. In training it comes from a model that did not see the donor.",
    (
        Column("sample", "text", "The donor, or the sample where the sheet names no donors."),
        Column("cohort", "text", "discovery or validation, in training."),
        _AGE,
        Column("predicted_age", "real", "The clock's age in years."),
        Column("age_gap", "real", "Predicted minus true age."),
        Column("baseline_age", "real", "The median age of the model's training donors."),
    ),
)
_PHENOTYPES = Table(
    "phenotypes",
    "The age gap against each numeric or two-valued column of the sheet, adjusted for age and sex.",
    (
        Column("phenotype", "text", "The sheet's column."),
        Column("donors", "integer", "Donors with a value."),
        Column("rho", "real", "Spearman's rho of the two residuals."),
        P_VALUE,
        FDR,
    ),
)

CLOCK_TRAIN = Kind(
    name="clock-train",
    help="Train an aging clock on expression, modification levels or both, and measure it out of fold.",
    roles=_CLOCK_ROLES,
    parameters=ClockTrainParameters,
    tables=(
        _PREDICTIONS,
        _PHENOTYPES,
        Table(
            "weights",
            "The features of the saved model, strongest first.",
            (
                _LAYER,
                GENE,
                Column("weight", "real", "Years per standard deviation, or a forest's importance."),
            ),
        ),
    ),
    files=(OutputFile(MODEL_FILE, "The clock, with its normalization."),),
    stages=(Stage("train", "models.aging.clock:train"),),
    check="models.aging.check:check_clock_train",
    example="models.simulate.enrichment:clock_train_example",
    figures="models.aging.figures:CLOCK_FIGURES",
    methods="An aging clock ({method}) was trained on the discovery donors. Its error was measured by "
    "cross-validation in up to {folds} folds, with all selection and tuning repeated inside each fold, and "
    "on any validation donors, and was compared with that of guessing the median age. The age gap was "
    "related to phenotypes by Spearman's correlation after regressing out age and, where known, sex.",
    citation=CITATION,
)

CLOCK = Kind(
    name="clock",
    help="Predict the age of one or more donors with a trained clock.",
    roles=(Role("model", ("model",), f"The {MODEL_FILE} of clock-train."), *_CLOCK_ROLES),
    parameters=Parameters,
    tables=(_PREDICTIONS, _PHENOTYPES),
    stages=(Stage("predict", "models.aging.clock:predict"),),
    check="models.aging.check:check_clock",
    example="models.simulate.enrichment:clock_example",
    figures="models.aging.figures:CLOCK_FIGURES",
    methods="Each donor's libraries were normalized alone, against the reference stored in the clock, and "
    "the clock predicted the donor's age. Where ages were known, the age gap was related to phenotypes by "
    "Spearman's correlation after regressing out age and, where known, sex.",
    citation=CITATION,
)
