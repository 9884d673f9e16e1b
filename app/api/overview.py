"""Views across all the analyses of a project: quality per sample, and one site or gene everywhere."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import Select, or_, select

from app.api.common import Caller, CurrentService, Database, Name
from app.errors import Refusal
from app.store.accounts import find_project
from app.store.result_tables import gene_columns, has_positions, result_tables
from app.store.rows import RowQuery
from app.store.schema import Analysis
from models.formats.delimited import encode_delimited
from models.quality import flat_summaries, multiqc_content

router = APIRouter(prefix="/projects/{project}", tags=["projects"])


def _results(project_id: str, *columns: Any) -> Select[*tuple[Any, ...]]:
    succeeded = select(*columns).where(Analysis.project_id == project_id, Analysis.result_id.is_not(None))
    return succeeded.order_by(Analysis.created_at, Analysis.id)


@router.get(
    "/quality",
    responses={200: {"content": {"text/tab-separated-values": {}}}},
    response_model=list[dict[str, Any]] | dict[str, Any],
)
def read_quality(
    project: Name,
    session: Database,
    caller: Caller,
    format: Literal["json", "tsv", "multiqc"] = "json",
    study: Name | None = None,
    sample: Name | None = None,
) -> Response:
    """A flat row per sample, from its latest analysis of each kind, with a verdict: pass, warn or fail."""
    results = _results(find_project(session, caller, project).id, Analysis.kind, Analysis.summary["quality"])
    if study:
        results = results.where(Analysis.study_id == study)
    rows = [
        row for row in flat_summaries(map(tuple, session.execute(results))) if sample in (None, row["sample"])
    ]
    if format == "json":
        return JSONResponse(rows)
    if format == "multiqc":
        return JSONResponse(
            multiqc_content(rows), headers={"Content-Disposition": "attachment; filename=epipore_mqc.json"}
        )
    columns = list(dict.fromkeys(["sample", "verdict", *(key for row in rows for key in row)]))
    cells = {
        column: [None if row.get(column) is None else str(row[column]) for row in rows] for column in columns
    }
    batch = pa.record_batch(cells, schema=pa.schema([(column, pa.string()) for column in columns]))
    return Response(
        b"".join(encode_delimited(columns, [batch], "tsv")), media_type="text/tab-separated-values"
    )


class Match(BaseModel):
    analysis: str
    kind: str
    table: str
    row: dict[str, Any]


class Matches(BaseModel):
    items: list[Match]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


@router.get("/search")
def search_results(
    project: Name,
    service: CurrentService,
    session: Database,
    caller: Caller,
    region: Annotated[Name | None, Query(description="CHROM:POSITION or CHROM:FIRST-LAST, 1-based.")] = None,
    gene: Annotated[Name | None, Query(description="A gene's id or name, or an isoform's id.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    cursor: Name | None = None,
) -> Matches:
    """The rows about a site or gene in every analysis, oldest first. Per-read tables are left out."""
    if (region is None) == (gene is None):
        raise Refusal("Give either a region or a gene.")
    columns = (Analysis.id, Analysis.kind, Analysis.result_id)
    results = session.execute(_results(find_project(session, caller, project).id, *columns)).all()
    session.close()
    queries = {
        f"{id}.{name}": (id, kind, name, query)
        for id, kind, result_id in results
        for name, query in _table_queries(kind, result_id, region, gene)
    }
    first, _, row_cursor = (cursor or "").rpartition(".")
    if cursor and first not in queries:
        raise Refusal("The cursor is not one of this search's, or its analysis was deleted; start again.")
    places, items = list(queries), list[Match]()
    for place in places[places.index(first) if cursor else 0 :]:
        if len(items) == limit:
            return Matches(items=items, next=f"{place}.")
        id, kind, name, query = queries[place]
        rows, following = query.page(service.engine, limit - len(items), row_cursor or None)
        items += [Match(analysis=id, kind=kind, table=name, row=query.named(row)) for row in rows]
        if following:
            return Matches(items=items, next=f"{place}.{following}")
        row_cursor = ""
    return Matches(items=items, next=None)


def _table_queries(
    kind: str, result_id: int, region: str | None, gene: str | None
) -> Iterator[tuple[str, RowQuery]]:
    for name, table in result_tables(kind).items():
        if region and has_positions(table) and "read_id" not in table.c:
            yield name, RowQuery.parse(table, result_id, region, [])
        elif gene and (columns := gene_columns(table)):
            is_gene = or_(*((column == gene) & (table.c.result_id == result_id) for column in columns))
            yield name, RowQuery(table, [is_gene], [table.c.row_number])
