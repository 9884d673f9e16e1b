import polars as pl

from benchmarks.isoforms_accuracy import SETS, agreement, inputs_of
from tests.in_process import analyse


def test_real_reads_agree_with_isoquant_and_the_sirv_truth(data):
    folders = {name: data / "nanoid" / "isoforms" / name for name in SETS}
    results = {name: analyse("isoforms", **inputs_of(folder)) for name, folder in folders.items()}
    rows = pl.concat(agreement(folders[name], result.table("reads")) for name, result in results.items())
    assert len(rows) == 1688
    assert rows["same"].mean() >= 0.97
    sirv = results["sirv_cdna"].table("isoforms")
    assert len(sirv) >= 45
    assert set(sirv["origin"]) == {"known"}
    assert [result.summary["cdna"] for result in results.values()] == [False, True, True, True]


def test_star_junctions_of_another_cell_type_leave_known_isoforms_alone(data):
    folder = data / "nanoid" / "isoforms" / "pbmc_chr1"
    result = analyse("isoforms", **inputs_of(folder), junctions=folder / "GM12878.SJ.out.tab")
    assert agreement(folder, result.table("reads"))["among"].mean() > 0.85
