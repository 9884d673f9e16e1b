"""One study per paper, on simulated data."""

import os
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from models.simulate import psi
from models.simulate.enrichment import SYNTHETIC, simulate_assay
from models.simulate.labeling import Analog, random_genes, simulate_labeling
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta
from models.simulate.signal import simulate_run
from tests.service.conftest import open_lab
from tests.service.lab import refused


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """These tests are long, so they run on one set-up: the lab server, where there is one."""
    setup = "postgresql" if "EPIPORE_TEST_POSTGRES" in os.environ else "embedded"
    with open_lab(setup, tmp_path_factory.mktemp("lab")) as lab:
        yield lab.serve("--concurrency=1")


def upload_sheet(lab, rows):
    cells = [
        {key: lab.upload(cell) if isinstance(cell, Path) else cell for key, cell in row.items()}
        for row in rows
    ]
    text = pl.DataFrame(cells, infer_schema_length=None).write_csv()
    return lab.http.post("/files?name=samples.csv", content=text).json()["id"]


def run_study(lab, design, inputs, **body):
    id = lab.create("/studies", design=design, inputs=inputs, **body)["id"]
    study = lab.http.get(f"/studies/{id}?wait=590").json()
    assert study["status"] == "succeeded", [
        part["error"] for part in study["parts"].values() if part["error"]
    ]
    return study["parts"]


def test_wild_type_against_knock_out_editing_and_a_dropped_replicate(server, tmp_path):
    rng = np.random.default_rng(0)
    genome = {"gene": random_sequence(rng, 900)}
    site = genome["gene"].index("C", 400)
    write_fasta(tmp_path / "genome.fa", genome)
    rows = []
    for condition, level in (("wt", 0.4), ("ko", 0)):
        for replicate in (1, 2, 3):
            name = f"{condition}{replicate}"
            reads = [
                simulate_read(
                    rng,
                    f"{name}-{n}",
                    "gene",
                    genome["gene"],
                    [(0, 900)],
                    substitutions={site: "T"} if n < 150 * level else {},
                )
                for n in range(150)
            ]
            write_bam(tmp_path / f"{name}.bam", genome, reads)
            rows.append({"sample": name, "condition": condition, "alignments": tmp_path / f"{name}.bam"})
    reference = server.upload(tmp_path / "genome.fa")
    parts = run_study(
        server, "editing-differences", {"samples": upload_sheet(server, rows), "reference": reference}
    )
    [change] = server.rows(parts["compare"]["id"], "differences", **{"fdr.lt": 0.05})
    assert (change["position"], change["baseline"], change["condition"]) == (site + 1, "wt", "ko")
    assert change["difference"] == pytest.approx(-0.4, abs=0.08)

    fewer = run_study(
        server, "editing-differences", {"samples": upload_sheet(server, rows[1:]), "reference": reference}
    )
    reused = {name: part["reused_from"] for name, part in fewer.items()}
    assert reused == {
        f"editing:{row['sample']}": parts[f"editing:{row['sample']}"]["id"] for row in rows[1:]
    } | {"compare": None}


def test_psi_from_standards_to_occupancy(server, tmp_path):
    world, rng = psi.simulate_world(), np.random.default_rng(5)
    modified, unmodified = psi.simulate_standards(tmp_path, world, 80)
    runs = {("modified", "modified", None): modified, ("unmodified", "unmodified", None): unmodified}
    for name, occupancy in (("high", 0.8), ("low", 0.2)):
        molecules = psi.molecules(rng, world.gene, 80, {psi.SITES[0]: occupancy})
        runs[name, "sample", name] = native = simulate_run(tmp_path, name, world.genome, molecules)
    rows = [
        {"sample": name, "role": role, "condition": condition, "alignments": run.bam, "signal": run.pod5}
        for (name, role, condition), run in runs.items()
    ]
    inputs = {
        "samples": upload_sheet(server, rows),
        "reference": server.upload(native.fasta),
        "standards_reference": server.upload(modified.fasta),
    }
    parts = run_study(
        server, "psi-occupancy", inputs, params={"psi-train": {"site": [f"construct:{psi.SITES[0] + 1}"]}}
    )
    [site] = server.rows(parts["psi-quantify:high"]["id"], "occupancy")
    assert site["occupancy"] == pytest.approx(0.8, abs=0.12)
    [change] = server.rows(parts["compare"]["id"], "differences")
    assert (change["position"], change["difference"]) == (
        world.genome_position(psi.SITES[0]),
        pytest.approx(-0.6, abs=0.15),
    )

    # A part that cannot work fails with its cause, and so do those that need it.
    id = server.create(
        "/studies", design="psi-occupancy", inputs=inputs, params={"psi-train": {"site": ["absent:5"]}}
    )["id"]
    study = server.http.get(f"/studies/{id}?wait=500").json()
    assert {study["status"]} == {part["status"] for part in study["parts"].values()} == {"failed"}
    assert "absent" in study["parts"]["psi-train"]["error"]
    assert "needs the part 'psi-train'" in study["parts"]["psi-quantify:low"]["error"]


