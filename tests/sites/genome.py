import numpy as np
import polars as pl

from models.formats.roles import REFERENCE_STAGE
from models.sites.declarations import ANNOTATION, EXCLUDE, SITE_STAGES
from tests.formats.layer import random_contigs, request_for, run_stages, write_fasta

CONTIGS = random_contigs(np.random.default_rng(3), {"chr1": 1000, "chr2": 600})


def job_with(folder, contigs=CONTIGS, roles=(EXCLUDE, ANNOTATION), stages=SITE_STAGES, **inputs):
    inputs["reference"] = write_fasta(folder / "ref.fa", contigs)
    request = request_for(inputs, (REFERENCE_STAGE, *stages), roles, "models.sites.check:check_site_lists")
    return run_stages(request, folder / "job")


def every_position(contigs=CONTIGS):
    rows = [(chrom, index + 1) for chrom, sequence in contigs.items() for index in range(len(sequence))]
    return pl.DataFrame(rows, ["chrom", "position"], orient="row")
