"""The declaration of `isoforms`."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from models.analysis import (
    CHROM,
    READ_ID,
    SAMPLE,
    STRAND,
    Column,
    Kind,
    OutputFile,
    Parameters,
    Role,
    Stage,
    Table,
)
from models.citations import NANO_ID
from models.formats.detect import ANNOTATIONS, TABLES
from models.formats.roles import ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BY_POSITION

GTF_FILE = "isoforms.gtf"
READ_MAP = "read_map"


class IsoformParameters(Parameters):
    aligned_to: Literal["auto", "genome", "transcriptome"] = Field(
        "auto", description="What the reference holds. By default the annotation and the reads tell."
    )
    library: Literal["auto", "direct_rna", "stranded_cdna", "unstranded_cdna"] = Field(
        "auto",
        description="By default, reads are cDNA if they lie on both strands or have PacBio's names.",
    )
    inner_polya_sites: Literal["auto", "on", "off"] = Field(
        "auto",
        description="Split an annotated isoform at poly(A) sites inside its last exon. By default only in "
        "direct RNA, as cDNA can be primed inside an RNA.",
    )
    junction_tolerance: int = Field(
        10, ge=0, le=50, description="Bases that a splice site may move onto a trusted one; 4 suits HiFi."
    )
    end_tolerance: int = Field(
        50, ge=0, le=1000, description="Bases by which a read's end may miss that of its isoform."
    )
    min_reads: int = Field(3, ge=1, description="Reads that a novel isoform needs, over all samples.")
    min_fraction: float = Field(
        0.02, ge=0, le=1, description="The share of its locus's reads that a novel isoform needs."
    )
    min_mapping_quality: int = Field(
        1, ge=0, le=60, description="Reads below it give no evidence of a novel isoform."
    )
    novel: bool = Field(True, description="Look for isoforms that the annotation lacks.")
    full_length_only: bool = Field(False, description="Assign only reads that span their whole isoform.")


_ISOFORM_ID = Column("isoform_id", "text", "The annotation's transcript id, or that of a novel isoform.")
_GENE_ID = Column("gene_id", "text", "The annotation's gene id, or that of a novel gene.")
_COUNTS = (
    Column("reads", "real", "Reads, with ambiguous ones shared by expectation-maximisation."),
    Column("unique_reads", "integer", "Reads that fit no other isoform."),
    Column("full_length_reads", "integer", "Reads that span the whole isoform."),
)

ISOFORMS = Kind(
    name="isoforms",
    help="Known and novel isoforms from long reads, and the isoforms that each read fits.",
    roles=(
        Role(
            "alignments",
            ALIGNMENTS_OR_RUN,
            "Long reads, aligned to the genome or to transcripts. Needed unless read_map is given.",
            required=False,
            many=True,
            sample="sample",
        ),
        replace(REFERENCE, required=False, help=f"{REFERENCE.help} Needed with alignments."),
        Role("annotation", ANNOTATIONS, "Known transcripts, as GTF or GFF3.", required=False),
        Role("junctions", TABLES, "STAR's SJ.out.tab from short reads.", required=False, many=True),
        Role(
            READ_MAP,
            TABLES,
            "In place of alignments: IsoQuant's read assignments or model reads, or FLAIR's read map.",
            required=False,
            many=True,
            sample="sample",
        ),
    ),
    parameters=IsoformParameters,
    tables=(
        Table(
            "isoforms",
            "The isoforms that the reads of all samples give evidence of.",
            (
                _ISOFORM_ID,
                _GENE_ID,
                Column("gene_name", "text", "The gene's name in the annotation."),
                CHROM,
                Column("position", "integer", "The isoform's first base on the contig, 1-based."),
                Column("end_position", "integer", "Its last base."),
                STRAND,
                Column("exons", "integer", "The number of exons."),
                Column("length", "integer", "The spliced length, in nucleotides."),
                Column(
                    "origin",
                    "text",
                    "known, known_revised (its ends moved), novel_splicing, novel_polya_site or novel_gene.",
                ),
                *_COUNTS,
            ),
        ),
        Table("counts", "Reads per isoform and sample.", (SAMPLE, _ISOFORM_ID, _GENE_ID, *_COUNTS)),
        Table(
            "reads",
            "A row per read and isoform that it fits, or one row if it fits none.",
            (
                SAMPLE,
                READ_ID,
                _ISOFORM_ID,
                _GENE_ID,
                Column("assignment", "text", "unique, ambiguous or none."),
                Column("full_length", "boolean", "The read spans the whole isoform."),
                Column(
                    "reason",
                    "text",
                    "Why none: inconsistent (with its gene's isoforms), no_gene or truncated.",
                ),
            ),
        ),
    ),
    files=(OutputFile(GTF_FILE, "The exons of the isoforms in the table."),),
    stages=(
        *STAGES_BY_POSITION,
        Stage("guides", "models.isoforms.guides:prepare_guides"),
        Stage("loci", "models.isoforms.genome:assign_loci", "models.isoforms.genome:plan_loci"),
        Stage("hits", "models.isoforms.named:collect_hits", "models.isoforms.named:plan_hits"),
        Stage(
            "partitions", "models.isoforms.named:assign_partition", "models.isoforms.named:plan_partitions"
        ),
        Stage("merge", "models.isoforms.merge:merge_isoforms"),
    ),
    check="models.isoforms.check:check_isoforms",
    example="models.simulate.isoforms:isoforms_example",
    figures="models.isoforms.figures:FIGURES",
    methods="Reads were assigned to isoforms with epipore. For reads aligned to a genome, splice sites were "
    "moved up to {junction_tolerance} nt onto trusted ones, and read ends could miss an isoform's by "
    "{end_tolerance} nt. Where novel isoforms were sought, each needed {min_reads} reads that no longer "
    "isoform explained. A read kept every isoform that it fitted best, and abundances were estimated by "
    "expectation-maximisation.",
    citation=NANO_ID,
)
