"""The tables of `molecules`."""

from dataclasses import replace

from models.analysis import CHROM, POSITION, READ_ID, STRAND, Column, Table

_GENE = Column("gene_id", "text", "The gene.")
_MARK = Column("mark", "text", "edit (C to U), psi, or dorado_ and a modification's name.")
_SITE = (CHROM, POSITION, STRAND, _MARK)
_ISOFORM = Column("isoform_id", "text", "The molecule's most probable isoform.")
_NEW = Column(
    "new_probability", "real", "That it was made during the pulse, given its isoform's new fraction."
)
_TAIL = Column("tail_length", "real", "Length of the poly(A) tail in nt.")
_TESTED_ISOFORM = Column("isoform_id", "text", "The isoform that is set against the rest of its gene.")
_TESTED_MOLECULES = Column("molecules", "integer", "The molecules that the test rests on.")
_VERDICT = (
    Column("low", "real", "Lower end of its 95% interval."),
    Column("high", "real", "Upper end of its 95% interval."),
    Column("artefact", "real", "How much of it shared errors may typically explain; the test allows for it."),
    Column("p_value", "real", "Two-sided, with molecules as the unit."),
    Column("fdr", "real", "Benjamini-Hochberg rate among this table's rows of the same test."),
    Column("called", "boolean", "Whether fdr is at most max_fdr."),
)

MOLECULES = Table(
    "molecules",
    "A row for each read that any input names.",
    (
        READ_ID,
        _GENE,
        _ISOFORM,
        Column("assignment", "text", "unique, ambiguous or none."),
        Column("isoform_probability", "real", "That isoform_id is right, given the isoforms' abundances."),
        _NEW,
        _TAIL,
        Column("read_quality", "real", "The read's mean error probability, on the Phred scale."),
        CHROM,
        replace(POSITION, help="1-based start of its alignment or, without alignments, its first site."),
        Column("end", "integer", "The last position of its alignment, or its last site."),
        STRAND,
        Column("edit_sites", "integer", "Editing sites that it covers."),
        Column("edits", "real", "The expected number of them that it carries edited."),
        Column("psi_sites", "integer", "Sites of psi-quantify that it covers."),
        Column("psi", "real", "The expected number of them at which it carries ψ."),
        Column("dorado_sites", "integer", "Sites at which it has a basecaller's modification call."),
        Column("dorado_marks", "real", "The expected number of them at which it is modified."),
    ),
)

MARKS = Table(
    "marks",
    "A row per molecule over a site, with what the locus view shows of the molecule.",
    (
        READ_ID,
        *_SITE,
        Column("probability", "real", "That this molecule carries the mark, given the site's fraction."),
        _GENE,
        _ISOFORM,
        _NEW,
        _TAIL,
    ),
)

SITES = Table(
    "sites",
    "A row per site and mark.",
    (
        *_SITE,
        replace(_GENE, help="The gene of most of its assigned molecules."),
        Column("molecules", "integer", "The molecules with evidence there."),
        Column("fraction", "real", "Their mean probability of carrying the mark."),
        Column("reliability", "real", "What a read is worth there, from 0 to 1 for an error-free one."),
        Column("testable", "boolean", "Whether it has enough molecules, and they differ enough."),
    ),
)

LINKS = Table(
    "links",
    "Whether a site's mark goes with an isoform, with being new, or with the mark at another site.",
    (
        Column("test", "text", "The trait that divides the molecules: isoform, new or site."),
        *_SITE,
        _GENE,
        _TESTED_ISOFORM,
        Column("other_position", "integer", "The position of the site that divides the molecules."),
        Column("other_mark", "text", "That site's mark."),
        _TESTED_MOLECULES,
        Column("fraction_with", "real", "The marked fraction of the molecules with the trait."),
        Column("fraction_without", "real", "The marked fraction of the others."),
        Column("difference", "real", "fraction_with minus fraction_without."),
        *_VERDICT,
    ),
)

TAIL_LINKS = Table(
    "tail_links",
    "Whether tail length goes with an isoform, with being new, or with a site's mark.",
    (
        Column("test", "text", "The trait that divides the molecules: isoform, new or site."),
        *_SITE,
        _GENE,
        _TESTED_ISOFORM,
        _TESTED_MOLECULES,
        Column("tail_with", "real", "Geometric mean tail in nt of the molecules with the trait."),
        Column("tail_without", "real", "That of the others."),
        Column("log2_ratio", "real", "Of tail_with to tail_without."),
        *_VERDICT,
    ),
)
