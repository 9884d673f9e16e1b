import os
from contextlib import contextmanager, nullcontext

import pytest

from models.simulate.editing import example
from tests.needs import absent
from tests.service.lab import Lab, lab_settings

SETUPS = ["embedded", "postgresql"]


@contextmanager
def open_lab(setup, folder):
    if setup == "postgresql" and "EPIPORE_TEST_POSTGRES" not in os.environ:
        absent("PostgreSQL and Redis (run under .ci/with-services)")
    with (
        lab_settings() if setup == "postgresql" else nullcontext({}) as settings,
        Lab(folder, settings) as lab,
    ):
        yield lab


@pytest.fixture(scope="session", params=SETUPS)
def lab(request, tmp_path_factory):
    """`epipore serve` with its worker. Its one allowed root is `lab.root`."""
    with open_lab(request.param, tmp_path_factory.mktemp("lab")) as lab:
        lab.root = lab.folder.parent
        lab.settings |= {
            "EPIPORE_MAX_UPLOAD_BYTES": str(50 << 20),
            "EPIPORE_ALLOWED_ROOTS": str(lab.root),
            "EPIPORE_WEBHOOK_HOSTS": "127.0.0.1",
            "EPIPORE_WEBHOOK_RETRY_S": "0.1",
        }
        yield lab.serve("--concurrency=2")


@pytest.fixture(scope="session")
def inputs(lab, simulated):
    return {role: lab.upload(path) for role, path in simulated.items()}


@pytest.fixture(scope="session")
def analysis(lab, inputs):
    return lab.result(
        lab.submit("editing", inputs, params={"seed": 7}, metadata={"lims_id": "S-17", "lane": 2})
    )


@pytest.fixture(scope="module", params=SETUPS)
def api(request, tmp_path_factory):
    """A server with short leases and no worker."""
    with open_lab(request.param, tmp_path_factory.mktemp("lab")) as lab:
        lab.settings["EPIPORE_LEASE_S"] = "3"
        yield lab.serve("--no-worker")


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The paths of the simulated editing example, by role."""
    return example(tmp_path_factory.mktemp("simulated")).inputs
