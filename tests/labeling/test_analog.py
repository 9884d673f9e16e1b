import numpy as np
import polars as pl
import pytest

from models.simulate.labeling import random_genes
from models.simulate.signal import Molecule, Transcript, simulate_run


def test_miscalls_of_real_m6a(run, standin):
    inputs = {
        f"{role}_alignments": standin / f"curlcake_{name}.bam"
        for role, name in (("modified", "m6a"), ("unmodified", "unmod"))
    }
    result = run("analog", **inputs, reference=standin / "curlcake.fa", base="A")
    [row] = result.table("analogs").to_dicts()
    assert (row["reads"], row["control_reads"]) == (115, 110)
    assert row["miscall_rate"] == pytest.approx(0.327, abs=0.003)
    assert row["control_miscall_rate"] == pytest.approx(0.074, abs=0.002)
    assert row["miscall_rate"] - 0.03 < row["low"] < row["miscall_rate"] < row["high"]
    kmers = result.table("kmers").filter(pl.col("kmer").str.slice(2, 1) == "A")
    assert np.average(kmers["miscall_rate"], weights=kmers["sites"]) == pytest.approx(row["miscall_rate"])
    at_500 = result.table("detection").filter(length=500)["probability"].item()
    assert at_500 == pytest.approx(1 - (1 - 0.007 * 0.327 * 0.926) ** 500, abs=0.005)
    assert result.table("currents").is_empty()


def test_each_analog_shifts_its_own_base_also_on_the_minus_strand(run, tmp_path, has_figures):
    contigs = random_genes(np.random.default_rng(4), [600])
    rna = contigs["gene0"].translate(str.maketrans("ACGT", "TGCA"))[::-1]
    transcript = Transcript("tx", rna, "gene0", "-")
    rows = ["sample,role,base,alignments,signal"]
    for name, role, base, shift_pa, last in (
        ("5EU", "modified", "T", 2, 600),
        ("6sG", "modified", "G", -2, 400),
        ("plain", "unmodified", "", 0, 600),
    ):
        sites = [index for index, letter in enumerate(rna) if letter == base]
        molecule = Molecule(
            transcript,
            last=last,
            shifts_pa=dict.fromkeys(sites, shift_pa),
            substitutions=dict.fromkeys(sites[::4], "C"),
        )
        files = simulate_run(tmp_path, name, contigs, [molecule] * 25)
        rows.append(f"{name},{role},{base.lower()},{name}.bam,{name}.pod5")
    (tmp_path / "sheet.csv").write_text("\n".join(rows))
    result = run("analog", samples=tmp_path / "sheet.csv", reference=files.fasta)
    analogs = result.table("analogs")
    assert analogs.select("base", "median_length", "control_median_length").rows() == [
        ("U", 600, 600),
        ("G", 400, 600),
    ]
    assert analogs["excess"].to_list() == pytest.approx([0.25, 0.25], abs=0.03)
    for sample, base, shift_pa in result.table("currents").select("sample", "base", "shift_pa").rows():
        assert shift_pa == pytest.approx({("5EU", "U"): 2, ("6sG", "G"): -2}.get((sample, base), 0), abs=0.4)
    assert has_figures(result)


def test_signal_on_one_side_only_is_refused(refusal, reads_of, standin):
    inputs = reads_of("modified_", "ivet_m6a") | {"unmodified_alignments": standin / "ivet_unmod.bam"}
    assert "both or neither" in refusal("analog", **inputs, reference=standin / "ivet.fa")
