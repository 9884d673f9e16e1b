"""The table `reads`.

Which sites are called is known only after the pass. So the pass leaves a note of each read at each site, and
the rows come from those notes without reading the alignments again.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load, save

from models.formats.bases import C
from models.formats.records import split_names
from models.formats.reference import Reference
from models.jit import kernel
from models.job import Job
from models.pileup.sites import SiteCounts, find_keys
from models.pileup.store import place_columns
from models.pileup.stream import Batch

_BASES = pl.Series(["A", "C", "G", "U", "N", "deletion"])
_ROWS_PER_WRITE = 200_000
_HEADER = struct.Struct("<3q")  # of a batch's notes: their size, and their first and last key
_CALL_BITS, _USUAL_CODE = 3, C


class _Notes(NamedTuple):
    """Visits come in runs over successive sites.

    A visit's code holds its class above its call. Only the `odd_visits` have another than `_USUAL_CODE`.
    """

    keys: np.ndarray
    names: np.ndarray
    visit_borders: np.ndarray
    run_visits: np.ndarray
    run_sites: np.ndarray
    odd_visits: np.ndarray
    odd_codes: np.ndarray

    def codes_of(self, visits: np.ndarray) -> np.ndarray:
        return np.append(self.odd_codes, _USUAL_CODE)[find_keys(self.odd_visits, visits.astype(np.int32))]

    def visits_to(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each visit to one of these sorted sites, and which it is."""
        lengths = np.diff(self.run_visits, append=self.visit_borders[-1])
        first, last = sites.searchsorted([self.run_sites, self.run_sites + lengths])
        counts = last - first
        which = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return np.repeat(self.run_visits - self.run_sites, counts) + sites[which], which


def note_reads(stream: BinaryIO, batch: Batch, classes: np.ndarray) -> None:
    if not len(batch.keys):
        return
    columns = batch.columns
    codes = np.empty(len(classes), np.min_scalar_type(int(classes.max(initial=0)) << _CALL_BITS))
    run_visits, odd_visits = _condense(columns.visit_site, columns.visit_column, columns.call, classes, codes)
    runs = run_visits, columns.visit_site[run_visits]
    notes = _Notes(
        batch.keys,
        batch.records.packed_names(),
        columns.visit_borders,
        *runs,
        odd_visits,
        codes[: len(odd_visits)],
    )
    packed = save(notes._asdict())
    stream.writelines([_HEADER.pack(len(packed), batch.keys[0], batch.keys[-1]), packed])


@kernel()
def _condense(
    sites: np.ndarray, columns: np.ndarray, call: np.ndarray, classes: np.ndarray, odd_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    run_visits, runs, following = np.empty(len(sites), np.int32), 0, -1
    odd_visits, odd = np.empty(len(sites), np.int32), 0
    for visit in range(len(sites)):
        code = classes[visit] << _CALL_BITS | call[np.uint32(columns[visit])]
        odd_visits[np.uint32(odd)], odd_codes[np.uint32(odd)] = visit, code
        odd += code != _USUAL_CODE
        if sites[visit] != following:
            run_visits[runs] = visit
            runs += 1
        following = sites[visit] + 1
    return run_visits[:runs], odd_visits[:odd]


def write_read_rows(
    job: Job[Any],
    reference: Reference,
    sample: str,
    notes_paths: Sequence[Path],
    sites: SiteCounts,
    probabilities: np.ndarray,
) -> None:
    """`probabilities[site, class]` is the probability of U in a read of that class."""
    places, rounded = place_columns(sites, reference), probabilities.round(6)
    for site, names, reads, codes in _visits_in_chunks(notes_paths, sites):
        classes, calls = np.divmod(codes, 1 << _CALL_BITS)
        rows = places[site].with_columns(
            sample=pl.lit(sample),
            read_id=pl.Series(split_names(names), dtype=pl.String).gather(reads),
            base=_BASES.gather(calls),
            probability=rounded[site, classes],
        )
        job.write_rows("reads", rows)


def _visits_in_chunks(notes_paths: Sequence[Path], sites: SiteCounts) -> Iterator[tuple[np.ndarray, ...]]:
    """The visits' sites, some reads' packed names, the visits' reads among those, and their codes."""
    pending, read_count, row_count = [], 0, 0
    for notes in _read_notes(notes_paths, sites.key):
        site_of = find_keys(sites.key, notes.keys)
        if not len(wanted := np.flatnonzero(site_of >= 0)):
            continue
        visits, which = notes.visits_to(wanted)
        reads = read_count + notes.visit_borders.searchsorted(visits, "right") - 1
        pending.append((site_of[wanted[which]], notes.names, reads, notes.codes_of(visits)))
        read_count, row_count = read_count + len(notes.visit_borders) - 1, row_count + len(visits)
        if read_count + row_count >= _ROWS_PER_WRITE:
            yield tuple(map(np.concatenate, zip(*pending, strict=True)))
            pending, read_count, row_count = [], 0, 0
    if pending:
        yield tuple(map(np.concatenate, zip(*pending, strict=True)))


def _read_notes(paths: Sequence[Path], keys: np.ndarray) -> Iterator[_Notes]:
    """Of the batches that may reach one of these sorted keys."""
    for path in paths:
        with path.open("rb") as stream:
            while header := stream.read(_HEADER.size):
                size, first, last = _HEADER.unpack(header)
                if keys.searchsorted(first) < keys.searchsorted(last, "right"):
                    yield _Notes(**load(stream.read(size)))
                else:
                    stream.seek(size, os.SEEK_CUR)
