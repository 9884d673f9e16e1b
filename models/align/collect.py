"""Gather basecalls from every kind of input into unaligned BAM batches of even size."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from models.align.basecalls import basecall_files, header_lines, read_unaligned, require_basecalls
from models.align.kind import READS
from models.analysis import Parameters
from models.formats.alignments import create_scratch_bam
from models.formats.detect import InputFile
from models.formats.inputs import job_reference
from models.formats.shards import group_by_size
from models.job import Job

HEADER_LINES_FILE = "header.json"
_BASES_PER_BATCH = 5_000_000


def plan(job: Job[Parameters]) -> list[list[int]]:
    return group_by_size(job.files(READS.name))


def collect(job: Job[Parameters], numbers: list[int]) -> None:
    """Beside each batch goes a fingerprint of each of its reads, by which copies are found."""
    lines: dict[str, dict[str, Any]] = {"RG": {}, "PG": {}}
    reference = job_reference(job)
    assert reference
    # A record takes a position only on a contig of the header that it was read with.
    header = pysam.AlignmentHeader.from_references(reference.names, np.maximum(reference.lengths, 1).tolist())
    records = _records([job.files(READS.name)[number] for number in numbers], header, job.folder, lines)
    for batch_number, first in enumerate(records):
        path = job.folder / f"{batch_number:06}.bam"
        fingerprints, bases = bytearray(), 0
        with create_scratch_bam(path, header) as batch:
            for record in chain([first], records):
                batch.write(record)
                read = f"{record.query_name} {record.query_sequence}".encode()
                fingerprints += hashlib.blake2b(read, digest_size=8).digest()
                if (bases := bases + record.query_length + 1) >= _BASES_PER_BATCH:
                    break
        np.save(path.with_suffix(".npy"), np.frombuffer(fingerprints, np.int64))
    (job.folder / HEADER_LINES_FILE).write_text(json.dumps(lines))


def list_batches(job: Job[Parameters]) -> list[Path]:
    return [path for folder in job.shard_folders("collect") for path in sorted(folder.glob("*.bam"))]


def _records(
    files: Sequence[InputFile], header: pysam.AlignmentHeader, folder: Path, lines: dict[str, dict[str, Any]]
) -> Iterator[pysam.AlignedSegment]:
    for file in files:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            members, bases = basecall_files(file, Path(scratch)), 0
            for member in members:
                for kind, found in header_lines(member).items():
                    lines[kind] |= {line["ID"]: line for line in found}
                for record in read_unaligned(member, header):
                    bases += record.query_length
                    yield record
            require_basecalls(members[0], bases)
