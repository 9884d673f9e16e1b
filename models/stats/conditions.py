"""Which samples are compared with which, and which controls serve a sample. Cheap to import."""

from collections.abc import Sequence

from models.errors import InputError
from models.samples import Sample


def check_baseline(samples: Sequence[Sample], wanted: str | None) -> str | None:
    """The baseline condition as the sheet spells it: the one named, or else the first."""
    conditions = list(dict.fromkeys(sample.condition for sample in samples if sample.condition))
    if wanted is None:
        return next(iter(conditions), None)
    for condition in conditions:
        if condition.casefold() == wanted.casefold():
            return condition
    known = (
        f"use one of {', '.join(conditions[:20])}" if conditions else "give a sample sheet with conditions"
    )
    raise InputError(f"No sample has the baseline_condition '{wanted[:80]}'; {known}.")


def controls_of(sample: Sample, samples: Sequence[Sample]) -> list[Sample]:
    """The controls of the sample's own batch, or all of them if it has none."""
    controls = [each for each in samples if each.role == "control"]
    return [control for control in controls if sample.batch and control.batch == sample.batch] or controls


def pooled_controls(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Each set of several controls that serves some sample. It is summed once, and not for each sample."""
    one_of_each_batch = {sample.batch: sample for sample in samples if sample.role == "sample"}
    sets = (controls_of(sample, samples) for sample in one_of_each_batch.values())
    return list({file_stem(each, samples): each for each in sets if len(each) > 1}.values())


def file_stem(chosen: Sequence[Sample], samples: Sequence[Sample]) -> str:
    """Names one sample, or what `controls_of` returned."""
    return f"{samples.index(chosen[0])}+{len(chosen)}"
