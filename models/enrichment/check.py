"""What `enrichment` can refuse at submission."""

import re
from typing import NamedTuple

from models.enrichment.kind import COUNTS, LIBRARIES, EnrichmentParameters, NormalizationParameters
from models.errors import InputError
from models.request import Request

SCALINGS = ("TC", "UQ", "TMM", "DESeq", "PoissonSeq", "Raw")
VARIANTS = ("RUVg", "RUVs", "RUVse")
RADAR = "RADAR"
_QUICK_BYTES = 1 << 20


class Procedure(NamedTuple):
    scaling: str
    variant: str | None = None
    factors: int = 0

    @property
    def name(self) -> str:
        return f"{self.scaling}_{self.variant}_k{self.factors}" if self.variant else self.scaling


def parse_procedure(name: str) -> Procedure:
    spelled = {known.casefold(): known for known in (*SCALINGS, *VARIANTS, RADAR)}
    spelled["possionseq"] = "PoissonSeq"  # the enONE package's spelling
    if (alone := spelled.get(name.casefold())) in (*SCALINGS, RADAR):
        return Procedure(str(alone))
    parts = re.fullmatch(r"(\w+)_(\w+)_k([1-9]\d?)", name.casefold())
    if parts and spelled.get(parts[1]) in SCALINGS and spelled.get(parts[2]) in VARIANTS:
        return Procedure(spelled[parts[1]], spelled[parts[2]], int(parts[3]))
    raise InputError(
        f"'{name}' is no procedure; give {RADAR} or one of {', '.join(SCALINGS)}, which may be followed by "
        f"one of {', '.join(VARIANTS)} and a number of factors, as in DESeq_RUVg_k2."
    )


def check_enrichment(request: Request[EnrichmentParameters]) -> None:
    from models.enrichment.libraries import check_design, read_libraries

    libraries = read_libraries(request.file(LIBRARIES.name), need_assays=True)
    check_design(libraries)
    check_counts(request, libraries.names)


def check_counts(request: Request[NormalizationParameters], libraries: list[str]) -> None:
    """A large table is left to the worker, which refuses it in the same words."""
    from models.enrichment.experiment import require_spike_ins
    from models.formats.matrices import read_matrix

    if request.params.procedure:
        parse_procedure(request.params.procedure)
    files = request.files(COUNTS.name)
    if sum(file.path.stat().st_size for file in files) <= _QUICK_BYTES:
        require_spike_ins(read_matrix(files, libraries, counts=True).genes, request.params)
