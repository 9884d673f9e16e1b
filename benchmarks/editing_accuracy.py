"""Accuracy of `editing` on real reads: constructed sites of known level, unedited RNA, and a mirrored genome.

Each fold is analysed from its BAM and FASTA alone, with the default parameters.
"""

import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import polars as pl
import pysam
from sklearn.metrics import average_precision_score

from benchmarks.measure import DATA, EPIPORE, report

CONSTRUCTED = ("curlcake_guppy3", "eligos_guppy_hac", "ivt23s_rna004", "adeno_wt")
UNEDITED = {
    "curlcake_guppy3": "curlcake",
    "curlcake_albacore": "curlcake",
    "eligos_guppy_hac": "eligos",
    "ivt23s_rna004": "ecoli_23s",
    "ivt23s_guppy_hac": "ecoli_23s",
    "ivt23s_dorado_rna002": "ecoli_23s",
    "adeno_wt": "adeno",
    "adeno_wt_minus": "adeno_revcomp",
    "human_a549_chr9": "human_chr9_1mb",
}


def analyse(bam: Path, fasta: Path, method: str = "mixture", control: Path | None = None) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        options = ["--alignments", bam, "--reference", fasta, "--method", method, "--reads", "none"]
        options += ["--control", control] if control else []
        subprocess.run(
            [*EPIPORE, "run", "editing", *options, "--threads", "1", "--out", out],
            check=True,
            capture_output=True,
        )
        return pl.read_csv(
            Path(out) / "sites.tsv",
            separator="\t",
            schema_overrides={"chrom": pl.String},
            infer_schema_length=None,
        )


def beside_truth(bam: Path, sites: pl.DataFrame) -> pl.DataFrame:
    """Every site of the fold's truth; one that the analysis does not list counts as a miss."""
    truth = pl.read_csv(bam.with_suffix(".sites.tsv"), separator="\t", infer_schema=False).select(
        "strand",
        "kind",
        chrom="contig",
        position=pl.col("position").cast(int),
        nominal=pl.col("nominal_level").cast(float),
        true_level=pl.col("level").cast(float),
    )
    found = sites.select(
        "chrom", "position", "strand", "called", pl.col("level", "low", "high", "probability").cast(float)
    )
    joined = truth.join(found, ["chrom", "position", "strand"], "left")
    return joined.with_columns(pl.col("called").fill_null(False), pl.col("level").fill_null(0))


def figures(rows: pl.DataFrame) -> dict[str, float]:
    scored = rows.filter(pl.col("kind").is_in(["host", "unedited"]))
    hosts, is_host = scored.filter(kind="host"), scored["kind"] == "host"
    covered = pl.col("true_level").is_between("low", "high").fill_null(False).mean()
    edited = rows.filter(pl.col("kind").is_in(["partner", "flip"]))
    return {
        "average precision": average_precision_score(
            is_host, scored["probability"].fill_null(scored["level"])
        ),
        "precision": hosts["called"].sum() / max(scored["called"].sum(), 1),
        "recall": hosts["called"].mean(),
        "estimated ÷ true level": hosts["level"].sum() / hosts["true_level"].sum(),
        "mean of each site's estimated ÷ true level": (hosts["level"] / hosts["true_level"]).mean(),
        "mean level error": (hosts["level"] - hosts["true_level"]).abs().mean(),
        "sites above 50% called": rows.filter(pl.col("true_level") > 0.5)["called"].mean(),
        "interval coverage, hosts": hosts.select(covered).item(),
        "interval coverage, partners and flips": edited.select(covered).item(),
        "interval coverage, unedited": scored.filter(kind="unedited").select(covered).item(),
    }


def analyse_folds(folder: Path, method: str = "mixture", control: Path | None = None) -> pl.DataFrame:
    bams = sorted(folder.glob("fold*.bam"))
    return pl.concat(beside_truth(bam, analyse(bam, bam.with_suffix(".fa"), method, control)) for bam in bams)


