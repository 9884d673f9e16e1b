"""Raw reads through RNAkinet's network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models.formats.raw import RawRead
from models.labeling.model import LabelModel
from models.labeling.rnakinet.network import (
    MAX_SAMPLES,
    MIN_SAMPLES,
    SKIPPED_SAMPLES,
    RnakinetNetwork,
    normalise,
)
from models.labeling.visit import Measured, reference_bases
from models.learn.model_file import ArrayReader
from models.learn.training import load_network
from models.signal.chemistry import Chemistry
from models.signal.reads import ReadSignal, Status

if TYPE_CHECKING:
    from models.signal.source import Placed, SignalSource


@dataclass(frozen=True)
class RnakinetModel:
    network: RnakinetNetwork
    padded: bool

    @classmethod
    def read(cls, arrays: ArrayReader, model: LabelModel, device: str) -> "RnakinetModel":
        network = RnakinetNetwork().to(device)
        load_network(network, arrays)
        return cls(network, padded=model.chemistry == "RNA004")  # as each was trained

    def score(self, reads: Sequence[np.ndarray]) -> np.ndarray:
        return self.network.log_odds(reads, self.padded)


def network_input(samples: np.ndarray) -> np.ndarray | Status:
    if len(samples) - SKIPPED_SAMPLES < MIN_SAMPLES:
        return Status.TOO_SHORT
    if len(samples) - SKIPPED_SAMPLES > MAX_SAMPLES:
        return Status.TOO_LONG
    normalised = normalise(samples)
    return normalised if len(normalised) else Status.DAMAGED_SIGNAL


def likely_sites(values: np.ndarray, raw: RawRead, chemistry: Chemistry) -> int:
    """From the read's duration, so that reads with and without alignments compare."""
    return max(round(len(values) / raw.sample_rate_hz * chemistry.bases_per_s / 4), 1)


def measure_raw(source: "SignalSource", records: Iterable["Placed"], target: int) -> Iterator[Measured | str]:
    for read in source.passages(records):
        if isinstance(read, ReadSignal):
            yield read.status
            continue
        is_split = read.record.has_tag("pi")
        samples = read.raw.samples[read.timing.origin : read.timing.end] if is_split else read.raw.samples
        if isinstance(values := network_input(samples), Status):
            yield values
        else:
            sites, reference = likely_sites(values, read.raw, source.chemistry), reference_bases(read.layout)
            yield Measured(read.record, read.chrom, read.raw, read.timing.origin, reference, sites, values)
