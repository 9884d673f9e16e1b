"""`stability` on published half-lives, beside logistic regression on codons."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import DATA, report
from models.stability.sequence import kmer_codes
from tests.in_process import analyse

FOLDER = DATA / "nanoid" / "stability"
SEEDS = range(3)


def codon_baseline(table, column, seed):
    table = table.drop_nulls(column)
    counts = np.array([np.bincount(kmer_codes(cds, 3)[::3] + 1, minlength=65)[1:] for cds in table["cds"]])
    features = np.column_stack([counts / counts.sum(axis=1, keepdims=True), np.log(counts.sum(axis=1))])
    stable = (table[column] > table[column].median()).to_numpy()
    model, folds = (
        make_pipeline(StandardScaler(), LogisticRegression(C=0.01)),
        StratifiedKFold(5, shuffle=True, random_state=seed),
    )
    return roc_auc_score(
        stable, cross_val_predict(model, features, stable, cv=folds, method="decision_function")
    )


def main():
    path = FOLDER / "human_cds.tsv.gz"
    table = pl.read_csv(path, separator="\t", null_values="NA")
    for column in ("human_PC1", "Bazzini_4sU_K562_1"):
        started = time.process_time()
        runs = [analyse("stability", half_lives=path, half_life_column=column, seed=seed) for seed in SEEDS]
        report(f"{column}: one analysis", (time.process_time() - started) / len(SEEDS), "CPU s")
        for name in runs[0].summary["auroc"]["gene"]:
            aurocs = [run.summary["auroc"]["gene"][name] for run in runs]
            target = 0.73 if (column, name) == ("human_PC1", "sequence") else None
            report(
                f"{column}: {name}",
                np.mean(aurocs),
                f"{min(aurocs):.3f} to {max(aurocs):.3f}",
                at_least=target,
            )
        report(f"{column}: codon baseline", np.mean([codon_baseline(table, column, seed) for seed in SEEDS]))
    with tempfile.TemporaryDirectory() as scratch:
        mouse = pl.read_csv(FOLDER / "mouse_3t3_polya_halflives.tsv.gz", separator="\t", null_values="NA")
        renamed = Path(scratch, "mouse.tsv")
        mouse.rename({"t5": "half_life", "maxmean_polyA": "tail_length", "n_polyA": "reads"}).write_csv(
            renamed, separator="\t"
        )
        for row in analyse("stability", half_lives=renamed).table("determinants").iter_rows(named=True):
            report(
                f"mouse 3T3: {row['determinant']}",
                row["auroc"],
                f"{row['auroc_at_equal_depth']:.3f} at equal depth",
            )


if __name__ == "__main__":
    main()