def report_briefly(name: str, rows: pl.DataFrame) -> None:
    found = figures(rows)
    for figure in (
        "average precision",
        "precision",
        "recall",
        "estimated ÷ true level",
        "interval coverage, hosts",
    ):
        report(f"{name}: {figure}", found[figure])


def constructed(method: str) -> None:
    by_set = {name: analyse_folds(DATA / "editing/bench" / name, method) for name in CONSTRUCTED}
    each = {name: figures(rows) for name, rows in by_set.items()}
    for name, rows in by_set.items():
        report_briefly(f"{method}, {name}", rows)
    everything = pl.concat(by_set.values())
    pooled = figures(everything)
    pooled["average precision"] = sum(found["average precision"] for found in each.values()) / len(each)
    targets = {
        "average precision": {"at_least": 0.92},
        "precision": {"at_least": 0.95},
        "recall": {"at_least": 0.82},
        "estimated ÷ true level": {"at_least": 0.95, "at_most": 1.05},
        "sites above 50% called": {"at_least": 0.98},
        "interval coverage, hosts": {"at_least": 0.92},
    }
    for figure, value in pooled.items():
        report(
            f"{method}, all sets: {figure}", value, **(targets.get(figure, {}) if method == "mixture" else {})
        )
    recalls = everything.filter(kind="host").group_by("nominal").agg(pl.col("called").mean()).sort("nominal")
    for level, recall in recalls.iter_rows():
        report(f"{method}, all sets: recall at level {level}", recall)


def unedited() -> None:
    folder = DATA / "editing/reads"
    found = {
        name: analyse(folder / f"{name}.bam", folder / f"{fasta}.fa") for name, fasta in UNEDITED.items()
    }
    for name, sites in found.items():
        report(f"{name}: called", sites["called"].sum(), f"of {len(sites):,} sites")
    length = len("".join((folder / "adeno.fa").read_text().splitlines()[1:]))
    mirrored = (
        found["adeno_wt_minus"].filter(strand="-").with_columns(position=length + 1 - pl.col("position"))
    )
    pairs = found["adeno_wt"].filter(strand="+").join(mirrored, "position")
    report("mirrored adenovirus: sites on both strands", len(pairs))
    report("mirrored adenovirus: calls that differ", (pairs["called"] != pairs["called_right"]).sum())
    report("mirrored adenovirus: mean level difference", (pairs["level"] - pairs["level_right"]).abs().mean())


def other_reads(scratch: Path) -> None:
    """The same construction on three other read sets, and on half of one with the rest as its control."""
    reads = DATA / "editing/reads"

    def construct(bam: Path, name: str) -> Path:
        script, fasta = DATA / "editing/make_benchmark.py", reads / f"{UNEDITED[name]}.fa"
        subprocess.run([sys.executable, script, bam, fasta, scratch / bam.stem], check=True)
        return scratch / bam.stem

    for name in ("ivt23s_dorado_rna002", "ivt23s_guppy_hac", "curlcake_albacore"):
        report_briefly(name, analyse_folds(construct(reads / f"{name}.bam", name)))
    halves = [scratch / "sample.bam", scratch / "control.bam"]
    for number, path in enumerate(halves):
        with (
            pysam.AlignmentFile(reads / "curlcake_albacore.bam") as source,
            pysam.AlignmentFile(path, "wb", template=source) as half,
        ):
            for read in source:
                if zlib.crc32(read.query_name.encode()) % 2 == number:
                    half.write(read)
    folds = construct(halves[0], "curlcake_albacore")
    report_briefly("half of curlcake_albacore", analyse_folds(folds))
    report_briefly("  with the other half as control", analyse_folds(folds, control=halves[1]))


if __name__ == "__main__":
    constructed("mixture")
    unedited()
    with tempfile.TemporaryDirectory() as folder:
        other_reads(Path(folder))
    constructed("iforest_plus")
