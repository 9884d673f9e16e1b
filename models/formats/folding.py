"""Folding energy by ViennaRNA, which is an optional extra."""

from importlib.util import find_spec


def folding_available() -> bool:
    return find_spec("RNA") is not None


def folding_energy(sequence: str) -> float:
    """The minimum free energy at 37 °C, in kcal/mol. T counts as U."""
    import RNA

    return float(RNA.fold(sequence.upper().replace("T", "U"))[1]) if sequence else 0.0
