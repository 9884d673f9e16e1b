"""Inputs for the editing benchmarks and tests."""

from pathlib import Path

from models.formats.detect import InputFile
from models.formats.inputs import Inputs, Region, open_prepared, prepared_paths
from models.formats.prepare import prepare_file
from models.formats.reference import build_reference


def prepare(bams: list[Path], fasta: Path, scratch: Path) -> tuple[Inputs, list[Region]]:
    """What the first two stages of a job make, and all covered regions."""
    reference = build_reference(InputFile.from_path(fasta), scratch)
    files = []
    for number, bam in enumerate(map(InputFile.from_path, bams)):
        prepare_file(bam, reference, *prepared_paths(scratch, number), need_order=True)
        files.append(open_prepared(bam, "sample", reference, *prepared_paths(scratch, number)))
    inputs = Inputs(files, reference, need_qualities=False)
    return inputs, [
        region for shard in inputs.region_shards(10**12, 10**12) for region in inputs.regions(shard)
    ]
