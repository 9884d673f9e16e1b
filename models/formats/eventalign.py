"""The eventalign tables of nanopolish and f5c, and the summary files that name their numbered reads."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from models.errors import InputError
from models.formats.detect import InputFile, damaged, is_gzipped, open_decompressed

if TYPE_CHECKING:
    import pyarrow as pa

COLUMNS = (
    "contig", "position", "reference_kmer", "read_name", "strand", "event_index", "event_level_mean",
    "event_stdv", "event_length", "model_kmer", "model_mean", "model_stdv", "standardized_level",
    "start_idx", "end_idx", "samples",
)  # fmt: skip
SUMMARY_COLUMNS = (
    "read_index", "read_name", "fast5_path", "model_name", "strand", "num_events", "num_steps", "num_skips",
    "num_stays", "total_duration", "shift", "scale", "drift", "var",
)  # fmt: skip

_NEEDED = (
    "contig",
    "position",
    "event_level_mean",
    "event_stdv",
    "event_length",
    "model_kmer",
    "model_mean",
    "model_stdv",
)
_TYPES = {
    "contig": "string", "position": "int64", "read_name": "string", "read_index": "int64",
    "event_level_mean": "float32", "event_stdv": "float32", "event_length": "float32",
    "model_kmer": "string", "model_mean": "float32", "model_stdv": "float32",
    "start_idx": "int64", "end_idx": "int64", "samples": "string",
}  # fmt: skip
_BLOCK_BYTES = 16 << 20


def _layout(file: InputFile) -> tuple[list[str], str, int]:
    """The header, the separator, and the number of lines down to the header."""
    from models.formats.tables import column_key, find_top  # raw signal needs no polars

    with open_decompressed(file.path) as stream:
        lines = stream.read(1 << 16).decode("utf-8-sig", errors="replace").splitlines()
    separator, first_row, rows = find_top(file.name, lines, [("read_name", "read_index")], header=True)
    return [column_key(name) for row in rows[:1] for name in row], separator, first_row + 1


def _header(file: InputFile) -> list[str]:
    return _layout(file)[0]


def eventalign_tables(files: Sequence[InputFile]) -> list[tuple[InputFile, InputFile | None]]:
    """Each table with its summary, or nothing if the files are raw signal."""
    texts = [file for file in files if file.format == "text"]
    tables = _pair_tables(texts) if texts else []
    if tables and len(texts) < len(files):
        raise InputError(
            f"{tables[0][0].name} is an eventalign table, given beside raw signal of the same sample; "
            "keep one or the other, as their levels differ."
        )
    return tables


def _pair_tables(files: Sequence[InputFile]) -> list[tuple[InputFile, InputFile | None]]:
    """Each table, with its summary if it needs one. Several tables take their summaries in order."""
    summaries = [file for file in files if _header(file)[:2] == list(SUMMARY_COLUMNS[:2])]
    tables = [file for file in files if file not in summaries]
    for table in tables:
        header = _header(table)
        if not set(_NEEDED) <= set(header):
            raise InputError(
                f"{table.name} is neither raw signal nor an eventalign table; give POD5, FAST5 or BLOW5 "
                "files, or the output of 'nanopolish eventalign' with its header."
            )
    if not tables:
        raise InputError(
            f"{summaries[0].name} is only the summary of an eventalign table; give the table too."
        )
    numbered = [table for table in tables if "read_name" not in _header(table)]
    if numbered and len(numbered) != len(summaries):
        raise InputError(
            f"{numbered[0].name} numbers its reads; give each such table's --summary file as signal too, in "
            "the same order, or write the table with --print-read-names."
        )
    summary_of = dict(zip(numbered, summaries, strict=False))
    return [(table, summary_of.get(table)) for table in tables]


def read_batches(file: InputFile) -> Iterator["pa.RecordBatch"]:
    """The columns that epipore uses, of a table or a summary of any size."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    header, separator, top_lines = _layout(file)
    types = {name: _TYPES[name] for name in header if name in _TYPES}
    try:
        with pa.input_stream(str(file.path), compression="gzip" if is_gzipped(file.path) else None) as stream:
            yield from arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(
                    block_size=_BLOCK_BYTES, use_threads=False, column_names=header, skip_rows=top_lines
                ),
                arrow_csv.ParseOptions(delimiter=separator),
                arrow_csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
            )
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{file.name} is truncated or has been edited ({str(error)[:120]!r}); give it as it was written."
        ) from error
    except OSError as error:
        raise damaged(file.name) from error
