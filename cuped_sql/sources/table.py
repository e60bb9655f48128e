"""A table, a view or a query as a source."""

from dataclasses import replace

from cuped_sql.errors import Place
from cuped_sql.sources.base import SAMPLE_ROWS, SMALL_ROWS, Relation, Source, described
from cuped_sql.spec.sources import QuerySource, TableSource
from cuped_sql.warehouse import Dialect, Warehouse
from cuped_sql.warehouse.names import find_table, name_parts, table_sql


class Query(Source[QuerySource]):
    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        return described(warehouse, dialect.query_source(self.spec.query), "the query", stored=False)


class Table(Source[TableSource]):
    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        table = table_relation(dialect, warehouse, self.spec.table, ("source",))
        if not (warehouse and (size_query := dialect.record["stored_rows"])):
            return table
        last_part = name_parts(table.sql, ("source",))[-1][0]
        [[rows]] = warehouse.rows(size_query.format(dialect.literal(table.sql), dialect.literal(last_part)))
        if rows is None:
            return table
        if rows <= SMALL_ROWS:
            return replace(table, sample=table.sql, rows=rows)
        percent = f"{100 * SAMPLE_ROWS / rows:.6f}"
        return replace(table, sample=dialect.record["sample"].format(table.sql, percent), rows=rows)


def table_relation(dialect: Dialect, warehouse: Warehouse | None, name: str, place: Place) -> Relation:
    if not warehouse:
        return Relation(table_sql(dialect, name, place), name, stored=True)
    sql, columns = find_table(warehouse, name, place)
    return Relation(sql, name, columns, stored=True)
