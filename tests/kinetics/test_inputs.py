"""The per-read tables as people and other programs write them."""

import gzip

import numpy as np
import polars as pl
import pytest

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.table_batches import read_table_batches
from models.simulate.kinetics import isoform_ids, simulate_sample
from tests.in_process import analyse


@pytest.fixture
def inputs(tmp_path):
    rng = np.random.default_rng(0)
    return simulate_sample(
        rng,
        tmp_path / "run",
        isoform_ids(6, 2),
        np.full(6, 40),
        np.linspace(0.2, 0.7, 6),
        ambiguous_share=0.2,
    )


def read(path):
    return pl.read_csv(path, separator="\t")


def kinetics(inputs, **options):
    return analyse("kinetics", **{**inputs, "pulse_minutes": 60, **options})


@pytest.mark.parametrize("form", ["parquet", "gzip", "spreadsheet export"])
def test_other_forms_give_the_same_result(inputs, tmp_path, form):
    path, labels = tmp_path / "other", read(inputs["labels"])
    if form == "parquet":
        labels.write_parquet(path)
    elif form == "gzip":
        path.write_bytes(gzip.compress(inputs["labels"].read_bytes()))
    else:
        text = labels.rename({"read_id": "Read ID"}).write_csv(separator=";").replace(".", ",")
        path.write_text("Run 7\n\n" + text, newline="\r\n", encoding="utf-8-sig")
    assert (
        kinetics(inputs, labels=path)
        .table("rates")
        .drop("sample")
        .equals(kinetics(inputs).table("rates").drop("sample"))
    )


def test_every_read_is_counted(inputs):
    labels = read(inputs["labels"])
    extra = pl.DataFrame(
        {"read_id": ["run-0", "unscored", "lost", "intronic"], "probability": [0.5, None, 0.5, 0.5]}
    )
    pl.concat([labels[:-3], extra]).write_csv(inputs["labels"], separator="\t")
    with inputs["assignments"].open("a") as stream:
        stream.write("lost\t.\t.\tnone\nintronic\ttx0\tgene0\tNone\n")
    result = kinetics(inputs)
    assert result.summary["samples"]["run.labels"]["reads"] == {
        "used": 238,
        "no_probability": 1,
        "repeated": 1,
        "unassigned": 1,
        "assigned_without_label": 3,
        "with_tail": 0,
    }
    totals = dict(
        result.table("rates").group_by("unit").agg(pl.col("abundance").sum() * 238 / 1e6).iter_rows()
    )
    assert totals == pytest.approx({"isoform": 237, "gene": 238})


def test_tables_that_hold_several_samples_are_split(inputs, tmp_path):
    """The samples reuse read ids, and swap their isoforms."""
    alone = kinetics(inputs).table("rates").filter(unit="isoform")["half_life"].to_list()
    for role, path in inputs.items():
        table = read(path)
        swapped = table.with_columns(
            pl.selectors.ends_with("isoform_id").replace({"tx0": "tx1", "tx1": "tx0"})
        )
        both = pl.concat([table.with_columns(sample=pl.lit("a")), swapped.with_columns(sample=pl.lit("b"))])
        both.write_csv(tmp_path / f"{role}.csv")
    sheet = tmp_path / "samples.csv"
    sheet.write_text(
        "sample,labels,assignments\na,labels.csv,assignments.csv\nb,labels.csv,assignments.csv\n"
    )
    for given in ({"samples": sheet}, {role: tmp_path / f"{role}.csv" for role in inputs}):
        rates = kinetics(given).table("rates").filter(unit="isoform")
        assert rates.filter(sample="a")["half_life"].to_list() == pytest.approx(alone, rel=1e-3)
        assert rates.filter(sample="b")["half_life"].to_list() == pytest.approx(
            [alone[1], alone[0], *alone[2:]], rel=1e-3
        )
    sheet.write_text("sample,labels,assignments\nc,labels.csv,assignments.csv\n")
    with pytest.raises(InputError, match="holds the samples a, b, but not c"):
        kinetics({"samples": sheet})


def test_nanopolish_tails(inputs, tmp_path):
    ids = read(inputs["labels"])["read_id"]
    tails = pl.DataFrame(
        {"readname": ids, "polya_length": [80, 500] * 120, "qc_tag": ["PASS", "ADAPTER"] * 120}
    )
    tails.write_csv(tmp_path / "tails.tsv", separator="\t")
    assert kinetics(inputs, tails=tmp_path / "tails.tsv").table("rates")[
        "tail_length"
    ].to_numpy() == pytest.approx(80)


@pytest.mark.parametrize(
    ("role", "text", "message"),
    [
        (
            "labels",
            "read_id\tprobability\nrun-0\t0.5\nrun-1\t93\n",
            "row 3: the probability is outside 0 to 1",
        ),
        ("labels", "read_id\tscore\nrun-0\t0.5\n", "no column 'probability'"),
        ("labels", "read_id\tprobability\n", "no rows of data"),
        ("labels", "read_id\tprobability\nrun-0\tNA\n", "No read of sample bad has a probability"),
        ("labels", "read_id\tprobability\nother\t0.5\n", "give tables of the same run"),
        (
            "assignments",
            "read_id\tisoform_id\tassignment\nrun-0\ttx0\tmaybe\n",
            "not unique, ambiguous or none",
        ),
        ("control_labels", "read_id\tprobability\nc\t0.1\n", "fewer than 50 scored reads"),
        ("tails", "read_id\ttail_length\nother\t50\n", "has a length in its tails"),
    ],
)
def test_bad_tables(inputs, tmp_path, role, text, message):
    (tmp_path / "bad.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        kinetics(inputs, **{role: tmp_path / "bad.tsv"})


def test_bad_designs(refusal, inputs):
    assert "needs the length of its pulse" in refusal("kinetics", **inputs)
    with pytest.raises(InputError, match="looks like hours"):
        kinetics(inputs, cell_cycle_minutes=24)
    with pytest.raises(InputError, match="and its control are the same reads"):
        kinetics(inputs, control_labels=inputs["labels"])
    with pytest.raises(InputError, match="lower min_reads"):
        kinetics(inputs, min_reads=1000)


@pytest.mark.parametrize("batch_bytes", [150, 1000, 10**6])
def test_batches_keep_rows_and_their_numbers(tmp_path, batch_bytes):
    lines = ["A title", "", "read_id,probability", *(f"r{n},0.{n}" if n % 7 else "" for n in range(1, 300))]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    batches = read_table_batches(
        InputFile.from_path(tmp_path / "table.csv"), expect=["read_id"], batch_bytes=batch_bytes
    )
    found = [(number, row["read_id"]) for batch in batches for number, row in batch.records()]
    assert found == [(n + 3, f"r{n}") for n in range(1, 300) if n % 7]


def test_isoforms_without_genes_have_no_gene_rows(inputs):
    with_genes = kinetics(inputs).table("rates").filter(unit="isoform")
    read(inputs["assignments"]).drop("gene_id").write_csv(inputs["assignments"], separator="\t")
    assert kinetics(inputs).table("rates").drop("gene_id").equals(with_genes.drop("gene_id"))
