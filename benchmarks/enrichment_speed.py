"""`enrichment` on 122 libraries by 25,000 genes and 96 procedures, against edgeR (Debian's r-bioc-edger).

The matrix is constructed: real rows and libraries are drawn again, with fresh noise, at the paper's depth.
On such a matrix the R package enONE costs 35 times one edgeR fit of the sample's genes.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.enrichment_reference import golden
from benchmarks.measure import DATA, EPIPORE, measure, report

SAMPLE_GENES, SPIKE_IN_GENES = 13_830, 11_170
EDGER_FITS_PER_ENONE = 35
DEPTH_FACTOR = 4
REPEATS = 2
SHEET = DATA / "enone/cohort122_samples.tsv"
EDGER = """
suppressMessages(library(edgeR))
paths <- commandArgs(TRUE)
counts <- as.matrix(read.delim(paths[1], row.names = 1))
sheet <- read.delim(paths[2])
counts <- counts[!grepl("^FB", rownames(counts)), sheet$id]
design <- model.matrix(~ 0 + condition, sheet)
used <- system.time({
  y <- estimateDisp(calcNormFactors(DGEList(counts), method = "RLE"), design)
  glmLRT(glmFit(y, design), contrast = c(1, -1, 0, 0, 0, 0))
})
cat(used[[1]] + used[[2]])
"""


def construct(path):
    rng = np.random.default_rng(7)
    real = pl.read_csv(DATA / "enone/pbmc62/counts.tsv.gz", separator="\t")
    real = real.join(golden(DATA, "pbmc62", "filter").filter(filter_by_expr=1), on="gene", how="semi")
    real_sheet = pl.read_csv(DATA / "enone/pbmc62/samples.tsv", separator="\t")
    real = real[rng.integers(len(real), size=SAMPLE_GENES + SPIKE_IN_GENES)]
    columns = {
        "gene": [f"ENSG{n:011}" for n in range(SAMPLE_GENES)] + [f"FBgn{n:07}" for n in range(SPIKE_IN_GENES)]
    }
    for library, condition in pl.read_csv(SHEET, separator="\t")["id", "condition"].rows():
        means = real[str(rng.choice(real_sheet.filter(condition=condition)["id"]))].to_numpy() * DEPTH_FACTOR
        columns[library] = rng.poisson(means * rng.lognormal(0, 0.2, len(means)))
    pl.DataFrame(columns).write_csv(path, separator="\t")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        counts, script = Path(scratch, "counts.tsv"), Path(scratch, "fit.R")
        construct(counts)
        script.write_text(EDGER)
        edger_s = min(
            float(subprocess.check_output(["Rscript", script, counts, SHEET])) for _ in range(REPEATS)
        )
        report("One edgeR fit, without start-up or reading", edger_s, "CPU s")
        command = [*EPIPORE, "run", "enrichment", "--counts", counts, "--samples", SHEET, "--threads=1"]
        command += ["--ruv-factors=5", "--pcs=6", "--max-clusters=12", "--out", Path(scratch, "out")]
        for label, splits, target in (("without", 0, 20), ("with", 10, 10)):
            usage = measure([*command, f"--null-splits={splits}"], REPEATS)
            ratio = EDGER_FITS_PER_ENONE * edger_s / usage.cpu_s
            report(f"enrichment {label} null splits", usage.cpu_s, "CPU s")
            report("  against R enONE (35 edgeR fits)", ratio, "times as fast", at_least=target)
            report("  peak memory", usage.peak_mb, "MB", at_most=1000)


if __name__ == "__main__":
    main()
