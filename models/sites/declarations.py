"""What a kind declares to use `exclude` and `annotation`."""

from models.analysis import Column, Role, Stage
from models.formats.detect import ANNOTATIONS, TABLES, Format

SITE_LISTS: tuple[Format, ...] = ("vcf", "bcf", *TABLES)

EXCLUDE = Role(
    "exclude",
    SITE_LISTS,
    "Sites not to call, such as SNPs or m5C: VCF, BED, a UCSC table, or a table with chrom and position.",
    required=False,
    many=True,
)
ANNOTATION = Role("annotation", ANNOTATIONS, "Genes, as GTF or GFF3.", required=False)

ANNOTATION_COLUMNS = (
    Column("gene_id", "text", "The gene on the site's strand, from the annotation."),
    Column("gene_name", "text", "That gene's name."),
    Column("gene_region", "text", "CDS, 3'UTR, 5'UTR, non-coding, intron or intergenic."),
)

# They need the stage "reference", and have no shard when their role is absent.
SITE_STAGES = (
    Stage("exclude", "models.sites.exclude:mark_list", "models.sites.check:plan_lists"),
    Stage("annotation", "models.sites.annotate:map_genes", "models.sites.check:plan_annotation"),
)
