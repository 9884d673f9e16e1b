"""Real m6A reads stand in for labelled ones."""

import polars as pl
import pysam
import pytest

from models.formats.detect import InputFile
from models.labeling.model import MODEL_KIND, read_label_model
from models.learn.model_file import save_model


@pytest.fixture(scope="module")
def trained(run, reads_of, standin):
    inputs = reads_of("labeled_", "ivet_m6a") | reads_of("unlabeled_", "ivet_unmod")
    return run("label-train", **inputs, reference=standin / "ivet.fa", base="a", folds=3, epochs=6)


@pytest.fixture(scope="module")
def model(trained):
    return trained.folder / "model.safetensors"


def test_held_out_genes_separate_and_the_confounders_are_shown(trained, has_figures):
    validation = trained.table("validation")
    auroc = dict(validation.filter(subset="all").select("scores", "auroc").rows())
    assert auroc["model"] >= 0.995
    assert min(auroc["signal"], auroc["basecall"], auroc["alignment"]) > 0.95
    assert 0.55 < auroc["sequence_only"] < 0.8 and 0.55 < auroc["length_only"] < 0.7
    assert 0.75 < auroc["adapter_only"] < 0.9
    assert validation.filter(scores="model")["subset"].to_list()[:3] == ["all", "0-249", "250-499"]
    assert trained.summary["split_by"] == "gene"
    assert any("confounded" in warning for warning in trained.summary["warnings"])
    assert sum(trained.summary["reads"]["ivet_m6a"].values()) == 309
    assert has_figures(trained)


def test_another_labs_control_is_not_called_even_without_correction(run, model, reads_of, standin):
    result = run("label", model=model, **reads_of("", "curlcake_unmod"), reference=standin / "curlcake.fa")
    assert result.table("reads")["labeled"].mean() <= 0.03
    assert result.summary["reads"]["curlcake_unmod"] == {"used": 50, "no_signal": 60}
    assert result.table("fractions")["fraction"].item() < 0.03


def test_the_bam_carries_colour_probability_isoform_and_tail(
    run, model, reads_of, standin, tmp_path, has_figures
):
    first, second, *_ = pl.read_csv(standin / "reads.tsv", separator="\t").filter(
        set="curlcake_m6a", has_signal=1
    )["read_id"]
    assignments, tails = tmp_path / "assignments.csv", tmp_path / "tails.tsv"
    assignments.write_text(f"Read ID,Isoform ID\n{first},tx1\nother,tx2\n{first},txβ\n{second},\n")
    tails.write_text(f"read_id\ttail_length\n{first}\t\n{second}\t81.5\n")
    inputs = reads_of("", "curlcake_m6a") | reads_of("control_", "curlcake_unmod")
    result = run(
        "label",
        model=model,
        **inputs,
        reference=standin / "curlcake.fa",
        assignments=assignments,
        tails=tails,
    )
    reads = {row["read_id"]: row for row in result.table("reads").to_dicts()}
    assert len(reads) == len(result.table("control_reads")) == 50
    assert all(row["labeled"] for row in reads.values())
    with pysam.AlignmentFile(standin / "curlcake_m6a.bam") as bam:
        cigars = {record.query_name: record.cigarstring for record in bam}
    with pysam.AlignmentFile(result.folder / "labeled.bam") as bam:
        records = {record.query_name: record for record in bam.fetch()}
    assert records.keys() == reads.keys()
    for read_id, record in records.items():
        assert record.get_tag("YC") == "255,0,0" and record.cigarstring == cigars[read_id]
        assert record.get_tag("ZP") == pytest.approx(reads[read_id]["probability"])
    assert records[first].get_tag("ZI") == "tx1,tx\\u03b2" and not records[first].has_tag("ZT")
    assert records[second].get_tag("ZT") == 81.5 and not records[second].has_tag("ZI")
    assert has_figures(result)


def test_a_model_refuses_another_chemistry_and_another_basecaller(refusal, model, data, tmp_path):
    folder = data / "signal" / "rna004_betagal"
    inputs = {
        "alignments": folder / "dorado.bam",
        "signal": folder / "reads.pod5",
        "reference": folder / "ref.fa",
    }
    assert "RNA004" in refusal("label", model=model, **inputs)
    changes = {"chemistry": "RNA004", "basecaller": "rna004_130bps_fast@v0.1"}
    other = read_label_model(InputFile.from_path(model)).model_copy(update=changes)
    save_model(tmp_path / "other", MODEL_KIND, other, {})
    assert "rna004_130bps_fast@v0.1" in refusal("label", model=tmp_path / "other", **inputs)


def test_signal_of_another_run_is_refused(refusal, model, standin):
    inputs = {"alignments": standin / "ivet_m6a.bam", "signal": standin / "ivet_unmod.pod5"}
    assert "matches none" in refusal("label", model=model, **inputs, reference=standin / "ivet.fa")


def test_a_trained_model_needs_alignments(refusal, model, standin):
    assert "'alignments'" in refusal("label", model=model, signal=standin / "ivet_m6a.pod5")


def test_one_run_cannot_be_both_classes(refusal, reads_of, standin):
    inputs = reads_of("labeled_", "curlcake_m6a") | reads_of("unlabeled_", "curlcake_m6a")
    assert "same reads" in refusal("label-train", **inputs, reference=standin / "curlcake.fa")
