"""The stages that count each sample's calls by site, and what later stages read of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from models.errors import InputError
from models.formats.inputs import ReadShard
from models.formats.modification_declarations import MODIFICATIONS, Modification
from models.formats.one_pass import Pass
from models.job import Job
from models.modifications.kind import COUNT, ModificationParameters
from models.modifications.occupancy import Calls
from models.modifications.tags import BINS, CallCounter, NewModification
from models.pileup.columns import CALLS
from models.pileup.counts import count_batches, sum_sites
from models.pileup.partial import KeyRange, Partials, PartialWriter, pass_step, plan_sums, total_tallies
from models.pileup.sites import FLANK, SiteCounts
from models.pileup.store import load_sites, save_sites
from models.pileup.stream import Pileup
from models.samples import Sample
from models.stats.conditions import file_stem, pooled_controls

_SITES_PER_SHARD = 250_000


def count_reads(job: Job[ModificationParameters], shard: ReadShard) -> None:
    with pass_step(job, shard) as (reads, kept):
        for sample in job.samples:
            if reads.holds(sample.name):
                _count_sample(job, reads, sample, kept)


def _count_sample(job: Job[ModificationParameters], reads: Pass, sample: Sample, kept: PartialWriter) -> None:
    """Only the reads tell which models called them, so the count starts again when they show another."""
    names: dict[Modification, str] = {}
    while True:
        counter, bases = CallCounter(list(names)), sorted({"ACGT".index(each.base) for each in names})
        pileup = Pileup(reads.records([sample.name]), reads.reference, bases, job.params.min_mapping_quality)
        try:
            for sites in count_batches(pileup, 0, counter.extra_columns, counter):
                for modification, name in names.items():
                    own = sites.select(sites.context[:, FLANK] == "ACGT".index(modification.base))
                    kept.add(name, replace(own, counts=own.counts.take(counter.columns_of(modification), 1)))
            break
        except NewModification as surprise:
            for name in names.values():
                kept.forget(name)
            names = {each: _name(job, [sample], each) for each in surprise.found}
    del pileup.tally["used"]  # the counter's fates divide those
    tally = {**counter.fates, **pileup.tally, "shards_with_unknown_codes": counter.has_other_codes}
    kept.tallies[sample.name] = tally


def plan(job: Job[ModificationParameters]) -> list[KeyRange]:
    return plan_sums(job, _SITES_PER_SHARD)


def sum_counts(job: Job[ModificationParameters], keys: KeyRange) -> None:
    partials = Partials(job, keys)
    for sample, modification in product(job.samples, MODIFICATIONS):
        if (name := _name(job, [sample], modification)) in partials:
            least = job.params.min_depth if sample.role == "sample" else 1
            sites = partials.total(name, least)
            save_sites(job.folder / name, sites.select(Calls(modification, sites).reads >= least))
    for controls, modification in product(pooled_controls(job.samples), MODIFICATIONS):
        paths = [job.folder / _name(job, [each], modification) for each in controls]
        if parts := [load_sites(path) for path in paths if path.exists()]:
            save_sites(job.folder / _name(job, controls, modification), sum_sites(parts))


def _name(job: Job[ModificationParameters], samples: Sequence[Sample], modification: Modification) -> str:
    return f"{file_stem(samples, job.samples)}-{modification.chebi}"


def load_calls(
    job: Job[ModificationParameters], folder: Path, samples: Sequence[Sample], modification: Modification
) -> Calls:
    """Of one sample or of its controls, in one shard."""
    has_calls = samples and (path := folder / _name(job, samples, modification)).exists()
    return Calls(modification, load_sites(path) if has_calls else SiteCounts.empty(CALLS + BINS))


def modifications_of(job: Job[ModificationParameters], samples: Sequence[Sample]) -> list[Modification]:
    """Of one sample or of its controls."""
    folder = job.shard_folders(COUNT.name)[0]
    return [each for each in MODIFICATIONS if (folder / _name(job, samples, each)).exists()]


def checked_tallies(job: Job[ModificationParameters]) -> dict[str, Counter[str]]:
    """What became of each sample's primary reads. A sample without usable calls is refused."""
    tallies = {name: Counter(tally) for name, tally in total_tallies(job).items()}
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
