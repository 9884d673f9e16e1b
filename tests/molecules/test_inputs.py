"""Joining: every read is kept or counted, whatever the shards, and bad input is refused."""

import numpy as np
import polars as pl
import pysam
import pytest
from polars.testing import assert_frame_equal

from models.catalog import load_kind
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.modification_declarations import PSI
from models.molecules import design, spill
from models.parts import scan_parts
from models.request import build_request
from models.simulate.modifications import M6A, Site, simulate_calls
from models.simulate.molecules import Scenario, simulate_molecules
from models.simulate.reads import random_sequence, write_fasta
from tests.formats.layer import run_stages

KIND = load_kind("molecules")
LABELS = "read_id,probability\na,0.9\nb,0.1\n"


def analyse(folder, inputs, **params):
    """Every stage in this process. An input is a path or a table's text."""
    folder.mkdir(exist_ok=True)
    files = {}
    for role, given in inputs.items():
        path = folder / f"{role}.csv" if isinstance(given, str) else given
        if isinstance(given, str):
            path.write_text(given)
        files[role] = [InputFile.from_path(path)]
    job = run_stages(build_request(KIND, files, KIND.parameters(**params), InputFile.from_path), folder)
    return {
        table.name: scan_parts(*parts).collect()
        for table in KIND.tables
        if (parts := job.written_parts(table.name))
    }


def test_a_molecule_holds_what_each_table_says_of_it(run, tmp_path):
    tables = {
        "assignments": "sample,read_id,isoform_id,gene_id,assignment\ns,a,i1,g,unique\ns,b,i1,g,ambiguous\n"
        "s,b,i2,g,ambiguous\ns,c,,,none\ns,d,i1,g,ambiguous\ns,d,j1,h,ambiguous\nt,z,i2,g,unique\n",
        "labels": "sample,read_id,probability\ns,a,1\ns,b,0\ns,b,0\ns,c,\n",
        "tails": "Read ID;Tail length\na;80,5\ne;120\nc;\n",
        "edits": "read_id,chrom,position,strand,probability\na,1,10,-,0.75\na,1,50,-,0.5\nb,1,10,-,0\n",
        "psi": "read_id,chrom,position,probability\na,,,1\n",
    }
    for role, text in tables.items():
        (tmp_path / f"{role}.csv").write_text(text)
    result = run("molecules", **{role: tmp_path / f"{role}.csv" for role in tables})
    columns = (
        "read_id",
        "isoform_id",
        "assignment",
        "new_probability",
        "tail_length",
        "edit_sites",
        "edits",
        "psi",
    )
    molecules = result.table("molecules").sort("read_id")
    assert molecules.select(columns).rows() == [
        ("a", "i1", "unique", 1, 80.5, 2, 1.25, 1),
        ("b", "i1", "ambiguous", 0, None, 1, 0, 0),
        ("c", None, "none", None, None, 0, 0, 0),
        ("d", None, "ambiguous", None, None, 0, 0, 0),
        ("e", None, "none", None, 120, 0, 0, 0),
    ]
    assert molecules.select("chrom", "position", "end", "strand").row(0) == ("1", 10, 50, "-")
    assert result.table("marks").filter(position=50).rows() == [
        ("a", "1", 50, "-", "edit", 0.5, "g", "i1", 1, 80.5)
    ]
    summary = result.summary
    assert summary["rows_of_other_samples"] == 1
    assert summary["inputs"]["labels"] == {
        "rows": 4,
        "reads": 3,
        "in_no_other_input": 0,
        "no_value": 1,
        "repeated": 1,
    }
    assert "Nothing was tested" in summary["quality"]["s"]["warnings"][-1]


