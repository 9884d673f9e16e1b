"""polya beside the stored lengths of nanopolish and Dorado, and on constructed and simulated tails."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.measure import report
from benchmarks.signal_data import (
    BETA_GAL,
    CURLCAKE,
    LUCIFERASE,
    M6A_CURLCAKE,
    ReadSet,
    run_epipore,
    strip_moves,
    write_fast5,
)
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run

SIMULATED_TAILS_NT = (10, 30, 60, 150, 400)
CONSTRUCTED_TAILS_NT = (15, 50, 300)


def tails(reads: ReadSet, folder: Path) -> pl.DataFrame:
    run_epipore("polya", reads, folder / "out", repeats=1)
    return pl.read_csv(folder / "out" / "reads.tsv", separator="\t").filter(status="pass")


def nanopolish_tails(reads: ReadSet) -> pl.DataFrame:
    path = next(
        (reads.bam.parent / "golden").glob(f"{reads.bam.stem if reads != LUCIFERASE else ''}*polya.tsv")
    )
    rows = pl.read_csv(path, separator="\t", infer_schema=False).filter(qc_tag="PASS")
    return rows.select(read_id="readname", peer=pl.col("polya_length").cast(pl.Float64)).unique(
        "read_id", keep="first"
    )


def median_difference(own: pl.DataFrame, peer: pl.DataFrame) -> float:
    return float(
        own.join(peer, on="read_id").select((pl.col("tail_length") - pl.col("peer")).abs().median()).item()
    )


def beside_peers(folder: Path) -> None:
    curlcakes = (CURLCAKE, M6A_CURLCAKE)
    peer = pl.concat(map(nanopolish_tails, curlcakes))
    for variant, sets in (
        ("", curlcakes),
        (", no moves", [strip_moves(reads, folder) for reads in curlcakes]),
    ):
        own = pl.concat(tails(reads, folder) for reads in sets)
        report(
            f"curlcakes{variant}: median difference from nanopolish",
            median_difference(own, peer),
            "nt",
            at_most=6,
        )
        report(f"curlcakes{variant}: passing reads of 150", len(own), at_least=len(peer) + 1)
    difference = median_difference(tails(LUCIFERASE, folder), nanopolish_tails(LUCIFERASE))
    report("luciferase: median difference from nanopolish", difference, "nt")
    with pysam.AlignmentFile(str(BETA_GAL.bam)) as bam:
        rows = [(record.query_name, record.get_tag("pt")) for record in bam if record.has_tag("pt")]
    dorado = pl.DataFrame(rows, ["read_id", "peer"], orient="row").filter(pl.col("peer") > 0)
    own = tails(BETA_GAL, folder)
    report("RNA004 beta-galactosidase: median difference from Dorado", median_difference(own, dorado), "nt")
    both = own.join(dorado, on="read_id")
    report("RNA004 beta-galactosidase: median ratio to Dorado", (both["tail_length"] / both["peer"]).median())


def constructed(folder: Path) -> None:
    """Real reads whose tail signal is cut or repeated to a length, by nanopolish's borders and speed."""
    golden = pl.read_csv(CURLCAKE.bam.parent / "golden" / "unmod.nanopolish_polya.tsv", separator="\t")
    marks = {row["readname"]: row for row in golden.filter(qc_tag="PASS").iter_rows(named=True)}
    passages = [passage for passage in CURLCAKE.passages() if passage.record.query_name in marks]
    for length_nt in CONSTRUCTED_TAILS_NT:
        reads = []
        for passage in passages:
            raw, mark = passage.raw, marks[passage.record.query_name]
            start, end = int(mark["polya_start"]), int(mark["transcript_start"])
            tail = np.resize(
                raw.samples[start + 50 : end - 50],
                int((length_nt + 5) * raw.sample_rate_hz / mark["read_rate"]),
            )
            reads.append(
                (
                    mark["readname"],
                    replace(raw, samples=np.concatenate([raw.samples[:start], tail, raw.samples[end:]])),
                )
            )
        found = tails(replace(CURLCAKE, signal=write_fast5(folder / "spliced.fast5", reads)), folder)[
            "tail_length"
        ]
        report(
            f"constructed {length_nt} nt: median of {len(found)} passing reads of {len(reads)}",
            found.median(),
            "nt",
        )


def simulated(folder: Path) -> None:
    sequence = random_sequence(np.random.default_rng(0), 800)
    molecules = [
        Molecule(Transcript("rna", sequence), tail_nt=nt)
        for nt in (0, *SIMULATED_TAILS_NT)
        for _ in range(30)
    ]
    for chemistry in ("RNA002", "RNA004"):
        run = simulate_run(folder, chemistry, {"rna": sequence}, molecules, chemistry, moves=False)
        truth = pl.DataFrame(
            [(read.read_id, read.tail_nt) for read in run.reads], ["read_id", "true"], orient="row"
        )
        found = tails(ReadSet(run.bam, run.pod5, run.fasta), folder).join(truth, on="read_id")
        report(f"simulated {chemistry}, no tail: passing reads of 30", len(found.filter(true=0)))
        for length_nt in SIMULATED_TAILS_NT:
            lengths = found.filter(true=length_nt)["tail_length"]
            report(
                f"simulated {chemistry}, {length_nt} nt: median of {len(lengths)} passing reads of 30",
                lengths.median(),
                "nt",
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (beside_peers, constructed, simulated):
            part(Path(scratch))


if __name__ == "__main__":
    main()
