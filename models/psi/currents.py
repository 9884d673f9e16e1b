"""The reads behind the figure of a site's current in samples and standards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models.psi.site_model import SiteModel


def currents_at(
    site: str, features: Sequence[str], model: SiteModel, samples: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Of the mean current in which the standards differ most; of any feature, if none is a mean."""

    def known(rows: np.ndarray, column: int) -> np.ndarray:
        return rows[~np.isnan(rows[:, column]), column]

    def separation(column: int) -> float:
        one, other = (known(rows, column) for rows in model.witnesses)
        return (
            abs(one.mean() - other.mean()) / (one.std() + other.std() + 1e-9)
            if len(one) and len(other)
            else 0
        )

    means = [column for column, name in enumerate(features) if name.startswith("mean_")]
    column = max(means or range(len(features)), key=separation)
    groups = [*zip(("U standard", "ψ standard"), model.witnesses, strict=True), *samples.items()]
    reads = [[name, known(rows, column).tolist()] for name, rows in groups]
    return {
        "site": site,
        "feature": f"{features[column]} (pA)" if means else features[column],
        "reads": reads,
    }
