"""The quick check and the plans of `exclude` and `annotation`. They load polars only if there is a file."""

from models.analysis import Parameters
from models.request import Request
from models.sites.declarations import ANNOTATION, EXCLUDE

_HEAD_BYTES = 1 << 18


def check_site_lists(request: Request[Parameters]) -> None:
    """Reads the head of each file."""
    for file in request.files(EXCLUDE.name):
        from models.formats.site_lists import read_site_list

        next(read_site_list(file, _HEAD_BYTES), None)
    for file in request.files(ANNOTATION.name):
        from models.formats.genes import read_features

        next(read_features(file, _HEAD_BYTES), None)


def plan_lists(request: Request[Parameters]) -> list[int]:
    return list(range(len(request.files(EXCLUDE.name))))


def plan_annotation(request: Request[Parameters]) -> list[int]:
    return list(range(len(request.files(ANNOTATION.name))))
