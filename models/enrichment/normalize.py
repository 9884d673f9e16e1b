"""The normalization procedures: a scaling, then the removal of unwanted variation (Risso et al. 2014)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from models.enrichment.check import RADAR, SCALINGS, VARIANTS, Procedure
from models.enrichment.clustering import centred_gram, components
from models.enrichment.experiment import Experiment
from models.enrichment.libraries import Libraries, indicators
from models.errors import InputError
from models.stats.scaling import Scaling, library_sizes, median_ratios

_MAX_FACTORS = 100


class Unwanted(NamedTuple):
    """Logs Y lose `factors` × `loadings` × Y. Factors are libraries by k; loadings are k by libraries."""

    factors: np.ndarray
    loadings: np.ndarray


@dataclass(frozen=True)
class Scaled:
    """A block under one scaling. `sizes` are the effective library sizes, for the count model."""

    counts: np.ndarray
    sizes: np.ndarray
    divisors: np.ndarray

    @property
    def usable(self) -> bool:
        return bool(np.all(np.isfinite(self.sizes) & (self.sizes > 0)))

    @cached_property
    def logs(self) -> np.ndarray:
        logs = self.counts / self.divisors[:, None]
        logs += 1
        return np.log2(logs, out=logs)

    @cached_property
    def gram(self) -> np.ndarray:
        return centred_gram(self.logs)

    def normalized(self, unwanted: Unwanted, genes: slice = slice(None)) -> np.ndarray:
        """As in the enONE package, the pseudocount stays in after RUV, and a zero stays zero."""
        counts = self.counts[:, genes]
        if not unwanted.factors.size:
            return counts / self.divisors[:, None]
        logs = self.logs[:, genes]
        values = np.dot(unwanted.factors, unwanted.loadings @ logs)
        np.exp2(np.subtract(logs, values, out=values), out=values)
        values[counts == 0] = 0
        return values


def scale(counts: np.ndarray, scaling: str) -> Scaled:
    sizes = library_sizes(counts, cast(Scaling, "TC" if scaling == "Raw" else scaling))
    if scaling == "Raw":
        return Scaled(counts, sizes, np.ones(len(sizes)))
    return Scaled(counts, sizes, sizes / (np.exp(np.log(sizes).mean()) if scaling == "PoissonSeq" else 1e6))


@dataclass(frozen=True)
class Normalizer:
    """One scaling of the genes of interest and of the anchors."""

    libraries: Libraries
    genes: Scaled
    anchors: Scaled
    _directions: dict[tuple[str, bytes], np.ndarray] = field(default_factory=dict)

    def unwanted(self, procedure: Procedure, halves: np.ndarray | None = None) -> Unwanted | None:
        """None if the data have fewer dimensions. `halves` splits each set of replicates in two."""
        count, libraries = procedure.factors, self.libraries
        if not procedure.variant:
            return Unwanted(np.empty((len(libraries), 0)), np.empty((0, len(libraries))))
        replicates = libraries.conditions if procedure.variant == "RUVs" else libraries.assays
        if halves is not None:
            replicates = 2 * replicates + halves
        loadings = self._leading(procedure.variant, replicates)[:count]
        if len(loadings) < count:
            return None
        if procedure.variant == "RUVg":
            return Unwanted(loadings.T, loadings)
        effects = loadings @ self.anchors.logs
        products = effects @ effects.T
        if np.linalg.matrix_rank(products, rtol=1e-12, hermitian=True) < count:
            return None
        return Unwanted(np.linalg.solve(products, effects @ self.anchors.logs.T).T, loadings)

    def _leading(self, variant: str, replicates: np.ndarray) -> np.ndarray:
        """One decomposition serves every number of factors."""
        key = variant, b"" if variant == "RUVg" else replicates.tobytes()
        if key not in self._directions:
            gram = self.anchors.gram
            if variant != "RUVg":
                members = indicators(replicates)
                within = np.eye(len(members)) - members / members.sum(0) @ members.T
                gram = within @ (gram + self.genes.gram) @ within
            self._directions[key] = components(gram, _MAX_FACTORS)[0].T
        return self._directions[key]


@dataclass
class Scalings:
    """An experiment's scalings. Only the latest keeps its logs in memory."""

    experiment: Experiment
    anchor: np.ndarray
    _sizes: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    _latest: tuple[str, Normalizer] | None = None

    def block(self, counts: np.ndarray, scaling: str) -> Scaled:
        """`counts` belongs to the experiment."""
        if (scaling, id(counts)) not in self._sizes:
            scaled = scale(counts, scaling)
            self._sizes[scaling, id(counts)] = scaled.sizes, scaled.divisors
        return Scaled(counts, *self._sizes[scaling, id(counts)])

    def anchors(self, scaling: str, chosen: np.ndarray) -> Scaled:
        whole = self.block(self.experiment.spike_in.counts, scaling)
        return Scaled(whole.counts[:, chosen], whole.sizes, whole.divisors)

    def normalizer(self, scaling: str) -> Normalizer:
        if not self._latest or self._latest[0] != scaling:
            genes = self.block(self.experiment.sample.counts, scaling)
            self._latest = (
                scaling,
                Normalizer(self.experiment.libraries, genes, self.anchors(scaling, self.anchor)),
            )
        return self._latest[1]

    def apply(self, procedure: Procedure) -> tuple[Scaled, Unwanted] | None:
        """None if the counts are too sparse or too few for the procedure."""
        if procedure.scaling == RADAR:
            scaled = radar(self.experiment.sample.counts, self.experiment.libraries)
            none = self.normalizer("Raw").unwanted(procedure)
            return (scaled, none) if scaled and none else None
        normalizer = self.normalizer(procedure.scaling)
        if not normalizer.genes.usable or (procedure.variant and not normalizer.anchors.usable):
            return None
        unwanted = normalizer.unwanted(procedure)
        return (normalizer.genes, unwanted) if unwanted else None

    def require(self, procedure: Procedure) -> tuple[Scaled, Unwanted]:
        if applied := self.apply(procedure):
            return applied
        need = (
            "a donor for each pair of libraries" if procedure.scaling == RADAR else "more libraries or counts"
        )
        raise InputError(f"The procedure {procedure.name} needs {need}; name another, or none.")


