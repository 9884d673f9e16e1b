"""Tables of genes by libraries: plain, long, featureCounts, and HTSeq's and STAR's files of one library."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.detect import InputFile, open_decompressed
from models.formats.tables import UserTable, column_key, read_table

MAX_CELLS = 200_000_000

_GENE_HEADERS = ("gene", "gene_id", "geneid", "id", "feature", "feature_id", "name")
_ANNOTATION_HEADERS = {
    "chr", "chrom", "start", "end", "strand", "length", "gene_name", "symbol", "gene_symbol", "gene_type",
    "biotype", "gene_biotype", "description",
}  # fmt: skip
_SUMMARY_ROW = (
    r"(?i)^(__.*|N_(unmapped|multimapping|noFeature|ambiguous)|(grand )?totals?|sum"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)$"
)
_TOOL_SUFFIX = re.compile(
    r"[._-]?(aligned|readspergene)(\.\w+)*$"
    r"|([._-](bam|sam|cram|sorted|gz|txt|tsv|tab|csv|xlsx|parquet|out|counts?|htseq|featurecounts))+$"
)
_STRANDED_SHARE = 0.8


@dataclass(frozen=True)
class Matrix:
    """`values` is libraries by genes. Genes are sorted, so a file's row order never matters."""

    genes: pl.Series
    values: np.ndarray
    unused_columns: list[str]


@dataclass(frozen=True)
class _Source:
    """A column that may be a library, under any of `labels`."""

    table: UserTable
    gene_column: str
    column: str
    labels: tuple[str, ...]


def read_matrix(files: Sequence[InputFile], libraries: Sequence[str] | None, *, counts: bool) -> Matrix:
    """The named libraries, in that order. With `counts`, anything but raw counts is refused."""
    sources = [source for file in files for source in _sources(file, libraries or ())]
    chosen = sources if libraries is None else _match(libraries, sources, files)
    if len(chosen) * len(chosen[0].table) > MAX_CELLS:
        raise InputError(
            f"{files[0].name} has more than {MAX_CELLS:,} values; drop genes that have no counts."
        )
    orders: dict[int, np.ndarray] = {}
    genes, _ = _sorted_genes(chosen[0])
    values = np.empty((len(chosen), len(genes)))
    for row, source in enumerate(chosen):
        if id(source.table) not in orders:
            own_genes, orders[id(source.table)] = _sorted_genes(source)
            if not own_genes.equals(genes):
                raise InputError(
                    f"{source.table.name} and {chosen[0].table.name} list different genes (such as "
                    f"'{min(set(genes) ^ set(own_genes))[:60]}'); count all libraries with one annotation."
                )
        values[row] = (_counts(source) if counts else _numbers(source))[orders[id(source.table)]]
    totals = values.sum(1)
    if counts and len(totals) > 1 and np.all(np.abs(totals / 1e6 - 1) < 0.005) and np.any(totals != 1e6):
        raise InputError(f"Every library in {files[0].name} sums to a million, as TPM do; give raw counts.")
    taken = set(map(id, chosen))
    return Matrix(genes, values, sorted(source.labels[0] for source in sources if id(source) not in taken))


def library_names(files: Sequence[InputFile]) -> list[str]:
    return sorted(source.labels[0] for file in files for source in _sources(file, ()))


def _sources(file: InputFile, libraries: Sequence[str]) -> list[_Source]:
    table = _read(file)
    if table.find("count") and table.find("library", "sample") and table.find(*_GENE_HEADERS):
        table = _widen(table)
    described = [name for name in table.columns if name not in libraries] or table.columns
    # R and pandas may write row numbers before the ids.
    numbered = (
        len(described) > 1 and described[0].startswith("column ") and _is_row_count(table, described[0])
    )
    gene_column = described[numbered]
    is_summary = table.text(gene_column, complete=True).str.contains(_SUMMARY_ROW)
    is_star = (table.text(gene_column) == "N_noFeature").any()
    table = UserTable(table.name, table.cells.filter(~is_summary), table.row_numbers.filter(~is_summary))
    columns = [
        name
        for name in table.columns
        if name in libraries
        or (name not in described[: numbered + 1] and column_key(name) not in _ANNOTATION_HEADERS)
    ]
    if not columns or not len(table):
        raise InputError(f"{file.name} holds no counts; give a column of gene ids and one for each library.")
    unnamed = all(name.startswith("column ") for name in columns)
    if is_star and len(columns) >= 3 and (unnamed or table.find("unstranded")):
        return [_Source(table, gene_column, _star_column(table, *columns[:3]), (file.name,))]
    if unnamed and len(columns) <= 2:  # HTSeq may put the gene's name before its count
        return [_Source(table, gene_column, columns[-1], (file.name,))]
    alone = (file.name,) if len(columns) == 1 else ()
    return [_Source(table, gene_column, name, (name, *alone)) for name in columns]


def _read(file: InputFile) -> UserTable:
    """HTSeq and STAR write no header."""
    with open_decompressed(file.path) as stream:
        if stream.read(16).removeprefix(b"\xef\xbb\xbf").lstrip(b'"').startswith(b"N_unmapped"):
            return read_table(file, header=False)
    table = read_table(file)
    first, last = table.columns[0], table.columns[-1]
    has_header = column_key(first) in _GENE_HEADERS or first == "column 1" or not last.isdigit()
    return table if has_header or len(table.columns) > 3 else read_table(file, header=False)


