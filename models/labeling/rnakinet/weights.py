"""Turn a published checkpoint of RNAkinet into a model file. None of RNAkinet's code is run."""

import hashlib
import io
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from models.errors import InputError
from models.labeling.model import MODEL_KIND, LabelModel
from models.learn.model_file import save_model

Chemistry = Literal["RNA002", "RNA004"]

CHECKPOINTS: dict[Chemistry, tuple[str, str]] = {
    "RNA002": (
        "rnakinet_r9_5EU_unpad@v1.0.ckpt",
        "d39f18dda652bc95c440209b688ba95d83c3f5fd91d73f0747d166d34172ecf9",
    ),
    "RNA004": (
        "rnakinet_r10_5EU@v2.0.ckpt",
        "3f67b2a67046752697209d93bfb85fbc2df68d98477e822892e8d261e700ae0d",
    ),
}
_INSTALL = "pip install --no-deps rnakinet==2.0.1"
_CREDIT = (
    "Weights of RNAkinet 2.0.1, public domain. Cite Martinek et al., NAR Genomics and Bioinformatics 2024."
)
_MAX_CHECKPOINT_BYTES = 1 << 20
_LAYERS = {f"head.{3 * block}": f"convolutions.{block}" for block in range(5)} | {
    "head.16": "recurrent",
    "head.18": "hidden",
    "head.20": "output",
}


def import_rnakinet(source: Path | None, chemistry: Chemistry, out: Path) -> None:
    """`source` is a checkpoint, or a wheel or folder that holds it; None is the installed package."""
    name, checksum = CHECKPOINTS[chemistry]
    content = _read_checkpoint(source or _installed_package(), name)
    found = hashlib.sha256(content).hexdigest()
    if found != checksum:
        other = next((other for other, known in CHECKPOINTS.items() if known[1] == found), None)
        problem = f"is RNAkinet's model for {other}" if other else "does not have the published checksum"
        raise InputError(f"The checkpoint {problem}; for {chemistry}, give {name} of RNAkinet 2.0.1.")

    import torch

    arrays = {}
    for key, tensor in torch.load(io.BytesIO(content), "cpu", weights_only=True)["state_dict"].items():
        layer, _, part = key.rpartition(".")
        arrays[f"{_LAYERS[layer]}.{part}"] = tensor.numpy()
    model = LabelModel(classifier="rnakinet", base="U", chemistry=chemistry, credit=_CREDIT)
    try:
        out.touch()
    except OSError as error:
        raise InputError(f"{out} cannot be written ({error.strerror}); choose another path.") from error
    save_model(out, MODEL_KIND, model, arrays)


def _installed_package() -> Path:
    package = find_spec("rnakinet")
    if package is None or package.origin is None:
        raise InputError(f"RNAkinet is not installed; run '{_INSTALL}', or give its checkpoint file.")
    return Path(package.origin).parent


def _read_checkpoint(source: Path, name: str) -> bytes:
    """A longer file is cut short, and so fails the checksum."""
    try:
        if source.is_dir():
            source = next(source.rglob(name))
        if source.suffix != ".whl":
            with source.open("rb") as stream:
                return stream.read(_MAX_CHECKPOINT_BYTES)
        with zipfile.ZipFile(source) as wheel, wheel.open(f"rnakinet/models/{name}") as member:
            return member.read(_MAX_CHECKPOINT_BYTES)
    except (StopIteration, KeyError, zipfile.BadZipFile):
        raise InputError(f"{source.name} does not hold {name}; get it with '{_INSTALL}'.") from None
    except OSError as error:
        raise InputError(f"{source.name} cannot be read ({error.strerror}); check its path.") from error
