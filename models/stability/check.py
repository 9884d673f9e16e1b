"""What can be refused at submission."""

from models.errors import InputError
from models.formats.folding import folding_available
from models.request import Request
from models.stability.kind import StabilityParameters

_SMALL_TABLE_BYTES = 8 << 20


def check_stability(request: Request[StabilityParameters]) -> None:
    from models.stability.half_lives import read_half_lives  # polars is slow to import

    if request.files("reference") and not request.files("annotation"):
        raise InputError(
            "A reference needs the annotation of the RNAs' exons; give it, or give 'sequences' instead."
        )
    if request.params.folding in ("tiles", "whole") and not folding_available():
        raise InputError("Folding needs ViennaRNA; install epipore[folding], or set folding to off.")
    if request.file("half_lives").path.stat().st_size <= _SMALL_TABLE_BYTES:
        read_half_lives(request.file("half_lives"), request.params)
