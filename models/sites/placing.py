"""Put rows of other people's files, and our own sites, on the reference's axis."""

import re

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.contigs import contig_key, list_names
from models.formats.reference import Reference
from models.formats.shards import Positions

# NCBI's dbSNP and annotations name human and mouse chromosomes by RefSeq accession.
_REFSEQ_CHROMOSOMES = {
    **{f"NC_{number:06}": str(name) for number, name in enumerate([*range(1, 23), "X", "Y"], 1)},
    **{f"NC_{number:06}": str(name) for number, name in enumerate([*range(1, 20), "X", "Y"], 67)},
    "NC_012920": "MT",
    "NC_005089": "MT",
}


def _key(name: str) -> str:
    return _REFSEQ_CHROMOSOMES.get(re.sub(r"\.\d+$", "", name)) or contig_key(name).casefold()


class ContigFinder:
    """Finds the contigs of one file, which may spell a contig in several ways and name many others."""

    def __init__(self, file_name: str, reference: Reference) -> None:
        self._file_name = file_name
        self._reference = reference
        self._by_key: dict[str, int] = {}
        self._found: dict[str, int] = {}

    def find(self, chroms: pl.Series) -> Positions:
        """Each one's index in the reference, or -1."""
        runs = chroms.fill_null("").rle().struct.unnest()
        names = runs["value"].unique(maintain_order=True).to_list()
        for name in names:
            if name not in self._found:
                self._found[name] = self._look_up(name)
        contigs = runs["value"].replace_strict(
            names, [self._found[name] for name in names], return_dtype=pl.Int64
        )
        return np.repeat(contigs.to_numpy().astype(np.int64), runs["len"].to_numpy())

    def _look_up(self, name: str) -> int:
        if name in self._reference.index_of:
            return self._reference.index_of[name]
        if not self._by_key:
            for index, own in enumerate(self._reference.names):
                self._by_key[_key(own)] = -1 if _key(own) in self._by_key else index
        return self._by_key.get(_key(name), -1)

    def require_a_match(self) -> None:
        if self._found and max(self._found.values()) < 0:
            raise InputError(
                f"No contig of {self._file_name} ({list_names(list(self._found))}) is in "
                f"{self._reference.name} ({list_names(self._reference.names)}); give a file made for that "
                "reference."
            )


def site_places(sites: pl.DataFrame, reference: Reference) -> Positions:
    """Of rows with chrom, as the reference names it, and a 1-based position."""
    contigs = ContigFinder("", reference).find(sites["chrom"].cast(pl.String))
    return reference.origins[contigs] + sites["position"].to_numpy().astype(np.int64) - 1
