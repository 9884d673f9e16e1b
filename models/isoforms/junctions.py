"""Move the splice sites of noisy reads onto trusted ones."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from models.formats.reference import Reference
from models.isoforms.transcripts import Intron

_MOTIFS = {
    **dict.fromkeys([b"GTAG", b"GCAG", b"ATAC"], 1),
    **dict.fromkeys([b"CTAC", b"CTGC", b"GTAT"], -1),
}
_PAGE_BITS = 14
_READS_FOR_CANONICAL, _READS_FOR_OTHER = 2, 10


class Genome:
    """Short stretches by their place on the reference's axis. Neighbouring requests share one read."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._pages: dict[int, bytes] = {}

    def bases(self, start: int, end: int) -> bytes:
        page = start >> _PAGE_BITS
        if page not in self._pages:
            self._pages[page] = self._read(page << _PAGE_BITS, (page + 1 << _PAGE_BITS) + 64)
        offset = page << _PAGE_BITS
        return self._pages[page][start - offset : end - offset]

    def motif_strand(self, intron: Intron) -> int:
        return _MOTIFS.get(self.bases(intron[0], intron[0] + 2) + self.bases(intron[1] - 2, intron[1]), 0)

    def _read(self, start: int, end: int) -> bytes:
        origins, names = self._reference.origins, self._reference.names
        first, last = np.searchsorted(origins[:-1], [max(start, 0), max(end, 0)], "right").tolist()
        borders = [start, *origins[first:last].tolist(), end]
        return b"".join(
            self._reference.sequence(names[contig], low - origins[contig], high - origins[contig])
            for contig, low, high in zip(range(first - 1, last), borders, borders[1:], strict=False)
        )


class Junctions:
    """`corrected` maps each intron that reads show. `strands` holds the trusted introns, with 0 for unknown.

    An intron is trusted if the annotation or short reads give it, or else if enough long reads do.
    """

    def __init__(
        self, reads: Mapping[Intron, int], given: Mapping[Intron, int], genome: Genome, tolerance: int
    ) -> None:
        self.strands = dict(given)
        self.corrected: dict[Intron, Intron] = {}
        self._tolerance = tolerance
        targets = sorted(given)
        sites = [sorted({intron[side] for intron in given}) for side in (0, 1)]
        motifs = {intron: genome.motif_strand(intron) for intron in reads if intron not in given}
        support: dict[Intron, int] = {}
        for intron in sorted(
            reads, key=lambda intron: (-reads[intron] * (3 if motifs.get(intron) else 1), intron)
        ):
            target = intron if intron in given else self._nearest(intron, targets)
            if target is None:
                target = (self._snap(intron[0], sites[0]), self._snap(intron[1], sites[1]))
                target = target if target[0] < target[1] else intron
                insort(targets, target)
            self.corrected[intron] = target
            support[target] = support.get(target, 0) + reads[intron]
        for intron, count in support.items():
            if intron not in given:
                strand = genome.motif_strand(intron)
                if count >= _READS_FOR_CANONICAL if strand else reads.get(intron, 0) >= _READS_FOR_OTHER:
                    self.strands[intron] = strand

    def strand_of(self, introns: Iterable[Intron]) -> int:
        votes = sum(self.strands.get(intron, 0) for intron in introns)
        return (votes > 0) - (votes < 0)

    def _nearest(self, intron: Intron, targets: Sequence[Intron]) -> Intron | None:
        start, end = intron
        first = bisect_left(targets, (start - self._tolerance, 0))
        last = bisect_left(targets, (start + self._tolerance + 1, 0), first)
        near = (target for target in targets[first:last] if abs(target[1] - end) <= self._tolerance)
        return min(near, key=lambda target: abs(target[0] - start) + abs(target[1] - end), default=None)

    def _snap(self, site: int, sites: Sequence[int]) -> int:
        place = bisect_left(sites, site)
        nearest = min(sites[max(place - 1, 0) : place + 1], key=lambda known: abs(known - site), default=site)
        return nearest if abs(nearest - site) <= self._tolerance else site
