"""Result tables: pages from the database, and whole downloads from the Parquet record."""

import io
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from pydantic_core import to_json

from app.api.analyses import find_output
from app.api.common import Caller, CurrentService, Database, Name
from app.api.files import file_response
from app.errors import Refusal
from app.store.accounts import find_resource
from app.store.result_tables import result_tables
from app.store.rows import RowQuery
from app.store.schema import Analysis
from models.catalog import load_kind
from models.formats.delimited import encode_delimited
from models.parts import arrow_schema, read_batches

router = APIRouter(prefix="/analyses/{id}/tables", tags=["tables"])

MAX_PAGE_ROWS = 10_000
_DEFAULT_PAGE_ROWS = 1000
_OPTIONS = ("format", "limit", "cursor", "region", "sort")
_MEDIA_TYPES = {"tsv": "text/tab-separated-values", "csv": "text/csv", "parquet": "application/octet-stream"}


class RowPage(BaseModel):
    rows: list[dict[str, Any]]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


@router.get(
    "/{table}",
    response_model=RowPage,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
def read_table(
    id: Name,
    table: Name,
    request: Request,
    service: CurrentService,
    session: Database,
    caller: Caller,
    format: Literal["json", "tsv", "csv", "parquet"] = "json",
    limit: Annotated[
        int | None, Query(ge=1, le=MAX_PAGE_ROWS, description="Rows per page. Default: 1000.")
    ] = None,
    cursor: Name | None = None,
    region: Annotated[
        Name | None, Query(description="CHROM, CHROM:POSITION or CHROM:FIRST-LAST, 1-based.")
    ] = None,
    sort: Annotated[
        Name | None, Query(description="For pages: a column, or -column for falling order.")
    ] = None,
) -> Response:
    """Any other parameter filters by a column: `called=true`, `level.ge=0.1` (also `gt`, `le`, `lt`, `ne`).

    JSON comes in pages. The other formats stream every row that matches.
    """
    analysis = find_resource(session, caller, Analysis, id)
    file = find_output(analysis, table, is_table=True)
    session.close()
    assert analysis.result_id is not None
    declared = load_kind(analysis.kind).table(table)
    filters = [(key, value) for key, value in request.query_params.multi_items() if key not in _OPTIONS]
    query = RowQuery.parse(result_tables(analysis.kind)[table], analysis.result_id, region, filters)
    if format == "json":
        query = query.sorted_by(sort) if sort else query
        rows, following = query.page(service.engine, limit or _DEFAULT_PAGE_ROWS, cursor)
        page = {"rows": [query.named(row) for row in rows], "next": following}
        return Response(to_json(page), media_type="application/json")

    if cursor or sort:
        raise Refusal(
            f"format={format} returns every row in the table's order; leave out `cursor` and `sort`."
        )
    schema = arrow_schema(declared)
    if filters or region:
        batches = _as_batches(query.pages(service.engine, MAX_PAGE_ROWS), schema)
    elif format == "parquet":
        return file_response(service, file)
    else:
        batches = read_batches(service.folder.path(file))
    body = (
        _encode_parquet(schema, batches)
        if format == "parquet"
        else encode_delimited(schema.names, batches, format)
    )
    headers = {"Content-Disposition": f'attachment; filename="{table}.{format}"'}
    return StreamingResponse(body, media_type=_MEDIA_TYPES[format], headers=headers)


def _as_batches(pages: Iterable[list[Any]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch(list(zip(*rows, strict=True)), schema=schema) for rows in pages if rows)


def _encode_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    written = io.BytesIO()  # pyarrow counts the offsets itself, so the buffer can be emptied as it goes
    with pq.ParquetWriter(written, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield written.getvalue()
            written.seek(0)
            written.truncate()
    yield written.getvalue()
