"""The list of analysis kinds."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `epipore --help` lists the names without waiting for pydantic
    from models.analysis import Kind

DECLARATIONS = {
    "editing": "models.editing.kind:EDITING",
    "align": "models.align.kind:ALIGN",
    "signal-align": "models.signal.kind:SIGNAL_ALIGN",
    "polya": "models.polya.kind:POLYA",
    "psi-detect": "models.psi.detect.kind:PSI_DETECT",
    "psi-train": "models.psi.kind:PSI_TRAIN",
    "psi-quantify": "models.psi.kind:PSI_QUANTIFY",
    "modifications": "models.modifications.kind:MODIFICATIONS",
    "compare": "models.comparing.kind:COMPARE",
    "label-train": "models.labeling.kind:LABEL_TRAIN",
    "label": "models.labeling.kind:LABEL",
    "analog": "models.labeling.analog.kind:ANALOG",
    "isoforms": "models.isoforms.kind:ISOFORMS",
    "kinetics": "models.kinetics.kind:KINETICS",
    "kinetics-compare": "models.kinetics.kind:KINETICS_COMPARE",
    "stability": "models.stability.kind:STABILITY",
    "molecules": "models.molecules.kind:MOLECULES",
    "count": "models.counting.kind:COUNT",
    "enrichment": "models.enrichment.kind:ENRICHMENT",
    "cohort": "models.aging.kind:COHORT",
    "clock-train": "models.aging.kind:CLOCK_TRAIN",
    "clock": "models.aging.kind:CLOCK",
}


def load_kind(name: str) -> Kind:
    kind: Kind = resolve_name(DECLARATIONS[name])
    return kind


def all_kinds() -> list[Kind]:
    return [load_kind(name) for name in DECLARATIONS]
