"""The stage that turns the shards' evidence into occupancies, differences and BED files."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.modification_beds import write_bed_files
from models.formats.modification_declarations import PSI
from models.job import Job
from models.parts import arrow_schema
from models.psi.check import from_tables
from models.psi.currents import currents_at
from models.psi.evidence import Key, list_evidence, load_evidence
from models.psi.kind import CURRENTS_FILE, READ_STAGE, QuantifyParameters
from models.psi.loci import load_loci
from models.psi.metadata import PsiMetadata, read_psi_metadata
from models.psi.occupancy import SiteEstimator
from models.psi.shards import checked_tallies
from models.psi.site_model import SiteModel
from models.psi.tables import OCCUPANCY
from models.stats.condition_table import compare_conditions
from models.stats.conditions import check_baseline, controls_of

_KEYS = ("site", "chrom", "position", "strand")
_SITES_SHOWN, _SAMPLES_SHOWN = 4, 5
_HARD_CALLS = ("canonical", "modified")


def quantify(job: Job[QuantifyParameters]) -> None:
    metadata, tallies = read_psi_metadata(job.file("model")), checked_tallies(job)
    paths = list_evidence(job.shard_folders(READ_STAGE))
    samples = _samples(job, paths)
    if not any(key.sample in samples and samples[key.sample] == key.owner for key in paths):
        fates = sum(tallies["reads_at_sites"].values(), Counter[str]())
        why = (
            ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if fate != "used")
            or "none is there"
        )
        raise InputError(f"No read is usable at the model's sites ({why}); check the sites and the reads.")
    schema = pl.Schema(arrow_schema(OCCUPANCY)) | dict.fromkeys(_HARD_CALLS, pl.Int64)
    rows = pl.DataFrame(list(_rows(job, metadata, paths, samples)), schema=schema)
    rows = rows.sort(pl.col("sample").cast(pl.Enum(list(samples))), maintain_order=True)
    job.write_rows("occupancy", rows.drop(_HARD_CALLS))
    baseline = check_baseline(job.samples_with_role("sample"), job.params.baseline_condition)
    for differences in compare_conditions(rows, _KEYS, "occupancy", baseline):
        job.write_rows("differences", differences)
    if rows["chrom"].null_count() < len(rows):
        passed = rows.drop_nulls(["chrom", "occupancy"]).sort("chrom", "position")
        passed = passed.with_columns(modification=pl.lit(PSI.name), listed=True)
        write_bed_files(job, job.params, [PSI], list(samples), lambda sample: [passed.filter(sample=sample)])
    job.write_summary(
        {
            "estimator": job.params.estimator,
            "model": metadata.model_dump(exclude={"sites"}),
            "site_quality": Counter(rows["quality"]),
            **tallies,
        }
    )


def _samples(job: Job[QuantifyParameters], paths: Mapping[Key, Sequence[Path]]) -> dict[str, int]:
    """Each reported sample's name, with the number of the job's sample that holds it."""
    samples: dict[str, int] = {}
    for owner, sample in enumerate(job.samples):
        names = [key.sample for key in paths if key.owner == owner] or [sample.name]
        for name in names if sample.role == "sample" else ():
            if samples.setdefault(name, owner) != owner:
                raise InputError(f"The tables of two samples both name the sample {name}; rename one.")
    return samples


def _rows(
    job: Job[QuantifyParameters],
    metadata: PsiMetadata,
    paths: Mapping[Key, Sequence[Path]],
    samples: Mapping[str, int],
) -> Iterator[dict[str, Any]]:
    if from_tables(job):
        loci = sorted({key.locus for key in paths})
    else:
        loci = [(each.site, each.chrom, each.position + 1, each.strand) for each in load_loci(job, "sample")]
    of_controls: dict[tuple[Any, ...], list[Path]] = {}
    for key, its_paths in paths.items():
        of_controls.setdefault((job.samples[key.owner].name, *key.locus), []).extend(its_paths)
    currents: list[dict[str, Any]] = []
    for locus in loci:
        site, model = metadata.sites[locus[0]], SiteModel.load(job.file("model"), metadata, locus[0])
        estimator = SiteEstimator(model, site.features, job.params)
        witnesses: dict[str, np.ndarray] = {}
        load_once = cache(load_evidence)
        for name, owner in samples.items():
            controls = controls_of(job.samples[owner], job.samples)
            control = load_once(
                tuple(path for each in controls for path in of_controls.get((each.name, *locus), ()))
            )
            evidence = load_evidence(paths.get(Key(owner, name, *locus), ()))
            if evidence and len(witnesses) < _SAMPLES_SHOWN:
                witnesses[name] = evidence.witnesses
            yield {
                "sample": name,
                "condition": job.samples[owner].condition,
                **dict(zip(_KEYS, (site.name, *locus[1:]), strict=True)),
                "control_reads": 0 if controls else None,
                **estimator.row(evidence, control),
                **dict(zip(_HARD_CALLS, evidence.hard_calls if evidence else (0, 0), strict=True)),
            }
        if len(currents) < _SITES_SHOWN:
            currents.append(currents_at(site.name, site.features, model, witnesses))
    (job.folder / CURRENTS_FILE).write_text(json.dumps(currents))
