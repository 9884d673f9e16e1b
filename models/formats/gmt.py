"""Gene sets in GMT: a line per set, with its name, a description and its genes, between tabs."""

import csv
import io
import zlib

from models.errors import InputError
from models.formats.detect import InputFile, damaged, open_decompressed

MAX_BYTES = 256 << 20


def read_gene_sets(file: InputFile) -> dict[str, set[str]]:
    try:
        with open_decompressed(file.path) as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{file.name} holds more than 256 MiB of gene sets; split it.")
        rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=None), delimiter="\t"))
    except (EOFError, OSError, zlib.error, UnicodeDecodeError, csv.Error) as error:
        raise damaged(file.name) from error
    sets: dict[str, set[str]] = {}
    for number, row in enumerate(rows, 1):
        name, *cells = [cell.strip() for cell in row] or [""]
        if not any(cells) and (not name or not sets or name.startswith("#")):  # empty, or a title
            continue
        if len(cells) < 2 or name in sets:
            problem = "repeats a set's name" if name in sets else "is not a name, a description and genes"
            raise InputError(f"{file.name}, line {number} {problem}; give a GMT file, with tabs.")
        sets[name] = set(cells[1:]) - {""}
    if not sets:
        raise InputError(f"{file.name} holds no gene set; give a GMT file, with tabs.")
    return sets
