"""What a kind declares to read alignments and a reference through `models.formats.inputs`."""

from models.analysis import Role, Stage
from models.formats.detect import ALIGNMENTS, Format

ALIGNMENTS_COLUMN = "alignments"
ALIGNMENTS_OR_RUN: tuple[Format, ...] = (*ALIGNMENTS, "folder", "tar", "zip")  # such as MinKNOW's bam_pass

REFERENCE = Role("reference", ("fasta",), "The FASTA that the reads were aligned to, plain or gzipped.")

REFERENCE_STAGE = Stage("reference", "models.formats.prepare:prepare_reference")
_PLAN_FILES = "models.formats.prepare:plan_files"
_PLAN_PIECES = "models.formats.prepare:plan_pieces"
_RECORDS = Stage("records", "models.formats.records_report:report_records")

STAGES_BY_POSITION = (
    REFERENCE_STAGE,
    Stage("index", "models.formats.prepare:index_sorted", _PLAN_PIECES),
    Stage("alignments", "models.formats.prepare:prepare_sorted", _PLAN_FILES),
    _RECORDS,
)
PASS = "pass"
STAGES_BEFORE_PASS = (
    REFERENCE_STAGE,
    Stage("alignments", "models.formats.prepare:prepare_sampled", _PLAN_FILES),
)
STAGES_BY_READ = (
    REFERENCE_STAGE,
    Stage("index", "models.formats.prepare:index_as_given", _PLAN_PIECES),
    Stage("alignments", "models.formats.prepare:prepare_as_given", _PLAN_FILES),
    _RECORDS,
)


def pass_stages(run: str) -> tuple[Stage, Stage]:
    """For a kind that reads every record once, through `models.formats.one_pass`."""
    return Stage(PASS, run, "models.formats.one_pass:plan_pass"), _RECORDS