def _widen(table: UserTable) -> UserTable:
    """From a row per gene and library, in which a missing row is 0."""
    rows = pl.DataFrame(
        {
            "gene": table.text(*_GENE_HEADERS, complete=True),
            "library": table.text("library", "sample", complete=True),
            "count": table.numbers("count", complete=True),
        }
    )
    if (repeats := rows.select("gene", "library").is_duplicated()).any():
        row = table.row_numbers.filter(repeats)[-1]
        raise InputError(f"{table.name}, row {row} repeats a gene and library; keep one row for each.")
    if rows["gene"].n_unique() * rows["library"].n_unique() > MAX_CELLS:
        raise InputError(f"{table.name} spans more than {MAX_CELLS:,} values; split the experiment.")
    first_rows = table.row_numbers.filter(rows["gene"].is_first_distinct())
    return UserTable(table.name, rows.pivot("library", index="gene").fill_null(0), first_rows)


def _is_row_count(table: UserTable, column: str) -> bool:
    return table.cells[column].cast(pl.Int64, strict=False).null_count() == 0 and (
        column_key(table.columns[1]) in _GENE_HEADERS
        or table.cells[:, 1].cast(pl.String).str.contains("[A-Za-z]").all()
    )


def _star_column(table: UserTable, unstranded: str, forward: str, reverse: str) -> str:
    totals = {name: float(table.numbers(name).sum()) for name in (forward, reverse)}
    stranded = [name for name, total in totals.items() if total > _STRANDED_SHARE * sum(totals.values())]
    return stranded[0] if stranded else unstranded


def _without_suffix(name: str) -> str:
    return _TOOL_SUFFIX.sub("", name.casefold()[-300:])


def _path_parts(label: str) -> list[str]:
    return re.split(r"[/\\]", label)


def _as_r_name(name: str) -> str:
    """R's make.names turns punctuation into dots and puts an X before a digit."""
    return re.sub(r"^x(?=[\d.])", "", re.sub(r"[\W_]", ".", name))


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    str.casefold,
    lambda label: _without_suffix(_path_parts(label)[-1]),
    lambda label: _as_r_name(_without_suffix(_path_parts(label)[-1])),
    lambda label: _path_parts(label.casefold())[-2:][0],  # sample/Aligned.out.bam
)


def _match(libraries: Sequence[str], sources: Sequence[_Source], files: Sequence[InputFile]) -> list[_Source]:
    """Each library takes the strictest spelling that finds it, and no column serves twice."""
    found: dict[str, int] = {}
    for spell in _SPELLINGS:
        free: dict[str, set[int]] = {}
        for place in set(range(len(sources))) - set(found.values()):
            for label in sources[place].labels:
                free.setdefault(spell(label), set()).add(place)
        waiting = {library: spell(library) for library in libraries if library not in found}
        claims = Counter(waiting.values())
        for library, key in waiting.items():
            if len(free.get(key, ())) > 1:
                raise InputError(f"Several count columns could be the library '{library}'; rename them.")
            if key in free and claims[key] == 1 and min(free[key]) not in found.values():
                found[library] = min(free[key])
    if missing := [library for library in libraries if library not in found]:
        holder = f"{files[0].name} has" if len(files) == 1 else "The count files have"
        raise InputError(
            f"{holder} no column for {', '.join(missing[:10])} of the sample sheet (only "
            f"{', '.join(source.labels[0][-60:] for source in sources[:6])}...); make the names agree."
        )
    return [sources[found[library]] for library in libraries]


def _sorted_genes(source: _Source) -> tuple[pl.Series, np.ndarray]:
    genes = source.table.text(source.gene_column).alias("gene")
    if (repeats := genes.is_duplicated()).any():
        gene = genes.filter(repeats)[0]
        first, second = source.table.row_numbers.filter(genes == gene)[:2]
        raise InputError(
            f"{source.table.name} lists the gene '{gene[:60]}' twice, in rows {first} and {second}; "
            "give each gene one row, under a unique id."
        )
    order = genes.arg_sort()
    return genes.gather(order), order.to_numpy()


def _numbers(source: _Source) -> np.ndarray:
    values = source.table.numbers(source.column, complete=True).to_numpy()
    _refuse(source, np.abs(values) > 1e15, "is too large to be a measurement; correct it")
    return values


def _counts(source: _Source) -> np.ndarray:
    try:
        values = source.table.integers(source.column, complete=True).to_numpy()
    except InputError:
        numbers = _numbers(source)
        problem = "is not a whole number; give raw counts, not TPM or estimates, with no thousands marks"
        _refuse(source, numbers % 1 != 0, problem)
        raise
    _refuse(source, values < 0, "is a negative count; give raw counts")
    return values


def _refuse(source: _Source, is_bad: np.ndarray, problem: str) -> None:
    if is_bad.any():
        table, index = source.table, int(is_bad.argmax())
        raise InputError(
            f"{table.name}, row {table.row_numbers[index]}: {table.cells[source.column][index]} "
            f"in column '{source.column}' {problem}."
        )