def list_procedures(libraries: Libraries, most_factors: int) -> list[Procedure]:
    """In the enONE package's order, which breaks ties. With one group, RUVse would repeat RUVs."""
    variants = VARIANTS if len(libraries.groups) > 1 else VARIANTS[:2]
    with_ruv = [
        Procedure(scaling, variant, factors)
        for scaling in (SCALINGS[-1], *SCALINGS[:-1])
        for variant in variants
        for factors in range(1, most_factors + 1)
    ]
    return [*map(Procedure, SCALINGS), *with_ruv]


def radar(counts: np.ndarray, libraries: Libraries) -> Scaled | None:
    """RADAR (Zhang et al. 2019) as the enONE paper applies it. It needs every library paired."""
    pairs = libraries.pairs
    if libraries.unpaired:
        return None
    inputs, enriched = counts[pairs.inputs], counts[pairs.enriched]
    divisors = np.empty(len(counts))
    divisors[pairs.inputs] = median_ratios(inputs)
    with np.errstate(divide="ignore", invalid="ignore"):
        inputs = inputs / divisors[pairs.inputs, None]
        top = np.argsort(-enriched.mean(0), kind="stable")[: max(counts.shape[1] // 100, 1)]
        divisors[pairs.enriched] = median_ratios(enriched[:, top] / inputs[:, top])
        relative = inputs / inputs.mean(0)
    adjusted = counts.copy()
    adjusted[pairs.enriched] /= np.where(relative > 0, relative, 1)
    scaled = Scaled(adjusted, divisors * counts.sum(1).mean(), divisors)
    return scaled if scaled.usable else None
