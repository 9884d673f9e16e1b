"""The check of `analog` at submission."""

from models.errors import InputError
from models.labeling.analog.kind import AnalogParameters
from models.labeling.kmers import BASES
from models.request import Request
from models.samples import Sample
from models.signal.check import check_reads_and_signal
from models.signal.declaration import SIGNAL_COLUMN


def target_of(request: Request[AnalogParameters], sample: Sample) -> int:
    base = sample.values.get("base", request.params.base).upper().replace("T", "U")
    if base not in set(BASES):
        raise InputError(f"Sample {sample.name} has the base '{base[:20]}'; write A, C, G or U.")
    return BASES.index(base)


def check_analog(request: Request[AnalogParameters]) -> None:
    sides = [request.samples_with_role(role) for role in ("modified", "unmodified")]
    for sample in sides[0]:
        target_of(request, sample)
    if len({any(SIGNAL_COLUMN in sample.files for sample in side) for side in sides}) > 1:
        raise InputError(
            "A shift in current needs the signal of both modified and unmodified reads; give both or neither."
        )
    check_reads_and_signal(request)
