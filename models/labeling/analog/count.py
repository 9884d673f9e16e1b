"""The stage of `analog` that sums miscalls and currents over the reads of a shard."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from models.formats.alignments import fate
from models.formats.inputs import ReadShard, open_inputs
from models.job import Job
from models.labeling.analog.check import target_of
from models.labeling.analog.kind import AnalogParameters
from models.labeling.bases import alignment_columns
from models.labeling.kmers import KMER_BASES, KMER_COUNT, kmer_numbers, places_of
from models.labeling.paper.signal_layer import rescaled
from models.signal.declaration import SIGNAL_COLUMN
from models.signal.layout import Layout, lay_out
from models.signal.reads import ReadSignal, Status

_MIN_ANCHORS = 20
_LONGEST_READ = 100_000


@dataclass
class Sums:
    """Over one sample's reads. Currents are kept for each target base, as it decides their scaling."""

    lengths: np.ndarray = field(default_factory=lambda: np.zeros(_LONGEST_READ + 1))
    # Sites and miscalls by 5-mer; and by base, the products of a read's sites and miscalls with each other.
    miscalls: np.ndarray = field(default_factory=lambda: np.zeros((2, KMER_COUNT)))
    miscall_products: np.ndarray = field(default_factory=lambda: np.zeros((4, 2, 2)))
    # The count and sum of residuals by 5-mer; and by central base, the moments of reads' mean residuals.
    residuals: np.ndarray = field(default_factory=lambda: np.zeros((4, 2, KMER_COUNT)))
    read_residuals: np.ndarray = field(default_factory=lambda: np.zeros((4, 3, 4)))
    statuses: np.ndarray = field(default_factory=lambda: np.zeros(len(Status)))

    def add_calls(self, layout: Layout) -> None:
        reference, called, _ = alignment_columns(layout)
        kmers = kmer_numbers(reference)
        kmers, miscalled = kmers[kmers >= 0], (called != reference)[kmers >= 0]
        self.lengths[min(len(reference), _LONGEST_READ)] += 1
        self.miscalls += [np.bincount(kmers, weights, KMER_COUNT) for weights in (None, miscalled)]
        by_base = np.stack(
            [np.bincount(KMER_BASES[kmers, 2], weights, 4) for weights in (None, miscalled)], 1
        )
        self.miscall_products += by_base[:, :, None] * by_base[:, None, :]

    def add_current(self, read: ReadSignal, target: int) -> None:
        """The aligner's scaling would absorb part of the shift, so 5-mers without the target set it."""
        kmers = kmer_numbers(read.layout.codes)
        known = (kmers >= 0) & ~np.isnan(read.mean - read.expected)
        kmers, expected = kmers[known], read.expected[known]
        anchors = places_of(target).sum(1)[kmers] == 0
        if anchors.sum() < _MIN_ANCHORS or not np.ptp(read.mean[known][anchors]):
            return
        residuals = rescaled(read.mean[known], expected, anchors) - expected
        self.residuals[target] += [np.bincount(kmers, weights, KMER_COUNT) for weights in (None, residuals)]
        counts, sums = (np.bincount(KMER_BASES[kmers, 2], weights, 4) for weights in (None, residuals))
        self.read_residuals[target] += (counts > 0) * (sums / counts.clip(1)) ** np.arange(3)[:, None]

    def add_file(self, path: Path) -> None:
        with np.load(path) as arrays:
            for name, array in vars(self).items():
                array += arrays[name]


def count(job: Job[AnalogParameters], shard: ReadShard) -> None:
    inputs = open_inputs(job)
    modified = job.samples_with_role("modified")
    for number, sample in enumerate(job.samples):
        pieces = [piece for piece in shard if inputs.files[piece[0]].sample == sample.name]
        if not pieces:
            continue
        sums = Sums()
        records = (
            (chrom, record)
            for _, chrom, record in inputs.records(pieces)
            if chrom and fate(record) == "primary"
        )
        if SIGNAL_COLUMN in sample.files:
            from models.signal.source import SignalSource

            targets = {target_of(job, other) for other in ([sample] if sample in modified else modified)}
            for read in SignalSource(job, sample, inputs).align(records):
                sums.statuses[list(Status).index(read.status)] += 1
                sums.add_calls(read.flanked_layout or lay_out(read.record, str(read.chrom), inputs.reference))
                for target in targets if read.status == Status.ALIGNED else ():
                    sums.add_current(read, target)
        else:
            for chrom, record in records:
                sums.add_calls(lay_out(record, chrom, inputs.reference))
        np.savez_compressed(job.folder / f"{number}.npz", **vars(sums))
