"""The list of analysis kinds."""

from pkgutil import resolve_name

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
}


def load_kind(name: str) -> Kind:
    kind: Kind = resolve_name(DECLARATIONS[name])
    return kind


def all_kinds() -> list[Kind]:
    return [load_kind(name) for name in DECLARATIONS]
