"""The declaration of `enrichment`."""

from typing import Annotated, Literal

from pydantic import Field

from models.analysis import Column, Kind, Parameters, Role, Stage, Table
from models.formats.detect import ANNOTATIONS, TABLES

COUNTS = Role(
    "counts",
    TABLES,
    "Raw counts: a table of genes by libraries, or one HTSeq, STAR or featureCounts file per library.",
    many=True,
)
LIBRARIES = Role(
    "samples",
    TABLES,
    "A row per library: sample (or id), enrich (Input or Enrich), condition, donor (or replicate), batch.",
)
ANNOTATION = Role(
    "annotation", ANNOTATIONS, "Gene models. rRNA and TEC genes are then left out.", required=False, many=True
)
GENE_SETS = Role(
    "gene_sets",
    TABLES,
    "Your own gene sets: set (anchor, positive or negative) and gene. A set that is not listed is computed.",
    required=False,
)
CITATION = (
    "Li D. et al. (2023). Epitranscriptome analysis of NAD-capped RNA by spike-in-based normalization and "
    "prediction of chronological age. iScience. doi:10.1016/j.isci.2023.108558."
)
SPIKE_IN_PATTERN = "^(FBgn|ERCC-)"


class SpikeInParameters(Parameters):
    spike_in: str = Field(
        SPIKE_IN_PATTERN,
        min_length=1,
        max_length=1000,
        description="A regular expression that matches the ids of spike-in genes.",
    )
    synthetic: list[str] = Field([], max_length=1000, description="The exact ids of synthetic spike-in RNAs.")


class NormalizationParameters(SpikeInParameters):
    gene_filter: Literal["paper", "package", "none"] = Field(
        "paper", description="paper: edgeR's filterByExpr. package: the enONE package's rule on raw counts."
    )
    min_count: int = Field(20, ge=0, description="The gene filter's minimum count.")
    anchor_genes: int = Field(1000, ge=2, description="The size of the anchor set, taken from the spike-ins.")
    evaluation_genes: int = Field(500, ge=2, description="The size of each of the two evaluation sets.")
    ruv_factors: int = Field(3, ge=0, le=20, description="The most factors of unwanted variation to try.")
    pcs: int = Field(3, ge=1, le=50, description="The principal components that the metrics use.")
    max_clusters: int = Field(6, ge=2, le=50, description="The most clusters that the PAM metric tries.")
    procedure: str | None = Field(
        None, max_length=40, description="The procedure to use, such as DESeq_RUVg_k2, in place of the best."
    )
    min_log2_fold_change: float = Field(1, description="The least enrichment of a called gene.")
    max_fdr: float = Field(
        0.05, gt=0, le=1, description="A called gene's false discovery rate is below this."
    )


class EnrichmentParameters(NormalizationParameters):
    null_splits: int = Field(
        10,
        ge=0,
        le=100,
        description="Random splits of replicates that check a procedure's p-values; 0 for none.",
    )
    anchor_sizes: list[Annotated[int, Field(ge=2)]] = Field(
        [100, 500, 1000, 2500], max_length=20, description="The anchor set sizes of the sweep."
    )


GENE = Column("gene", "text", "The gene's id in the count table.")
LIBRARY = Column("library", "text", "The library's name in the sheet.")
DONOR = Column("donor", "text", "The donor or replicate.")
PROCEDURE = Column("procedure", "text", "The scaling, then the RUV variant and its number of factors.")
GROUP = Column("group", "text", "The condition without its assay, or 'all' if there is only one.")
P_VALUE = Column("p_value", "real", "The test's p-value.")
FDR = Column("fdr", "real", "Benjamini-Hochberg false discovery rate.")
CALLED = Column("called", "boolean", "Whether the gene passes min_log2_fold_change and max_fdr.")
LOG2_FOLD_CHANGE = Column("log2_fold_change", "real", "Enrichment over input, relative to the typical gene.")
LEVEL = Column("level", "real", "log2 of the normalized enrichment count over the input's, each plus 1.")
SPIKE_IN_LEVEL = Column(
    "spike_in_level", "real", "log2 enrichment over input, scaled by the spike-ins alone."
)
METRICS = (
    Column("bio_sim", "real", "Mean silhouette by condition; high is good."),
    Column("en_sim", "real", "Mean silhouette by assay; high is good."),
    Column("batch_sim", "real", "Mean silhouette by batch, or 0 without batches; low is good."),
    Column("pam_sim", "real", "The best mean silhouette of PAM clusters; high is good."),
    Column("rle_med", "real", "Mean square of the libraries' median relative log expression; low is good."),
    Column("rle_iqr", "real", "Variance of the libraries' interquartile ranges of it; low is good."),
    Column("wv_cor", "real", "The share of the components that the positive set explains; high is good."),
    Column("uv_cor", "real", "The share of the components that the negative set explains; low is good."),
)
_SCORE = Column("score", "real", "The mean rank over the metrics, among this table's rows; high is good.")
_BLOCK = Column("block", "text", "sample, spike_in or synthetic.")

