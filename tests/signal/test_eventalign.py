"""Eventalign tables, written and read."""

import gzip

import numpy as np
import polars as pl
import pytest

from models.errors import InputError
from models.formats import eventalign
from tests.signal.helpers import KEYS, bases, files, real


@pytest.fixture(scope="module")
def exported(run, simulated):
    return run("signal-align", **files(simulated), eventalign_samples=True).folder / "eventalign.tsv"


def test_rows_follow_nanopolish(exported, genes, clean):
    rows = pl.read_csv(exported, separator="\t").join(
        clean.table("reads").select(read_name="read_id", rna_strand="strand"), on="read_name"
    )
    assert tuple(rows.columns[:-1]) == eventalign.COLUMNS
    for row in rows.gather_every(37).iter_rows(named=True):
        kmer = genes[0]["chr1"][row["position"] : row["position"] + 5]
        opposite = kmer[::-1].translate(str.maketrans("ACGT", "TGCA"))
        assert (row["reference_kmer"], row["model_kmer"]) == (
            kmer,
            kmer if row["rna_strand"] == "+" else opposite,
        )
        samples = np.array(row["samples"].split(","), float)
        assert len(samples) == row["end_idx"] - row["start_idx"] == round(row["event_length"] * 3012)
        assert samples.mean() == pytest.approx(row["event_level_mean"], abs=0.02)
    assert 0.3 < rows["standardized_level"].std() < 1.2


def assert_same_bases(outcome, clean, has_starts=True):
    both = bases(outcome).join(bases(clean), on=KEYS)
    assert len(both) == len(bases(outcome)) > 0.97 * len(bases(clean))
    assert (both["length"] == both["length_right"]).all()
    assert (both["mean"] - both["mean_right"]).abs().max() < 0.01
    assert both["start"].equals(both["start_right"]) if has_starts else both["start"].is_null().all()


def test_a_table_stands_in_for_the_signal(analyse, simulated, exported, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(eventalign, "_BLOCK_BYTES", 200_000)  # reads cross the borders of batches
    outcome = analyse(**files(simulated, signal=exported))
    assert outcome.summary["samples"]["run"]["aligner"] == "eventalign"
    assert_same_bases(outcome, clean)

    plain = pl.read_csv(exported, separator="\t", infer_schema=False).drop("samples", "start_idx", "end_idx")
    resaved = plain.rename(str.upper).write_csv(line_terminator="\r\n", quote_style="always")
    (tmp_path / "plain.gz").write_bytes(gzip.compress(f"Run 7, events\r\n\r\n{resaved}".encode()))
    assert_same_bases(analyse(**files(simulated, signal=tmp_path / "plain.gz")), clean, has_starts=False)


def test_numbered_reads_need_their_summary(analyse, simulated, clean):
    folder = analyse(**files(simulated), eventalign_read_index=True).folder
    table, summary = folder / "eventalign.tsv", folder / "eventalign_summary.tsv"
    assert_same_bases(analyse(**files(simulated, signal=[summary, table])), clean)
    for signal, message in [
        (table, "numbers its reads"),
        (summary, "only the summary"),
        ([table, summary, simulated.pod5], "beside raw signal"),
        (folder / "reads.tsv", "neither raw signal nor an eventalign table"),
    ]:
        with pytest.raises(InputError, match=message):
            analyse(**files(simulated, signal=signal))


def test_a_cut_table_is_refused(analyse, simulated, exported, tmp_path):
    text = exported.read_text()
    (tmp_path / "cut.tsv").write_text(text[: text.index("\n", 50_000) + 30] + "\n")
    with pytest.raises(InputError, match=r"cut\.tsv is truncated or has been edited"):
        analyse(**files(simulated, signal=tmp_path / "cut.tsv"))


def test_rows_on_another_contig_are_not_taken_for_the_reads(analyse, simulated, exported, clean, tmp_path):
    """nanopolish also writes secondary alignments, which on a transcriptome lie at like positions."""
    rows = pl.read_csv(exported, separator="\t").drop("samples")
    secondary = rows.with_columns(contig=pl.lit("isoform"), event_level_mean=pl.col("event_level_mean") + 20)
    pl.concat([secondary, rows]).write_csv(tmp_path / "both.tsv", separator="\t")
    assert_same_bases(analyse(**files(simulated, signal=tmp_path / "both.tsv")), clean)


def test_nanopolishs_own_table_gives_its_stored_intervals(analyse, data):
    outcome = analyse(**real(data, "curlcake", "unmod.bam", "golden/unmod.eventalign_samples.tsv.gz"))
    assert outcome.summary["statuses"]["aligned"] == 1
    golden = pl.read_parquet(data / "signal/curlcake/golden/unmod.nanopolish.parquet")
    golden = golden.filter(read_id=bases(outcome)["read_id"][0]).sort("pos")
    assert bases(outcome)["position"].to_list() == (golden["pos"] + 1).to_list()
    assert bases(outcome)["start"].to_list() == golden["start"].to_list()
    assert (
        bases(outcome)["length"] == golden["length"]
    ).mean() > 0.97  # the stored ones span rejected events
