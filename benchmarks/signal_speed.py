"""signal-align and polya beside nanopolish, on real 23S reads repeated under new names to over 5 M bases."""

import argparse
import os
import subprocess
import tempfile
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pod5
import pysam
import vbz_h5py_plugin

from benchmarks.measure import measure, report
from benchmarks.signal_data import IVT_23S, NATIVE_23S, ReadSet, run_epipore, strip_moves, write_fast5
from models.formats.raw import RawRead

COPIES = 21


@dataclass(frozen=True)
class LargeRun:
    with_moves: ReadSet
    without_moves: ReadSet
    fast5: Path
    fastq: Path
    bases: int


def repeat_reads(folder: Path, copies: int, file_count: int = 2, with_fast5: bool = True) -> LargeRun:
    """Split reads are left out, as nanopolish cannot find their signal."""
    for name in ("pod5", "fast5"):
        (folder / name).mkdir(parents=True)
    records, reads = [], {}
    for source in (NATIVE_23S, IVT_23S):
        with pysam.AlignmentFile(str(source.bam)) as bam, pod5.Reader(source.signal) as reader:
            header = bam.header
            records += [record for record in bam if not record.flag & 0x904 and not record.has_tag("pi")]
            reads |= {str(read.read_id): read.to_read() for read in reader.reads()}
    records.sort(key=lambda record: record.reference_start)
    rng = np.random.default_rng(0)
    named = [
        (record, record.query_name, uuid.UUID(bytes=rng.bytes(16), version=4))
        for record in records
        for _ in range(copies)
    ]

    for number, share in enumerate(np.array_split(rng.permutation(len(named)), file_count)):
        chosen = [replace(reads[named[index][1]], read_id=named[index][2]) for index in share]
        with pod5.Writer(folder / "pod5" / f"{number}.pod5") as writer:
            writer.add_reads(chosen)
        if with_fast5:
            raws = (
                RawRead(r.signal, r.calibration.offset, r.calibration.scale, r.run_info.sample_rate)
                for r in chosen
            )
            write_fast5(
                folder / "fast5" / f"{number}.fast5", zip((str(r.read_id) for r in chosen), raws, strict=True)
            )
    with pysam.AlignmentFile(str(folder / "moves.bam"), "wb", header=header) as bam:
        for record, _, read_id in named:
            record.query_name = str(read_id)
            bam.write(record)
    pysam.fastq("-0", str(folder / "reads.fq"), str(folder / "moves.bam"))
    (folder / "ref.fa").write_bytes(NATIVE_23S.fasta.read_bytes())
    with_moves = ReadSet(folder / "moves.bam", folder / "pod5", folder / "ref.fa")
    without_moves = strip_moves(with_moves, folder)
    pysam.index(str(without_moves.bam))
    bases = copies * sum(record.reference_length for record in records)
    return LargeRun(with_moves, without_moves, folder / "fast5", folder / "reads.fq", bases)


def index_for_nanopolish(fast5_folder: Path, fastq: Path) -> None:
    os.environ["HDF5_PLUGIN_PATH"] = str(Path(vbz_h5py_plugin.__file__).parent / "lib")
    subprocess.run(["nanopolish", "index", "-d", fast5_folder, fastq], check=True, capture_output=True)


def nanopolish(command: str, fastq: Path, reads: ReadSet, *options: str) -> list[str | Path]:
    return ["nanopolish", command, "-t", "1", "-r", fastq, "-b", reads.bam, "-g", reads.fasta, *options]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=COPIES)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = repeat_reads(folder, parser.parse_args().copies)
        report("reference bases", run.bases)
        index_for_nanopolish(run.fast5, run.fastq)
        eventalign = ("eventalign", "--print-read-names", "--signal-index", "--scale-events")
        for kind, (command, *options), targets in (
            ("signal-align", eventalign, (25, 15)),
            ("polya", ("polya",), (20, 20)),
        ):
            peer = measure(nanopolish(command, run.fastq, run.without_moves, *options))
            report(f"nanopolish {command} (FAST5, its index not counted)", peer.cpu_s, "CPU s")
            for label, reads, target in zip(
                ("moves", "no moves"), (run.with_moves, run.without_moves), targets, strict=True
            ):
                for container, signal in (("POD5", reads.signal), ("FAST5", run.fast5)):
                    usage = run_epipore(kind, replace(reads, signal=signal), folder / "out")
                    name = f"{kind}, {container}, {label} ({usage.cpu_s:.2f} CPU s, {usage.peak_mb:.0f} MB)"
                    report(
                        name,
                        peer.cpu_s / usage.cpu_s,
                        "× nanopolish",
                        at_least=target if container == "POD5" else None,
                    )
            if kind == "signal-align":
                usage = run_epipore(kind, run.with_moves, folder / "out", "--eventalign=true")
                report(
                    f"{kind}, POD5, moves, eventalign.tsv too ({usage.cpu_s:.2f} CPU s)",
                    peer.cpu_s / usage.cpu_s,
                    "× nanopolish",
                )


if __name__ == "__main__":
    main()
