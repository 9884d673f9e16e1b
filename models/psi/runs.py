"""Features of one chemistry or signal aligner do not carry over to another."""

from collections.abc import Sequence

from models.errors import InputError
from models.formats.inputs import Inputs
from models.job import Job
from models.psi.kind import ReadParameters
from models.psi.metadata import PsiMetadata
from models.signal.source import SignalSource

_REMEDIES = {
    "chemistry": "use standards and samples of one chemistry",
    "aligner": "give raw signal for both, or eventalign tables for both",
}


def common_run(job: Job[ReadParameters], inputs: Inputs) -> dict[str, str | None]:
    """The chemistry, aligner and basecallers of the standards."""
    runs = {sample.name: SignalSource(job, sample, inputs).run for sample in job.samples}
    (first_name, first), *others = runs.items()
    for name, run in others:
        _refuse_mismatch(f"Sample {name}", run, f"sample {first_name}", first)
    basecallers = _distinct([run.basecaller for run in runs.values()])
    return {"chemistry": first.chemistry, "aligner": first.aligner, "basecaller": basecallers}


def check_runs_fit_model(job: Job[ReadParameters], inputs: Inputs, model: PsiMetadata) -> list[str]:
    """Returns warnings. Another basecaller may do no harm, and the quality check will tell."""
    runs = {sample.name: SignalSource(job, sample, inputs).run for sample in job.samples}
    for name, run in runs.items():
        _refuse_mismatch(f"Sample {name}", run, "the model", model)
    basecallers = _distinct([run.basecaller for run in runs.values()])
    if basecallers and model.basecaller and basecallers != model.basecaller:
        return [f"The reads were called by {basecallers}, and the model's standards by {model.basecaller}."]
    return []


def _refuse_mismatch(name: str, run: object, other_name: str, other: object) -> None:
    for trait, remedy in _REMEDIES.items():
        own, others = getattr(run, trait), getattr(other, trait)
        if own and others and own != others:
            raise InputError(f"{name} has the {trait} {own}, but {other_name} has {others}; {remedy}.")


def _distinct(names: Sequence[str | None]) -> str | None:
    return ", ".join(sorted({name for name in names if name}))[:1000] or None
