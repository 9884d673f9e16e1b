"""The quick check of an `editing` request."""

from models.editing.kind import EditingParameters
from models.errors import InputError
from models.request import Request


def check(request: Request[EditingParameters]) -> None:
    conditions(request)


def conditions(request: Request[EditingParameters]) -> list[str]:
    """The samples' conditions, the baseline first."""
    named = list(dict.fromkeys(s.condition for s in request.samples_with_role("sample") if s.condition))
    baseline = request.params.baseline_condition
    if baseline is None:
        return named
    if baseline.casefold() not in map(str.casefold, named):
        raise InputError(
            f"No sample has the condition '{baseline}'; set baseline_condition to one in the sample sheet "
            f"({', '.join(named) or 'it names none'})."
        )
    return sorted(named, key=lambda condition: condition.casefold() != baseline.casefold())
