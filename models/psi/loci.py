"""Where each site lies in this job's reference, as the stage "locate sites" found it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from models.analysis import Parameters
from models.job import Job
from models.psi.kind import LOCATE, FeatureSet, QuantifyParameters
from models.psi.metadata import FLANK_BASES, PsiMetadata
from models.psi.places import parse_place

_FILE = "loci.json"


def context_slice(feature_set: FeatureSet | None, centre: int = FLANK_BASES) -> slice:
    """The bases that a model's features depend on: the 15-mer, and with paper60 those up to the motor."""
    return slice(centre - 7, centre + (17 if feature_set == "paper60" else 8))


@dataclass(frozen=True)
class Locus:
    """`site` is an index among the model's sites, and `position` is 0-based."""

    site: int
    chrom: str
    position: int
    reverse: bool
    sequence: str

    @property
    def strand(self) -> str:
        return "-" if self.reverse else "+"


def save_loci(job: Job[Parameters], by_role: Mapping[str, Sequence[Locus]]) -> None:
    stored = {role: [asdict(locus) for locus in loci] for role, loci in by_role.items()}
    (job.folder / _FILE).write_text(json.dumps(stored))


def load_loci(job: Job[Parameters], role: str) -> list[Locus]:
    return [Locus(**locus) for locus in json.loads((job.stage_folder(LOCATE.name) / _FILE).read_text())[role]]


def table_locus(
    params: QuantifyParameters, metadata: PsiMetadata, site: int
) -> tuple[int, str | None, int | None, str | None]:
    """Rows of a feature table lie wherever the user or the model says, if anywhere."""
    record = metadata.sites[site]
    place = parse_place(params.site[0]) if params.site else record.genome or record.standard
    return (site, place.chrom, place.position, place.strand) if place else (site, None, None, None)
