"""One flat summary per sample, with a verdict."""

from collections.abc import Iterable, Mapping
from typing import Any


def merge_quality(entries: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Joins entries of `sample`, `metrics`, `warnings` and `failures`. The worst decides the verdict."""
    merged: dict[str, dict[str, Any]] = {}
    for entry in entries:
        sample = merged.setdefault(
            entry["sample"], {"verdict": None, "metrics": {}, "warnings": [], "failures": []}
        )
        sample["metrics"] |= entry["metrics"]
        for severity in ("warnings", "failures"):
            sample[severity] = list(dict.fromkeys([*sample[severity], *entry[severity]]))
        sample["verdict"] = "fail" if sample["failures"] else "warn" if sample["warnings"] else "pass"
    return merged
