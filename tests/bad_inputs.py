"""Spoiled files for every role of every kind, made from the kinds' simulated examples."""

import csv
import faulthandler
import gzip
import io
import resource
import sys
import tarfile
import traceback
import zipfile

import h5py
import numpy as np
import polars as pl
import pysam
from safetensors.numpy import save

from epipore.cli import main
from models.formats.detect import InputFile

MAX_SECONDS, MAX_BYTES = 180, 4 << 30
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
LETTER = b"Dear colleague,\n\nThe files that you asked for follow next week.\n"
ORDERS = b"item\tprice\tshop\npipette\t120.5\tnorth\ngloves\t8.25\tsouth\n"


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))


def attempt(kind, options, out):
    """What `epipore run` says as it exits with 1; None for a success. A hang ends this process."""
    flags = [
        f"--{name.replace('_', '-')}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    sys.argv = ["epipore", "run", kind, *flags, f"--out={out}", "--threads=1", "--device=cpu"]
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=sys.__stderr__)
    try:
        main()
    except SystemExit as stop:
        return str(stop.code)
    except BaseException:  # a panic of polars is no Exception
        return traceback.format_exc()
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None


def spoiled(role, valid):
    """Contents that `role` must refuse, by the name of their fault."""
    whole, format = valid.read_bytes(), InputFile.from_path(valid).format
    contents = {"empty": b"", "picture": PICTURE}
    if format in ("text", "bed", "vcf", "gtf", "fastq", "fasta"):
        # The empty lines put the cut beyond what the detection of formats reads.
        contents["cut_gzip"] = gzip.compress(whole + b"\n" * 200_000, 1)[:-12]
        contents["cut_line"] = _cut_in_a_line(whole, format)
    else:
        contents |= {"cut_early": whole[:40], "cut_half": whole[: len(whole) // 2], "cut_late": whole[:-9]}
    if format == "bam" and "sam" in role.formats:
        contents["cut_sam"] = pysam.view("-h", str(valid)).encode()[:-2]
    if "tar" in role.formats:
        contents["cut_tar"] = _tar(valid)[: 512 + len(whole) // 2]
    # These pass for a format that the role takes.
    lookalikes = {
        "letter": ("text", LETTER),
        "orders": ("text", ORDERS),
        "frame": ("parquet", _parquet()),
        "cut_parquet": ("parquet", _parquet()[:-9]),
        "cut_fast5": ("fast5", _hdf5()[:-9]),
        "cut_zip": ("zip", _archive()[:-9]),
        "archive": ("zip", _archive()),
        "matrix": ("fast5", _hdf5()),
        "weights": ("model", save({"weight": np.ones(3)})),
    }
    return contents | {name: content for name, (like, content) in lookalikes.items() if like in role.formats}


def _cut_in_a_line(text, format):
    """In a line's first cell. A cut in its last one looks like a file without a final line feed."""
    start = text.rindex(b"\n", 0, max(len(text) * 2 // 3, text.index(b"\n") + 1)) + 1
    if format == "fasta":  # only a header without a sequence shows the cut
        start = text.rindex(b">")
    return text[: start + 2]


def _archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("letter.txt", LETTER)
    return content.getvalue()


def _tar(path):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(path, path.name)
    return content.getvalue()


def _parquet():
    content = io.BytesIO()
    pl.read_csv(ORDERS, separator="\t").write_parquet(content)
    return content.getvalue()


def _hdf5():
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["matrix"] = np.ones(3)
    return content.getvalue()


def read_sheet(path):
    text = path.read_text()
    return list(csv.DictReader(io.StringIO(text), delimiter="\t" if "\t" in text else ","))


def write_table(path, rows):
    with path.open("w") as stream:
        writer = csv.DictWriter(
            stream,
            list(dict.fromkeys(key for row in rows for key in row)),
            delimiter="\t",
            lineterminator="\n",
        )
        writer.writeheader()
        writer.writerows(rows)
    return path
