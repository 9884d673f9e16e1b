import pytest

from tests.service.chaos import Chaos, small_disk
from tests.service.conftest import SETUPS, open_lab


@pytest.mark.parametrize("setup", SETUPS)
def test_every_analysis_ends_once_under_faults(setup, simulated, tmp_path):
    with small_disk(tmp_path / "data") as can_fill_disk, open_lab(setup, tmp_path) as lab:
        chaos = Chaos(lab, lease_s=2, can_fill_disk=can_fill_disk)
        ended = chaos.run(simulated, count=12, pause_s=0.5)
        assert len(chaos.struck) == len(chaos.faults)
        assert any(analysis["status"] == "succeeded" for analysis in ended)
