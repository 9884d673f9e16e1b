"""The sites that a user names, in the parameter `site` or in a sheet."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import ValidationError

from models.errors import InputError
from models.psi.kind import TrainParameters
from models.psi.metadata import Place
from models.request import Request

if TYPE_CHECKING:
    from models.formats.tables import UserTable

MAX_SITES = 10_000

_PLACE = re.compile(r"\s*(\S{1,1000}):\s*([1-9][\d,]{0,12})(?::?\(?([-+])\)?)?\s*")
_CONSTRUCT = ("construct", "construct_contig", "construct_chrom")
_CONSTRUCT_POSITION = ("construct_position", "construct_pos")
_CHROM = ("chrom", "chromosome", "chr", "contig", "genome_chrom")
_POSITION = ("position", "pos", "genome_position")


@dataclass(frozen=True)
class WantedSite:
    name: str
    modified: Place
    unmodified: Place
    genome: Place | None = None


def parse_place(text: str) -> Place:
    found = _PLACE.fullmatch(text)
    if not found or int(found[2].replace(",", "")) >= 2**40:
        raise InputError(f"The site '{text[:80]}' is not CONTIG:POSITION; write it like chr1:35603333.")
    return Place.model_validate(
        {"chrom": found[1], "position": int(found[2].replace(",", "")), "strand": found[3]}
    )


def wanted_sites(request: Request[TrainParameters]) -> list[WantedSite]:
    sheet = request.optional_file("sites")
    if sheet and request.params.site:
        raise InputError("Both the parameter site and a sites sheet are given; keep one.")
    if sheet:
        from models.formats.tables import read_table  # polars is slow to import

        sites = _read_sheet(read_table(sheet))
    else:
        sites = [WantedSite(str(place), place, place) for place in map(parse_place, request.params.site)]
    for keys in ([site.name for site in sites], [str(site.modified) for site in sites]):
        seen: set[str] = set()
        for key in keys:
            if key in seen:
                raise InputError(f"The site {key} is given twice; keep one.")
            seen.add(key)
    return sites


def _read_sheet(table: "UserTable") -> list[WantedSite]:
    """A sheet without constructs places the standards on the genome itself."""
    if len(table) > MAX_SITES:
        raise InputError(f"{table.name} lists more than {MAX_SITES:,} sites; split it.")
    on_genome = not table.find(*_CONSTRUCT, *_CONSTRUCT_POSITION) and table.find(*_CHROM)
    columns = (_CHROM, _POSITION) if on_genome else (_CONSTRUCT, _CONSTRUCT_POSITION)
    constructs = table.text(*columns[0], complete=True).to_list()
    positions = table.integers(*columns[1], complete=True).to_list()
    names, chroms, twins = (
        table.text(*headers).to_list() if table.find(*headers) else [None] * len(table)
        for headers in (("site", "name"), _CHROM, ("unmodified_construct",))
    )
    genome_positions, twin_positions = (
        table.integers(*headers).to_list() if table.find(*headers) else [None] * len(table)
        for headers in (_POSITION, ("unmodified_position",))
    )
    sites = []
    for row, line in enumerate(table.row_numbers):
        try:
            modified = Place(chrom=constructs[row], position=positions[row])
            twin_position = positions[row] if twin_positions[row] is None else twin_positions[row]
            unmodified = Place(chrom=twins[row] or constructs[row], position=twin_position)
            is_placed = chroms[row] or genome_positions[row] is not None
            genome = Place(chrom=chroms[row], position=genome_positions[row]) if is_placed else None
        except ValidationError:
            raise InputError(
                f"{table.name}, row {line}: a place needs a contig and a position from 1 on; correct it."
            ) from None
        sites.append(WantedSite((names[row] or str(genome or modified))[:1000], modified, unmodified, genome))
    return sites
