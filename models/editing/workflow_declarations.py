"""The roles, stages and files that `editing` declares for its motif, its truth list and its exports."""

from models.analysis import OutputFile, Parameters, Role, Stage
from models.errors import InputError
from models.formats.check import check_alignment_files
from models.formats.detect import ALIGNMENTS
from models.request import Request
from models.sites.declarations import SITE_LISTS

MOTIF = Role(
    "motif",
    SITE_LISTS,
    "Base frequencies around edited and around unedited Cs (two files, such as the APOBEC1 matrices), "
    "or a list of known sites to learn them from.",
    required=False,
    many=True,
)
TRUTH = Role(
    "truth",
    SITE_LISTS,
    "Known sites to measure the calls against: chrom, position, and optionally level or edited.",
    required=False,
)
TRUTH_WILD_TYPE = Role(
    "truth_wild_type",
    ALIGNMENTS,
    "Aligned short reads of edited RNA, to build the truth list from.",
    required=False,
    many=True,
)
TRUTH_KNOCK_OUT = Role(
    "truth_knock_out",
    ALIGNMENTS,
    "Aligned short reads of the matching RNA without editing.",
    required=False,
    many=True,
)
WORKFLOW_ROLES = (MOTIF, TRUTH, TRUTH_WILD_TYPE, TRUTH_KNOCK_OUT)

# They follow the stages of `models.formats.roles`, and have no shard when their role is absent.
WORKFLOW_STAGES = (
    Stage("motif-files", "models.editing.motif:check_motif", f"{__name__}:plan_motif"),
    Stage("truth-list", "models.editing.truth:read_truth", f"{__name__}:plan_truth_list"),
    Stage("short-reads", "models.editing.short_reads:prepare_short_reads", f"{__name__}:plan_short_reads"),
    Stage("truth", "models.editing.short_reads:build_truth", "models.editing.short_reads:plan_truth"),
)

MOTIF_STAGE = Stage("motif", "models.editing.motif:prepare_motif", f"{__name__}:plan_motif")

WORKFLOW_FILES = (
    OutputFile("sites.vcf", "The sites that are called in any sample, with each sample's level."),
    OutputFile("sites.bed", "A line per sample and called site; the score is 1,000 times the level."),
    OutputFile("motif.tsv", "The base frequencies learned from known sites."),
    OutputFile("truth.tsv", "The truth list built from short reads."),
)


def check_workflow(request: Request[Parameters]) -> None:
    wild_type, knock_out = request.files(TRUTH_WILD_TYPE.name), request.files(TRUTH_KNOCK_OUT.name)
    if bool(wild_type) != bool(knock_out):
        raise InputError(
            "A truth list is built from both 'truth_wild_type' and 'truth_knock_out'; give both."
        )
    if wild_type and request.files(TRUTH.name):
        raise InputError("'truth' and the short reads to build it from are both given; keep one.")
    if wild_type:
        check_alignment_files(request, [*wild_type, *knock_out], need_qualities=True)


def plan_motif(request: Request[Parameters]) -> list[int]:
    return [0] if request.files(MOTIF.name) else []


def plan_truth_list(request: Request[Parameters]) -> list[int]:
    return [0] if request.files(TRUTH.name) else []


def plan_short_reads(request: Request[Parameters]) -> list[int]:
    return list(range(len(request.files(TRUTH_WILD_TYPE.name)) + len(request.files(TRUTH_KNOCK_OUT.name))))
