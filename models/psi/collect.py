"""The stage that gathers the standards' features, by site."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from models.errors import InputError
from models.formats.inputs import open_inputs
from models.formats.tables import column_key
from models.job import Job
from models.psi import feature_table
from models.psi.check import from_tables
from models.psi.features import CALLS
from models.psi.kind import READ_STAGE, STANDARD_FEATURES, TrainParameters
from models.psi.loci import load_loci
from models.psi.metadata import MAX_FEATURES, UNNAMED_SITE
from models.psi.places import MAX_SITES, wanted_sites
from models.psi.shards import Shard, save_tally
from models.psi.site_model import is_complete
from models.samples import Sample

MAX_READS_PER_STANDARD = 50_000

# A table of this many reads, all complete, was filtered if the other standard's is far from complete.
_READS_TO_SHOW_A_FILTER, _FAR_FROM_COMPLETE = 30, 0.8
_SITES_FILE = "sites.json"
_READ_ID, _CALL = "read_id", "label"  # names that no feature may have


@dataclass(frozen=True)
class StandardReads:
    """Both standards at one site. `calls` holds the base that each read shows there, if it is known."""

    names: list[str]
    features: np.ndarray
    labels: np.ndarray
    calls: np.ndarray | None
    features_left_out: dict[str, str]
    incomplete_left_out: int


def collect(job: Job[TrainParameters], shard: Shard) -> None:
    sample = job.samples[shard["sample"]]
    by_site = dict(_from_table(job, sample, shard) if from_tables(job) else _from_reads(job, sample, shard))
    for number, rows in enumerate(by_site.values()):
        rows.write_parquet(job.folder / f"{number}.parquet", compression="lz4")
    listed = {site: [number, len(rows)] for number, (site, rows) in enumerate(by_site.items())}
    (job.folder / _SITES_FILE).write_text(json.dumps([sample.role, listed]))


def read_counts(job: Job[TrainParameters]) -> dict[str, int]:
    """Every site's, in both standards."""
    counts = dict.fromkeys((site.name for site in wanted_sites(job)), 0)
    for folder in job.shard_folders(READ_STAGE):
        for site, (_, reads) in json.loads((folder / _SITES_FILE).read_text())[1].items():
            counts[site] = counts.get(site, 0) + reads
    return counts


def export_features(job: Job[TrainParameters]) -> None:
    """As tables that both kinds can take in place of alignments and signal."""
    for role, file in STANDARD_FEATURES.items():
        tables = (
            pl.read_parquet(path, glob=False)
            .select(pl.lit(site).alias("site"), _READ_ID, pl.exclude(_READ_ID, _CALL))
            .to_arrow()
            for site, path, _ in _parts(job, role)
        )
        first = next(tables)
        with pq.ParquetWriter(job.output_path(file.name), first.schema, compression="zstd") as writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _parts(job: Job[TrainParameters], role: str) -> Iterator[tuple[str, Path, int]]:
    """Each stored table's site, path and number of reads."""
    for folder in job.shard_folders(READ_STAGE):
        its_role, listed = json.loads((folder / _SITES_FILE).read_text())
        for site, (number, reads) in listed.items() if its_role == role else ():
            yield site, folder / f"{number}.parquet", reads


def load_standards(job: Job[TrainParameters], site: str) -> StandardReads | None:
    """None if a standard has no read there."""
    unmodified, modified = _load(job, site, "unmodified"), _load(job, site, "modified")
    if unmodified is None or modified is None:
        return None
    rows = _stacked([modified, unmodified])
    labels = np.arange(len(rows)) < len(modified)
    if 2 * (len(rows) - rows.n_unique()) > min(len(modified), len(unmodified)):
        raise InputError(
            f"The two standards hold the same reads at {site}; give two runs or, for a pooled run, name each "
            "site's unmodified_construct in the sites sheet."
        )
    columns = {name: rows[name].to_numpy() for name in rows.columns if name not in (_READ_ID, _CALL)}
    faults = {name: fault for name, values in columns.items() if (fault := _fault(values, labels))}
    names = [name for name in columns if name not in faults]
    if not names:
        raise InputError(f"The standards share no feature that varies at {site}; give both the same columns.")
    features = np.column_stack([columns[name] for name in names])
    kept = _filtered_alike(features, labels) if from_tables(job) else np.ones(len(labels), bool)
    calls = rows[_CALL].to_numpy()[kept] if _CALL in rows.columns else None
    return StandardReads(names, features[kept], labels[kept], calls, faults, int((~kept).sum()))


