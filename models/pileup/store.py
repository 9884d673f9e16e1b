"""Counts by site between stages, and as the first columns of a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from models.formats.reference import Reference
from models.pileup.sites import SiteCounts, find_keys


def save_sites(path: Path, sites: SiteCounts) -> None:
    narrow = sites.counts.astype(np.min_scalar_type(sites.counts.max(initial=0)))
    np.savez(path, key=sites.key, context=sites.context, counts=narrow)


def load_sites(paths: Sequence[Path]) -> SiteCounts:
    """The sum of one or more files."""
    parts = []
    for path in paths:
        with np.load(path) as stored:
            parts.append(SiteCounts(stored["key"], stored["context"], stored["counts"].astype(np.int32)))
    if len(parts) == 1:
        return parts[0]
    joined = SiteCounts.join(parts)
    sites = joined.select(np.unique(joined.key, return_index=True)[1])
    total = np.zeros_like(sites.counts)
    for part in parts:
        total[sites.key.searchsorted(part.key)] += part.counts
    return replace(sites, counts=total)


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
