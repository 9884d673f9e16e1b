"""Collapse the reads that the annotation does not explain into novel isoforms.

A read that fits inside a longer isoform is explained by it, so truncation creates none.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from models.isoforms.chains import Reads
from models.isoforms.ends import peaks, primed_inside
from models.isoforms.junctions import Genome, Junctions
from models.isoforms.kind import IsoformParameters
from models.isoforms.matching import INTRON_OVERHANG, Matcher
from models.isoforms.transcripts import LOOSE, Catalogue, Chain, Fit, Transcript

# Of the reads that end in an isoform's last exon, the share that another poly(A) site needs.
_POLYA_SHARE = 0.1
_MIN_LENGTH = 100
_REVISED = "known_revised"

Spliced = tuple[Chain, int]
"""A chain and its strand."""


@dataclass
class Discovery:
    catalogue: Catalogue
    reads: Reads
    junctions: Junctions
    genome: Genome
    params: IsoformParameters
    inner_polya_sites: bool

    def add_novel_isoforms(self) -> None:
        self._add_splice_forms(self._matcher())
        matcher = self._matcher()
        self._add_polya_sites(matcher)
        self._add_unspliced_genes(matcher)

    def _matcher(self) -> Matcher:
        return Matcher(self.catalogue, self.reads, self.params.end_tolerance)

    def _add_splice_forms(self, matcher: Matcher) -> None:
        reads = self.reads
        unexplained = (reads.chain > 0) & (reads.strand != 0)
        matches = matcher.match(reads)
        unexplained[matches.read[matches.cost < LOOSE]] = False
        groups = {
            (reads.chains[key // 2], 1 if key % 2 else -1): rows
            for key, rows in _groups(np.flatnonzero(unexplained), reads.chain * 2 + (reads.strand > 0))
            if all(intron in self.junctions.strands for intron in reads.chains[key // 2])
        }
        with_last_intron: dict[Spliced, list[Chain]] = {}
        for chain, strand in groups:
            with_last_intron.setdefault((chain[::strand][-1:], strand), []).append(chain)
        spans = {
            strand: [
                np.sort(side[(reads.chain > 0) & (reads.strand == strand)])
                for side in (reads.start, reads.end)
            ]
            for strand in (1, -1)
        }
        for (chain, strand), rows in sorted(
            groups.items(), key=lambda group: (-len(group[0][0]), -len(group[1]))
        ):
            if len(rows) < self.params.min_reads or self.junctions.strand_of(chain) == -strand:
                continue
            starts, ends = spans[strand]
            sites = [chain[0][0], chain[-1][1]]
            depth = np.min(np.searchsorted(starts, sites) - np.searchsorted(ends, sites))
            needed = max(self.params.min_reads, int(np.ceil(self.params.min_fraction * depth)))
            if (found := self._outline(chain, strand, rows, needed)) is None:
                continue
            if not self._fits(chain, strand):
                longer = {
                    each: groups[each, strand] for each in with_last_intron[chain[::strand][-1:], strand]
                }
                found = self._extended(found, longer)
            if (number := self._annotated_in_part(found, matches.read, matches.transcript)) is None:
                self._add(found, matcher)
            else:
                known = self.catalogue.transcripts[number]
                start, end = (found.start, known.end) if strand > 0 else (known.start, found.end)
                self.catalogue.revise(
                    number, replace(known, start=start, end=end, introns=found.introns, origin=_REVISED)
                )

    def _fits(self, chain: Chain, strand: int) -> list[Fit]:
        transcripts = self.catalogue.transcripts
        return [
            fit
            for fit in self.catalogue.fits(chain)
            if fit.cost < LOOSE and transcripts[fit.transcript].strand * strand >= 0
        ]

    def _annotated_in_part(self, found: Transcript, reads: np.ndarray, transcripts: np.ndarray) -> int | None:
        """A known isoform that is `found` less its 5' exons, and at whose start no reads begin."""
        strand, tolerance = found.strand, self.params.end_tolerance
        for number, _ in self.catalogue.holders.get(found.introns[::strand][-1], ()):
            known = self.catalogue.transcripts[number]
            exons, count = known.exons[::strand], len(known.introns)
            is_suffix = (
                1 < count < len(found.introns) and found.introns[::strand][-count:] == known.introns[::strand]
            )
            if known.origin != "known" or known.strand != strand or not is_suffix:
                continue
            (own_start, _), (_, own_end) = exons[0][::strand], exons[-1][::strand]
            (acceptor, _), (_, end) = (
                found.exons[::strand][-count - 1][::strand],
                found.exons[::strand][-1][::strand],
            )
            if strand * (acceptor - own_start) <= tolerance and abs(end - own_end) <= tolerance:
                starts = (self.reads.start if strand > 0 else self.reads.end)[reads[transcripts == number]]
                # Reads also stop at an acceptor when their last few bases cannot pay for the splice.
                true_starts = (
                    site
                    for site in peaks(starts, self.params.min_reads)
                    if abs(site - acceptor) > INTRON_OVERHANG
                )
                if all(abs(site - own_start) > tolerance for site in true_starts):
                    return number
        return None

    def _outline(self, chain: Chain, strand: int, rows: np.ndarray, needed: int) -> Transcript | None:
        """Where the chain is part of another isoform's, only a true end of its own makes it an isoform."""
        rows = rows[self.reads.confident[rows]]
        into_intron = np.zeros((2, len(rows)), bool)
        explained = np.zeros(len(rows), bool)
        fits = self._fits(chain, strand)
        for fit in fits:
            other = self.catalogue.transcripts[fit.transcript]
            past = np.array(
                [
                    (self.reads.start[rows] < fit.left - INTRON_OVERHANG) & (fit.left != other.start),
                    (self.reads.end[rows] > fit.right + INTRON_OVERHANG) & (fit.right != other.end),
                ]
            )
            explained |= ~past.any(axis=0)
            into_intron |= past
        rows, into_intron = rows[~explained], into_intron[:, ~explained]
        if len(rows) < needed:
            return None
        own_end = not fits
        found = []
        for side, ends in enumerate((self.reads.start[rows], self.reads.end[rows])):
            is_polya_side = side == (strand > 0)
            peak = next(peaks(ends, needed), None)
            if peak is not None and into_intron[side].mean() > 0.5:
                own_end |= not (is_polya_side and primed_inside(self.genome, peak, strand))
            outermost = _outermost(ends, side)
            found.append(outermost if peak is None or not is_polya_side else peak)
        return (
            Transcript("", "", None, strand, found[0], found[1], chain, "novel_splicing") if own_end else None
        )

    def _extended(self, found: Transcript, groups: dict[Chain, np.ndarray]) -> Transcript:
        """Few reads reach a long isoform's 5' end. Follow the most of them, an intron at a time."""
        strand, chain = found.strand, found.introns[:: found.strand]
        start = found.start if strand > 0 else found.end
        while True:
            votes: Counter[Chain] = Counter()
            for longer, rows in groups.items():
                if len(longer) > len(chain) and longer[::strand][-len(chain) :] == chain:
                    votes[longer[::strand][-len(chain) - 1 :]] += len(rows)
            best = max(votes, key=votes.__getitem__, default=None)
            if best is None or (
                chain == found.introns[::strand] and strand * (best[0][strand > 0] - start) > INTRON_OVERHANG
            ):
                break
            chain = best
        if len(chain) == len(found.introns):
            return found
        chain = chain[::strand]
        if strand > 0:
            return replace(found, introns=chain, start=_outermost(self.reads.start[groups[chain]], 0))
        return replace(found, introns=chain, end=_outermost(self.reads.end[groups[chain]], 1))

    def _add_polya_sites(self, matcher: Matcher) -> None:
        reads, transcripts = self.reads, self.catalogue.transcripts
        matches = matcher.match(reads, free_polya_site=True)
        usable = matches.in_last_exon & reads.confident[matches.read] & (reads.strand[matches.read] != 0)
        totals = np.bincount(matches.transcript[usable], minlength=len(transcripts))
        elsewhere = usable & ~matches.at_polya_site & (matches.cost < LOOSE)
        at_own_site = np.bincount(
            matches.transcript[usable & matches.at_polya_site], minlength=len(transcripts)
        )
        taken = np.zeros(len(reads), bool)
        groups = _groups(np.flatnonzero(elsewhere), matches.transcript)
        for number, entries in sorted(groups, key=lambda group: -totals[group[0]]):
            base, rows = transcripts[number], matches.read[entries]
            needed = max(self.params.min_reads, int(np.ceil(_POLYA_SHARE * totals[number])))
            if np.sum(~taken[rows]) < needed or not base.strand:
                continue
            ends = (reads.end if base.strand > 0 else reads.start)[rows]
            sites: list[int] = []
            for site in peaks(ends, needed):
                there = rows[np.abs(ends - site) <= self.params.end_tolerance]
                moved = replace(base, end=site) if base.strand > 0 else replace(base, start=site)
                is_inner = moved.end - moved.start < base.end - base.start
                last_start, last_end = moved.exons[:: base.strand][-1]
                if (
                    np.sum(~taken[there]) >= needed
                    and (self.inner_polya_sites or not is_inner or base.origin not in ("known", _REVISED))
                    and last_end - last_start > INTRON_OVERHANG
                    and all(abs(site - other) > self.params.end_tolerance for other in sites)
                    and not primed_inside(self.genome, site, base.strand)
                ):
                    taken[there] = True
                    # Where no RNA ends as the annotation says, this is the known isoform and not another.
                    farther = np.sum(base.strand * (ends - site) > self.params.end_tolerance)
                    if (
                        base.origin == "known"
                        and not sites
                        and at_own_site[number] + farther < self.params.min_reads
                    ):
                        self.catalogue.revise(number, replace(moved, origin=_REVISED))
                    else:
                        self._add(replace(moved, origin="novel_polya_site"), matcher)
                    sites.append(site)

    def _add_unspliced_genes(self, matcher: Matcher) -> None:
        """Inside a gene, an unspliced read may be a piece of its precursor, and proves nothing."""
        reads = self.reads
        for strand in (1, -1):
            rows = np.flatnonzero((reads.chain == 0) & (reads.strand == strand) & reads.confident)
            spans = [(each.start, each.end) for each in self.catalogue.transcripts if each.strand != -strand]
            starts, ends = np.sort(np.array(spans, np.int64).reshape(-1, 2).T)
            rows = rows[
                np.searchsorted(starts, reads.end[rows]) == np.searchsorted(ends, reads.start[rows], "right")
            ]
            rows = rows[np.argsort(reads.start[rows], kind="stable")]
            gaps = reads.start[rows][1:] >= np.maximum.accumulate(reads.end[rows])[:-1]
            for locus in np.split(rows, np.flatnonzero(gaps) + 1):
                if len(locus) >= self.params.min_reads:
                    self._add_unspliced_gene(locus, strand, matcher)

    def _add_unspliced_gene(self, rows: np.ndarray, strand: int, matcher: Matcher) -> None:
        five_prime, three_prime = (self.reads.start[rows], self.reads.end[rows])[::strand]
        needed = max(self.params.min_reads, int(_POLYA_SHARE * len(rows)))
        # A site's reads are taken away, as a major site would hide a minor one beside it.
        while (site := next(peaks(three_prime, needed), None)) is not None:
            there = np.abs(three_prime - site) <= max(self.params.end_tolerance, INTRON_OVERHANG)
            start, end = (_outermost(five_prime[there], strand < 0), site)[::strand]
            if end - start >= _MIN_LENGTH and not primed_inside(self.genome, site, strand):
                self._add(Transcript("", "", None, strand, start, end, (), "novel_gene"), matcher)
            five_prime, three_prime = five_prime[~there], three_prime[~there]

    def _add(self, found: Transcript, matcher: Matcher) -> None:
        """Ids follow from the structure, so they do not depend on what else was found."""
        code = f"{zlib.crc32(repr((found.strand, found.exons)).encode()):08x}"
        if not found.gene_id:
            if (relative := self._relative(found, matcher)) is None:
                found = replace(
                    found,
                    gene_id=f"novel-gene-{found.start}{'p' if found.strand > 0 else 'm'}",
                    origin="novel_gene",
                )
            else:
                origin = "novel_gene" if relative.origin == "novel_gene" else found.origin
                found = replace(found, gene_id=relative.gene_id, gene_name=relative.gene_name, origin=origin)
        # Known isoforms are not split at such a site, so their reads there must not all pass to this one.
        counts = self.inner_polya_sites or not self._is_inner_site(found)
        self.catalogue.add(
            replace(found, isoform_id=f"{found.gene_id}.novel-{code}", polya_site_counts=counts)
        )

    def _is_inner_site(self, found: Transcript) -> bool:
        site = found.end if found.strand > 0 else -found.start
        starts, ends = self._known_last_exons[found.strand]
        return bool(np.any((starts < site) & (site < ends - self.params.end_tolerance)))

    @cached_property
    def _known_last_exons(self) -> dict[int, np.ndarray]:
        """By strand, their 5' and 3' ends, on an axis that runs with the RNA."""
        known = [each for each in self.catalogue.transcripts if each.origin in ("known", _REVISED)]
        exons = {
            strand: [each.exons[::strand][-1][::strand] for each in known if each.strand == strand]
            for strand in (1, -1)
        }
        return {strand: strand * np.array(pairs).reshape(-1, 2).T for strand, pairs in exons.items()}

    def _relative(self, found: Transcript, matcher: Matcher) -> Transcript | None:
        transcripts = self.catalogue.transcripts
        if (number := self.catalogue.relative(found.introns, found.strand)) >= 0:
            return transcripts[number]
        starts, ends = np.array(found.exons).T
        if (number := matcher.overlapping(starts, ends, np.full(len(starts), found.strand)).max()) >= 0:
            return transcripts[number]
        # Unspliced genes are added in order of place, so a sibling would be the last one added.
        last = transcripts[-1] if transcripts and not found.introns else None
        return (
            last
            if last and last.strand == found.strand and last.start < found.end and found.start < last.end
            else None
        )


def _outermost(ends: np.ndarray, side: int) -> int:
    """Near the end that reaches farthest, to the left for side 0, but not a stray one."""
    return int(np.quantile(ends, 0.98 if side else 0.02, method="higher" if side else "lower"))


def _groups(rows: np.ndarray, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = rows[np.argsort(keys[rows], kind="stable")]
    distinct, firsts = np.unique(keys[rows], return_index=True)
    return zip(distinct.tolist(), np.split(rows, firsts[1:]), strict=False)
