"""The real ψ data in the shapes that epipore takes, for the benchmarks and the tests."""

from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.signal_data import IVT_23S, NATIVE_23S
from models.psi.features import CORE, current_features
from models.psi.frames import frame_statistics
from models.simulate.reads import SimulatedRead, write_bam

ECOLI_CONTIG = "NR_103073.1"
ECOLI_SITES = (2457, 2504, 2580, 2605)

# The tables name a frame by where ψ sits in it, which runs against the offset of its centre.
_FRAMES = ("p2", "p1", "c0", "m1", "m2")
_SAMPLE_RATE_HZ = 3012


def yeast_reads(data: Path, strain: str) -> pl.DataFrame:
    reads = pl.read_parquet(data / "psi/yeast/reads_25s_2880.parquet").filter(strain=strain)
    return reads.select(pl.format(f"{strain}-{{}}", "read_index").alias("read_id"), pl.col("^mean_at_.*$"))


def human_reads(data: Path, site: str, samples: str) -> pl.DataFrame:
    """`samples` is a pattern. The source holds complete reads only."""
    reads = pl.read_parquet(data / "psi/human/native_reads.parquet")
    return _current_only(reads.filter(pl.col("sample").str.contains(samples), site=site))


def mrps14_standard(data: Path) -> pl.DataFrame:
    """Complete reads, or a model would learn that only the other standard was filtered."""
    reads = pl.read_parquet(data / "psi/human/standard_mrps14_psi.parquet")
    return _current_only(reads.drop_nulls([f"samples_{frame}" for frame in _FRAMES]))


def _current_only(reads: pl.DataFrame) -> pl.DataFrame:
    rows = reads.select(f"samples_{frame}" for frame in _FRAMES).rows()
    frames = [np.array(samples) for row in rows for samples in row]
    core = {name: values.reshape(-1, len(CORE)) for name, values in frame_statistics(frames, False).items()}
    mean, count = (np.reshape([of(frame) for frame in frames], (-1, len(CORE))) for of in (np.mean, len))
    features = current_features(core, mean, core["sd"], count / _SAMPLE_RATE_HZ, CORE)
    return reads.select("read_id").hstack(pl.DataFrame(features))


def stack(modified: pl.DataFrame, unmodified: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels."""
    features = pl.concat([modified, unmodified]).drop("read_id").to_numpy().astype(np.float32)
    return features, np.arange(len(features)) < len(modified)


def ecoli_pair(data: Path) -> dict[str, Path]:
    folder = data / "psi/ecoli"
    return {"alignments": folder / "wt.bam", "control": folder / "ivt.bam", "reference": folder / "23s.fa"}


def ecoli_standards() -> list[str]:
    """The flags of psi-train. That every wild-type read has ψ is an assumption."""
    flags = [f"--reference={NATIVE_23S.fasta}"]
    for role, reads in (("modified", NATIVE_23S), ("unmodified", IVT_23S)):
        flags += [f"--{role}-alignments={reads.bam}", f"--{role}-signal={reads.signal}"]
    return flags


def psi_positions(known: Path) -> set[tuple[str, int]]:
    return set(pl.read_csv(known, separator="\t").filter(modification="Y")["contig", "pos"].rows())


def yeast_pileups_as_reads(data: Path, folder: Path) -> dict[str, Path]:
    """Constructed reads of 18S and 25S with the wild type's counts of C and U at every U."""
    fasta = data / "psi/yeast/rrna.fa"
    contigs = {entry.name: entry.sequence.replace("U", "T") for entry in pysam.FastxFile(str(fasta))}
    pileups = pl.read_parquet(data / "psi/yeast/pileups.parquet").filter(strain="wt", ref="T")
    reads = []
    for contig in ("18s", "25s"):
        at, c_reads, u_reads = pileups.filter(contig=contig)["pos", "n_C", "n_T"].to_numpy().T
        bases = np.frombuffer(contigs[contig].encode(), np.uint8).copy()
        for number in range((c_reads + u_reads).max()):
            bases[at - 1] = np.select([number < u_reads, number < c_reads + u_reads], list(b"TC"), ord("N"))
            cigar = [(int(pysam.CMATCH), len(bases))]
            reads.append(
                SimulatedRead(f"{contig}-{number}", contig, 0, False, cigar, bases.tobytes().decode(), None)
            )
    return {"alignments": write_bam(folder / "yeast.bam", contigs, reads), "reference": fasta}
