"""signal-align beside stored intervals of nanopolish, Uncalled4, Remora and f5c, and on simulated reads."""

import json
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import DATA, report
from benchmarks.signal_agreement import (
    correlation,
    levels,
    median_distance_pa,
    own_intervals,
    peer_intervals,
    separation,
)
from benchmarks.signal_data import (
    BETA_GAL,
    CURLCAKE,
    IVT_23S,
    NATIVE_23S,
    TRNA,
    ReadSet,
    run_epipore,
    strip_moves,
)
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run

M6A_SITE = 2030
OTHER_23S_SITES = (
    1618,
    1835,
    1911,
    1917,
    1939,
    1962,
    2069,
    2251,
    2445,
    2449,
    2457,
    2498,
    2504,
    2552,
    2580,
    2605,
)
TRNA_PEERS = ("f5c", "uncalled4", "remora")


def align(reads: ReadSet, folder: Path, *options: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The intervals, and the numbers of aligned and of mapped reads."""
    run_epipore("signal-align", reads, folder / "out", *options, repeats=1)
    statuses = json.loads((folder / "out" / "summary.json").read_text())["statuses"]
    mapped = sum(statuses.values()) - statuses.get("unmapped", 0)
    return own_intervals(folder / "out"), np.array([statuses["aligned"], mapped])


def rna002(name: str, sets: list[ReadSet], folder: Path, targets: tuple[float, float, float | None]) -> None:
    peer = [levels(peer_intervals(reads, "nanopolish"), reads) for reads in sets]
    ont_table = f"--levels={DATA / 'signal' / 'kmer' / 'rna002_5mer_levels_v1.txt'}"
    for variant, options in (("", []), (", no moves", []), (", ONT's table", [ont_table])):
        given = [strip_moves(reads, folder) if "no moves" in variant else reads for reads in sets]
        intervals, counts = zip(*(align(reads, folder, *options) for reads in given), strict=True)
        own = [levels(*pair) for pair in zip(intervals, sets, strict=True)]
        least_r, most_pa, least_ks = targets if not variant else (None, None, None)
        aligned, mapped = sum(counts)
        report(f"{name}{variant}: reads kept of {mapped}", 100 * aligned / mapped, "%", at_least=98)
        report(
            f"{name}{variant}: r with nanopolish",
            correlation(pl.concat(own), pl.concat(peer)),
            at_least=least_r,
        )
        report(
            f"{name}{variant}: median distance to ONT's table",
            median_distance_pa(pl.concat(own)),
            "pA",
            at_most=most_pa,
        )
        if len(sets) == 2:
            _report_separation(f"{name}{variant}", own, least_ks)
    if len(sets) == 2:
        _report_separation(f"{name}, nanopolish", peer, None)


def _report_separation(name: str, pair: list[pl.DataFrame], target: float | None) -> None:
    report(f"{name}: KS at m6A2030", separation(pair[0], pair[1], M6A_SITE), at_least=target)
    report(
        f"{name}: mean KS at 16 other modified sites",
        np.mean([separation(pair[0], pair[1], site) for site in OTHER_23S_SITES]),
    )


def rna004(folder: Path) -> None:
    peers = {tool: levels(peer_intervals(TRNA, tool), TRNA, "RNA004") for tool in TRNA_PEERS}
    among_peers = [correlation(*pair) for pair in combinations(peers.values(), 2)]
    for (first, second), value in zip(combinations(peers, 2), among_peers, strict=True):
        report(f"tRNA: r of {first} with {second}", value)
    intervals, (aligned, mapped) = align(TRNA, folder)
    report(f"tRNA: reads kept of {mapped}", 100 * aligned / mapped, "%")
    with_peers = {tool: correlation(levels(intervals, TRNA, "RNA004"), peer) for tool, peer in peers.items()}
    for tool, value in with_peers.items():
        report(f"tRNA: r with {tool}", value)
    report(
        "tRNA: mean r with the peers",
        np.mean(list(with_peers.values())),
        at_least=round(np.mean(among_peers), 3),
    )
    aligned, mapped = align(strip_moves(TRNA, folder), folder)[1]
    report(f"tRNA, no moves: reads kept of {mapped}", 100 * aligned / mapped, "%")
    own, f5c = (
        levels(found, BETA_GAL, "RNA004")
        for found in (align(BETA_GAL, folder)[0], peer_intervals(BETA_GAL, "f5c"))
    )
    report("beta-galactosidase, no moves: r with f5c", correlation(own, f5c))


def simulated(folder: Path) -> None:
    sequence = random_sequence(np.random.default_rng(0), 1000)
    molecules = [Molecule(Transcript("rna", sequence), first=10 * number) for number in range(50)]
    run = simulate_run(folder, "simulated", {"rna": sequence}, molecules)
    truth = pl.concat(
        pl.DataFrame({"read_id": r.read_id, "pos": r.positions, "true": r.start}) for r in run.reads
    )
    reads = ReadSet(run.bam, run.pod5, run.fasta)
    for variant, given in (("moves", reads), ("no moves", strip_moves(reads, folder))):
        found = truth.join(align(given, folder)[0].cast({"pos": pl.Int64}), on=["read_id", "pos"])
        close = ((found["start"] - found["true"]).abs() <= 10).sum()
        report(
            f"simulated, {variant}: bases that start within 10 samples of the truth",
            100 * close / len(truth),
            "%",
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rna002("23S", [NATIVE_23S, IVT_23S], folder, (0.94, 2.7, 0.5))
        rna002("curlcake", [CURLCAKE], folder, (0.965, 2.2, None))
        rna004(folder)
        simulated(folder)


if __name__ == "__main__":
    main()
