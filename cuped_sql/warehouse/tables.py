"""The tables that a job keeps. A table that someone else made is never altered or dropped."""

from collections.abc import Mapping

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, listing
from cuped_sql.sources.relation import find_table, name_parts, table_sql
from cuped_sql.warehouse import Kind, Warehouse

KINDS: dict[str, tuple[Kind, ...]] = {
    "text": ("text",),
    "bigint": ("integer", "number"),
    "double": ("number",),
    "date": ("date",),
    "timestamp": ("timestamp",),
}
"""The portable types, each with the kinds that an engine may report for it."""


def lock_name(table: str, *within: str) -> str:
    """A lock for a table, or a part of it, that is the same however the table's name is qualified."""
    return "/".join(["cuped-sql", name_parts(table, ())[-1][0].lower(), *within])


def our_table(warehouse: Warehouse, name: str, columns: Mapping[str, str], place: Place) -> str | None:
    """The SQL name of the table with exactly these columns, or None if nothing has that name."""
    name_parts(name, place)
    with warehouse.reading():
        try:
            sql, found = find_table(warehouse, name, place)
        except SpecError:
            return None
        if fault := _fault(warehouse, sql, {key.lower(): kind for key, kind in found.items()}, columns):
            remedy = "It was left as it is. Name a table that does not exist yet."
            raise SpecError(
                Problem(place, f'"{name}" is not a table that cuped-sql made for this: {fault}. {remedy}')
            )
    return sql


def ensure_table(warehouse: Warehouse, name: str, columns: Mapping[str, str], place: Place) -> str:
    """Like `our_table`, but creates it if it is absent. Call it outside any transaction: DDL may commit.

    `columns` gives lower-case names, each with a key of KINDS. In SQL, write them with `quote_typed`.
    """
    if sql := our_table(warehouse, name, columns, place):
        return sql
    dialect = warehouse.dialect
    try:
        with warehouse.writing(lock_name(name)):
            warehouse.rows(dialect.create_table(table_sql(dialect, name, place), columns))
    except RejectedError as error:
        raise SpecError(Problem(place, f'cannot create "{name}". Does its schema exist? {error}')) from None
    if sql := our_table(warehouse, name, columns, place):
        return sql
    raise SpecError(Problem(place, f'"{name}" is taken by something that cannot be read. Use another name.'))


def _fault(
    warehouse: Warehouse, sql: str, found: Mapping[str, Kind], columns: Mapping[str, str]
) -> str | None:
    if absent := [name for name in columns if name not in found]:
        return f"it lacks {listing(absent, 3)}"
    if extra := [name for name in found if name not in columns]:
        return f"it also has {listing(extra, 3)}"
    if changed := [name for name, kind in columns.items() if found[name] not in KINDS[kind]]:
        return f"the type of {listing(changed, 3)} differs"
    try:
        warehouse.columns(warehouse.dialect.table_probe(sql))
    except RejectedError:
        return "it is a view"
    return None
