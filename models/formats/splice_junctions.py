"""The splice junctions that STAR finds in short reads (SJ.out.tab)."""

import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.tables import read_table

_COLUMNS = 9
_MIN_UNIQUE_READS = 2


def read_star_junctions(file: InputFile) -> pl.DataFrame:
    """chrom, start and end (the intron, 0-based and half-open) and strand (1, -1 or 0) of the sound ones.

    STAR also lists junctions that a single read, or only multi-mapping reads, support.
    """
    table = read_table(file, header=False)
    if len(table.columns) == _COLUMNS and not str(table.cells[0, 1])[0].isdigit():
        table = read_table(file)
    if len(table.columns) != _COLUMNS:
        raise InputError(
            f"{file.name} has {len(table.columns)} columns and not {_COLUMNS}; give STAR's SJ.out.tab."
        )
    first, last, strand, _, annotated, unique = (
        table.integers(name, complete=True) for name in table.columns[1:7]
    )
    junctions = pl.DataFrame(
        {"chrom": table.text(table.columns[0], complete=True), "start": first - 1, "end": last}
    )
    junctions = junctions.with_columns(strand=strand.replace_strict({1: 1, 2: -1}, default=0))
    return junctions.filter((last >= first) & ((unique >= _MIN_UNIQUE_READS) | (annotated > 0)))
