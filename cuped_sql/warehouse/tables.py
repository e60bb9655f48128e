"""The tables that a job keeps. A table that someone else made is never altered or dropped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cuped_sql.errors import Place, RejectedError, SpecError, TransientError, WarehouseError, listing
from cuped_sql.warehouse.base import Kind, Warehouse
from cuped_sql.warehouse.names import find_table, name_parts, table_sql

KINDS: dict[str, tuple[Kind, ...]] = {
    "text": ("text",),
    "bigint": ("integer", "number"),
    "double": ("number",),
    "boolean": ("boolean",),
    "date": ("date",),
    "timestamp": ("timestamp",),
}
"""The portable types, each with the kinds that an engine may report for it."""


@dataclass(frozen=True)
class Layout:
    """Columns have lower-case names, each with a key of KINDS. In SQL, write them with `quote_typed`."""

    place: Place
    """Where a spec names such a table."""
    first_columns: Mapping[str, str]
    """Those that every release's table has."""
    added_columns: Mapping[str, str] = field(default_factory=dict)
    """Those that an older table gains before it is written to. Its rows then hold NULL there."""

    @property
    def columns(self) -> dict[str, str]:
        return {**self.first_columns, **self.added_columns}


class Found(NamedTuple):
    sql: str
    lacks: dict[str, str]


def lock_name(table: str, *within: str) -> str:
    """A lock for a table, or a part of it, that is the same however the table's name is qualified."""
    return "/".join(["cuped-sql", name_parts(table, ())[-1][0].lower(), *within])


def our_table(warehouse: Warehouse, name: str, layout: Layout) -> Found | None:
    """None if nothing has that name. Call it inside `warehouse.reading()`."""
    if sql := warehouse.checked_tables.get((name, layout.place)):
        return Found(sql, {})
    if not (found := _look_up(warehouse, name, layout.place)):
        return None
    sql, columns, is_table = found
    kinds = {column.lower(): kind for column, kind in columns.items()}
    if fault := _fault(kinds, layout) or (not is_table and "it is a view"):
        remedy = "It was left as it is. Name a new table or, if a later release wrote this one, upgrade."
        message = f'"{name}" is not a table that cuped-sql made for this: {fault}. {remedy}'
        raise SpecError(message, at=layout.place)
    lacks = {column: kind for column, kind in layout.columns.items() if column not in kinds}
    if not lacks:
        warehouse.checked_tables[name, layout.place] = sql
    return Found(sql, lacks)


def _look_up(warehouse: Warehouse, name: str, place: Place) -> tuple[str, dict[str, Kind], bool] | None:
    """The SQL name, the columns, and whether it is a table. One statement, if it is one and is so spelt."""
    typed = table_sql(warehouse.dialect, name, place)
    if columns := _table_columns(warehouse, typed):
        return typed, columns, True
    if warehouse.dialect.record["folds_to_upper"]:  # every spelling is then the one that we created
        return None
    try:
        sql, columns = find_table(warehouse, name, place)
    except SpecError:
        return None
    return sql, columns, bool(_table_columns(warehouse, sql))


def _table_columns(warehouse: Warehouse, sql: str) -> dict[str, Kind]:
    try:
        return dict(warehouse.columns(warehouse.dialect.table_probe(sql))[1:])
    except RejectedError:
        return {}


def ensure_table(warehouse: Warehouse, name: str, layout: Layout) -> str:
    """Its SQL name, once it exists and has every column. Call it outside any transaction: DDL may commit."""
    if sql := warehouse.checked_tables.get((name, layout.place)):
        return sql
    dialect = warehouse.dialect
    with warehouse.reading():
        found = our_table(warehouse, name, layout)
    if not found:
        try:
            with warehouse.writing(lock_name(name)):
                warehouse.rows(dialect.create_table(table_sql(dialect, name, layout.place), layout.columns))
        except RejectedError as error:
            message = f'cannot create "{name}". Does its schema exist? {error}'
            raise SpecError(message, at=layout.place) from None
        with warehouse.reading():
            found = our_table(warehouse, name, layout)
        if not found:
            message = f'"{name}" is taken by something that cannot be read. Use another name.'
            raise SpecError(message, at=layout.place)
    if found.lacks:
        _add_columns(warehouse, name, found)
    return found.sql


def _add_columns(warehouse: Warehouse, name: str, table: Found) -> None:
    """All or none: in one transaction, and in one statement where DDL commits by itself."""
    statements = warehouse.dialect.add_columns_statements(table.sql, table.lacks)
    try:
        with warehouse.writing(lock_name(name)):
            for statement in statements:
                warehouse.rows(statement)
    except TransientError:
        raise
    except WarehouseError as error:
        raise WarehouseError(
            f'"{name}" needs more columns for this release, and was left as it is: {error}\n'
            f"Run once as its owner, or have the owner run: {'; '.join(statements)}"
        ) from None


def _fault(found: Mapping[str, Kind], layout: Layout) -> str | None:
    if absent := [name for name in layout.first_columns if name not in found]:
        return f"it lacks {listing(absent, 3)}"
    columns = layout.columns
    if extra := [name for name in found if name not in columns]:
        return f"it also has {listing(extra, 3)}"
    if changed := [name for name, kind in found.items() if kind not in KINDS[columns[name]]]:
        return f"the type of {listing(changed, 3)} differs"
    return None
