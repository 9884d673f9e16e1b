import warnings

import pod5
import polars as pl
import pysam

from models.formats.raw import RawRead

KEYS = ["read_id", "position"]


def files(run, **changes):
    return {"alignments": run.bam, "signal": run.pod5, "reference": run.fasta, **changes}


def real(data, folder, bam, signal, fasta="ref.fa"):
    folder = data / "signal" / folder
    return {"alignments": folder / bam, "signal": folder / signal, "reference": folder / fasta}


def bases(outcome):
    return (
        pl.read_parquet(outcome.folder / "bases.parquet")
        .drop("sample")
        .cast({"position": pl.Int64})
        .sort(KEYS)
    )


def share_near_truth(outcome, run, samples=10):
    """Of all true bases, those that start this close to where they should."""
    truth = pl.concat(
        pl.DataFrame({"read_id": r.read_id, "position": r.positions + 1, "true": r.start}) for r in run.reads
    )
    found = truth.join(bases(outcome), on=KEYS)
    return ((found["start"] - found["true"]).abs() <= samples).sum() / len(truth)


def rewrite_bam(source, target, change):
    """`change(record)` edits a record in place."""
    with pysam.AlignmentFile(str(source)) as bam, pysam.AlignmentFile(str(target), "wb", template=bam) as out:
        for record in bam:
            change(record)
            out.write(record)
    return target


def drop_tags(*names):
    def change(record):
        for name in names:
            record.set_tag(name, None)

    return change


def pod5_reads(path):
    with pod5.Reader(path) as reader, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return [read.to_read() for read in reader.reads()]


def write_pod5(path, reads, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with pod5.Writer(path, **options) as writer:
        writer.add_reads(reads)
    return path


def raw_reads(path):
    return [
        (str(r.read_id), RawRead(r.signal, r.calibration.offset, r.calibration.scale, r.run_info.sample_rate))
        for r in pod5_reads(path)
    ]
