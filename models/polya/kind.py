"""The declaration of polya."""

from dataclasses import replace

from models.analysis import CHROM, POSITION, READ_ID, SAMPLE, STRAND, Column, Kind, Role, Stage, Table
from models.formats.detect import SIGNAL
from models.formats.roles import REFERENCE, STAGES_BY_READ
from models.signal.declaration import ALIGNED_READS, RAW_SIGNAL_HELP, SIGNAL_STAGES, SignalParameters

READS = Table(
    "reads",
    "One row for each read: its primary record, or its unmapped one.",
    (
        SAMPLE,
        READ_ID,
        CHROM,
        replace(POSITION, help="1-based position of the alignment's 3' end."),
        STRAND,
        Column("tail_length", "real", "Length of the poly(A) tail in nt; empty unless the read passes."),
        Column(
            "status",
            "text",
            "pass, or why not: no_tail, no_adapter, far_from_alignment, unmapped, no_signal, damaged_signal, "
            "too_short, too_long or poor_fit.",
        ),
        Column("tail_start", "integer", "The tail's first raw sample."),
        Column("tail_end", "integer", "The raw sample after its last."),
        Column("bases_per_s", "real", "The read's speed, which turns the tail's duration into a length."),
    ),
)

TRANSCRIPTS = Table(
    "transcripts",
    "Tail lengths of each transcript: a contig and strand, or on a genome a cluster of reads' 3' ends.",
    (
        SAMPLE,
        CHROM,
        replace(POSITION, help="1-based median 3' end of the reads."),
        STRAND,
        Column("reads", "integer", "Mapped reads."),
        Column("passed", "integer", "Reads with a tail length."),
        Column("median", "real", "Median tail length in nt."),
        Column("low", "real", "Lower end of the median's 95% interval; empty below six reads."),
        Column("high", "real", "Upper end of that interval."),
        Column("mean", "real", "Mean tail length in nt."),
        Column("lower_quartile", "real", "A quarter of the tails are shorter than this."),
        Column("upper_quartile", "real", "A quarter of the tails are longer than this."),
    ),
)

POLYA = Kind(
    name="polya",
    help="Measure each read's poly(A) tail from its raw current.",
    roles=(
        ALIGNED_READS,
        Role("signal", SIGNAL, RAW_SIGNAL_HELP, many=True, sample="sample"),
        replace(REFERENCE, required=False),
    ),
    parameters=SignalParameters,
    tables=(READS, TRANSCRIPTS),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage(
            "measure tails", "models.polya.stages:measure_shard", "models.signal.shards:plan_reads", gpu=True
        ),
        Stage("merge", "models.polya.stages:merge"),
    ),
    check="models.signal.check:check_reads_and_signal",
    example="models.simulate.signal_examples:polya_example",
    figures="models.polya.figures:FIGURES",
    methods="The poly(A) tail was located in each read's raw current, between the adapter and the "
    "transcript, and its duration was converted to a length by that read's own translocation speed.",
)
