"""Simulated counts of an enrichment assay with spike-ins, batches and an effect of age."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from models.simulate.example import Example, Output

SYNTHETIC = {"syn_nad": 3.0, "syn_m7g": 0.0}
_BATCH_SD = 0.5


@dataclass(frozen=True)
class Assay:
    """`log2_enrichment` is the truth of the sample's genes, at the middle age."""

    counts: pl.DataFrame
    sheet: pl.DataFrame
    log2_enrichment: dict[str, float]

    def write(self, folder: Path) -> dict[str, Path]:
        paths = {"counts": folder / "counts.tsv", "samples": folder / "samples.tsv"}
        self.counts.write_csv(paths["counts"], separator="\t")
        self.sheet.write_csv(paths["samples"], separator="\t")
        return paths


def simulate_assay(
    seed: int = 0,
    donors: int = 8,
    genes: int = 400,
    spike_ins: int = 150,
    global_log2_shift: float = 0,
    log2_per_20_years: float = 0.5,
) -> Assay:
    """The first tenth of the genes is enriched. Their levels, and the next tenth's expression, follow age.

    `global_log2_shift` enriches every gene of the sample further, but no spike-in.
    """
    rng = np.random.default_rng(seed)
    total, tenth = genes + spike_ins + len(SYNTHETIC), genes // 10
    names = (
        [f"gene{n:05}" for n in range(genes)] + [f"FBgn{n:07}" for n in range(spike_ins)] + list(SYNTHETIC)
    )
    ages, batches = np.linspace(25, 70, donors).round(), np.arange(donors) % 2
    aging = np.outer((ages - ages.mean()) / 20, np.resize([log2_per_20_years, -log2_per_20_years], tenth))

    # The genes are drawn first, so that cohorts of any size share them.
    abundance, batch_effect = rng.normal(9, 1.2, total), rng.normal(0, _BATCH_SD, total)
    enrichment = np.zeros(total)
    enrichment[:tenth], enrichment[-len(SYNTHETIC) :] = rng.uniform(1.5, 3, tenth), list(SYNTHETIC.values())
    log2_input = abundance + np.outer(batches - 0.5, batch_effect) + rng.normal(0, 0.15, (donors, total))
    log2_input[:, tenth : 2 * tenth] += aging
    log2_enriched = log2_input + enrichment + global_log2_shift * (np.arange(total) < genes)
    log2_enriched[:, :tenth] += aging
    log2_means = np.vstack([log2_input, log2_enriched]) + rng.normal(0, 0.3, (2 * donors, 1))
    counts = rng.poisson(2 ** (log2_means + rng.normal(0, 0.15, log2_means.shape)))

    people = pl.DataFrame(
        {
            "donor": [f"d{n:03}" for n in range(donors)],
            "condition": np.where(ages > ages.mean(), "Old", "Young"),
            "batch": np.array(["A", "B"])[batches],
            "age": ages,
            "sex": rng.choice(["F", "M"], donors),
            "bmi": rng.normal(24, 3, donors).round(1),
        }
    )
    sheet = pl.concat(
        people.select(
            pl.format(f"{{}}_{assay.lower()}", "donor").alias("sample"), pl.all(), enrich=pl.lit(assay)
        )
        for assay in ("Input", "Enrich")
    )
    table = pl.DataFrame({"gene": names, **dict(zip(sheet["sample"], counts, strict=True))})
    return Assay(table, sheet, dict(zip(names[:genes], enrichment[:genes].tolist(), strict=True)))


def enrichment_example(folder: Path) -> Example:
    assay = simulate_assay(log2_per_20_years=0)
    genes = list(assay.log2_enrichment)
    truth = [
        {"group": "Old", "gene": gene, "true_log2_fold_change": round(assay.log2_enrichment[gene], 2)}
        for gene in genes[:3] + genes[-2:]
    ]
    shown = ["log2_fold_change", "spike_in_log2_fold_change", "fdr", "called"]
    return Example(
        assay.write(folder), "calls", ["group", "gene"], shown, truth, {"synthetic": list(SYNTHETIC)}
    )


def cohort_example(folder: Path) -> Example:
    truth = [
        {"layer": layer, "gene": f"gene{number:05}", "true_trend": trend}
        for layer, number, trend in (("level", 0, "up"), ("level", 1, "down"), ("expression", 399, "none"))
    ]
    inputs, shown = simulate_assay(donors=24).write(folder), ["rho", "fdr", "associated"]
    return Example(inputs, "associations", ["layer", "gene"], shown, truth, {"synthetic": list(SYNTHETIC)})


def clock_train_example(folder: Path) -> Example:
    inputs = {"cohort": Output("cohort", "cohort.safetensors")}
    return _age_example(inputs, simulate_assay(donors=24).sheet["donor", "age"][:24:6])


def clock_example(folder: Path) -> Example:
    """A donor from the same population, which the cohort does not hold."""
    assay = simulate_assay(donors=31)
    donor = assay.sheet.filter(donor="d021").drop("age")
    paths = Assay(assay.counts.select("gene", *donor["sample"]), donor, {}).write(folder)
    inputs = {"features": paths["counts"], "samples": paths["samples"]}
    model = Output("clock-train", "model.safetensors")
    return _age_example({**inputs, "model": model}, assay.sheet["donor", "age"][21])


def _age_example(inputs: Mapping[str, Path | Output], donors: pl.DataFrame) -> Example:
    truth = donors.select(sample="donor", true_age="age").to_dicts()
    return Example(inputs, "predictions", ["sample"], ["predicted_age", "baseline_age"], truth)
