"""The tutorials' commands, run as they are written, give what their text says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"


@pytest.fixture
def follow(tmp_path):
    def follow(name):
        """Returns what it printed, and a reader of the tables that it left."""
        page = (TUTORIALS / f"{name}.md").read_text(encoding="utf-8")
        script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.S))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        printed = subprocess.check_output(
            ["bash", "-euc", script], cwd=tmp_path, env={**os.environ, "PATH": path}, text=True
        )
        assert all((TUTORIALS / link).exists() for link in re.findall(r"]\((.*?)\)", page))
        return printed, lambda table: pl.read_csv(tmp_path / f"{table}.tsv", separator="\t")

    return follow


def covers(rows, truth):
    return len(rows) > 0 and rows.select(((pl.col("low") <= truth) & (truth <= pl.col("high"))).all()).item()


def test_editing(follow):
    printed, table = follow("editing")
    assert "chrom\tposition\tstrand\tdepth\tlevel\tlow\thigh\tcalled\n" in printed
    called = table("editing/sites").filter("called").join(table("simulated/truth"), "position", "left")
    assert len(called) == 5 and covers(called, pl.col("true_level"))


def test_pseudouridine(follow):
    printed, table = follow("pseudouridine")
    assert "\tmismatch\texpected\tfdr\tcalled\n" in printed and "\tspecificity\tauc\n" in printed
    assert "\toccupancy\tlow\thigh\tquality\n" in printed
    assert table("candidates/sites").filter("called")["position"].to_list() == [1100]
    assert covers(table("occupancy/occupancy").filter(position=1100, quality="pass"), 0.4)


def test_turnover(follow):
    printed, table = follow("turnover")
    assert "\tfraction\tlow\thigh\n" in printed and "\thalf_life\tlow\thigh\n" in printed
    assert covers(table("labels/fractions").filter(sample="pulse"), 0.3)
    assert table("rates/rates").select(pl.lit(127).is_between("low", "high").mean()).item() > 0.8
    deep = table("deep-rates/rates").join(table("deep/truth"), "feature_id")
    assert covers(deep, pl.col("true_half_life"))


def test_enrichment(follow):
    printed, table = follow("enrichment")
    assert (
        "procedure\tscore\tselected\n" in printed and "\tspike_in_log2_fold_change\tfdr\tcalled\n" in printed
    )
    calls = table("enrichment/calls").join(table("simulated/truth"), ["group", "gene"])
    assert calls["called"].to_list() == (calls["true_log2_fold_change"] > 0).to_list()
    synthetic = table("enrichment/synthetic")
    assert ((synthetic["spike_in_level"] > 1) == (synthetic["gene"] == "syn_nad")).all()