TABLE_LIST = (
    Table(
        "procedures",
        "Every normalization procedure, best score first.",
        (
            PROCEDURE,
            *METRICS,
            _SCORE,
            Column("assay_r2", "real", "The share of the assay that the procedure's factors explain."),
            Column(
                "null_rate", "real", "The share of p-values below 0.05 on null splits, where they were run."
            ),
            Column("passed_over", "text", "Why the procedure was not selected despite a better score."),
            Column("selected", "boolean", "Whether the other tables use this procedure."),
        ),
    ),
    Table(
        "calls",
        "The likelihood-ratio test of enrichment over input, per group and gene.",
        (
            GROUP,
            GENE,
            LOG2_FOLD_CHANGE,
            Column("spike_in_log2_fold_change", "real", "The same, relative to the spike-ins."),
            Column("log2_cpm", "real", "Mean log2 counts per million, over all libraries."),
            Column("likelihood_ratio", "real", "Twice the log likelihood ratio."),
            P_VALUE,
            FDR,
            CALLED,
        ),
    ),
    Table(
        "normalized",
        "Normalized counts of the sample's genes. They are for display: test raw counts.",
        (GENE, LIBRARY, Column("count", "real", "The count under the selected procedure.")),
    ),
    Table(
        "levels",
        "Each donor's modification level of each gene.",
        (GENE, GROUP, DONOR, LEVEL, SPIKE_IN_LEVEL),
    ),
    Table(
        "synthetic",
        "The enrichment of each synthetic RNA in each donor.",
        (GENE, GROUP, DONOR, LEVEL, SPIKE_IN_LEVEL),
    ),
    Table(
        "libraries",
        "Each library's design, depth, scale and outlier test.",
        (
            LIBRARY,
            GROUP,
            Column("assay", "text", "Input or Enrich."),
            DONOR,
            Column("batch", "text", "The batch."),
            Column("sample_counts", "integer", "Counts in the sample's kept genes."),
            Column("spike_in_counts", "integer", "Counts in the kept spike-in genes."),
            Column("size_factor", "real", "The selected scaling's divisor."),
            Column("pc1", "real", "The first principal component of variance-stabilized counts."),
            *(
                Column(
                    f"{counts}_pc{number}", "real", f"Component {number} of the sample's {counts} log counts."
                )
                for counts in ("raw", "normalized")
                for number in (1, 2)
            ),
            Column("outlier", "boolean", "Rosner's test on pc1. An outlier is flagged and stays in."),
        ),
    ),
    Table(
        "factors",
        "The selected procedure's factors of unwanted variation, for use as covariates.",
        (LIBRARY, Column("factor", "integer", "From 1."), Column("value", "real", "The library's value.")),
    ),
    Table(
        "genes",
        "Every gene of the input, and what became of it.",
        (
            GENE,
            _BLOCK,
            Column("status", "text", "kept, low_count or biotype."),
            Column("anchor", "boolean", "In the anchor set."),
            Column("positive", "boolean", "In the positive evaluation set."),
            Column("negative", "boolean", "In the negative evaluation set."),
        ),
    ),
    Table(
        "diagnostics",
        "Batch and assay in raw counts, and after RUVg alone, RADAR and the selected procedure.",
        (
            _BLOCK,
            PROCEDURE,
            Column("pcs", "integer", "The number of leading principal components."),
            Column("batch_r2", "real", "The share of their variance that batch explains."),
            Column("batch_vector_cor", "real", "Their squared vector correlation with batch."),
            Column("enrich_vector_cor", "real", "Their squared vector correlation with the assay."),
            Column("anova_genes", "integer", "Genes that differ between batches at p < 0.01."),
            Column(
                "batch_spearman", "real", "The median over genes of |rho| with the batches in name order."
            ),
            Column("enrich_silhouette", "real", "Mean silhouette by assay, on three components."),
            Column("enrich_ari", "real", "Adjusted Rand index of the assay and two PAM clusters on them."),
        ),
    ),
    Table(
        "anchor_sweep",
        "One RUV procedure under anchor sets of several sizes.",
        (
            Column("anchor_genes", "integer", "The size of the anchor set."),
            PROCEDURE,
            Column(
                "anchor_assay_r2", "real", "The share of the set's first two components that is the assay."
            ),
            *METRICS,
            _SCORE,
        ),
    ),
)

ENRICHMENT = Kind(
    name="enrichment",
    help="Normalize an enrichment assay by its spike-ins, and call enriched genes such as NAD-capped RNAs.",
    roles=(COUNTS, LIBRARIES, ANNOTATION, GENE_SETS),
    parameters=EnrichmentParameters,
    tables=TABLE_LIST,
    stages=(Stage("enrichment", "models.enrichment.run:run"),),
    check="models.enrichment.check:check_enrichment",
    example="models.simulate.enrichment:enrichment_example",
    figures="models.enrichment.figures:FIGURES",
    methods="Genes were filtered (rule: {gene_filter}; minimum count {min_count}). Global scalings, alone "
    "and with up to {ruv_factors} RUV factors anchored on spike-in genes, were ranked by the eight metrics "
    "of enONE. Unless a procedure was named, the best was used whose factors did not absorb the enrichment "
    "and whose p-values were not inflated on random splits of replicates, where those were run. Raw counts "
    "were fitted by a negative binomial model with that procedure's offsets and factors. Genes with a log2 "
    "fold change of at least {min_log2_fold_change} and a false discovery rate below {max_fdr} in a "
    "likelihood-ratio test were called enriched.",
    citation=CITATION,
)
