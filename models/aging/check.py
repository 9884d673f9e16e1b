"""The sheets of the aging kinds, read and checked in the same way at submission and in the worker."""

from dataclasses import replace

from models.aging.donors import Donors, find_donors
from models.aging.kind import ClockTrainParameters, CohortParameters
from models.aging.records import ClockRecord, open_cohort
from models.analysis import Parameters
from models.enrichment.check import check_counts, parse_procedure
from models.enrichment.libraries import ONLY_GROUP, Libraries, Library, read_libraries
from models.errors import InputError
from models.formats.folding import folding_available
from models.learn.model_file import read_metadata
from models.request import Request

MIN_COHORT_DONORS = 6
MIN_TRAINING_DONORS = 10


def check_cohort(request: Request[CohortParameters]) -> None:
    libraries, _ = cohort_sheet(request)
    named = parse_procedure(request.params.procedure or "DESeq")
    if named.scaling != "DESeq" or named.variant == "RUVs":
        raise InputError(
            f"A cohort cannot use {named.name}, since its normalization must not see the age groups and must "
            "apply to one new donor; name DESeq, alone or with RUVg or RUVse."
        )
    if request.files("reference") and not request.files("annotation"):
        raise InputError("Folding energies need the annotation as well as the reference; give both.")
    if request.files("reference") and not folding_available():
        raise InputError("Folding energies need ViennaRNA; install epipore[folding], or give no reference.")
    check_counts(request, libraries.names)


def cohort_sheet(request: Request[CohortParameters]) -> tuple[Libraries, Donors]:
    """The libraries come without their groups, which are often age groups."""
    libraries = read_libraries(request.file("samples"), need_assays=True, ages=True)
    donors = find_donors(libraries, paired=True)
    donors.require_ages(MIN_COHORT_DONORS)
    if repeated := sorted(set(donors.people) - set(donors.names)):
        raise InputError(f"{libraries.sheet_name} has two samples of the donor {repeated[0]}; keep one.")
    return replace(libraries, rows=[replace(row, group=ONLY_GROUP) for row in libraries.rows]), donors


def check_clock_train(request: Request[ClockTrainParameters]) -> None:
    if request.files("features") and not request.files("samples"):
        raise InputError("clock-train needs the donors' ages; give the sheet 'samples' beside 'features'.")
    training_donors(request, clock_sheet(request))


def training_donors(request: Request[ClockTrainParameters], libraries: Libraries) -> Donors:
    layers = request.params.layers
    donors = find_donors(libraries, paired=layers == "level" or (layers == "both" and any(libraries.assays)))
    donors.require_ages(MIN_TRAINING_DONORS, ~donors.in_validation)
    return donors


def check_clock(request: Request[Parameters]) -> None:
    record = read_metadata(request.file("model"), "clock-train", ClockRecord)
    if request.files("samples") or record.level_genes or not request.files("features"):
        find_donors(clock_sheet(request), paired=bool(record.level_genes))
    elif request.files("cohort"):
        raise _one_source()


def clock_sheet(request: Request[Parameters]) -> Libraries:
    """With a cohort, a sheet takes the place of the cohort's own. With neither, each column is a donor."""
    cohort, sheet = request.optional_file("cohort"), request.optional_file("samples")
    if bool(cohort) == bool(request.files("features")):
        raise _one_source()
    record = open_cohort(cohort)[1] if cohort else None
    if sheet:
        return read_libraries(sheet, need_assays=False, ages=True)
    if cohort and record:
        return Libraries(cohort.name, record.libraries)
    from models.formats.matrices import library_names

    names = library_names(request.files("features"))
    return Libraries(
        "a missing sheet", [Library(name, False, ONLY_GROUP, None, None, None, {}) for name in names]
    )


def _one_source() -> InputError:
    return InputError("Give either 'features' with 'samples', or 'cohort'.")
