"""The checks of `label-train` and `label` at submission."""

from models.errors import InputError
from models.formats.roles import ALIGNMENTS_COLUMN, REFERENCE
from models.labeling.kind import LabelParameters, TrainParameters
from models.labeling.model import read_label_model
from models.request import Request
from models.signal.check import check_reads_and_signal
from models.signal.declaration import SIGNAL_COLUMN


def check_training(request: Request[TrainParameters]) -> None:
    _require_files(request, (ALIGNMENTS_COLUMN, SIGNAL_COLUMN))
    check_reads_and_signal(request)


def check_labeling(request: Request[LabelParameters]) -> None:
    file = request.file("model")
    model = read_label_model(file)
    if model.calibration is None and not request.samples_with_role("control"):
        raise InputError(
            f"{file.name} holds RNAkinet's weights, which call many unlabelled reads labelled; give an "
            "untreated run of the same experiment as 'control_signal'."
        )
    _require_files(
        request, (SIGNAL_COLUMN,) if model.classifier == "rnakinet" else (ALIGNMENTS_COLUMN, SIGNAL_COLUMN)
    )
    has_alignments = any(ALIGNMENTS_COLUMN in sample.files for sample in request.samples)
    if has_alignments and not request.files(REFERENCE.name):
        raise InputError(f"label needs the input 'reference' with alignments. {REFERENCE.help}")
    check_reads_and_signal(request)


def _require_files(request: Request[LabelParameters | TrainParameters], columns: tuple[str, ...]) -> None:
    for role in request.kind.sample_roles:
        for sample in request.samples_with_role(str(role.sample)):
            if role.sheet_column in columns and not sample.files.get(role.sheet_column):
                raise InputError(
                    f"{request.kind.name} needs the input '{role.name}' for sample {sample.name}. {role.help}"
                )
