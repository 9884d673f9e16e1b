"""Lists of sites not to call. Each is streamed once into a bit per reference position.

Strands are ignored: a SNP changes both, and a single C or U exists on only one.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.analysis import Parameters
from models.errors import InputError
from models.formats.bases import reverse_complement
from models.formats.detect import InputFile
from models.formats.inputs import job_reference
from models.formats.reference import Reference
from models.formats.shards import Positions, merge_intervals
from models.formats.site_lists import is_own_table, read_site_list
from models.job import Job
from models.sites.declarations import EXCLUDE
from models.sites.placing import ContigFinder, site_places

_BITS_FILE = "listed.npy"
_TALLY_FILE = "tally.json"
_ALLELES_PER_CHUNK = 10
_FIRST_ALLELES = 1000
# A list for the same build agrees almost everywhere, and one for another by chance.
_MAX_WRONG_ALLELE_SHARE = 0.2


def mark_list(job: Job[Parameters], number: int) -> None:
    file, reference = job.files(EXCLUDE.name)[number], job_reference(job)
    assert reference
    shape = (int(reference.origins[-1]) // 8 + 1,)
    bits = np.lib.format.open_memmap(job.folder / _BITS_FILE, "w+", np.uint8, shape)
    tally: Counter[str] = Counter(entries=0, outside_reference=0)
    for starts, ends in listed_intervals(file, reference, tally):
        _set_bits(bits, *merge_intervals(starts, ends))
    bits.flush()
    (job.folder / _TALLY_FILE).write_text(json.dumps(tally))


def excluded_by(job: Job[Parameters], sites: pl.DataFrame) -> pl.Series:
    """For each row (chrom, position), the name of the first list that holds it, or null."""
    names = pl.Series("excluded_by", [*(file.name for file in job.files(EXCLUDE.name)), None], pl.String)
    first_list = np.full(sites.height, len(names) - 1)
    if folders := job.shard_folders("exclude"):
        reference = job_reference(job)
        assert reference
        places = site_places(sites, reference)
        for number, folder in reversed(list(enumerate(folders))):
            bits = np.load(folder / _BITS_FILE, mmap_mode="r")
            first_list[bits[places >> 3] >> (places & 7) & 1 == 1] = number
    return names.gather(first_list)


def exclusion_summary(job: Job[Parameters]) -> list[dict[str, Any]]:
    """Each list's name, its entries, and how many of them lie outside the reference."""
    lists = zip(job.files(EXCLUDE.name), job.shard_folders("exclude"), strict=True)
    return [{"name": file.name, **json.loads((folder / _TALLY_FILE).read_text())} for file, folder in lists]


def listed_intervals(
    file: InputFile, reference: Reference, tally: Counter[str]
) -> Iterator[tuple[Positions, Positions]]:
    """A list's intervals on the reference's axis. Refuses a list that was made for another reference."""
    finder = ContigFinder(file.name, reference)
    alleles = _AlleleCheck(file, reference)
    for rows in read_site_list(file):
        contigs = finder.find(rows["chrom"])
        starts, ends = rows["start"].to_numpy(), rows["end"].to_numpy()
        lengths = reference.lengths[contigs]
        inside = (contigs >= 0) & (starts >= 0) & (starts < lengths)
        stated = np.flatnonzero(inside & rows["allele"].is_not_null().to_numpy())
        wanted = max(_FIRST_ALLELES - alleles.compared, _ALLELES_PER_CHUNK)
        picked = stated[:: 1 + len(stated) // wanted]
        alleles.add(contigs[picked], starts[picked], rows["allele"].gather(picked).to_list())
        if alleles.compared >= _FIRST_ALLELES // 2:
            alleles.judge()
        listed = ends > starts
        tally.update(entries=int(listed.sum()), outside_reference=int((listed & ~inside).sum()))
        kept = listed & inside
        origins = reference.origins[contigs[kept]]
        yield origins + starts[kept], origins + np.minimum(ends, lengths)[kept]
    finder.require_a_match()
    alleles.judge()


class _AlleleCheck:
    def __init__(self, file: InputFile, reference: Reference) -> None:
        self._file, self._reference = file, reference
        self._either_strand = is_own_table(file)  # such a table may give the RNA's base
        self._example = ""
        self._wrong = self.compared = 0

    def add(self, contigs: Positions, starts: Positions, alleles: list[str]) -> None:
        for contig, start, allele in zip(contigs, starts, alleles, strict=True):
            stated = allele[:1].upper().replace("U", "T").encode()
            chrom = self._reference.names[contig]
            found = self._reference.sequence(chrom, start, start + 1)
            if found == b"N" or stated not in (b"A", b"C", b"G", b"T"):
                continue
            self.compared += 1
            if stated != found and not (self._either_strand and stated == reverse_complement(found)):
                self._wrong += 1
                self._example = f"{stated.decode()} for {found.decode()} at {chrom}:{start + 1}"

    def judge(self) -> None:
        if self._wrong > _MAX_WRONG_ALLELE_SHARE * self.compared:
            raise InputError(
                f"{self._file.name} is for another genome build: {self._wrong} of {self.compared} reference "
                f"alleles checked differ from {self._reference.name}, such as {self._example}; give the list "
                "for this build."
            )


def _set_bits(bits: NDArray[np.uint8], starts: Positions, ends: Positions) -> None:
    """The intervals are sorted and disjoint."""
    if not len(starts):
        return
    first, last = starts >> 3, (ends - 1) >> 3
    for start, end in zip(
        (first[last - first > 1] + 1).tolist(), last[last - first > 1].tolist(), strict=True
    ):
        bits[start:end] = 0xFF
    from_start, up_to_end = 0xFF << (starts & 7) & 0xFF, 0xFF >> (-ends & 7)
    within_one = np.where(first == last, from_start & up_to_end, 0xFF)
    places = np.column_stack([first, last]).ravel()
    masks = np.column_stack([from_start & within_one, up_to_end & within_one]).ravel().astype(np.uint8)
    opens = np.flatnonzero(np.append(True, np.diff(places) != 0))
    bits[places[opens]] |= np.bitwise_or.reduceat(masks, opens)
