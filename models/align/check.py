"""The check of `align` at submission."""

from importlib.util import find_spec
from itertools import islice

import pysam

from models.align.basecalls import read_unaligned, require_basecalls
from models.align.kind import READS
from models.analysis import Parameters
from models.errors import InputError
from models.formats.folders import BUNDLES
from models.request import Request

_FILES_CHECKED = 5
_READS_CHECKED = 20


def check(request: Request[Parameters]) -> None:
    if find_spec("mappy") is None:
        raise InputError(
            "align needs mappy, which is not installed; run pip install 'epipore[align]' (it needs a C "
            "compiler), or align the reads with minimap2."
        )
    for file in request.files(READS.name)[:_FILES_CHECKED]:
        if file.format not in BUNDLES:
            head = list(islice(read_unaligned(file, pysam.AlignmentHeader()), _READS_CHECKED))
            if len(head) < _READS_CHECKED:
                require_basecalls(file, sum(record.query_length for record in head))
