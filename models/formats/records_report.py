"""The stage that looks at each sample's prepared files together, and reports what they hold."""

import numpy as np

from models.analysis import Parameters
from models.errors import InputError
from models.formats.alignments import FATES
from models.formats.inputs import Inputs, PreparedBam, open_inputs
from models.job import Job

_MIN_USABLE_SHARE = 0.5


def report_records(job: Job[Parameters]) -> None:
    inputs = open_inputs(job)
    _refuse_copies(inputs)
    tallies = inputs.tallies()
    for sample, tally in tallies.items():
        # Only some kinds pass over these, so they are counted as part of the primary records.
        del tally["no_qualities"]
        totals = np.sum([inputs.totals[bam] for bam in inputs.bams(sample)], axis=0)
        tally["primary_without_qualities"] = totals[FATES.index("no_qualities")]
        reads = tally["records"] - tally["secondary"] - tally["supplementary"]
        metrics = {
            "input_reads": reads,
            "primary_reads": tally["primary"],
            "mapped_share": round(1 - tally["unmapped"] / reads, 4),
            "aligned_bases": totals[-1],
        }
        doubt = f"Only {tally['primary']:,} of {reads:,} reads have a usable alignment; see 'records'."
        job.write_quality(sample, metrics, [doubt] if tally["primary"] < _MIN_USABLE_SHARE * reads else [])
    if tallies:
        job.write_summary({"records": tallies})


def _refuse_copies(inputs: Inputs) -> None:
    """Two files of a sample with the same counts and the same first read are one file under two names."""
    seen: dict[tuple[str, bytes], PreparedBam] = {}
    for bam, totals in inputs.totals.items():
        twin = seen.setdefault((bam.sample, totals.tobytes()), bam)
        if twin is not bam and _first_read(twin) == _first_read(bam):
            raise InputError(
                f"{twin.name} and {bam.name} hold the same reads, which would count twice; keep one."
            )


def _first_read(bam: PreparedBam) -> str:
    with bam.open() as stream:
        return next(stream).to_string()
