"""What can be refused at submission."""

from models.errors import InputError
from models.formats.check import check_alignments
from models.isoforms.kind import READ_MAP, IsoformParameters
from models.request import Request

_HEAD_BYTES = 1 << 18


def check_isoforms(request: Request[IsoformParameters]) -> None:
    given = {tuple(sample.files) for sample in request.samples}
    if given == {(READ_MAP,)}:
        from models.formats.read_maps import read_assignments  # polars is slow to import

        if request.params.full_length_only:
            raise InputError(
                "A read map does not say which reads are full-length; leave out full_length_only."
            )
        for sample in request.samples[:20]:
            next(read_assignments(sample.files[READ_MAP][0], _HEAD_BYTES), None)
        return
    if given != {("alignments",)}:
        raise InputError(
            "isoforms needs the input 'alignments' for every sample, or else 'read_map' for every one."
        )
    if not request.files("reference"):
        raise InputError("isoforms needs the input 'reference', the FASTA that the reads were aligned to.")
    if (
        not request.params.novel
        and not request.files("annotation")
        and request.params.aligned_to != "transcriptome"
    ):
        raise InputError("With novel off, only annotated isoforms can be found; give an annotation.")
    check_alignments(request)
