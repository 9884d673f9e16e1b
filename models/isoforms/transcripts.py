"""Transcripts on the reference's axis, and the ways in which a chain of introns fits them."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Intron = tuple[int, int]
Chain = tuple[Intron, ...]

# A shorter gap is a deletion, or an annotation's patch of a frameshift.
MIN_INTRON = 20
# Beside errors, aligners slide an intron, or skip a short exon and spread its bases over its neighbours.
_MAX_SLIDE, _SHORT_EXON, _LENGTH_SLACK = 30, 50, 15
# Costs of an intron that is within the tolerance, that is misaligned, and that is near but alters the RNA.
INEXACT, MISALIGNED, LOOSE = 5, 12, 100
_PAGE_BITS = 12


@dataclass(frozen=True)
class Transcript:
    """0-based and half-open. `strand` is 1, -1, or 0 if unknown.

    Without `polya_site_counts`, ending at its 3' end does not speak for this transcript.
    """

    isoform_id: str
    gene_id: str
    gene_name: str | None
    strand: int
    start: int
    end: int
    introns: Chain
    origin: str = "known"
    polya_site_counts: bool = True

    @cached_property
    def exons(self) -> list[tuple[int, int]]:
        starts, ends = (end for _, end in self.introns), (start for start, _ in self.introns)
        return list(zip((self.start, *starts), (*ends, self.end), strict=True))


class Fit(NamedTuple):
    """A read with the chain must lie between `left` and `right`, the borders of its outer exons."""

    transcript: int
    left: int
    right: int
    cost: int


class Catalogue:
    """The transcripts of a shard, to which novel ones are added.

    An intron that short reads `confirmed`, and the annotation lacks, is not taken for a misalignment.
    """

    def __init__(
        self, transcripts: Iterable[Transcript], tolerance: int, confirmed: Iterable[Intron]
    ) -> None:
        self.transcripts: list[Transcript] = []
        self.holders: dict[Intron, list[tuple[int, int]]] = {}
        self._tolerance = tolerance
        self._reach = _SHORT_EXON + _LENGTH_SLACK
        self._genes_at: dict[tuple[int, int], list[int]] = {}
        self._sorted: list[Intron] = []
        self._fits_by_page: dict[int, dict[Chain, list[Fit]]] = {}
        for transcript in transcripts:
            self.add(transcript)
        self._confirmed = {intron for intron in confirmed if intron not in self.holders}

    def add(self, transcript: Transcript) -> None:
        self.transcripts.append(transcript)
        self._index(len(self.transcripts) - 1)

    def revise(self, number: int, transcript: Transcript) -> None:
        for place, intron in enumerate(self.transcripts[number].introns):
            self.holders[intron].remove((number, place))
        self.transcripts[number] = transcript
        self._index(number)

    def _index(self, number: int) -> None:
        if self._fits_by_page:
            transcript = self.transcripts[number]
            for page in range((transcript.start >> _PAGE_BITS) - 1, (transcript.end >> _PAGE_BITS) + 2):
                self._fits_by_page.pop(page, None)
        for place, intron in enumerate(self.transcripts[number].introns):
            if intron not in self.holders:
                insort(self._sorted, intron)
                self.holders[intron] = []
                for site in enumerate(intron):
                    self._genes_at.setdefault(site, []).append(number)
            self.holders[intron].append((number, place))

    def fits(self, chain: Chain) -> list[Fit]:
        """Remembered until a transcript nearby changes."""
        remembered = self._fits_by_page.setdefault(chain[0][0] >> _PAGE_BITS, {})
        if (found := remembered.get(chain)) is None:
            found = remembered[chain] = []
            for number, place in self._entries(chain[0]):
                transcript = self.transcripts[number]
                introns, after, cost = transcript.introns, place + len(chain), 0
                # Skipped exons only push the chain's last intron further along the transcript.
                if after > len(introns) or introns[after - 1][1] > chain[-1][1] + self._reach:
                    continue
                if introns[place:after] != chain:
                    after, cost = self._align(chain, introns, place)
                if after:
                    left = introns[place - 1][1] if place else transcript.start
                    right = introns[after][0] if after < len(introns) else transcript.end
                    found.append(Fit(number, left, right, cost))
        return found

    def relative(self, chain: Chain, strand: int) -> int:
        """A transcript of the gene that shares most splice sites with the chain, or -1."""
        numbers = [
            number
            for intron in chain
            for site in enumerate(intron)
            for number in self._genes_at.get(site, ())
            if self.transcripts[number].strand * strand >= 0
        ]
        votes = Counter(self.transcripts[number].gene_id for number in numbers)
        return max(numbers, key=lambda number: votes[self.transcripts[number].gene_id], default=-1)

    def _entries(self, intron: Intron) -> Iterator[tuple[int, int]]:
        first = bisect_left(self._sorted, (intron[0] - self._reach, 0))
        last = bisect_left(self._sorted, (intron[0] + self._reach + 1, 0), first)
        for near in self._sorted[first:last]:
            if near[1] <= intron[1] + self._reach:
                yield from self.holders[near]

    def _align(self, chain: Chain, introns: Chain, place: int) -> tuple[int, int]:
        """The place after the last intron that the chain covers (0 if it does not fit), and the cost."""
        cost, tolerance = 0, self._tolerance
        for start, end in chain:
            if place == len(introns):
                return 0, 0
            own_start, own_end = introns[place]
            place += 1
            left, right = start - own_start, end - own_end
            if not left and not right:
                continue
            if abs(left) > self._reach:
                return 0, 0
            cost += LOOSE * ((start, end) in self._confirmed)
            if abs(left) <= tolerance and abs(right) <= tolerance:
                cost += INEXACT
                continue
            skipped = introns[place][0] - own_end if place < len(introns) and right > _MAX_SLIDE else 0
            if skipped:
                right = end - introns[place][1]
                place += 1
            moved, lost = max(abs(left), abs(right)), abs(left - right - skipped)
            if not tolerance or skipped > _SHORT_EXON or moved > max(skipped + _LENGTH_SLACK, _MAX_SLIDE):
                return 0, 0
            if lost > _MAX_SLIDE:
                return 0, 0
            cost += MISALIGNED if lost <= (_LENGTH_SLACK if skipped else tolerance) else LOOSE
        return place, cost
