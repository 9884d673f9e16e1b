"""The checks of `psi-train` and `psi-quantify` at submission."""

from models.analysis import Parameters
from models.errors import InputError
from models.formats.check import check_alignments
from models.psi.kind import QuantifyParameters, ReadParameters, TrainParameters
from models.psi.metadata import read_psi_metadata
from models.psi.places import parse_place, wanted_sites
from models.request import Request
from models.signal.check import check_signal
from models.stats.conditions import check_baseline


def from_tables(request: Request[Parameters]) -> bool:
    return any("features" in sample.files for sample in request.samples)


def check_training(request: Request[TrainParameters]) -> None:
    for role in ("modified", "unmodified"):
        if not request.samples_with_role(role):
            raise InputError(
                f"psi-train needs the {role} standard; give {role}_alignments with {role}_signal, "
                f"or {role}_features."
            )
    sites = wanted_sites(request)
    if not sites and not from_tables(request):
        raise InputError("psi-train needs to know the modified U; give the parameter site or a sites sheet.")
    _check_samples(request)


def check_quantification(request: Request[QuantifyParameters]) -> None:
    model = request.file("model")
    metadata = read_psi_metadata(model)
    if not request.samples_with_role("sample"):
        raise InputError("psi-quantify needs reads; give alignments with signal, or features.")
    places = [parse_place(text) for text in request.params.site]
    if from_tables(request) and places and len(places) * len(metadata.sites) > 1:
        raise InputError("With feature tables, site can only place a model's single site; leave it out.")
    if not from_tables(request) and metadata.feature_set is None:
        raise InputError(
            f"{model.name} was trained on feature tables; give features, or train it on alignments."
        )
    check_baseline(request.samples_with_role("sample"), request.params.baseline_condition)
    _check_samples(request)


def _check_samples(request: Request[ReadParameters]) -> None:
    needed = {"features"} if from_tables(request) else {"alignments", "signal"}
    for sample in request.samples:
        if set(sample.files) != needed:
            raise InputError(
                f"Sample {sample.name} has {' and '.join(sample.files) or 'no files'}; give every sample "
                "either alignments with signal, or every sample features alone."
            )
    if not from_tables(request):
        if not request.files("reference"):
            raise InputError("Alignments need their FASTA; give it as 'reference'.")
        check_alignments(request)
        check_signal(request)
