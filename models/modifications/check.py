"""The check of `modifications` at submission."""

from models.formats.check import check_alignments
from models.modifications.kind import ModificationParameters
from models.request import Request
from models.sites.check import check_site_lists
from models.stats.conditions import check_baseline


def check(request: Request[ModificationParameters]) -> None:
    check_baseline(request.samples_with_role("sample"), request.params.baseline_condition)
    check_alignments(request)
    check_site_lists(request)
