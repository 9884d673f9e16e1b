"""The command line, apart from any one kind."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from epipore.reference import reference_page
from models.simulate.editing import example
from tests.needs import program

ROOT = Path(__file__).parents[1]
EPIPORE = [sys.executable, "-m", "epipore"]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return [f"--{role}={path}" for role, path in example(tmp_path_factory.mktemp("inputs")).inputs.items()]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run edit", 2, "invalid choice"),
        ("run editing --reference=r --out=o", 2, "give --alignments"),
        ("run editing --alignments=a --reference=r --out=o --method=magic", 2, "--method: "),
        ("run editing --alignments=a --reference=r --out=o --threads=0", 2, "above 0"),
        ("run editing --alignments=absent.bam --reference=r --out=o", 1, "absent.bam cannot be read"),
        ("submit editing --alignments=a --reference=r", 2, "EPIPORE_TOKEN"),
        ("token --data-dir=absent", 1, "no epipore data folder"),
    ],
)
def test_misuse_and_bad_input_get_a_sentence(tmp_path, arguments, status, message):
    process = subprocess.run([*EPIPORE, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == status
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


def test_a_run_shows_progress_and_ignores_the_users_own_modules(tmp_path, flags):
    for name in ("models", "app", "workers"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user\\'s module was imported')")
    screen, terminal = pty.openpty()
    command = [*EPIPORE, "run", "editing", *flags, "--out=out"]
    environment = {**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    assert subprocess.run(command, cwd=tmp_path, stderr=terminal, env=environment).returncode == 0
    assert re.search(rb"alignments +[1-9]\d*%\|", os.read(screen, 4096))
    assert {"sites.tsv", "reads.tsv", "summary.json", "report.html"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    assert not list((tmp_path / "out").glob(".*"))


def test_a_user_without_a_home_keeps_compiled_code_where_no_other_can_write(tmp_path):
    (tmp_path / "home").touch()  # no folder can be made in a file, not even by root
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", "import numba, models.jit; print(numba.config.CACHE_DIR, end='')"]

    def cache():
        return Path(subprocess.check_output(command, env=environment, text=True))

    private = cache()
    assert private == cache() and private.parent == tmp_path and private.stat().st_mode & 0o777 == 0o700
    private.chmod(0o777)
    assert cache() != private


def test_an_example_prints_its_command_and_overwrites_nothing(tmp_path):
    command = [*EPIPORE, "example", "compare", "--out=inputs"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    subprocess.run([*EPIPORE, *printed.split()[1:]], cwd=tmp_path, check=True)
    assert (tmp_path / "compare/differences.tsv").read_text().count("\n") > 1
    assert (
        "already holds files" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    )


def test_ctrl_c_stops_the_demo():
    script = (
        "import polars; from epipore import cli, demo; demo._run_examples = lambda *_: '/kinds'; cli.main()"
    )

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", script, "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as demo:
        try:
            assert any("Ctrl-C" in line for line in demo.stdout)
            time.sleep(0.2)
            demo.send_signal(signal.SIGINT)
            assert demo.wait(60) == 128 + signal.SIGINT
        finally:
            demo.kill()


def test_the_reference_page_is_current():
    assert (ROOT / "docs/kinds.md").read_text(encoding="utf-8") == reference_page(), "run `make docs`"


def test_compose_publishes_only_the_api_and_has_no_default_password(tmp_path):
    (tmp_path / "empty.env").touch()
    command = [program("docker-compose"), "--env-file", tmp_path / "empty.env", "--profile", "gpu", "config"]
    environment = {"PATH": os.environ["PATH"]}
    refused = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert refused.returncode
    assert "_PASSWORD" in refused.stderr
    environment |= {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}
    services = yaml.safe_load(subprocess.check_output(command, cwd=ROOT, env=environment))["services"]
    assert set(services) == {"postgres", "redis", "api", "worker", "gpu-worker"}
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all("healthcheck" in service for service in services.values())
