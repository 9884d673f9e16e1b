"""A truth list from short reads of edited and of knock-out RNA, by the rule of Fonzino et al. 2024.

Which strand a short read comes from depends on the library, so both strands are counted together.
"""

import numpy as np
import polars as pl

from models.analysis import Parameters
from models.editing.truth import TRUTH_PART
from models.editing.workflow_declarations import TRUTH_KNOCK_OUT, TRUTH_WILD_TYPE
from models.formats.detect import InputFile
from models.formats.inputs import Inputs, PreparedBam, RegionShard, job_reference, prepared_paths
from models.formats.prepare import prepare_file
from models.job import Job

MIN_DEPTH = 50
MIN_LEVEL = 0.05
_MIN_BASE_QUALITY = 25
_MIN_MAPPING_QUALITY = 20


def _files(job: Job[Parameters]) -> list[tuple[str, InputFile]]:
    return [(role.name, file) for role in (TRUTH_WILD_TYPE, TRUTH_KNOCK_OUT) for file in job.files(role.name)]


def prepare_short_reads(job: Job[Parameters], number: int) -> None:
    paths = prepared_paths(job.folder, number)
    prepare_file(_files(job)[number][1], job_reference(job), *paths, need_order=True)


def _open(job: Job[Parameters]) -> Inputs:
    reference = job_reference(job)
    files = [
        PreparedBam(file, role, reference, *prepared_paths(job.shard_folders("short-reads")[number], number))
        for number, (role, file) in enumerate(_files(job))
    ]
    return Inputs(files, reference, need_qualities=False)


def plan_truth(job: Job[Parameters]) -> list[RegionShard]:
    return _open(job).region_shards() if _files(job) else []


def build_truth(job: Job[Parameters], shard: RegionShard) -> None:
    """Edited: 5% U or more in the wild type. Unedited: no U in it. Either way the knock-out shows only C."""
    inputs = _open(job)
    wild_type, knock_out = (
        _count_cs(inputs, role.name, shard) for role in (TRUTH_WILD_TYPE, TRUTH_KNOCK_OUT)
    )
    level = pl.col("u") / pl.col("depth")
    truth = (
        wild_type.join(knock_out.filter(pl.col("c") == pl.col("depth")), "place", "semi")
        .filter((level >= MIN_LEVEL) | (level == 0))
        .select("place", "reverse", edited=level > 0, level=level)
    )
    truth.sort("place").write_parquet(job.folder / TRUTH_PART)


def _count_cs(inputs: Inputs, role: str, shard: RegionShard) -> pl.DataFrame:
    """For each deep C of either strand: its reads with C, with U, and with any base."""
    from models.pileup.columns import A, C, G, T  # numba, which a job without short reads plans without
    from models.pileup.counts import count_batches, sum_sites
    from models.pileup.sites import FLANK
    from models.pileup.stream import Pileup, records_near

    regions = inputs.regions(shard)
    records = records_near(inputs.bams(role), regions)
    reads = Pileup(records, inputs.reference, (C, G), _MIN_MAPPING_QUALITY, regions=regions)
    sites = sum_sites(count_batches(reads, _MIN_BASE_QUALITY))
    read_has_c = sites.context[:, FLANK] == C
    rows = {
        "place": inputs.reference.origins[sites.contig] + sites.position,
        "reverse": sites.reverse == read_has_c,
        "c": np.where(read_has_c, sites.counts[:, C], sites.counts[:, G]),
        "u": np.where(read_has_c, sites.counts[:, T], sites.counts[:, A]),
        "depth": sites.counts[:, [A, C, G, T]].sum(1),
    }
    return pl.DataFrame(rows).group_by("place", "reverse").sum().filter(pl.col("depth") >= MIN_DEPTH)