def test_heat_shock_from_training_runs_to_differences(server, tmp_path):
    genes = random_genes(np.random.default_rng(0), [300] * 12)
    strong = Analog(shift_sd=4, incorporation=0.2)
    even, induced = np.ones(12), np.array([8] + [1] * 11)
    design = [
        ("24h", "labeled", None, 1),
        ("untreated", "unlabeled", None, 0),
        ("control", "control", None, 0),
    ]
    # A sample is its old and its new reads. Heat induces only the making of new RNA.
    design += [
        (f"{condition}{n}", "sample", condition, is_new)
        for condition, n, is_new in product(("warm", "hot"), (1, 2), (0, 1))
    ]
    rows = []
    for name, role, condition, is_new in design:
        amounts = induced if is_new and condition == "hot" else even
        reads = (25 if condition else 10) * int(amounts.sum())
        run = simulate_labeling(
            tmp_path, f"{name}-{is_new}", genes, reads, is_new, strong, abundances=amounts
        ).files
        rows.append(
            {"sample": name, "role": role, "condition": condition, "alignments": run.bam, "signal": run.pod5}
        )
    inputs = {"samples": upload_sheet(server, rows), "reference": server.upload(run.fasta)}
    pulse = {"pulse_minutes": 60}
    params = {
        "label-train": {"folds": 2},
        "kinetics": pulse,
        "kinetics-compare": pulse,
        "isoforms": {"aligned_to": "transcriptome"},
    }
    parts = run_study(server, "turnover", inputs, params=params)
    changes = {
        row["feature_id"]: row
        for row in server.rows(parts["kinetics-compare"]["id"], "differences", unit="isoform")
    }
    assert changes["gene0"]["synthesis_log2_fold_change"] == pytest.approx(3, abs=0.7)
    assert [gene for gene, row in changes.items() if row["synthesis_called"]] == ["gene0"]
    assert not any(row["stability_called"] for row in changes.values())
    rates = server.rows(parts["kinetics"]["id"], "rates", unit="isoform", condition="warm")
    half_lives = [row["half_life"] for row in rates]
    assert np.median(half_lives) == pytest.approx(63, rel=0.25)
    assert server.http.get("/projects/admin/search?gene=gene0").json()["items"]


def test_counts_to_cohort_and_clock(server, tmp_path):
    inputs = {role: server.upload(path) for role, path in simulate_assay(donors=24).write(tmp_path).items()}
    synthetic = {"synthetic": list(SYNTHETIC)}
    parts = run_study(
        server, "aging", inputs, params={"enrichment": {**synthetic, "null_splits": 0}, "cohort": synthetic}
    )
    assert list(parts) == ["enrichment", "cohort", "clock-train"]
    predictions = server.rows(parts["clock-train"]["id"], "predictions")
    assert len(predictions) == 24
    assert np.median([abs(row["predicted_age"] - row["age"]) for row in predictions]) < 5

    for change, cause in [
        ({"design": "ageing"}, "no design"),
        ({"params": {"clock": {}}}, "does not run"),
        ({"params": {"cohort": {"clusters": "many"}}}, "params.cohort.clusters"),
        ({"inputs": {**inputs, "genome": inputs["counts"]}}, "reads the input 'genome'"),
        ({"inputs": {"counts": inputs["counts"]}}, "one sheet"),
    ]:
        assert cause in refused(
            server.http.post("/studies", json={"design": "aging", "inputs": inputs, **change}), 422
        )
