"""The stage that counts each sample's calls by site, and what later stages read of it."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from models.errors import InputError
from models.formats.inputs import Inputs, RegionShard, open_inputs
from models.formats.modification_declarations import MODIFICATIONS, Modification
from models.job import Job
from models.modifications.kind import COUNT, ModificationParameters
from models.modifications.occupancy import Calls
from models.modifications.tags import BINS, CallCounter, NewModification
from models.pileup.columns import CALLS
from models.pileup.counts import count_bases
from models.pileup.sites import FLANK, SiteCounts
from models.pileup.store import load_sites, save_sites
from models.pileup.stream import Pileup
from models.samples import Sample
from models.stats.conditions import file_stem, pooled_controls

_TALLY_FILE = "tally.json"


def plan(job: Job[ModificationParameters]) -> list[RegionShard]:
    # A site takes up to 220 bytes, and nearly every position is one.
    return open_inputs(job).region_shards(bases_per_shard=100_000_000, span_per_shard=500_000)


def count(job: Job[ModificationParameters], shard: RegionShard) -> None:
    inputs = open_inputs(job)
    tallies = {sample.name: _count_sample(job, inputs, shard, sample) for sample in job.samples}
    for controls, modification in product(pooled_controls(job.samples), MODIFICATIONS):
        paths = [path for each in controls if (path := _path(job, job.folder, [each], modification)).exists()]
        if paths:
            save_sites(_path(job, job.folder, controls, modification), load_sites(paths))
    (job.folder / _TALLY_FILE).write_text(json.dumps(tallies))


def _count_sample(
    job: Job[ModificationParameters], inputs: Inputs, shard: RegionShard, sample: Sample
) -> dict[str, int]:
    """Only the reads tell which models called them, so the count starts again when they show another."""
    modifications: list[Modification] = []
    while True:
        counter, bases = (
            CallCounter(modifications),
            sorted({"ACGT".index(each.base) for each in modifications}),
        )
        pileup = Pileup(
            inputs.bams(sample.name),
            inputs.reference,
            inputs.regions(shard),
            bases,
            job.params.min_mapping_quality,
        )
        least = job.params.min_depth if sample.role == "sample" else 1
        try:
            sites = count_bases(pileup, least, extra_columns=counter.extra_columns, add_extra=counter)
            break
        except NewModification as surprise:
            modifications = surprise.found
    for modification in modifications:
        own = sites.select(sites.context[:, FLANK] == "ACGT".index(modification.base))
        own = replace(own, counts=own.counts[:, counter.columns_of(modification)])
        save_sites(
            _path(job, job.folder, [sample], modification),
            own.select(Calls(modification, own).reads >= least),
        )
    del pileup.tally["used"]  # the counter's fates divide those
    return {**counter.fates, **pileup.tally, "shards_with_unknown_codes": counter.has_other_codes}


def _path(
    job: Job[ModificationParameters], folder: Path, samples: Sequence[Sample], modification: Modification
) -> Path:
    return folder / f"{file_stem(samples, job.samples)}-{modification.chebi}.npz"


def load_calls(
    job: Job[ModificationParameters], folder: Path, samples: Sequence[Sample], modification: Modification
) -> Calls:
    """Of one sample or of its controls, in one shard."""
    has_calls = samples and (path := _path(job, folder, samples, modification)).exists()
    return Calls(modification, load_sites([path]) if has_calls else SiteCounts.empty(CALLS + BINS))


def modifications_of(job: Job[ModificationParameters], samples: Sequence[Sample]) -> list[Modification]:
    """Of one sample or of its controls."""
    folders = job.shard_folders(COUNT.name)
    return [
        each
        for each in MODIFICATIONS
        if any(_path(job, folder, samples, each).exists() for folder in folders)
    ]


def checked_tallies(job: Job[ModificationParameters]) -> dict[str, Counter[str]]:
    """What became of each sample's primary reads. A sample without usable calls is refused."""
    tallies = {sample.name: Counter[str]() for sample in job.samples}
    for folder in job.shard_folders(COUNT.name):
        for name, tally in json.loads((folder / _TALLY_FILE).read_text()).items():
            tallies[name].update(tally)
    for sample in job.samples:
        tally = tallies[sample.name]
        unfit = tally["tags_of_another_sequence"] + tally["malformed_tags"]
        if unfit > tally["with_calls"]:
            raise InputError(
                f"The MM and ML tags of {unfit:,} reads of {sample.name} do not fit their sequence; align "
                "the reads as Dorado wrote them, without trimming or hard clips (minimap2 -y -Y)."
            )
        if not tally["with_calls"] and tally["low_mapping_quality"] and not tally["without_tags"]:
            raise InputError(f"No read of {sample.name} reaches min_mapping_quality; lower it.")
        if not tally["with_calls"] or not modifications_of(job, [sample]):
            raise InputError(
                f"{sample.name} has no MM and ML tags of a known RNA modification; run Dorado "
                "with its model and keep the tags (samtools fastq -T MM,ML | minimap2 -y)."
            )
    return tallies
