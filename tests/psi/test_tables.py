"""psi-train and psi-quantify on per-read feature tables."""

import lzma
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.psi_data import human_reads, mrps14_standard, yeast_reads
from models.errors import InputError
from tests.in_process import analyse


def saved(folder, name, table):
    table.write_csv(folder / f"{name}.tsv", separator="\t")
    return folder / f"{name}.tsv"


def train(folder, modified, unmodified, **options):
    tables = {
        "modified_features": saved(folder, "psi", modified),
        "unmodified_features": saved(folder, "u", unmodified),
    }
    result = analyse("psi-train", **tables, **options)
    (folder / "model").write_bytes(result.files["model.safetensors"])
    return result, folder / "model"


def simulated(count, share, seed, shift=0.0):
    """ψ raises one current, and its reads often lack another."""
    rng = np.random.default_rng(seed)
    is_psi = np.arange(count) < round(share * count)
    return pl.DataFrame(
        {
            "read_id": [f"{seed}-{number}" for number in range(count)],
            "first": rng.normal(80 + 7 * is_psi + shift, 2),
            "second": np.where(
                rng.random(count) < 0.1 + 0.55 * is_psi, np.nan, rng.normal(100 + shift, 2, count)
            ),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("model"), simulated(400, 1, 1), simulated(400, 0, 2))[1]


def quantify(model, folder, reads, **options):
    return analyse("psi-quantify", model=model, features=saved(folder, "reads", reads), **options)


@pytest.mark.parametrize(
    ("release", "stored"),
    [
        ("0.1.0", [0.978360, 0.593761, 0.106853, 0.056812, 0.082906]),
        ("0.2.0", [0.994894, 0.486284, 0.008243, 0.005947, 0.006008]),
    ],
)
def test_a_model_of_each_release_scores_as_it_did(tmp_path, release, stored):
    """The models learned from `simulated` standards of 20 and of 630 reads."""
    packed = Path(__file__).parents[1] / "fixtures" / f"psi-model-{release}.safetensors.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    reads = quantify(tmp_path / "model", tmp_path, simulated(5, 0.4, 3)).table("reads")
    assert reads["probability"].to_list() == pytest.approx(stored, rel=1e-3)


@pytest.mark.parametrize("classifier", ["ensemble", "svm"])
def test_a_deep_sites_folds_give_the_same_model_in_steps_of_their_own(tmp_path, monkeypatch, classifier):
    standards = [
        pl.concat(
            simulated(count, share, 2 * count + share).with_columns(site=pl.lit(site))
            for site, count in (("shallow", 60), ("deep", 100), ("deeper", 110))
        )
        for share in (1, 0)
    ]
    together = train(tmp_path, *standards, classifier=classifier)[0]
    monkeypatch.setattr("models.psi.folds._DEEP_READS", 150)
    apart = train(tmp_path, *standards, classifier=classifier)[0]
    assert together.summary["sites_trained"] == 3
    assert apart.files["model.safetensors"] == together.files["model.safetensors"]
    assert apart.table("importance").equals(together.table("importance"))


def test_yeast_mixtures_read_true_where_the_papers_count_does_not(run, data, tmp_path):
    psi, u = (yeast_reads(data, strain).sample(2500, shuffle=True, seed=0) for strain in ("wt", "snR34_ko"))
    trained = run(
        "psi-train",
        modified_features=saved(tmp_path, "psi", psi[:1500]),
        unmodified_features=saved(tmp_path, "u", u[:1500]),
    )
    assert trained.table("validation")["accuracy"].item() > 0.89
    assert trained.table("importance")["feature"][0] in ("mean_at_2880", "mean_at_2881")
    titration = trained.table("titration")
    assert titration["mixture"].to_list() == pytest.approx(titration["fraction"].to_list(), abs=0.02)

    mixtures = {
        "none": u[1500:],
        "half": pl.concat([psi[1500:], u[1500:]]),
        "other_run": yeast_reads(data, "snR3_ko"),
    }
    reads = pl.concat(table.with_columns(sample=pl.lit(name)) for name, table in mixtures.items())
    options = {"model": trained.folder / "model.safetensors", "features": saved(tmp_path, "mixed", reads)}
    result = run("psi-quantify", **options)
    rows = result.table("occupancy")
    assert rows["sample"].to_list() == list(mixtures) and rows["chrom"].null_count() == 3
    assert rows["occupancy"].to_list() == pytest.approx([0, 0.5, 1], abs=0.03)
    assert rows["reads"].sum() == len(result.table("reads")) == len(reads)
    assert (
        analyse("psi-quantify", **options, estimator="recorrected").table("occupancy")["apparent_occupancy"][
            1
        ]
        < 0.3
    )


@pytest.mark.parametrize(
    ("site", "modified", "misjudged"), [("MRPS14", None, "HeLa_Direct"), ("PSMB2", "HeLa_Direct", "KD")]
)
def test_reads_that_fit_neither_standard_get_no_number(data, tmp_path, site, modified, misjudged):
    standard = human_reads(data, site, modified) if modified else mrps14_standard(data)
    _, model = train(tmp_path, standard, human_reads(data, site, "IVT1"))
    row = quantify(model, tmp_path, human_reads(data, site, misjudged)).table("occupancy").row(0, named=True)
    assert (row["quality"], row["occupancy"], row["high"]) == ("fits_neither_standard", None, None)
    assert row["misfit_feature"]
    other_run = quantify(model, tmp_path, human_reads(data, site, "IVT2")).table("occupancy")
    assert other_run["occupancy"].item() < 0.05


def test_a_filter_on_one_table_is_never_taken_for_a_sign_of_psi(model, tmp_path):
    def complete(reads):
        return reads.drop_nans("second")

    def row(model, reads, **options):
        return quantify(model, tmp_path, reads, **options).table("occupancy").row(0, named=True)

    half = complete(simulated(400, 0.5, 3))
    refused = row(model, half)
    assert (refused["quality"], refused["misfit_feature"]) == ("fits_neither_standard", "second")
    assert row(model, half, estimator="recorrected")["apparent_occupancy"] == pytest.approx(0.28, abs=0.06)

    psi = simulated(300, 1, 1)
    trained, lopsided = train(tmp_path, psi, complete(simulated(200, 0, 2)))
    assert f"{len(psi) - len(complete(psi))} incomplete ones were left out" in trained.summary["warnings"][0]
    assert row(lopsided, simulated(400, 0, 4))["apparent_occupancy"] < 0.03
    assert row(lopsided, half)["occupancy"] == pytest.approx(0.28, abs=0.06)


def test_probabilities_are_calibrated_at_even_odds(model, tmp_path):
    probabilities = (
        quantify(model, tmp_path, simulated(20_000, 0.5, 3)).table("reads")["probability"].to_numpy()
    )
    for low, high in ((0, 0.1), (0.1, 0.9), (0.9, 1)):
        inside = (low < probabilities) & (probabilities <= high)
        assert inside[:10_000].sum() / inside.sum() == pytest.approx(probabilities[inside].mean(), abs=0.04)


def test_reads_needed_gives_the_target_width(model, tmp_path):
    needed = quantify(model, tmp_path, simulated(60, 0.3, 3), target_width=0.12).table("occupancy")[
        "reads_needed"
    ]
    deeper = quantify(model, tmp_path, simulated(needed.item(), 0.3, 4)).table("occupancy")
    assert (deeper["high"] - deeper["low"]).item() == pytest.approx(0.12, abs=0.012)


def test_a_control_corrects_the_background_but_excuses_no_gross_shift(model, tmp_path):
    def row(share, control_share, shift=0.0):
        control = saved(tmp_path, "control", simulated(2000, control_share, 5, shift))
        reads = simulated(2000, share, 6, shift)
        return (
            quantify(model, tmp_path, reads, control_features=control).table("occupancy").row(0, named=True)
        )

    corrected = row(0.2 + 0.8 * 0.4, 0.2)
    assert (corrected["occupancy"], corrected["control_occupancy"]) == pytest.approx((0.4, 0.2), abs=0.04)
    assert row(0.5, 0.9)["quality"] == "control_is_modified"
    plain, shifted = row(0.5, 0), row(0.5, 0, shift=1.5)
    assert shifted["high"] - shifted["low"] > 1.2 * (plain["high"] - plain["low"])
    assert row(0.5, 0, shift=-20)["quality"] == "fits_neither_standard"


def test_conditions_are_compared_by_their_replicates(model, tmp_path):
    shares = {"wt1": 0.6, "wt2": 0.65, "wt3": 0.55, "kd1": 0.2, "kd2": 0.25, "kd3": 0.15}
    tables = [
        simulated(300, share, seed).with_columns(sample=pl.lit(name))
        for seed, (name, share) in enumerate(shares.items(), 10)
    ]
    saved(tmp_path, "all", pl.concat(tables))
    sheet = pl.DataFrame(
        {"sample": list(shares), "condition": [name[:2] for name in shares], "features": "all.tsv"}
    )
    result = analyse("psi-quantify", model=model, samples=saved(tmp_path, "sheet", sheet), site="chr1:1,000")
    assert result.table("occupancy")["reads"].to_list() == [300] * 6
    row = result.table("differences").row(0, named=True)
    assert (row["baseline"], row["condition"], row["position"]) == ("wt", "kd", 1000)
    assert row["low"] < -0.4 < row["high"] < -0.2 and row["p_value"] < 0.01
    assert "sites.zip" in result.files


def test_the_papers_classifiers_drop_incomplete_reads_which_the_mixture_still_counts(tmp_path):
    trained, model = train(
        tmp_path, simulated(300, 1, 1), simulated(300, 0, 2), classifier="svm", compare=True
    )
    validation = trained.table("validation")
    assert validation["classifier"].to_list() == ["svm", "ensemble", "gbc", "rf", "lr", "knn"]
    assert validation["modified_reads"][0] < 130 < validation["modified_reads"][1] == 300
    assert validation["auc"].min() > 0.95
    assert trained.table("roc")["classifier"].n_unique() == 6
    found = {
        name: quantify(model, tmp_path, simulated(4000, 0.5, 3), estimator=name)
        .table("occupancy")["occupancy"]
        .item()
        for name in ("mixture", "recorrected", "count")
    }
    assert found == pytest.approx({"mixture": 0.5, "recorrected": 0.28, "count": 0.3}, abs=0.05)


def test_a_site_column_gives_a_model_per_site_and_labels_are_not_learned(tmp_path):
    def sites(first_share, second_share, seed):
        tables = {
            "A": simulated(100, first_share, seed),
            "B": simulated(100, second_share, seed + 1, shift=30),
        }
        return pl.concat(
            table.with_columns(site=pl.lit(name), note=pl.lit("text")) for name, table in tables.items()
        )

    trained, model = train(
        tmp_path, sites(1, 1, 1).with_columns(truth=1), sites(0, 0, 3).with_columns(truth=0)
    )
    assert list(trained.summary["features_left_out"]) == ["truth"]
    rows = quantify(model, tmp_path, sites(0.2, 0.8, 5)).table("occupancy")
    assert dict(rows.select("site", "occupancy").rows()) == pytest.approx({"A": 0.2, "B": 0.8}, abs=0.08)


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_result(model, tmp_path):
    reads = simulated(50, 0.5, 3).rename({"read_id": "Read ID", "first": "FIRST"}).fill_nan(None)
    text = reads.select(reversed(reads.columns)).write_csv(separator=";", decimal_comma=True, null_value="NA")
    (tmp_path / "saved.csv").write_text(f"Run 7\n\n{text}".replace("\n", "\r\n"))
    found = analyse("psi-quantify", model=model, features=tmp_path / "saved.csv").table("reads")
    assert found["probability"].equals(
        quantify(model, tmp_path, simulated(50, 0.5, 3)).table("reads")["probability"]
    )


def test_bad_tables_are_refused(model, refusal, tmp_path):
    reads = simulated(30, 0.5, 3)
    assert "no column 'second'" in refusal(
        "psi-quantify", model=model, features=saved(tmp_path, "a", reads.drop("second"))
    )
    stray = reads.with_columns(pl.col("first").cast(pl.String).replace(str(reads["first"][4]), "oops"))
    for modified, unmodified, message in (
        (stray, reads, "row 6: 'oops'"),
        (reads, reads, "the same reads"),
        (reads[:5], simulated(30, 0, 4), "No site has 10 usable reads"),
        (reads.select("read_id", other="first"), simulated(30, 0, 4), "share no feature"),
    ):
        with pytest.raises(InputError, match=message):
            train(tmp_path, modified, unmodified)
