"""What can be refused at submission: the choice of inputs, and the head of each table."""

from models.errors import InputError
from models.formats.check import check_alignments
from models.formats.roles import ALIGNMENTS_COLUMN, REFERENCE
from models.molecules.kind import MODIFICATIONS, QUALITIES, MoleculeParameters
from models.request import Request

_MAX_FILES_CHECKED = 30


def check(request: Request[MoleculeParameters]) -> None:
    from models.molecules import sources  # polars is slow to import

    if len(request.samples) > 1:
        raise InputError("molecules joins the results of one sample; run it once for each sample.")
    given = {column for sample in request.samples for column, files in sample.files.items() if files}
    site_list = request.optional_file(MODIFICATIONS)
    if site_list and ALIGNMENTS_COLUMN not in given:
        raise InputError("Dorado's calls are in the reads; give 'alignments' with 'modifications'.")
    if not site_list and not given - {ALIGNMENTS_COLUMN, QUALITIES}:
        raise InputError(
            "molecules has nothing to join; give assignments, labels, tails, edits, psi, "
            "or alignments with modifications."
        )
    if ALIGNMENTS_COLUMN in given:
        if not request.optional_file(REFERENCE.name):
            raise InputError("The alignments need their FASTA; give it as 'reference'.")
        check_alignments(request)
    if site_list:
        next(sources.read_modified_sites(site_list, sources.HEAD_BYTES))
    for column, file in sources.per_read_tables(request)[:_MAX_FILES_CHECKED]:
        next(sources.read_source(column, file, sources.HEAD_BYTES))
