"""The declaration of `count`."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from models.analysis import SAMPLE, Column, Kind, OutputFile, Parameters, Role, Stage, Table
from models.formats.detect import ALIGNMENTS, ANNOTATIONS
from models.formats.roles import REFERENCE, REFERENCE_STAGE

MATRIX_FILE = "counts.tsv"
FATES = {
    "assigned": "Fragments counted for a gene.",
    "unmapped": "Fragments with no aligned read.",
    "lone_mate": "Pairs with only one aligned read.",
    "chimeric": "Pairs on two contigs or on one strand.",
    "low_mapping_quality": "Fragments below min_mapping_quality.",
    "duplicate": "Fragments marked as duplicates, if those are skipped.",
    "multimapping": "Fragments with an NH tag above 1.",
    "no_gene": "Fragments that touch no exon.",
    "ambiguous": "Fragments that fit several genes equally well.",
}


class CountParameters(Parameters):
    strand: Literal["unstranded", "forward", "reverse"] = Field(
        "unstranded",
        description="forward: the first read has the strand of the RNA (direct RNA). reverse: dUTP kits.",
    )
    min_mapping_quality: int = Field(0, ge=0, le=255, description="One read of a fragment must reach this.")
    whole_pairs: bool = Field(
        True, description="Count only pairs with both reads on one contig, on opposite strands."
    )
    skip_duplicates: bool = Field(False, description="Leave out fragments that are marked as duplicates.")
    antisense_correction: bool = Field(
        False, description="Remove the antisense leak that the spike-ins show. Needs a stranded library."
    )
    detection_count: int = Field(10, ge=0, description="The saturation curve counts genes above this count.")


_GENE = Column("gene", "text", "The annotation's gene id.")

COUNT = Kind(
    name="count",
    help="Count fragments per gene in short or long reads, as featureCounts does.",
    roles=(
        Role(
            "alignments", ALIGNMENTS, "One library's aligned reads, in any order.", many=True, sample="sample"
        ),
        Role("annotation", ANNOTATIONS, "The sample's gene models.", many=True),
        Role("spike_in_annotation", ANNOTATIONS, "The spike-ins' gene models.", required=False, many=True),
        replace(REFERENCE, required=False, help="The FASTA that the reads were aligned to. A CRAM needs it."),
    ),
    parameters=CountParameters,
    tables=(
        Table(
            "libraries",
            "What became of each library's fragments.",
            (
                SAMPLE,
                Column("fragments", "integer", "Reads or pairs. The fates that follow sum to this."),
                *(Column(name, "integer", help) for name, help in FATES.items()),
                Column("extra_alignments", "integer", "Secondary and supplementary records, never counted."),
                Column("spike_in_fragments", "integer", "Assigned fragments in spike-in genes."),
                Column("forward_share", "real", "Near 1 in a forward library, 0 in a reverse one, else 0.5."),
                Column("antisense_ratio", "real", "The spike-ins' median of antisense over sense counts."),
            ),
        ),
        Table(
            "gene_counts",
            "Fragments per gene and library.",
            (
                SAMPLE,
                _GENE,
                Column("spike_in", "boolean", "Whether the gene is a spike-in."),
                Column("count", "integer", "Fragments, after the antisense correction if that is on."),
                Column("sense", "integer", "In a stranded library, fragments on the gene's strand."),
                Column("antisense", "integer", "In a stranded library, fragments on the other strand."),
            ),
        ),
        Table(
            "saturation",
            "Detected genes of the sample in random subsets of each library.",
            (
                SAMPLE,
                Column("fraction", "real", "The share of the library."),
                Column("fragments", "integer", "That share of its fragments."),
                Column("genes", "real", "The expected number of genes above detection_count."),
            ),
        ),
    ),
    files=(OutputFile(MATRIX_FILE, "Genes by libraries, for enrichment and cohort."),),
    stages=(
        REFERENCE_STAGE,
        Stage("genes", "models.counting.genes:prepare_genes"),
        Stage("count", "models.counting.run:count_files", "models.formats.prepare:plan_files"),
        Stage("merge", "models.counting.merge:merge"),
    ),
    check="models.counting.check:check_count",
    example="models.simulate.fragments:count_example",
    figures="models.counting.figures:FIGURES",
    methods="Primary alignments were counted per gene by the rules of featureCounts (strand: {strand}; "
    "minimum mapping quality {min_mapping_quality}). A read or pair was assigned to the one gene whose "
    "exons it overlapped, and a gene overlapped by both reads was preferred. Multimapping and ambiguous "
    "fragments were left out. Saturation was the expected number of genes with more than {detection_count} "
    "fragments in random subsets of each library.",
    citation="Liao Y., Smyth G. K. and Shi W. (2014). featureCounts: an efficient general purpose program "
    "for assigning sequence reads to genomic features. Bioinformatics.",
)
