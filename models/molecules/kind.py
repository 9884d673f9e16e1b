"""The declaration of `molecules`."""

from dataclasses import replace

from pydantic import Field

from models.analysis import Kind, Parameters, Role, Stage
from models.formats.detect import TABLES
from models.formats.roles import ALIGNMENTS_COLUMN, ALIGNMENTS_OR_RUN, REFERENCE, STAGES_BY_POSITION
from models.molecules import tables

EDITS, PSI, QUALITIES, MODIFICATIONS = "edits", "psi", "qualities", "modifications"
LARGEST_ARTEFACT = 0.08

_PER_READ_TABLES = {
    "assignments": "The reads table of `isoforms`: read_id, isoform_id, gene_id, assignment.",
    "labels": "The reads table of `label`: read_id, probability (at even prior odds).",
    "tails": "The reads table of `polya`: read_id, tail_length.",
    EDITS: "The reads table of `editing`: read_id, chrom, position, strand, probability (a posterior).",
    PSI: "The reads table of `psi-quantify`: read_id, chrom, position, probability (at even prior odds).",
    QUALITIES: "In place of alignments, the sequencing summary: read_id, mean_qscore_template.",
}


class MoleculeParameters(Parameters):
    sample_name: str | None = Field(
        None, max_length=200, description="The sample to take from tables that hold several."
    )
    min_molecules: int = Field(20, ge=10, description="Molecules that a test needs.")
    max_molecules: int = Field(
        20_000, ge=100, le=100_000, description="A deeper site or gene is tested on about this many."
    )
    neighbours: int = Field(
        10, ge=0, le=50, description="Each site is tested for linkage with this many of the next sites."
    )
    min_distance: int = Field(
        10, ge=1, description="Closer sites share the pore and its errors, and are not tested for linkage."
    )
    min_artefact: float = Field(
        0.015,
        ge=0,
        le=LARGEST_ARTEFACT,
        description="The least share of molecules that the tests assume miscalled because of their label "
        "or their quality. More is assumed where the sample shows more.",
    )
    max_fdr: float = Field(0.05, gt=0, le=0.5, description="The false discovery rate of the calls.")


def _stage(name: str, module: str, run: str, plan: str | None = None) -> Stage:
    return Stage(name, f"models.molecules.{module}:{run}", plan and f"models.molecules.{module}:{plan}")


MODIFIED_SITES = _stage("modified sites", "alignments", "list_modified_sites")
CALLS = _stage("calls", "alignments", "read_alignments", "plan")
GATHER = _stage("tables", "gather", "gather_tables", "plan")
DESIGN = _stage("design", "design", "settle_design")
JOIN = _stage("join", "join", "join_partition", "plan")
GENES = _stage("genes", "genes", "examine_genes", "plan")
SITES = _stage("sites", "sites", "examine_sites", "plan")
WRITE = _stage("write", "write", "write_partition", "plan")

MOLECULES = Kind(
    name="molecules",
    help="Join a sample's per-read results into a row per molecule, and test which traits go together.",
    roles=(
        *(
            Role(name, TABLES, help, required=False, many=True, sample="sample")
            for name, help in _PER_READ_TABLES.items()
        ),
        Role(
            ALIGNMENTS_COLUMN,
            ALIGNMENTS_OR_RUN,
            "The aligned reads, for their quality, their span and Dorado's modification calls.",
            required=False,
            many=True,
            sample="sample",
        ),
        replace(REFERENCE, required=False),
        Role(
            MODIFICATIONS,
            TABLES,
            "The occupancy table of `modifications`. Dorado's calls are taken at its called sites.",
            required=False,
        ),
    ),
    parameters=MoleculeParameters,
    tables=(tables.LINKS, tables.TAIL_LINKS, tables.SITES, tables.MOLECULES, tables.MARKS),
    stages=(
        *STAGES_BY_POSITION,
        MODIFIED_SITES,
        CALLS,
        GATHER,
        DESIGN,
        JOIN,
        GENES,
        SITES,
        WRITE,
        _stage("report", "report", "report"),
    ),
    check="models.molecules.check:check",
    example="models.simulate.molecules:example",
    figures="models.molecules.figures:FIGURES",
    methods="Per-read results were joined by read name. No read was called: each trait of a molecule "
    "(isoform, metabolic label, mark at a site) entered as its posterior probability, and effects were "
    "corrected for the dilution by read errors. Each pair of traits with at least {min_molecules} molecules "
    "was tested by a score test against the first three moments of its permutation distribution, allowing "
    "for isoform, label and read quality where those were given and were not themselves under test. Sites "
    "were paired with the next {neighbours} sites, if at least {min_distance} nt apart. The null hypothesis "
    "allowed for shared errors, whose size was estimated from all tests of a kind and was at least "
    "{min_artefact} of the molecules. Links were called at a Benjamini-Hochberg false discovery rate of "
    "{max_fdr} within each kind of test.",
)
