"""What can be refused at submission: the pulse, the design, and the head of each table."""

from collections import Counter
from collections.abc import Sequence

from models.errors import InputError
from models.kinetics.kind import PULSED, CompareParameters, PulseParameters
from models.request import Request
from models.samples import Sample
from models.stats.conditions import check_baseline

_HEAD_BYTES = 1 << 18
_MAX_FILES_CHECKED = 30


def check_kinetics(request: Request[PulseParameters]) -> None:
    from models.kinetics.read_tables import input_tables, read_rows  # polars is slow to import

    if 0 < request.params.cell_cycle_minutes < 100:
        raise InputError(
            f"cell_cycle_minutes is {request.params.cell_cycle_minutes:g}, which looks like hours; "
            "give minutes, such as 1440 for a day."
        )
    for sample in request.samples_with_role(PULSED):
        pulse_minutes(sample, request.params)
    for column, file in input_tables(request)[:_MAX_FILES_CHECKED]:
        next(read_rows(column, file, batch_bytes=_HEAD_BYTES))


def check_compare(request: Request[CompareParameters]) -> None:
    samples = request.samples_with_role(PULSED)
    baseline_of(samples, request.params)
    check_kinetics(request)
    if len({pulse_minutes(sample, request.params) for sample in samples}) > 1:
        raise InputError("The samples differ in pulse_minutes; compare samples with one length of pulse.")


def baseline_of(samples: Sequence[Sample], params: CompareParameters) -> str:
    conditions = [sample.condition for sample in samples]
    replicates = Counter(condition for condition in conditions if condition)
    if len(replicates) < 2 or None in conditions:
        raise InputError(
            "kinetics-compare needs two conditions; give a sample sheet with a condition for every sample."
        )
    if single := [condition for condition, count in replicates.items() if count < 2]:
        raise InputError(
            f"The condition {single[0]} has one sample, but replicates are the unit; give two or more."
        )
    return str(check_baseline(samples, params.baseline_condition))


def pulse_minutes(sample: Sample, params: PulseParameters) -> float:
    import polars as pl

    from models.formats.cells import CellError, parse_numbers

    cell = sample.values.get("pulse_minutes")
    try:
        minutes = params.pulse_minutes if cell is None else parse_numbers(pl.Series([cell]))[0]
    except CellError as error:
        raise InputError(f"The pulse_minutes '{cell}' of sample {sample.name} {error.problem}.") from None
    if minutes is None or not 0 < minutes <= 1e6:
        raise InputError(
            f"Sample {sample.name} needs the length of its pulse; give pulse_minutes, a positive number, "
            "as a parameter or as a column of the sample sheet."
        )
    return float(minutes)
