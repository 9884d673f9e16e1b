import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest

from models.errors import InputError
from models.labeling.rnakinet.weights import CHECKPOINTS, import_rnakinet
from tests.needs import absent


@pytest.fixture(scope="module")
def checkpoints():
    package = find_spec("rnakinet") or absent("RNAkinet's weights (pip install --no-deps rnakinet==2.0.1)")
    return {
        chemistry: Path(package.origin).parent / "models" / name
        for chemistry, (name, _) in CHECKPOINTS.items()
    }


@pytest.fixture(scope="module")
def rna002(checkpoints, tmp_path_factory):
    path = tmp_path_factory.mktemp("rnakinet") / "model.safetensors"
    command = [
        sys.executable,
        "-P",
        "-m",
        "epipore",
        "import-rnakinet",
        "--chemistry=RNA002",
        f"--out={path}",
    ]
    subprocess.run(command, check=True)
    return path


def largest_error(reads, published, count):
    joined = reads.join(pl.read_csv(published, separator="\t"), on="read_id")
    assert len(joined) == count
    return (joined["score"] - joined["score_right"]).abs().max()


def test_rna002_scores_match_and_the_control_holds_the_false_positives(run, rna002, reads_of, standin):
    inputs = reads_of("", "ivet_m6a") | {"control_signal": standin / "ivet_unmod.pod5"}
    result = run("label", model=rna002, **inputs, reference=standin / "ivet.fa")
    reads, controls = result.table("reads"), result.table("control_reads")
    assert largest_error(pl.concat([reads, controls]), standin / "rnakinet_r9_scores.tsv", 698) < 1e-3
    assert result.summary["reads"]["ivet_m6a"] == {"used": 308, "too_short": 1}
    assert (controls["score"] > 0.5).mean() > 0.6 and controls["labeled"].mean() <= 0.05
    ratios = controls["probability"] / (1 - controls["probability"])
    assert ratios.mean() == pytest.approx(1, abs=0.15)  # as true likelihood ratios do in unlabelled reads
    assert (result.folder / "labeled.bam").exists()


def test_rna004_scores_match_from_a_wheel(run, checkpoints, data, standin, tmp_path):
    with zipfile.ZipFile(tmp_path / "rnakinet.whl", "w") as wheel:
        wheel.write(checkpoints["RNA004"], f"rnakinet/models/{checkpoints['RNA004'].name}")
    import_rnakinet(tmp_path / "rnakinet.whl", "RNA004", tmp_path / "model")
    signal = data / "signal" / "rna004_betagal" / "reads.pod5"
    reads = run("label", model=tmp_path / "model", signal=signal, control_signal=signal).table("reads")
    assert largest_error(reads, standin / "rnakinet_r10v2_scores.tsv", 39) < 1e-3


def test_a_control_is_required(refusal, rna002, standin):
    assert "control_signal" in refusal("label", model=rna002, signal=standin / "hek293t_native.pod5")


def test_only_the_published_checkpoint_is_opened(checkpoints, tmp_path):
    (tmp_path / "changed.ckpt").write_bytes(checkpoints["RNA002"].read_bytes() + b"\0")
    for source, problem in (
        (tmp_path / "changed.ckpt", "checksum"),
        (checkpoints["RNA004"], "model for RNA004"),
        (tmp_path, "does not hold"),
        (tmp_path / "absent.ckpt", "cannot be read"),
    ):
        with pytest.raises(InputError, match=problem):
            import_rnakinet(source, "RNA002", tmp_path / "model")
    assert not (tmp_path / "model").exists()
