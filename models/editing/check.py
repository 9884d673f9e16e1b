"""The quick check of an `editing` request."""

from models.editing.cnn_declarations import check_cnn
from models.editing.kind import EditingParameters
from models.editing.workflow_declarations import check_workflow
from models.formats.check import check_alignments
from models.request import Request
from models.sites.check import check_site_lists
from models.stats.conditions import check_baseline


def check(request: Request[EditingParameters]) -> None:
    check_baseline(request.samples_with_role("sample"), request.params.baseline_condition)
    check_alignments(request, need_qualities=True)
    check_site_lists(request)
    check_workflow(request)
    check_cnn(request)
