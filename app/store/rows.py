"""Filtered pages of a result table. A page starts at a key, so that the last costs what the first does."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import AllowInfNan, Field, TypeAdapter, ValidationError
from sqlalchemy import Column, ColumnElement, Connection, Engine, Row, Table, literal, or_, select, tuple_

from app.errors import Refusal
from app.store.result_tables import has_positions

_COMPARISONS = {"ne": operator.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_VALUE_PARSERS: dict[type, TypeAdapter[Any]] = {
    str: TypeAdapter(Annotated[str, Field(pattern=r"^[^\x00]*$")]),
    int: TypeAdapter(Annotated[int, Field(gt=-(2**63), lt=2**63)]),
    float: TypeAdapter(Annotated[float, AllowInfNan(False)]),
    bool: TypeAdapter(bool),
}
_MAX_FILTERS = 500
_REGION = re.compile(r"(.+):(\d[\d,]{0,17})(?:-(\d[\d,]{0,17}))?", re.ASCII)


@dataclass(frozen=True)
class RowQuery:
    table: Table
    conditions: Sequence[ColumnElement[bool]]
    order: Sequence[Column[Any]]
    sort: Column[Any] | None = None
    is_descending: bool = False

    @classmethod
    def parse(
        cls, table: Table, result_id: int, region: str | None, filters: Sequence[tuple[str, str]]
    ) -> "RowQuery":
        """A filter is `column=value` or `column.OPERATOR=value`. Repeats of the first mean any of them."""
        if len(filters) > _MAX_FILTERS:
            raise Refusal(f"There are more than {_MAX_FILTERS} filters; download the table instead.")
        conditions = [table.c.result_id == result_id, *_filter_conditions(table, filters)]
        if region is None:
            return cls(table, conditions, [table.c.row_number])
        return cls(
            table, conditions + _region_conditions(table, region), [table.c.position, table.c.row_number]
        )

    def sorted_by(self, sort: str) -> "RowQuery":
        """`column` or `-column`, with empty cells last. No index helps, so each page reads every match."""
        column = _find_column(self.table, sort.removeprefix("-"))
        return replace(self, order=[self.table.c.row_number], sort=column, is_descending=sort.startswith("-"))

    def page(self, engine: Engine, limit: int, cursor: str | None) -> tuple[list[Sequence[Any]], str | None]:
        """The rows' declared columns, and the cursor of the next page."""
        columns = _declared_columns(self.table)
        query = select(*columns, *(key.label(None) for key in self.order)).where(*self.conditions)
        if self.sort is not None:
            query = query.order_by((self.sort.desc() if self.is_descending else self.sort.asc()).nulls_last())
        with engine.connect() as connection:
            if cursor is not None:
                query = query.where(self._follows(connection, cursor))
            rows: Sequence[Row[Any]] = connection.execute(query.order_by(*self.order).limit(limit + 1)).all()
        following = "_".join(map(str, rows[limit - 1][len(columns) :])) if len(rows) > limit else None
        return [row[: len(columns)] for row in rows[:limit]], following

    def _follows(self, connection: Connection, cursor: str) -> ColumnElement[bool]:
        if not re.fullmatch("_".join([r"-?[0-9]{1,18}"] * len(self.order)), cursor):
            raise Refusal("The cursor is not one of this query's; pass a page's `next` as it is.")
        keys = [
            literal(int(key), column.type) for key, column in zip(cursor.split("_"), self.order, strict=True)
        ]
        is_later = tuple_(*self.order) > tuple_(*keys)
        if self.sort is None:
            return is_later
        last = connection.scalar(
            select(self.sort).where(*self.conditions, self.table.c.row_number == keys[0])
        )
        if last is None:
            return self.sort.is_(None) & is_later
        value = literal(last, self.sort.type)
        is_beyond = self.sort < value if self.is_descending else self.sort > value
        return is_beyond | self.sort.is_(None) | ((self.sort == value) & is_later)

    def named(self, row: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._names, row, strict=True))

    @cached_property
    def _names(self) -> list[str]:
        return [str(column.name) for column in _declared_columns(self.table)]

    def pages(self, engine: Engine, limit: int) -> Iterator[list[Sequence[Any]]]:
        rows, cursor = self.page(engine, limit, None)
        yield rows
        while cursor:
            rows, cursor = self.page(engine, limit, cursor)
            yield rows


def _declared_columns(table: Table) -> list[Column[Any]]:
    return [column for column in table.columns if not column.primary_key]


def _find_column(table: Table, name: str) -> Column[Any]:
    columns = {column.name: column for column in _declared_columns(table)}
    if name not in columns:
        raise Refusal(f"'{name}' is no column of this table; use one of {', '.join(columns)}.")
    return columns[name]


def _filter_conditions(table: Table, filters: Iterable[tuple[str, str]]) -> Iterator[ColumnElement[bool]]:
    wanted: dict[str, list[Any]] = {}
    for key, text in filters:
        name, dot, comparison = key.partition(".")
        column = _find_column(table, name)
        if dot and comparison not in _COMPARISONS:
            raise Refusal(f"'{comparison}' is no comparison; use one of {', '.join(_COMPARISONS)}.")
        if not dot:
            wanted.setdefault(name, []).append(_parse_value(column, text) if text else None)
        elif comparison == "ne":
            yield column.is_distinct_from(_parse_value(column, text) if text else None)
        else:
            yield _COMPARISONS[comparison](column, literal(_parse_value(column, text), column.type))
    for name, values in wanted.items():
        yield or_(*(table.c[name] == value for value in values))


def _parse_value(column: Column[Any], text: str) -> Any:
    if column.name == "strand" and text == " ":  # how a query string's bare + arrives
        return "+"
    try:
        return _VALUE_PARSERS[column.type.python_type].validate_python(text)
    except ValidationError as error:
        raise Refusal(
            f"The filter on '{column.name}' cannot take '{text}': {error.errors()[0]['msg']}."
        ) from None


def _region_conditions(table: Table, region: str) -> list[ColumnElement[bool]]:
    if not has_positions(table):
        raise Refusal("This table has no chrom and position; leave out `region`.")
    match = _REGION.fullmatch(region)
    if match is None:
        if ":" in region:
            raise Refusal(f"'{region}' is no region; write CHROM, CHROM:POSITION or CHROM:FIRST-LAST.")
        return [table.c.chrom == region, table.c.position.is_not(None)]
    first, last = (int(bound.replace(",", "")) for bound in (match[2], match[3] or match[2]))
    if first > last:
        raise Refusal(f"The region '{region}' ends before it starts; swap its positions.")
    return [table.c.chrom == match[1], table.c.position.between(first, last)]
