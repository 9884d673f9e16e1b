from pathlib import Path

import numpy as np
import polars as pl
import pysam
import pytest

from models.simulate.labeling import Analog, RunEffect, random_genes, simulate_labeling
from tests.in_process import analyse

DENSE = Analog(shift_sd=2.5, incorporation=0.3, miscall_rate=0.3)
POOR_RUN = RunEffect(error_rate=0.09, speed=0.85, noise=1.15)


def options(prefix, *runs):
    return {
        f"{prefix}alignments": [run.files.bam for run in runs],
        f"{prefix}signal": [run.files.pod5 for run in runs],
        "reference": runs[0].files.fasta,
    }


def test_without_an_effect_genes_and_runs_that_differ_by_class_score_chance(run, tmp_path):
    rng = np.random.default_rng(1)
    genes = random_genes(rng, [250] * 30, "plain") | random_genes(rng, [300] * 30, "rich", u_share=0.35)
    abundances = np.repeat([1, 0.1], 30)
    labeled = [
        simulate_labeling(tmp_path, name, genes, 250, 0, effect=POOR_RUN, abundances=abundances)
        for name in "ab"
    ]
    unlabeled = [
        simulate_labeling(tmp_path, name, genes, 250, 0, abundances=abundances[::-1]) for name in "cd"
    ]
    result = run(
        "label-train", **options("labeled_", *labeled) | options("unlabeled_", *unlabeled), folds=2, epochs=5
    )
    auroc = dict(result.table("validation").filter(subset="all").select("scores", "auroc").rows())
    assert auroc["model"] == pytest.approx(0.5, abs=0.08)
    assert auroc["sequence_only"] > 0.7 and auroc["length_only"] > 0.8
    assert auroc["control_against_control"] == pytest.approx(0.5, abs=0.08)
    assert result.summary["runs_held_out"] and result.summary["split_by"] == "gene"
    assert any("hardly" in warning for warning in result.summary["warnings"])


def test_one_template_is_split_by_read_and_its_model_measures_each_sample(run, tmp_path):
    genes = random_genes(np.random.default_rng(2), [300])
    labeled = simulate_labeling(tmp_path, "labeled", genes, 200, 0.85, DENSE)
    unlabeled = simulate_labeling(tmp_path, "unlabeled", genes, 200, 0)
    trained = run(
        "label-train", **options("labeled_", labeled) | options("unlabeled_", unlabeled), folds=2, epochs=4
    )
    assert trained.summary["split_by"] == "read"
    assert any("by read" in warning for warning in trained.summary["warnings"])
    assert trained.summary["new_share_of_labeled_runs"] == pytest.approx(0.85, abs=0.06)

    shares = {"short": 0.2, "long": 0.7, "untreated": 0.0}
    runs = {
        name: simulate_labeling(tmp_path, name, genes, 150, share, DENSE, POOR_RUN, moves=False)
        for name, share in shares.items()
    }
    rows = [
        f"{name},{'sample' if share else 'control'},{name}.bam,{name}.pod5" for name, share in shares.items()
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["sample,role,alignments,signal", *rows]))
    model = trained.folder / "model.safetensors"
    result = run("label", model=model, samples=tmp_path / "sheet.csv", reference=labeled.files.fasta)
    for row in result.table("fractions").to_dicts():
        assert row["fraction"] == pytest.approx(shares[row["sample"]], abs=0.06)
        assert row["low"] <= shares[row["sample"]] <= row["high"]
    reads = result.table("reads")
    is_new = runs["short"].is_new | runs["long"].is_new
    assert (reads["labeled"] == pl.Series([is_new[read_id] for read_id in reads["read_id"]])).mean() > 0.93
    with pysam.AlignmentFile(result.folder / "labeled.bam") as bam:
        tagged = {
            (record.get_tag("RG"), record.query_name, record.get_tag("YC") == "255,0,0")
            for record in bam.fetch()
        }
    assert tagged == set(reads.select("sample", "read_id", "labeled").rows())


def test_the_papers_network_trains_and_labels_but_needs_moves(run, refusal, tmp_path):
    genes = random_genes(np.random.default_rng(3), [200] * 4)
    analog, even = Analog(incorporation=1, miscall_rate=0.5), np.ones(4)
    labeled, unlabeled, unseen, without_moves = (
        simulate_labeling(tmp_path, name, genes, count, share, analog, abundances=even, moves=name != "d")
        for name, count, share in (("a", 70, 1), ("b", 70, 0), ("c", 40, 0.5), ("d", 5, 0))
    )
    inputs = options("labeled_", labeled) | options("unlabeled_", unlabeled)
    trained = run("label-train", **inputs, classifier="paper", folds=2, epochs=25)
    assert trained.summary["auroc_by_layer"]["alignment"] > 0.9 and not trained.summary["uses_trace"]
    model = trained.folder / "model.safetensors"
    reads = run("label", model=model, **options("", unseen)).table("reads")
    is_new = pl.Series([unseen.is_new[read_id] for read_id in reads["read_id"]])
    assert reads.filter(is_new)["probability"].min() > reads.filter(~is_new)["probability"].median()
    assert "--emit-moves" in refusal("label", model=model, **options("", without_moves))


def test_a_model_of_the_first_version_scores_as_it_did(tmp_path):
    genes = random_genes(np.random.default_rng(2), [300])
    pulse = simulate_labeling(tmp_path, "pulse", genes, 6, 0.5, Analog(2.5, 0.1, 0.3))
    model = Path(__file__).parents[1] / "fixtures" / "label-model-0.1.0.safetensors"
    result = analyse("label", model=model, **options("", pulse))
    stored = [0.379391, 0.117675, 0.310484, 0.999518, 0.973134, 0.974563]
    assert result.table("reads").sort("read_id")["probability"].to_list() == pytest.approx(stored, rel=1e-3)
