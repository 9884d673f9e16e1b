"""The table `reads`.

Which sites are called is known only after the pass. So the pass leaves a note of each read at each site, a
few bytes long, and the rows come from those notes without reading the alignments again.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from models.formats.records import split_names
from models.formats.reference import Reference
from models.job import Job
from models.pileup.sites import SiteCounts, find_keys
from models.pileup.store import place_columns
from models.pileup.stream import Batch

_BASES = pl.Series(["A", "C", "G", "U", "N", "deletion"])
_ROWS_PER_WRITE = 200_000


class _Notes(NamedTuple):
    keys: np.ndarray
    names: np.ndarray
    visit_borders: np.ndarray
    visit_site: np.ndarray
    calls: np.ndarray
    classes: np.ndarray


def note_reads(stream: BinaryIO, batch: Batch, classes: np.ndarray) -> None:
    columns = batch.columns
    visit_site = columns.visit_site.astype(np.min_scalar_type(len(batch.keys)))
    calls = columns.call.take(columns.visit_column)
    for array in _Notes(
        batch.keys, batch.records.packed_names(), columns.visit_borders, visit_site, calls, classes
    ):
        np.save(stream, array)


def write_read_rows(
    job: Job[Any],
    reference: Reference,
    sample: str,
    notes_path: Path,
    sites: SiteCounts,
    probabilities: np.ndarray,
) -> None:
    """`probabilities[site, class]` is the probability of U in a read of that class."""
    places, rounded = place_columns(sites, reference), probabilities.round(6)
    pending: list[pl.DataFrame] = []
    for notes in _read_notes(notes_path):
        site_of = find_keys(sites.key, notes.keys)
        if not np.any(site_of >= 0):
            continue
        visits = np.flatnonzero((site_of >= 0).take(notes.visit_site))
        site, reads = site_of[notes.visit_site[visits]], notes.visit_borders.searchsorted(visits, "right") - 1
        rows = places[site].with_columns(
            sample=pl.lit(sample),
            read_id=pl.Series(split_names(notes.names), dtype=pl.String).gather(reads),
            base=_BASES.gather(notes.calls[visits]),
            probability=rounded[site, notes.classes[visits]],
        )
        pending.append(rows)
        if sum(map(len, pending)) >= _ROWS_PER_WRITE:
            job.write_rows("reads", pl.concat(pending))
            pending = []
    if pending:
        job.write_rows("reads", pl.concat(pending))


def _read_notes(path: Path) -> Iterator[_Notes]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        while stream.tell() < size:
            yield _Notes(*(np.load(stream) for _ in _Notes._fields))
