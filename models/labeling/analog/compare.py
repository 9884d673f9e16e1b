"""The stage of `analog` that sets each modified sample against the unmodified ones."""

from collections.abc import Sequence

import numpy as np

from models.errors import InputError
from models.job import Job
from models.labeling.analog.check import target_of
from models.labeling.analog.count import Sums
from models.labeling.analog.kind import COUNT_STAGE, AnalogParameters
from models.labeling.kmers import BASES, KMER_BASES, spell
from models.samples import Sample
from models.signal.reads import Status, require_signal

_Z_95 = 1.959964
_LENGTHS = np.array([100, 200, 300, 400, 500, 750, 1000, 1500, 2000, 3000, 5000])
_TARGET_SHARE = 0.25  # of a transcript's bases, as in the paper


def compare(job: Job[AnalogParameters]) -> None:
    control = _total(job, job.samples_with_role("unmodified"))
    statuses, excesses = {}, {}
    for sample in job.samples:
        sums = _total(job, [sample])
        statuses[sample.name] = {
            str(status): int(n) for status, n in zip(Status, sums.statuses, strict=True) if n
        }
        require_signal(sample.name, statuses[sample.name])
        if sample.role == "modified":
            with np.errstate(invalid="ignore", divide="ignore"):
                excesses[sample.name] = _write_miscalls(job, sample, sums, control)
                _write_currents(job, sample, sums, control)
    job.write_summary({"excess_miscall_rate": excesses, "signal_statuses": statuses})


def _total(job: Job[AnalogParameters], samples: Sequence[Sample]) -> Sums:
    sums = Sums()
    for folder in job.shard_folders(COUNT_STAGE):
        for sample in samples:
            if (path := folder / f"{job.samples.index(sample)}.npz").exists():
                sums.add_file(path)
    return sums


def _median_length(sums: Sums) -> float:
    ranks = (sums.lengths.sum() + np.array([1, 2])) // 2
    return float(np.searchsorted(np.cumsum(sums.lengths), ranks).mean())


def _miscall_columns(own: np.ndarray, control: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "sites": own[0].astype(int),
        "miscall_rate": own[1] / own[0],
        "control_sites": control[0].astype(int),
        "control_miscall_rate": control[1] / control[0],
    }


def _write_miscalls(job: Job[AnalogParameters], sample: Sample, sums: Sums, control: Sums) -> float:
    target = target_of(job, sample)
    at_target = KMER_BASES[:, 2] == target
    totals = _miscall_columns(*(side.miscalls[:, at_target].sum(1) for side in (sums, control)))
    if not totals["sites"] or not totals["control_sites"]:
        raise InputError(
            f"The reads of {sample.name} or the unmodified ones cover no {BASES[target]}; check 'base'."
        )
    rate, background, reads = totals["miscall_rate"], totals["control_miscall_rate"], sums.lengths.sum()
    deviation = np.array([-rate, 1])
    reach = (
        _Z_95
        * np.sqrt(deviation @ sums.miscall_products[target] @ deviation * reads / (reads - 1))
        / totals["sites"]
    )
    detectable, excess = rate * (1 - background), (rate - background) / (1 - background)
    row = {
        "sample": sample.name,
        "base": BASES[target],
        "reads": int(reads),
        "control_reads": int(control.lengths.sum()),
        "median_length": _median_length(sums),
        "control_median_length": _median_length(control),
        **totals,
        "low": np.clip(rate - reach, 0, 1),
        "high": np.clip(rate + reach, 0, 1),
        "detectable": detectable,
        "excess": excess,
    }
    job.write_rows("analogs", {name: [value] for name, value in row.items()})

    counts, residuals = np.stack([sums.residuals[target], control.residuals[target]], 1)
    by_kmer = _miscall_columns(sums.miscalls, control.miscalls)
    by_kmer |= {"kmer": np.array(spell(5)), "shift_pa": np.subtract(*(residuals / counts))}
    seen = by_kmer["sites"] > 0
    job.write_rows(
        "kmers",
        {"sample": [sample.name] * seen.sum()} | {name: values[seen] for name, values in by_kmer.items()},
    )

    paper, above_background = (
        1 - (1 - _TARGET_SHARE * job.params.incorporation * max(share, 0)) ** _LENGTHS
        for share in (detectable, excess)
    )
    job.write_rows(
        "detection",
        {
            "sample": [sample.name] * len(_LENGTHS),
            "length": _LENGTHS,
            "probability": paper,
            "excess_probability": above_background,
        },
    )
    job.write_quality(
        sample.name, {"miscall_rate": rate.round(4), "control_miscall_rate": background.round(4)}
    )
    return float(excess)


def _write_currents(job: Job[AnalogParameters], sample: Sample, sums: Sums, control: Sums) -> None:
    target = target_of(job, sample)
    reads, totals, squares = np.stack([sums.read_residuals[target], control.read_residuals[target]], 1)
    if not reads[0].any():
        return
    means = totals / reads
    reach = _Z_95 * np.sqrt(((squares / reads - means**2) / (reads - 1)).sum(0))
    shift = means[0] - means[1]
    job.write_rows(
        "currents",
        {
            "sample": [sample.name] * len(BASES),
            "base": list(BASES),
            "reads": reads[0].astype(int),
            "residual_pa": means[0],
            "control_residual_pa": means[1],
            "shift_pa": shift,
            "low": shift - reach,
            "high": shift + reach,
        },
    )
