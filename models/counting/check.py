"""What `count` can refuse at submission."""

from models.counting.kind import CountParameters
from models.errors import InputError
from models.formats.check import check_alignments
from models.request import Request


def check_count(request: Request[CountParameters]) -> None:
    params = request.params
    if params.antisense_correction and (
        params.strand == "unstranded" or not request.files("spike_in_annotation")
    ):
        raise InputError(
            "The antisense correction compares the spike-ins' two strands; set strand to forward or reverse "
            "and give spike_in_annotation."
        )
    if any(sample.name == "gene" for sample in request.samples):
        raise InputError("A sample named 'gene' would clash with the count table's first column; rename it.")
    check_alignments(request)
