"""From a table's name in a spec to its name in SQL."""

import re

from cuped_sql.errors import Place, RejectedError, SpecError, suggestion
from cuped_sql.warehouse.base import Kind, Warehouse
from cuped_sql.warehouse.render import Dialect

NAME_PART = re.compile(r'\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`]+))\s*(?:\.|$)')


def name_parts(name: str, place: Place) -> list[tuple[str, bool]]:
    """The parts of a dotted name, and whether each was quoted."""
    matches = list(NAME_PART.finditer(name))
    if "".join(match[0] for match in matches) != name or name.rstrip().endswith("."):
        raise SpecError(f'"{name}" is not a name. Write schema.table, and "quote" an odd part.', at=place)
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
    except RejectedError:  # a Snowflake session need not have a current database, and may refuse a long list
        raise SpecError(f'cannot read "{name}". {cause}', at=place) from None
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
            raise SpecError(f'cannot read "{name}". Is its schema missing? {cause}', at=place) from None
    if not tables:
        raise SpecError(f'no table "{name}": the database is empty. Is its URL missing?', at=place)
    known = sorted({".".join(table[-len(wanted) :]) for table in tables})
    raise SpecError(f'no table or view "{name}". {suggestion(".".join(wanted), known)}', at=place)
