"""What every kind that reads raw signal declares. Cheap to import."""

from typing import Literal

from pydantic import Field

from models.analysis import Parameters, Role, Stage
from models.formats.detect import SIGNAL, TABLES, Format
from models.formats.roles import ALIGNMENTS_OR_RUN

SIGNAL_COLUMN = "signal"
SIGNAL_OR_EVENTALIGN: tuple[Format, ...] = (*SIGNAL, "text")
RAW_SIGNAL_HELP = "Raw signal: POD5, FAST5 or BLOW5 files, or a folder, tar or zip of them."
SIGNAL_HELP = (
    f"{RAW_SIGNAL_HELP} An eventalign table of nanopolish or f5c can stand in, with its summary file "
    "if it numbers its reads."
)

ALIGNED_READS = Role(
    "alignments",
    ALIGNMENTS_OR_RUN,
    "Aligned direct RNA reads, with or without moves, or a MinKNOW run folder with its bam_pass.",
    many=True,
    sample="sample",
)
LEVELS = Role(
    "levels",
    TABLES,
    "A table of k-mer levels, such as Oxford Nanopore's, in place of the built-in one.",
    required=False,
)

UNPACK_SIGNAL = Stage("list signal files", "models.signal.index:list_files")
INDEX_SIGNAL = Stage("index signal", "models.signal.index:index_files", plan="models.signal.index:plan_index")
SIGNAL_STAGES = (UNPACK_SIGNAL, INDEX_SIGNAL)


class SignalParameters(Parameters):
    chemistry: Literal["auto", "RNA002", "RNA004"] = Field(
        "auto",
        description="The sequencing chemistry; RNA002 also covers RNA001. auto reads it from the files.",
    )
