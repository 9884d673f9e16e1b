"""The declaration of the `align` kind."""

from pydantic import Field

from models.analysis import CHROM, READ_ID, Column, Kind, OutputFile, Parameters, Role, Stage, Table
from models.formats.roles import REFERENCE_STAGE


class AlignParameters(Parameters):
    spliced: bool = Field(
        True, description="Allow introns, as a genome needs. Turn it off for transcripts, which is faster."
    )


READS = Role(
    "reads",
    # POD5 and BLOW5 are let in so that the refusal can say how to basecall them.
    ("fastq", "bam", "sam", "fast5", "folder", "tar", "zip", "pod5", "blow5"),
    "One sample's basecalls: FASTQ, BAM or basecalled FAST5, as files, a run folder or an archive.",
    many=True,
)

ALIGN = Kind(
    name="align",
    help="Align basecalled direct RNA reads, keeping their move, modification and tail tags.",
    roles=(READS, Role("reference", ("fasta",), "The genome or transcripts to align to, plain or gzipped.")),
    parameters=AlignParameters,
    tables=(
        Table(
            "reads",
            "A row per input read, with its primary alignment.",
            (
                READ_ID,
                Column(
                    "status",
                    "text",
                    "aligned, unmapped, repeated (a copy of an earlier read) or no_basecall.",
                ),
                Column("length", "integer", "Bases in the read."),
                CHROM,
                Column("position", "integer", "1-based position of the first aligned base."),
                Column("last_position", "integer", "1-based position of the last aligned base."),
                Column("strand", "text", "The strand that the read matches, + or -."),
                Column("mapping_quality", "integer", "minimap2's, from 0 to 60."),
                Column("identity", "real", "Matches over matches, mismatches, inserted and deleted bases."),
                Column("introns", "integer", "Introns in the alignment."),
            ),
        ),
    ),
    files=(
        OutputFile("aligned.bam", "The reads, mapped or not, sorted by position."),
        OutputFile("aligned.bam.bai", "Its index."),
        OutputFile("aligned.bam.csi", "Its index instead, if a contig is longer than 512 Mb."),
    ),
    stages=(
        REFERENCE_STAGE,
        Stage("collect", "models.align.collect:collect", "models.align.collect:plan"),
        Stage("index", "models.align.mapping:build_index"),
        Stage("align", "models.align.mapping:align", "models.align.mapping:plan"),
        Stage("merge", "models.align.merge:merge"),
    ),
    check="models.align.check:check",
    example="models.simulate.align:example",
    figures="models.align.figures:FIGURES",
    methods="Reads were aligned with minimap2 through mappy (k = 14; spliced: {spliced}), keeping their "
    "move, modification and tail tags.",
)
