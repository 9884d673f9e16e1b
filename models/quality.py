"""One flat summary per sample, with a verdict."""

import html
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


def flat_summaries(analyses: Iterable[tuple[str, Mapping[str, Any] | None]]) -> list[dict[str, Any]]:
    """From each analysis's kind and `merge_quality` result, oldest first. The latest of a kind counts."""
    latest = {
        (sample, kind): entry for kind, quality in analyses for sample, entry in (quality or {}).items()
    }
    merged = merge_quality(
        {
            "sample": sample,
            "metrics": {f"{kind}.{name}": value for name, value in entry["metrics"].items()},
            **{
                severity: [f"{kind}: {text}" for text in entry[severity]]
                for severity in ("warnings", "failures")
            },
        }
        for (sample, kind), entry in latest.items()
    )
    return [
        {
            "sample": sample,
            "verdict": entry["verdict"],
            "reasons": " ".join([*entry["failures"], *entry["warnings"]]),
            **entry["metrics"],
        }
        for sample, entry in sorted(merged.items())
    ]


def multiqc_content(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """MultiQC's custom content, for a file whose name ends in _mqc.json. It shows cells as HTML."""

    def shown(value: Any) -> Any:
        return html.escape(value) if isinstance(value, str) else value

    return {
        "id": "epipore",
        "section_name": "epipore",
        "description": "Quality of each sample, from its latest analysis of each kind.",
        "plot_type": "table",
        "pconfig": {"id": "epipore_quality", "title": "epipore: samples"},
        "data": {
            shown(row["sample"]): {
                key: shown(value) for key, value in row.items() if key != "sample" and value is not None
            }
            for row in rows
        },
    }
