"""The columns that every table of occupancies shares."""

from models.analysis import Column

OCCUPANCY_COLUMNS = (
    Column("occupancy", "real", "The fraction of molecules that are modified, less the background."),
    Column("low", "real", "Lower end of the occupancy's 95% interval."),
    Column("high", "real", "Upper end of the occupancy's 95% interval."),
    Column("effective_reads", "real", "Error-free reads worth as much, in a comparison between samples."),
    Column("apparent_occupancy", "real", "The estimate before any correction or quality check."),
    Column("control_reads", "integer", "Reads of the control at the site."),
    Column("control_occupancy", "real", "The control's own apparent occupancy."),
)

OCCUPANCY_DIFFERENCE_COLUMNS = (
    Column("baseline", "text", "The baseline condition."),
    Column("condition", "text", "The condition compared with it."),
    Column("baseline_occupancy", "real", "The occupancy over the baseline's replicates."),
    Column("occupancy", "real", "The occupancy over the condition's replicates."),
    Column("difference", "real", "occupancy minus baseline_occupancy."),
    Column("low", "real", "Lower end of the difference's 95% interval."),
    Column("high", "real", "Upper end of the difference's 95% interval."),
    Column("p_value", "real", "Two-sided, with replicates as the unit."),
    Column("fdr", "real", "Benjamini-Hochberg false discovery rate within the comparison."),
)
