"""The check of `psi-detect` at submission."""

from models.formats.check import check_alignments
from models.psi.detect.kind import DetectParameters
from models.request import Request
from models.sites.check import check_site_lists


def check(request: Request[DetectParameters]) -> None:
    check_alignments(request)
    check_site_lists(request)
