"""Each sample's chemistry and basecaller, which must be those of the other samples and of the model."""

from dataclasses import dataclass

from models.errors import InputError
from models.formats.inputs import open_inputs
from models.job import Job
from models.labeling.model import LabelModel
from models.signal.chemistry import ChemistryName, basecaller_of, choose_chemistry
from models.signal.declaration import SignalParameters
from models.signal.index import parts_of


@dataclass(frozen=True)
class Setup:
    chemistry: ChemistryName
    basecaller: str | None


def setups_of(job: Job[SignalParameters]) -> dict[str, Setup]:
    inputs, setups = open_inputs(job), {}
    for sample in job.samples:
        basecaller = None
        for bam in inputs.bams(sample.name):
            with bam.open() as stream:
                named = basecaller_of(stream.header)
            if named and basecaller and named != basecaller:
                raise _other_basecaller(bam.name, named, f"other files of {sample.name}", basecaller)
            basecaller = basecaller or named
        runs = [run for part in parts_of(job, sample) for run in part.runs()]
        chemistry = choose_chemistry(job.params.chemistry, runs, basecaller, sample.name)
        setups[sample.name] = Setup(chemistry.name, basecaller)
    return setups


def common_setup(job: Job[SignalParameters]) -> Setup:
    """A model would learn any difference between its runs as if it were the label."""
    setups = setups_of(job)
    leader = max(setups, key=lambda name: setups[name].basecaller is not None)
    for name, setup in setups.items():
        _require_same(name, setup, f"sample {leader}", setups[leader])
    return setups[leader]


def require_setup_of_model(job: Job[SignalParameters], model: LabelModel) -> None:
    for name, setup in setups_of(job).items():
        _require_same(name, setup, "the model's reads", Setup(model.chemistry, model.basecaller))


def _require_same(sample: str, setup: Setup, other: str, wanted: Setup) -> None:
    if setup.chemistry != wanted.chemistry:
        raise InputError(
            f"Sample {sample} is {setup.chemistry} and {other} {wanted.chemistry}; a model serves one "
            "chemistry, so give runs and a model of the same."
        )
    if setup.basecaller and wanted.basecaller and setup.basecaller != wanted.basecaller:
        raise _other_basecaller(f"Sample {sample}", setup.basecaller, other, wanted.basecaller)


def _other_basecaller(reads: str, basecaller: str, other: str, wanted: str) -> InputError:
    return InputError(
        f"{reads} was called with {basecaller} and {other} with {wanted}; a model serves one basecall model, "
        "so basecall them alike or train another model."
    )
