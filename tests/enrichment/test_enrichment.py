from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from models.enrichment.check import parse_procedure
from models.enrichment.selection import Candidate, select
from models.simulate.enrichment import SYNTHETIC, simulate_assay
from tests.enrichment.in_process import analyse, drawn_figures, refuse

QUICK = {"synthetic": list(SYNTHETIC), "ruv_factors": 1, "anchor_sizes": [50]}
TABLES = ("procedures", "calls", "normalized", "levels", "synthetic", "libraries", "genes", "diagnostics")


@pytest.fixture(scope="module")
def assay():
    return simulate_assay(log2_per_20_years=0)


@pytest.fixture(scope="module")
def clean(assay, run, tmp_path_factory):
    return run("enrichment", **assay.write(tmp_path_factory.mktemp("assay")), **QUICK)


def rerun(assay, folder, options=None, **changes):
    return analyse("enrichment", folder, **replace(assay, **changes).write(folder), **QUICK | (options or {}))


def test_the_enriched_genes_are_called(assay, clean):
    calls = clean.table("calls").with_columns(truth=pl.col("gene").replace_strict(assay.log2_enrichment))
    assert (calls["called"] == (calls["truth"] > 0)).mean() > 0.995
    assert (calls["spike_in_log2_fold_change"] - calls["truth"]).abs().median() < 0.15
    assert drawn_figures(clean) == 6
    synthetic = clean.table("synthetic").group_by("gene").agg(pl.mean("spike_in_level"))
    assert dict(synthetic.rows()) == pytest.approx(SYNTHETIC, abs=0.2)


def test_only_the_spike_ins_show_a_global_change(tmp_path):
    outcome = rerun(simulate_assay(global_log2_shift=1.5), tmp_path, {"procedure": "DESeq"})
    calls, levels = outcome.table("calls"), outcome.table("levels")
    assert (calls["log2_fold_change"].median(), levels["level"].median()) == pytest.approx((0, 0), abs=0.1)
    assert calls["spike_in_log2_fold_change"].median() == pytest.approx(1.5, abs=0.1)
    assert levels["spike_in_level"].median() == pytest.approx(1.5, abs=0.1)


def test_the_order_of_rows_and_columns_changes_nothing(assay, clean, tmp_path):
    libraries = np.random.default_rng(0).permutation(assay.sheet["sample"]).tolist()
    counts = assay.counts.sample(fraction=1, shuffle=True, seed=1).select("gene", *libraries)
    shuffled = rerun(
        assay, tmp_path, counts=counts, sheet=assay.sheet.sample(fraction=1, shuffle=True, seed=2)
    )
    for name in TABLES:
        assert shuffled.table(name).equals(clean.table(name)), name


def test_labels_are_text(assay, clean, tmp_path):
    group = pl.col("condition").replace({"Old": "A-(", "Young": "AA-("})
    assay_name = pl.col("enrich").replace({"Enrich": "Pulldown", "Input": "INPUT"})
    sheet = assay.sheet.with_columns(condition=group + "." + assay_name, enrich=assay_name)
    counts = assay.counts.with_columns(pl.col("gene").replace({"gene00399": "syn_nad0"}))
    outcome = rerun(assay, tmp_path, sheet=sheet, counts=counts)
    assert outcome.summary["called_by_group"] == dict(
        zip(["A-(", "AA-("], clean.summary["called_by_group"].values(), strict=True)
    )
    assert outcome.summary["synthetic_mean_level"] == pytest.approx(clean.summary["synthetic_mean_level"])


def test_the_packages_sheet_pairs_by_replicate(assay, clean, tmp_path):
    sheet = assay.sheet.select(
        id="sample",
        condition=pl.format("{}.{}", "condition", "enrich"),
        replicate=pl.col("donor").rank("dense").over("condition"),
        enrich="enrich",
        batch="batch",
    )
    levels = rerun(assay, tmp_path, sheet=sheet.reverse()).table("levels")
    assert levels.drop("donor").equals(clean.table("levels").drop("donor"))


def test_factors_that_absorb_the_enrichment_are_passed_over(assay, tmp_path):
    """Half of these spike-ins bind too, so RUVg's factor is the assay itself."""
    enriched, binds = pl.col("^.*_enrich$"), pl.col("gene").str.contains("^FBgn.*[0-4]$")
    counts = assay.counts.with_columns(pl.when(binds).then(enriched * 8).otherwise(enriched).name.keep())
    procedures = rerun(assay, tmp_path, counts=counts).table("procedures")
    rows = procedures.filter(pl.col("procedure").is_in(["DESeq_RUVg_k1", "DESeq"])).sort(
        "assay_r2", descending=True
    )
    ranking = [
        Candidate(parse_procedure(name), None, r2, True) for name, r2 in rows["procedure", "assay_r2"].rows()
    ]
    assert select(ranking, None, splits=()).procedure.name == "DESeq"
    assert ranking[0].passed_over == "its factors absorb the enrichment"


