"""Per-read tables of a simulated pulse, with known half-lives. The classifier's evidence is Gaussian."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from models.kinetics.decay import LN_2, Pulse
from models.simulate.example import Example

HOUR_PULSE = Pulse(60, 1440)
# In noise SDs. It gives the accuracy of 0.87 that nano-ID reports.
TRAINED_STRENGTH = 2.29


@dataclass(frozen=True)
class Classifier:
    """Trained on labels of `TRAINED_STRENGTH`, in runs of `training_purity`. The others describe this run."""

    strength: float = TRAINED_STRENGTH
    run_shift: float = 0.0
    training_purity: float = 1.0

    def probabilities(self, rng: np.random.Generator, is_new: np.ndarray) -> np.ndarray:
        evidence = rng.normal(self.run_shift + self.strength * is_new)
        ratio = np.exp(TRAINED_STRENGTH * evidence - TRAINED_STRENGTH**2 / 2)
        ratio = self.training_purity * ratio + 1 - self.training_purity
        return ratio / (1 + ratio)


def isoform_ids(count: int, per_gene: int = 1) -> pl.DataFrame:
    number = pl.int_range(count)
    return pl.select(isoform_id=pl.format("tx{}", number), gene_id=pl.format("gene{}", number // per_gene))


def simulate_sample(
    rng: np.random.Generator,
    prefix: Path,
    ids: pl.DataFrame,
    reads: np.ndarray,
    new_fractions: np.ndarray,
    classifier: Classifier = Classifier(),
    ambiguous_share: float = 0.0,
    tail_lengths: np.ndarray | None = None,
) -> dict[str, Path]:
    """Files by role. An ambiguous read fits every isoform of its gene."""
    source = np.repeat(np.arange(len(ids)), reads)
    rows = ids[source].with_columns(
        read_id=pl.format("{}-{}", pl.lit(prefix.name), pl.int_range(pl.len())),
        probability=classifier.probabilities(rng, rng.random(len(source)) < new_fractions[source]),
        ambiguous=rng.random(len(source)) < ambiguous_share,
    )
    assigned = [
        rows.filter(~pl.col("ambiguous")).with_columns(assignment=pl.lit("unique")),
        rows.filter("ambiguous")
        .drop("isoform_id")
        .join(ids, "gene_id", maintain_order="left")
        .with_columns(assignment=pl.lit("ambiguous")),
    ]
    tables = {
        "labels": rows.select("read_id", "probability"),
        "assignments": pl.concat(
            part.select("read_id", "isoform_id", "gene_id", "assignment") for part in assigned
        ),
    }
    if tail_lengths is not None:
        tables["tails"] = rows.select(
            "read_id", tail_length=tail_lengths[source] * rng.lognormal(0, 0.4, len(source))
        )
    return {
        role: _write(table, prefix.with_name(f"{prefix.name}.{role}.tsv")) for role, table in tables.items()
    }


def simulate_control(
    rng: np.random.Generator, path: Path, reads: int, classifier: Classifier = Classifier()
) -> Path:
    probability = classifier.probabilities(rng, np.zeros(reads, bool))
    return _write(
        pl.select(read_id=pl.format("control-{}", pl.int_range(reads)), probability=probability), path
    )


@dataclass(frozen=True)
class Perturbation:
    """Folds by which synthesis and half-life change, as the pulse starts or (`steady_state`) long before."""

    synthesis: np.ndarray | float = 1.0
    half_life: np.ndarray | float = 1.0
    steady_state: bool = False

    def amounts(
        self, abundance: np.ndarray, half_lives: np.ndarray, pulse: Pulse
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of new and of old RNA at the end of the pulse."""
        made = abundance * (LN_2 / half_lives + pulse.growth_rate) * self.synthesis
        turnover = LN_2 / (half_lives * self.half_life) + pulse.growth_rate
        left = np.exp(-turnover * pulse.minutes)
        return made / turnover * (1 - left), (made / turnover if self.steady_state else abundance) * left


def simulate_experiment(
    rng: np.random.Generator,
    folder: Path,
    ids: pl.DataFrame,
    abundance: np.ndarray,
    half_lives: np.ndarray,
    conditions: Mapping[str, Perturbation],
    replicates: int = 3,
    replicate_sd: float = 0.1,
    ambiguous_share: float = 0.0,
    classifier: Classifier = Classifier(),
) -> Path:
    """Returns the sample sheet. Replicates differ in depth, and in each isoform's abundance and half-life."""
    rows = []
    for condition, perturbation in conditions.items():
        for replicate in range(1, replicates + 1):
            scatter = rng.lognormal(0, replicate_sd, (2, len(ids)))
            new, old = perturbation.amounts(abundance * scatter[0], half_lives * scatter[1], HOUR_PULSE)
            reads = rng.poisson((new + old) * rng.uniform(0.7, 1.4))
            name, tails = f"{condition}{replicate}", 30 * half_lives**0.2
            files = simulate_sample(
                rng, folder / name, ids, reads, new / (new + old), classifier, ambiguous_share, tails
            )
            cells = {role: path.name for role, path in files.items()}
            rows.append({"sample": name, "condition": condition, "replicate": replicate, **cells})
    return _write(pl.DataFrame(rows), folder / "samples.tsv")


def kinetics_example(folder: Path) -> Example:
    rng, ids = np.random.default_rng(0), isoform_ids(60, per_gene=2)
    half_lives = np.concatenate([[20, 45, 90, 240], rng.lognormal(np.log(80), 0.9, len(ids) - 4)])
    classifier = Classifier(strength=2.0, run_shift=0.3)
    reads, fractions = np.full(len(ids), 300), HOUR_PULSE.new_fraction(half_lives)
    inputs = simulate_sample(
        rng, folder / "pulse", ids, reads, fractions, classifier, 0.2, 30 * half_lives**0.2
    )
    inputs["control_labels"] = simulate_control(rng, folder / "control.tsv", 10_000, classifier)
    truth = [
        {"feature_id": f"tx{number}", "true_half_life": float(half_lives[number])} for number in range(4)
    ]
    return Example(
        inputs, "rates", ["feature_id"], ["half_life", "low", "high"], truth, {"pulse_minutes": 60}
    )


def compare_example(folder: Path) -> Example:
    rng, ids = np.random.default_rng(0), isoform_ids(40, per_gene=2)
    synthesis, stability = np.ones((2, len(ids)))
    synthesis[0], stability[2] = 8, 0.25
    half_lives = np.concatenate([np.full(6, 120), rng.lognormal(np.log(100), 0.7, len(ids) - 6)])
    conditions = {"untreated": Perturbation(), "heat": Perturbation(synthesis, stability)}
    sheet = simulate_experiment(
        rng, folder, ids, np.full(len(ids), 200), half_lives, conditions, replicate_sd=0.05
    )
    truth = [
        {
            "feature_id": f"tx{number}",
            "true_synthesis_fold": synthesis[number].item(),
            "true_half_life": 120 * stability[number].item(),
        }
        for number in (0, 2, 4)
    ]
    shown = ["synthesis_log2_fold_change", "synthesis_called", "half_life", "stability_called"]
    return Example({"samples": sheet}, "differences", ["feature_id"], shown, truth, {"pulse_minutes": 60})


def _write(table: pl.DataFrame, path: Path) -> Path:
    table.write_csv(path, separator="\t")
    return path