def _filtered_alike(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The reads to keep. If only one standard had incomplete ones, the model would learn that filter."""
    complete = is_complete(features)
    for side in (labels, ~labels):
        is_whole = side.sum() >= _READS_TO_SHOW_A_FILTER and complete[side].all()
        if is_whole and complete[~side].mean() < _FAR_FROM_COMPLETE:
            return complete
    return np.ones(len(labels), bool)


def _fault(values: np.ndarray, labels: np.ndarray) -> str | None:
    sides = [side[~np.isnan(side)] for side in (values[labels], values[~labels])]
    if not all(map(len, sides)):
        return "absent from a standard"
    # Such a column is useless, or else the class itself.
    return (
        "constant in each standard"
        if all(np.ptp(side) == 0 for side in sides) and len(sides[0]) > 1
        else None
    )


def _load(job: Job[TrainParameters], site: str, role: str) -> pl.DataFrame | None:
    parts = {path: reads for its_site, path, reads in _parts(job, role) if its_site == site}
    if not parts:
        return None
    share = min(MAX_READS_PER_STANDARD / sum(parts.values()), 1)
    frames = [
        pl.read_parquet(path, glob=False).sample(fraction=share, seed=job.params.seed) for path in parts
    ]
    # A read that is listed twice would be validated against itself.
    return _stacked(frames).unique(maintain_order=True)


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Headers match whatever their case and spacing, unless that confuses two of them."""
    keys = [column_key(name) for name in frames[0].columns]
    spelling = {key: name for key, name in zip(keys, frames[0].columns, strict=True) if keys.count(key) == 1}
    renamed = []
    for frame in frames:
        absent = {key: name for key, name in spelling.items() if name not in frame.columns}
        renamed.append(frame.rename({name: absent.pop(column_key(name), name) for name in frame.columns}))
    return pl.concat(renamed, how="diagonal")


def _from_table(
    job: Job[TrainParameters], sample: Sample, shard: Shard
) -> Iterator[tuple[str, pl.DataFrame]]:
    table = feature_table.read_feature_table(sample.files["features"][shard["table"]])
    names = feature_table.feature_names(table)
    if len(names) > MAX_FEATURES or max(map(len, names)) > 1000:
        raise InputError(
            f"{table.name} has more than {MAX_FEATURES:,} features, or too long a header; cut it."
        )
    rows = pl.DataFrame(feature_table.feature_matrix(table, names), schema=names, orient="row")
    rows = rows.with_columns(feature_table.read_ids(table).alias(_READ_ID))
    save_tally(job, sample.name, {"used": len(rows)}, {})
    sites, wanted = feature_table.labels_of(table, "site"), wanted_sites(job)
    if len(wanted) > 1 and sites is None:
        raise InputError(
            f"{table.name} has no column 'site' to tell the sites apart; add it, or name one site."
        )
    if sites is None or (len(wanted) == 1 and sites.n_unique() == 1):
        yield wanted[0].name if wanted else UNNAMED_SITE, rows
        return
    if sites.n_unique() > MAX_SITES:
        raise InputError(f"{table.name} has more than {MAX_SITES:,} sites; split it.")
    for (site,), its_rows in rows.group_by(sites.str.head(1000).alias("site"), maintain_order=True):
        yield str(site), its_rows.select(rows.columns)


def _from_reads(
    job: Job[TrainParameters], sample: Sample, shard: Shard
) -> Iterator[tuple[str, pl.DataFrame]]:
    from models.psi.observe import observe  # tables need no signal layer

    loci, wanted = load_loci(job, sample.role), wanted_sites(job)
    seen = observe(job, open_inputs(job), sample, shard["pieces"], loci, job.params.feature_set)
    save_tally(job, sample.name, seen.fates, seen.statuses)
    for locus, reads in seen.sites.items():
        columns = {name: values.astype(np.float32) for name, values in reads.features.items()}
        read_ids = [seen.records[number].query_name for number in reads.numbers]
        calls = np.array([*CALLS, "N"])[reads.site_calls]
        yield wanted[loci[locus].site].name, pl.DataFrame({**columns, _READ_ID: read_ids, _CALL: calls})
