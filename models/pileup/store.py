"""Counts by site between stages, and as the first columns of a table."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import save

from models.formats.reference import Reference
from models.pileup.sites import SiteCounts, find_keys


def save_sites(path: Path, sites: SiteCounts) -> None:
    narrow = sites.counts.astype(np.min_scalar_type(sites.counts.max(initial=0)), "C")
    key, context = map(np.ascontiguousarray, (sites.key, sites.context))
    path.write_bytes(save({"key": key, "context": context, "counts": narrow}))


def load_sites(path: Path, keys: tuple[int, int] | None = None) -> SiteCounts:
    """`keys` is a half-open range."""
    with safe_open(path, "numpy") as stored:
        key = stored.get_tensor("key")
        first, last = key.searchsorted(keys) if keys else (0, len(key))
        if first == last:
            return SiteCounts.empty(stored.get_slice("counts").get_shape()[1])
        context, counts = (stored.get_slice(name)[first:last] for name in ("context", "counts"))
    return SiteCounts(key[first:last], context, counts.astype(np.int32))


def stored_site_count(path: Path) -> int:
    with safe_open(path, "numpy") as stored:
        return int(stored.get_slice("key").get_shape()[0])


def counts_at(source: SiteCounts, sites: SiteCounts) -> SiteCounts:
    """The counts of `source` at the given sites, and zeros where it has none."""
    index = find_keys(source.key, sites.key)
    counts = np.zeros((len(sites), source.counts.shape[1]), np.int32)
    counts[index >= 0] = source.counts[index[index >= 0]]
    return replace(sites, counts=counts)


def place_columns(sites: SiteCounts, reference: Reference) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "chrom": pl.Series(reference.names).gather(sites.contig),
            "position": sites.position + 1,
            "strand": pl.Series(["+", "-"]).gather(sites.reverse.astype(np.uint32)),
        }
    )
