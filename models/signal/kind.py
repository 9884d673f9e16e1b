"""The declaration of signal-align."""

from pydantic import Field

from models.analysis import CHROM, READ_ID, SAMPLE, STRAND, Column, Kind, OutputFile, Role, Stage, Table
from models.formats.roles import REFERENCE, STAGES_BY_READ
from models.signal.declaration import (
    ALIGNED_READS,
    LEVELS,
    SIGNAL_HELP,
    SIGNAL_OR_EVENTALIGN,
    SIGNAL_STAGES,
    SignalParameters,
)

BASES_FILE = "bases.parquet"
EVENTALIGN_FILE = "eventalign.tsv"
EVENTALIGN_SUMMARY_FILE = "eventalign_summary.tsv"


class SignalAlignParameters(SignalParameters):
    eventalign: bool = Field(False, description="Also write nanopolish's eventalign table.")
    eventalign_samples: bool = Field(False, description="Write that table, with each base's scaled samples.")
    eventalign_read_index: bool = Field(
        False,
        description="Write that table with numbered reads and a summary file, as xPore and m6Anet expect.",
    )

    @property
    def writes_eventalign(self) -> bool:
        return self.eventalign or self.eventalign_samples or self.eventalign_read_index


READS = Table(
    "reads",
    "One row for each read: its primary record, or its unmapped one.",
    (
        SAMPLE,
        READ_ID,
        Column(
            "status",
            "text",
            "aligned, or why not: unmapped, no_signal, damaged_signal, too_short, too_long or poor_fit.",
        ),
        CHROM,
        STRAND,
        Column("bases", "integer", "Reference bases that have signal."),
        Column("used_moves", "boolean", "Whether the basecaller's moves guided the alignment."),
        Column("residual", "real", "Mean distance of the bases' means from the level table, in pA."),
        Column("shift", "real", "Scaled pA = raw value × scale + shift."),
        Column("scale", "real", "Scaled pA per raw unit."),
    ),
)

SIGNAL_ALIGN = Kind(
    name="signal-align",
    help="Align each read's raw current to the reference, base by base.",
    roles=(
        ALIGNED_READS,
        Role("signal", SIGNAL_OR_EVENTALIGN, SIGNAL_HELP, many=True, sample="sample"),
        REFERENCE,
        LEVELS,
    ),
    parameters=SignalAlignParameters,
    tables=(READS,),
    stages=(
        *STAGES_BY_READ,
        *SIGNAL_STAGES,
        Stage(
            "align signal", "models.signal.stages:align_shard", "models.signal.shards:plan_reads", gpu=True
        ),
        Stage("merge", "models.signal.stages:merge"),
    ),
    check="models.signal.check:check_reads_and_signal",
    example="models.simulate.signal_examples:signal_align_example",
    figures="models.signal.figures:FIGURES",
    methods="Each read's raw current was scaled to a table of k-mer levels and aligned to its reference "
    "sequence by banded dynamic programming, guided by the basecaller's moves where the reads had them.",
    files=(
        OutputFile(
            BASES_FILE,
            "A row for each read and base with signal: sample, read_id, chrom, position (1-based centre of "
            "the 5-mer), strand, start and length (raw samples), mean and sd (pA, scaled to the table).",
        ),
        OutputFile(
            EVENTALIGN_FILE, "If asked for: nanopolish's eventalign table, with one event for each base."
        ),
        OutputFile(EVENTALIGN_SUMMARY_FILE, "With eventalign_read_index: the name of each numbered read."),
    ),
)