def test_rrna_and_tec_genes_are_dropped(assay, tmp_path):
    line = 'chr1\tx\texon\t1\t9\t.\t+\t.\tgene_id "gene0000{}"; transcript_id "t{}"; gene_biotype "{}";\n'
    (tmp_path / "genes.gtf").write_text(
        "".join(line.format(n, n, t) for n, t in enumerate(["rRNA", "TEC", "lncRNA"]))
    )
    outcome = rerun(assay, tmp_path, {"annotation": tmp_path / "genes.gtf"})
    assert outcome.table("genes").filter(status="biotype")["gene"].to_list() == ["gene00000", "gene00001"]
    assert outcome.table("calls")["gene"][0] == "gene00002"


@pytest.mark.parametrize("name", ["RADAR", "Raw_RUVg_k4", "PossionSeq"])
def test_a_procedure_can_be_named(assay, tmp_path, name):
    outcome = rerun(assay, tmp_path, {"procedure": name})
    assert outcome.table("procedures").filter("selected")["procedure"].to_list() == [
        name.replace("Possion", "Poisson")
    ]
    assert outcome.summary["called_genes"] == pytest.approx(40, abs=10)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_and_tiny_experiments_finish(tmp_path, seed):
    assay, rng = simulate_assay(seed, donors=2 + seed, genes=60, spike_ins=12), np.random.default_rng(seed)
    thinned = {name: rng.binomial(assay.counts[name], 0.003) for name in assay.sheet["sample"]}
    changes = {"counts": assay.counts.with_columns(**thinned), "sheet": assay.sheet.drop("condition")}
    calls = rerun(assay, tmp_path, {"gene_filter": "none", "ruv_factors": 5}, **changes).table("calls")
    assert calls["p_value"].is_between(0, 1).sum() == calls["log2_fold_change"].count() == len(calls) > 40


def test_a_sheets_faults_are_reported_together(assay, refusal, tmp_path):
    sheet = assay.sheet.clone()
    sheet[1, "enrich"], sheet[2, "batch"], sheet[3, "sample"], sheet[5, "donor"] = (
        "Enrch",
        None,
        "d000_input",
        "d004",
    )
    message = refusal("enrichment", **replace(assay, sheet=sheet).write(tmp_path))
    for fault in (
        "row 3: 'Enrch' is neither",
        "row 4: the batch is empty",
        "row 5: the library",
        "row 7: donor d004",
    ):
        assert fault in message


NUMBERS = pl.exclude("gene")


@pytest.mark.parametrize(
    ("part", "spoil", "expected"),
    [
        ("counts", lambda table: pl.concat([table, table[7]]), "'gene00007' twice, in rows 9 and 554"),
        ("counts", lambda table: table.with_columns(-pl.nth(2)), "negative count"),
        ("counts", lambda table: table.with_columns(NUMBERS / NUMBERS.sum() * 1e6), "TPM"),
        ("counts", lambda table: table.with_columns((NUMBERS / NUMBERS.sum() * 1e6).round()), "TPM"),
        ("counts", lambda table: table[:400], "matches no gene"),
        ("counts", lambda table: table.drop("d003_input"), "no column for d003_input"),
        ("counts", lambda table: table.with_columns(d003_input=0), "d003_input has no counts"),
        ("sheet", lambda table: table.filter(pl.col("donor").is_in(["d000", "d007"])), "no replicates"),
        ("sheet", lambda table: table[:12], "no Enrich library in the group 'Old'"),
        ("sheet", lambda table: table.drop("enrich"), "no column 'enrich'"),
    ],
)
def test_bad_tables_get_a_sentence(assay, tmp_path, part, spoil, expected):
    spoiled = replace(assay, **{part: spoil(getattr(assay, part))})
    assert expected in refuse("enrichment", tmp_path, **spoiled.write(tmp_path))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"spike_in": "("}, "not a valid regular expression"),
        ({"spike_in": "."}, "matches every gene"),
        ({"synthetic": "syn"}, "no synthetic RNA 'syn'"),
        ({"procedure": "DESeq_k2"}, "is no procedure"),
        ({"procedure": "DESeq_RUVs_k40"}, "needs more libraries"),
        ({"procedure": "DESeq_RUVg_k13"}, "too few to test"),
        ({"min_count": 10**6}, "pass the gene filter"),
    ],
)
def test_bad_parameters_get_a_sentence(assay, tmp_path, options, expected):
    assert expected in refuse("enrichment", tmp_path, **assay.write(tmp_path), **options)
