"""Join the aligned parts into one sorted, indexed BAM."""

import json
from collections import Counter
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import pysam

from models.align.collect import HEADER_LINES_FILE
from models.align.kind import READS, AlignParameters
from models.align.mapping import PART_FILE, STATUSES_FILE
from models.errors import InputError
from models.formats.alignments import open_alignments
from models.formats.prepare import SORT_MEMORY
from models.job import Job

_MAX_BAI_LENGTH = 1 << 29
_MIN_ALIGNED_SHARE = 0.5


def merge(job: Job[AlignParameters]) -> None:
    statuses = Counter(dict.fromkeys(("aligned", "unmapped", "repeated", "no_basecall"), 0))
    for folder in job.shard_folders("align"):
        statuses.update(json.loads((folder / STATUSES_FILE).read_text()))
    if not statuses["aligned"]:
        raise InputError(
            f"None of the {statuses.total():,} reads aligns to {job.file('reference').name}; check that "
            "it is the reference of this sample."
        )
    parts = [folder / PART_FILE for folder in job.shard_folders("align")]
    with open_alignments(parts[0], "a part") as part:
        contigs = part.header.to_dict()["SQ"]
    header, joined, bam = job.folder / "header.sam", job.folder / "joined.bam", job.output_path("aligned.bam")
    header.write_text(
        str(pysam.AlignmentHeader.from_dict({"HD": {"VN": "1.6"}, "SQ": contigs, **_provenance(job)}))
    )
    pysam.cat("--no-PG", "-h", str(header), "-o", str(joined), *map(str, parts), catch_stdout=False)
    pysam.sort(
        "--no-PG", "-m", SORT_MEMORY, "-T", str(joined), "-o", str(bam), str(joined), catch_stdout=False
    )
    joined.unlink()
    pysam.index("-c" if max(contig["LN"] for contig in contigs) > _MAX_BAI_LENGTH else "-b", str(bam))

    share = statuses["aligned"] / (statuses.total() - statuses["repeated"])
    job.write_summary({"reads": statuses.total(), "statuses": statuses})
    job.write_quality(
        PurePath(job.file(READS.name).name.removesuffix(".gz")).stem,
        {"input_reads": statuses.total(), "mapped_share": round(share, 4)},
        [f"Only {share:.0%} of the reads align."] if share < _MIN_ALIGNED_SHARE else [],
    )


def _provenance(job: Job[AlignParameters]) -> dict[str, list[dict[str, Any]]]:
    lines: dict[str, dict[str, Any]] = {"RG": {}, "PG": {}}
    for folder in job.shard_folders("collect"):
        for kind, found in json.loads((folder / HEADER_LINES_FILE).read_text()).items():
            lines[kind] |= found
    preset = "splice" if job.params.spliced else "map-ont"
    description = f"minimap2 {version('mappy')} through mappy, preset {preset}"
    lines["PG"]["epipore"] = {"ID": "epipore", "PN": "epipore", "VN": version("epipore"), "DS": description}
    return {kind: list(found.values()) for kind, found in lines.items() if found}
