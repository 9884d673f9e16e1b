"""Principal components, silhouettes and medoid clusters of a few hundred libraries."""

from collections.abc import Iterator

import numpy as np

from models.enrichment.libraries import indicators

_MANY_LIBRARIES = 100


def components(gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading left singular vectors and values of X, from XX'. Those at rounding level are left out."""
    if len(gram) > _MANY_LIBRARIES:
        from scipy.linalg import eigh  # only then is it worth its import

        values, vectors = eigh(gram, subset_by_index=(max(len(gram) - max(count, 1), 0), len(gram) - 1))
    else:
        values, vectors = np.linalg.eigh(gram)
    count = min(count, int(np.sum(values > max(values[-1] * 1e-12, 1e-16))))
    vectors, values = vectors[:, ::-1][:, :count], values[::-1][:count]
    largest = vectors[np.abs(vectors).argmax(0), np.arange(count)]
    return vectors * np.sign(largest), np.sqrt(values)


def centred_gram(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    return centred @ centred.T


def distances(points: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(((axis[:, None] - axis) ** 2 for axis in points.T), np.zeros((len(points),) * 2)))


def silhouette(distance: np.ndarray, labels: np.ndarray) -> float:
    """The mean width. A point alone in its cluster counts 0, and so does a single cluster."""
    members = indicators(labels)
    if members.shape[1] < 2:
        return 0
    sizes, sums = members.sum(0), distance @ members
    own_size = members @ sizes
    within = (sums * members).sum(1) / np.maximum(own_size - 1, 1)
    nearest = np.where(members > 0, np.inf, sums / sizes).min(1)
    widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-300)
    return float(np.mean(widths * (own_size > 1)))


def medoid_clusters(distance: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """The labels of PAM (Kaufman and Rousseeuw 1990) for 2 to `most` clusters."""
    built = [int(distance.sum(0).argmin())]
    nearest = distance[built[0]]
    for _ in range(1, most):
        cost = np.minimum(distance, nearest).sum(1)
        cost[built] = np.inf
        built.append(_last_lowest(cost))
        nearest = np.minimum(nearest, distance[built[-1]])
        yield _swap(distance, np.array(built))


def _last_lowest(cost: np.ndarray) -> int:
    """Either of two close points serves their pair equally well, and rounding must not choose."""
    return int(np.flatnonzero(cost <= cost.min() * (1 + 1e-12))[-1])


def _swap(distance: np.ndarray, medoids: np.ndarray) -> np.ndarray:
    identity = np.eye(len(medoids))
    while True:
        labels = distance[medoids].argmin(0)
        nearest, second = np.sort(distance[medoids], axis=0)[:2]
        with_newcomer = np.minimum(distance, nearest)
        loss_by_medoid = (np.minimum(distance, second) - with_newcomer) @ identity[labels]
        cost = with_newcomer.sum(1)[:, None] + loss_by_medoid
        if cost.min() >= nearest.sum() * (1 - 1e-12):
            return labels
        newcomer, leaving = divmod(int(np.argmax(cost <= cost.min() * (1 + 1e-12))), len(medoids))
        medoids[leaving] = newcomer


def explained(values: np.ndarray, covariates: np.ndarray) -> float:
    """R² of a linear fit with an intercept, pooled over the columns of `values`."""
    centred, covariates = values - values.mean(0), covariates - covariates.mean(0)
    fitted = covariates @ np.linalg.lstsq(covariates, centred, rcond=1e-10)[0]
    return float(np.sum(fitted**2) / max(np.sum(centred**2), 1e-300))
