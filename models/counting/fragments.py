"""Pair reads into fragments, and give each fragment a gene or another fate, by featureCounts' rules."""

from dataclasses import dataclass, field

import numpy as np

from models.counting.kind import FATES, CountParameters
from models.counting.reads import (
    DUPLICATE,
    FORWARD_HIT,
    MATE_REVERSE,
    MATE_UNMAPPED,
    PAIRED,
    REVERSE,
    REVERSE_HIT,
    SECOND,
    UNMAPPED,
    Reads,
)

STRANDS = {"unstranded": FORWARD_HIT | REVERSE_HIT, "forward": FORWARD_HIT, "reverse": REVERSE_HIT}
_MIN_WAITING = 1 << 16
_NO_GENE, _AMBIGUOUS = -1, -2


@dataclass
class FragmentCounter:
    """`counts` has a row of genes for each of `STRANDS`. Only reads that await their mates stay in memory."""

    params: CountParameters
    counts: np.ndarray
    fates: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FATES, 0))
    _waiting: list[Reads] = field(default_factory=list)
    _room: int = _MIN_WAITING

    def add(self, reads: Reads) -> None:
        self._waiting.append(reads)
        self._room -= len(reads.names)
        if self._room <= 0:
            self.settle(last=False)

    def settle(self, last: bool) -> None:
        """After the last read, one whose mate is not in the file stands alone."""
        reads = Reads(*map(np.concatenate, zip(*self._waiting, strict=True)))
        mates, own = _find_mates(reads), np.arange(len(reads.names))
        waits = (mates == own) & (reads.flags & PAIRED > 0) & (not last)
        self._waiting = [reads.select(waits)]
        self._room = max(_MIN_WAITING, int(waits.sum()))  # so that distant mates cost linear time

        leads = np.flatnonzero((mates >= own) & ~waits)
        usable = leads[self._filter(reads, leads, mates[leads])]
        fragment_of = np.full(len(own), -1)
        fragment_of[usable] = fragment_of[mates[usable]] = np.arange(len(usable))
        fragments = np.repeat(fragment_of, reads.hit_counts)
        hits = np.sort((fragments << 32 | reads.hits)[fragments >= 0])
        for row, (strand, wanted) in enumerate(STRANDS.items()):
            genes = _vote(hits[hits & wanted > 0] >> 2, len(usable))
            self.counts[row] += np.bincount(genes[genes >= 0], minlength=self.counts.shape[1])
            if strand == self.params.strand:
                outcomes = {
                    "assigned": genes >= 0,
                    "no_gene": genes == _NO_GENE,
                    "ambiguous": genes == _AMBIGUOUS,
                }
                for fate, met in outcomes.items():
                    self.fates[fate] += int(met.sum())

    def _filter(self, reads: Reads, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Which fragments go on to the vote. The rest are tallied under the first rule that they fail."""
        params, flags, other_flags = self.params, reads.flags[one], reads.flags[other]
        paired, either = flags & PAIRED > 0, flags | other_flags
        whole = paired & (either & (UNMAPPED | MATE_UNMAPPED) == 0)
        apart = (reads.contigs[one] != reads.mate_contigs[one]) | (
            (flags & REVERSE > 0) == (flags & MATE_REVERSE > 0)
        )
        rules = {
            "unmapped": flags & other_flags & UNMAPPED > 0,
            "lone_mate": paired & ~whole & params.whole_pairs,
            "chimeric": whole & apart & params.whole_pairs,
            "low_mapping_quality": np.maximum(reads.qualities[one], reads.qualities[other])
            < params.min_mapping_quality,
            "duplicate": (either & DUPLICATE > 0) & params.skip_duplicates,
            "multimapping": reads.multimapping[one] | reads.multimapping[other],
        }
        usable = np.ones(len(one), bool)
        for fate, fails in rules.items():
            self.fates[fate] += int(np.sum(usable & fails))
            usable &= ~fails
        return usable


def _find_mates(reads: Reads) -> np.ndarray:
    """Each read's mate, or the read itself."""
    mates = np.arange(len(reads.names))
    paired = np.flatnonzero(reads.flags & PAIRED)
    keys = reads.names[paired] << 1 | (reads.flags[paired] & SECOND > 0)
    order = keys.argsort()
    keys, paired = keys[order], paired[order]
    firsts = np.flatnonzero(keys[:-1] ^ keys[1:] == 1)
    mates[paired[firsts]], mates[paired[firsts + 1]] = paired[firsts + 1], paired[firsts]
    return mates


def _vote(hits: np.ndarray, fragment_count: int) -> np.ndarray:
    """A gene that both reads touch beats one that only one does. `hits` is fragment × 2³⁰ + gene, sorted."""
    genes = np.full(fragment_count, _NO_GENE)
    for rivals in (hits, hits[1:][hits[1:] == hits[:-1]]):
        fragments = rivals >> 30
        genes[fragments] = rivals & (1 << 30) - 1
        genes[fragments[1:][fragments[1:] == fragments[:-1]]] = _AMBIGUOUS
    return genes