def test_results_do_not_depend_on_the_shards(tmp_path, monkeypatch):
    inputs = simulate_molecules(Scenario(genes=3, depth=300, planted_share=1)).write(tmp_path)
    whole = analyse(tmp_path / "whole", inputs, max_molecules=200)
    monkeypatch.setattr(design, "_ROWS_PER_PARTITION", 2500)
    monkeypatch.setattr(design, "_ROWS_PER_SHARD", 350)
    monkeypatch.setattr(spill, "_ROWS_PER_GROUP", 50)
    parted = analyse(tmp_path / "parted", inputs, max_molecules=200)
    for name, rows in whole.items():
        keys = pl.exclude(pl.Float64)
        assert_frame_equal(rows.sort(keys), parted[name].sort(keys), abs_tol=1e-3)
    assert len(whole["marks"]) == 3 * 900
    assert whole["links"]["molecules"].is_between(160, 240).all()


@pytest.mark.parametrize("role", ["assignments", "labels", "tails", "edits", "psi"])
def test_one_table_is_enough(tmp_path, role):
    inputs = simulate_molecules(Scenario(genes=2, depth=60)).write(tmp_path)
    assert len(analyse(tmp_path, {role: inputs[role]})["molecules"]) == 120


@pytest.mark.parametrize("reverse", [False, True])
def test_dorados_calls_reach_their_molecules(tmp_path, reverse):
    sequence = random_sequence(np.random.default_rng(0), 150)
    a, u = ("T", "A") if reverse else ("A", "T")
    sites = [Site(sequence.index(a, 40), M6A, 0.4), Site(sequence.index(u, 100), PSI, 0.6, miscalled=0.5)]
    bam = simulate_calls(tmp_path / "reads.bam", sequence, sites, 120, reverse)
    listed = "chrom,position,strand,modification,called\n" + "".join(
        f"gene,{site.position + 1},{'+-'[reverse]},{site.modification.name},true\n" for site in sites
    )
    inputs = {"alignments": bam, "reference": write_fasta(tmp_path / "gene.fa", {"gene": sequence})}
    found = analyse(tmp_path, {**inputs, "modifications": f"{listed}gene,20,+,m6A,false\n"})

    assert found["sites"]["mark"].to_list() == ["dorado_m6A", "dorado_psi"]
    assert found["sites"]["fraction"][0] == pytest.approx(0.4, abs=0.08)
    assert found["links"].select("test", "called").rows() == [("site", False)]
    stated = dict(found["marks"].filter(mark="dorado_m6A").select("read_id", "probability").rows())
    molecules = found["molecules"].rows_by_key("read_id", named=True, unique=True)
    with pysam.AlignmentFile(bam) as reads:
        for read in reads:
            molecule, errors = molecules[read.query_name], 10 ** (np.array(read.query_qualities) / -10)
            assert (molecule["position"], molecule["end"]) == (read.reference_start + 1, read.reference_end)
            assert molecule["read_quality"] == pytest.approx(-10 * np.log10(errors.mean()), abs=0.01)
            places = read.get_reference_positions(full_length=True)
            for index, value in read.modified_bases.get(("A", int(reverse), "a"), ()):
                if places[index] == sites[0].position and abs(value - 128) > 50:
                    assert (stated[read.query_name] > 0.5) == (value > 128)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "nothing to join"),
        ({"labels": LABELS, "tails": "read_id,tail_length\nx,50\n"}, "is in any other input"),
        ({"labels": "sample,read_id,probability\ns,a,0.9\nt,b,0.1\n"}, "give one of them as sample_name"),
        ({"modifications": "chrom,position,strand,modification\n1,5,+,psi\n"}, "give 'alignments'"),
        ({"psi": "read_id,chrom,position,probability\na,1,5,90\n"}, "row 2: the probability is outside"),
        ({"psi": "read_id,chrom,position,base,probability\na,1,5,U,1\n"}, "give it as 'edits'"),
        ({"edits": "read_id,chrom,position,probability\na,1,0,1\n"}, "give 1-based positions"),
        ({"edits": LABELS}, "has no column 'chrom'"),
        ({"psi": "read_id,probability,labeled\na,0.9,true\n"}, "give it as 'labels'"),
    ],
)
def test_refusals(tmp_path, inputs, message):
    with pytest.raises(InputError, match=message):
        analyse(tmp_path, inputs)
