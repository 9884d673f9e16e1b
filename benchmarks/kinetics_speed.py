"""Speed and memory of `epipore run kinetics` on simulated tables. An argument sets the millions of reads."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import EPIPORE, measure, report
from models.simulate.kinetics import HOUR_PULSE, isoform_ids, simulate_control, simulate_sample

ISOFORMS = 60_000


def write_run(folder, millions):
    """With real tables' columns and 36-letter read ids. A quarter of the reads fit three isoforms."""
    rng, ids = np.random.default_rng(0), isoform_ids(ISOFORMS, per_gene=3)
    abundance = rng.lognormal(0, 2, ISOFORMS)
    fractions = HOUR_PULSE.new_fraction(rng.lognormal(np.log(100), 0.9, ISOFORMS))
    files = simulate_sample(
        rng,
        folder / "part",
        ids,
        rng.multinomial(10**6, abundance / abundance.sum()),
        fractions,
        ambiguous_share=0.25,
    )
    extra = {
        "labels": {"length": 900, "score": 0.5, "labeled": True},
        "assignments": {"full_length": True, "reason": None},
    }
    for role, path in files.items():
        rows = pl.read_csv(path, separator="\t").sample(fraction=1, shuffle=True, seed=0)
        with (folder / f"{role}.tsv").open("wb") as stream:
            for million in range(millions):
                read_id = pl.format(f"{million}-{{}}", "read_id").str.pad_start(36, "0")
                part = rows.with_columns(read_id=read_id, sample=pl.lit("pulse"), **extra[role])
                part.write_csv(stream, separator="\t", include_header=million == 0)
    control = simulate_control(rng, folder / "control.tsv", 200_000)
    return [*(f"--{role}={folder / role}.tsv" for role in files), f"--control-labels={control}"]


def main():
    millions = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    with tempfile.TemporaryDirectory() as scratch:
        inputs = write_run(Path(scratch), millions)
        usage = measure(
            [
                *EPIPORE,
                "run",
                "kinetics",
                *inputs,
                "--pulse-minutes=60",
                "--threads=1",
                f"--out={scratch}/out",
            ]
        )
    report(
        f"{millions} M reads: time", usage.cpu_s, "CPU s", at_most=6 * millions if millions >= 10 else None
    )
    report(f"{millions} M reads: memory", usage.peak_mb, "MB", at_most=2000)


if __name__ == "__main__":
    main()
