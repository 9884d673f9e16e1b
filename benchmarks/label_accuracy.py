"""The accuracy of `label-train` and `label`: on real m6A reads, and on simulated sparse labels."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.measure import DATA, EPIPORE, Usage, measure, report
from models.labeling.bases import FALL, KMER, RESIDUAL, RISE, ROW_COUNT
from models.labeling.kmers import KMER_COUNT, kmer_numbers
from models.labeling.sites.fit import fit
from models.labeling.store import VALUES_FILE, Lesson, ReadStore, append_values
from models.learn.training import seeded
from models.simulate.labeling import LabelingRun, RunEffect, random_genes, simulate_labeling

STANDIN = DATA / "nanoid" / "standin"
_U = 3
_MODELS = 10
_POOR_RUN = RunEffect(error_rate=0.085, speed=0.87, noise=1.12)
_OTHER_RUN = RunEffect(error_rate=0.07, speed=1.1)


def epipore(kind: str, out: Path, **options: Any) -> Usage:
    flags = [
        f"--{name.replace('_', '-')}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return measure([*EPIPORE, "run", kind, "--threads=1", f"--out={out}", *flags])


def table(out: Path, name: str) -> pl.DataFrame:
    return pl.read_csv(out / f"{name}.tsv", separator="\t")


def aurocs(out: Path) -> dict[str, float]:
    return dict(table(out, "validation").filter(subset="all").select("scores", "auroc").rows())


def real_reads(prefix: str, name: str) -> dict[str, Path]:
    return {f"{prefix}alignments": STANDIN / f"{name}.bam", f"{prefix}signal": STANDIN / f"{name}.pod5"}


def simulated_reads(prefix: str, *runs: LabelingRun) -> dict[str, Any]:
    return {
        f"{prefix}alignments": [run.files.bam for run in runs],
        f"{prefix}signal": [run.files.pod5 for run in runs],
        "reference": runs[0].files.fasta,
    }


def real_m6a(folder: Path) -> None:
    training = real_reads("labeled_", "ivet_m6a") | real_reads("unlabeled_", "ivet_unmod")
    usage = epipore("label-train", folder / "ivet", **training, reference=STANDIN / "ivet.fa", base="A")
    for name, auroc in aurocs(folder / "ivet").items():
        report(f"IVET split by gene: {name}", auroc, "AUROC", at_least=0.995 if name == "model" else None)
    report("  training", usage.cpu_s, "CPU s")
    for name, bounds in (("curlcake_unmod", {"at_most": 0.03}), ("curlcake_m6a", {})):
        model = folder / "ivet" / "model.safetensors"
        epipore(
            "label", folder / name, model=model, **real_reads("", name), reference=STANDIN / "curlcake.fa"
        )
        report(f"{name}, uncorrected", table(folder / name, "reads")["labeled"].mean(), "called", **bounds)


def sparse_levels(folder: Path, read_count: int = 5000) -> None:
    """The ideal detector's own setting: each base's level is known, with independent Gaussian noise."""
    rng = np.random.default_rng(0)
    signs, labels = rng.choice([-1, 1], KMER_COUNT), np.arange(read_count + 4000) % 2 == 1
    places, ideal = [], []
    with (folder / VALUES_FILE).open("wb") as stream:
        for is_new in labels:
            values = np.full((ROW_COUNT, 1000), np.nan)
            values[KMER] = kmers = kmer_numbers(rng.integers(4, size=1000))
            shifts = 2.5 * signs[kmers] * (kmers // 64 % 4 == _U) * (kmers >= 0)
            values[RESIDUAL] = rng.normal(shifts * (rng.random(1000) < 0.028 * is_new))
            values[RISE], values[FALL] = values[RESIDUAL], -values[RESIDUAL]
            ideal.append(np.log1p(0.028 * np.expm1(shifts * (values[RESIDUAL] - shifts / 2))).sum())
            places.append((0, *append_values(stream, values), 1000))
    store = ReadStore([folder], *np.array(places).T)
    train, test = np.split(np.arange(len(labels)), [read_count])
    with seeded(0):
        model = fit(Lesson(store, train, labels[train], np.ones(read_count), _U, None, False, 2, "cpu"))
    scores = np.concatenate([model.score(store.load(rows)) for rows in store.batches(test)])
    report("Simulated levels: ideal detector", roc_auc_score(labels[test], np.array(ideal)[test]), "AUROC")
    report(f"  sites, from {read_count:,} reads", roc_auc_score(labels[test], scores), "AUROC", at_least=0.92)


def sparse_signal(folder: Path, read_count: int = 2500) -> None:
    """Raw signal, through the aligner. Each model has runs and genes of its own."""
    trials = pl.DataFrame([row for seed in range(_MODELS) for row in _sparse_trial(folder, read_count, seed)])
    for (classifier, has_control), own in trials.group_by("classifier", "has_control", maintain_order=True):
        name = f"Simulated raw signal: {len(own)} × {classifier}, {'with' if has_control else 'no'} control"
        report(name, own["auroc"].mean(), "mean AUROC", at_least=0.92 if classifier == "sites" else None)
        report("  lowest", own["auroc"].min(), "AUROC")
        report("  labelled fraction (true: 0.5)", own["fraction"].mean(), "mean")
        report("  its error", ((own["fraction"] - 0.5) ** 2).mean() ** 0.5, "RMS")
        report("  its interval", (own["high"] - own["low"]).mean() / 2, "mean half-width")
        report("  intervals that hold the truth", ((own["low"] <= 0.5) & (own["high"] >= 0.5)).sum())


def _sparse_trial(folder: Path, read_count: int, seed: int) -> Iterator[dict[str, Any]]:
    """A tenth of the labelled run is old, and the test's genes are new."""
    rng = np.random.default_rng(1 + seed)
    genes, unseen = random_genes(rng, [1000] * 400), random_genes(rng, [1000] * 200, "unseen")
    simulate = partial(simulate_labeling, folder, seed=seed)
    training = simulated_reads("labeled_", simulate("labeled", genes, read_count, 0.9, effect=_OTHER_RUN))
    training |= simulated_reads("unlabeled_", simulate("unlabeled", genes, read_count, 0))
    test, control = simulate("test", unseen, 2000, 0.5), simulate("control", unseen, 1000, 0)
    for classifier, epochs in [("sites", 2)] + [("paper", 10)] * (seed == 0):
        out = folder / f"{classifier}{seed}"
        epipore("label-train", out, **training, classifier=classifier, folds=2, epochs=epochs)
        for controls in ({}, simulated_reads("control_", control)):
            result = out / f"test{len(controls)}"
            epipore("label", result, model=out / "model.safetensors", **simulated_reads("", test) | controls)
            reads = table(result, "reads")
            yield table(result, "fractions").row(by_predicate=pl.col("role") == "sample", named=True) | {
                "classifier": classifier,
                "has_control": bool(controls),
                "auroc": roc_auc_score(
                    [test.is_new[name] for name in reads["read_id"]], reads["probability"]
                ),
            }


def no_effect(folder: Path) -> None:
    """The labelled run is noisier, slower and called worse, and favours shorter genes with less U."""
    rng = np.random.default_rng(2)
    genes = random_genes(rng, [500] * 100) | random_genes(rng, [600] * 100, "rich", u_share=0.32)
    abundances = np.repeat([1, 0.15], 100)
    labeled = simulate_labeling(folder, "poor", genes, 1000, 0, effect=_POOR_RUN, abundances=abundances)
    unlabeled = simulate_labeling(folder, "good", genes, 1000, 0, abundances=abundances[::-1])
    training = simulated_reads("labeled_", labeled) | simulated_reads("unlabeled_", unlabeled)
    epipore("label-train", folder / "null", **training, folds=2)
    for name, auroc in aurocs(folder / "null").items():
        bounds = {"at_least": 0.47, "at_most": 0.53} if name == "model" else {}
        report(f"No effect: {name}", auroc, "AUROC", **bounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (real_m6a, no_effect, sparse_levels, sparse_signal):
            benchmark(Path(scratch))
