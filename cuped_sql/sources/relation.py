"""A spec's source, opened on a warehouse: what to select from, and which columns it has."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, suggestion
from cuped_sql.warehouse import Kind, Warehouse
from cuped_sql.warehouse.render import Dialect

SMALL_ROWS = 500_000
SAMPLE_ROWS = 50_000
NAME_PART = re.compile(r'\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`]+))\s*(?:\.|$)')


@dataclass(frozen=True)
class Relation:
    sql: str
    """What follows `from`."""
    label: str
    """Its name in messages."""
    columns: Mapping[str, Kind] | None = None
    """None where there is no connection to ask."""
    stored: bool = False
    """Whether reading it again is cheaper than keeping a copy."""
    sample: str | None = None
    """A part of it that is cheap to read. A view or a query has none: it might have to run whole."""
    rows: int | None = None
    """Roughly, where it is a stored table."""
    switched: str | None = None
    """SQL that is true for units whose variant is NULL because they were seen in two."""
    notes: Sequence[str] = field(default_factory=tuple)
    roles: Mapping[str, str] = field(default_factory=dict)
    """For units from raw tables: the SQL of their "unit" and "variant", whatever the spec calls them."""
    unique: bool = False
    """Whether each unit is known to have an id and one row."""
    sent: Sequence[str] = ()
    """The statements that built it."""
    labels: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)
    """For a text file, whose columns have no types: by a spec's name, its SQL as a label and as a number."""


def name_parts(name: str, place: Place) -> list[tuple[str, bool]]:
    """The parts of a dotted name, and whether each was quoted."""
    matches = list(NAME_PART.finditer(name))
    if "".join(match[0] for match in matches) != name or name.rstrip().endswith("."):
        raise SpecError(
            Problem(place, f'"{name}" is not a name. Write schema.table, and "quote" an odd part.')
        )
    return [
        (bare.strip(), False) if bare else (double.replace('""', '"') or tick.replace("``", "`"), True)
        for double, tick, bare in (match.groups("") for match in matches)
    ]


def table_sql(dialect: Dialect, name: str, place: Place = ("source",)) -> str:
    parts = name_parts(name, place)
    return ".".join((dialect.quote if quoted else dialect.quote_typed)(part) for part, quoted in parts)


def find_table(warehouse: Warehouse, name: str, place: Place = ("source",)) -> tuple[str, dict[str, Kind]]:
    """A table's SQL name and its columns. The name matches exactly, or else in any letter case."""
    dialect = warehouse.dialect
    sql = table_sql(dialect, name, place)
    try:
        return sql, dict(warehouse.columns(dialect.columns_query(sql)))
    except RejectedError as error:
        cause = error
    wanted = [part for part, _ in name_parts(name, place)][-2:]
    try:
        tables = [tuple(row[:2]) for row in warehouse.rows(dialect.record["tables"])]
    except RejectedError:  # a Snowflake session need not have a current database
        raise SpecError(Problem(place, f'cannot read "{name}". {cause}')) from None
    alike = {
        table[-len(wanted) :]
        for table in tables
        if [part.lower() for part in table[-len(wanted) :]] == [part.lower() for part in wanted]
    }
    if len(alike) == 1:
        try:
            catalog = [part for part, _ in name_parts(sql, place)][:-2]
            sql = ".".join(map(dialect.quote, [*catalog, *alike.pop()]))
            return sql, dict(warehouse.columns(dialect.columns_query(sql)))
        except RejectedError:
            raise SpecError(Problem(place, f'cannot read "{name}". Is its schema missing? {cause}')) from None
    if not tables:
        raise SpecError(Problem(place, f'no table "{name}": the database is empty. Is its URL missing?'))
    known = sorted({".".join(table[-len(wanted) :]) for table in tables})
    raise SpecError(Problem(place, f'no table or view "{name}". {suggestion(".".join(wanted), known)}'))


def _table(warehouse: Warehouse, name: str) -> Relation:
    dialect = warehouse.dialect
    sql, columns = find_table(warehouse, name)
    rows = None
    if ask := dialect.record["stored_rows"]:
        last = name_parts(sql, ("source",))[-1][0]
        [[rows]] = warehouse.rows(ask.format(dialect.literal(sql), dialect.literal(last)))
    if rows is None:
        return Relation(sql, name, columns, stored=True)
    if rows <= SMALL_ROWS:
        return Relation(sql, name, columns, stored=True, sample=sql, rows=rows)
    percent = f"{100 * SAMPLE_ROWS / rows:.6f}"
    sample = dialect.record["sample"].format(sql, percent)
    return Relation(sql, name, columns, stored=True, sample=sample, rows=rows)


def described(warehouse: Warehouse, sql: str, label: str, *, stored: bool) -> Relation:
    try:
        columns = dict(warehouse.columns(warehouse.dialect.columns_query(sql)))
    except RejectedError as error:
        raise SpecError(Problem(("source",), f"{label} does not run: {error}")) from None
    sample = warehouse.dialect.head_source(sql, SAMPLE_ROWS) if stored else None
    return Relation(sql, label, columns, stored, sample)


def open_source(warehouse: Warehouse, source: Mapping[str, Any]) -> Relation:
    """A table or query."""
    if "table" in source:
        return _table(warehouse, source["table"])
    return described(warehouse, warehouse.dialect.query_source(source["query"]), "the query", stored=False)


def unopened_source(dialect: Dialect, source: Mapping[str, Any]) -> Relation:
    """A table or query, with no connection to look at it."""
    if "table" in source:
        return Relation(table_sql(dialect, source["table"]), source["table"], stored=True)
    if "query" in source:
        return Relation(dialect.query_source(source["query"]), "the query")
    raise SpecError("source: a data frame has no name in SQL. Use a table, a file or a query.")
