"""The engines under test. Every test that takes the `engine` fixture runs on each one selected.

To add an engine, subclass `Engine` (or `SqlAlchemyEngine`) and list it in conftest's `ENGINES`.
"""

import math
import re
import secrets
from contextlib import contextmanager, nullcontext
from datetime import date, datetime
from decimal import Decimal
from typing import ClassVar

import duckdb
import sqlalchemy

from tests.support.postgres import PostgresServer


def columns_of(data):
    """A dict of lists of plain Python values, from a dict of sequences or a pandas frame.

    None is NULL. NaN stays NaN among numbers; among text or dates it is pandas' mark of a gap, so NULL.
    """
    return {name: _plain(data[name]) for name in data}


def _plain(column):
    values = column.tolist() if hasattr(column, "tolist") else column
    values = [value.item() if hasattr(value, "item") else value for value in values]
    values = [None if type(value).__name__ in ("NAType", "NaTType") else value for value in values]
    if any(isinstance(value, str | date) for value in values):
        return [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    return values


def type_of(values):
    """The portable name of the type that holds these values."""
    kinds = {type(value) for value in values if value is not None}
    for kind, name in (str, "text"), (float, "double"), (Decimal, "decimal(18,2)"), (bool, "boolean"):
        if kind in kinds:
            return name
    if any(issubclass(kind, datetime) for kind in kinds):
        return "timestamptz" if any(value and value.tzinfo for value in values) else "timestamp"
    return "date" if date in kinds else "bigint" if kinds else "double"


class Engine:
    """A place to put tables, and the `connection` that `cs.analyze` reaches them through.

    Portable type names: boolean, smallint, integer, bigint, real, double, decimal(p,s), text, date,
    timestamp and timestamptz. `spellings` maps those that the engine writes otherwise.
    """

    name: ClassVar[str]
    spellings: ClassVar[dict[str, str]] = {}
    connection = None
    url = None
    schemas = ()

    @classmethod
    def open(cls, url=None):
        """A context manager that gives the engine: the one at `url`, or else one started for the tests."""
        raise NotImplementedError

    def rows(self, sql):
        """Run and commit one statement; give its rows as tuples."""
        return self.run(sql)[1]

    def dicts(self, sql):
        names, rows = self.run(sql)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def run(self, sql):
        """Run and commit one statement; give its column names and its rows."""
        result = self.execute(sql)
        self.schemas = (*self.schemas, *re.findall(r"^create schema (t_\w+)$", sql))
        return result

    def execute(self, sql):
        raise NotImplementedError

    @contextmanager
    def scratch_schema(self):
        """The name of a new schema. It is dropped at the end, and so is any that a test makes meanwhile."""
        schema = self.new_name()
        self.run(f"create schema {schema}")
        try:
            yield schema
        finally:
            for made in self.schemas:
                self.run(f"drop schema if exists {made} cascade")

    def watched(self):
        """A context around each test, in which an engine may check what was sent to it."""
        return nullcontext()

    def new_name(self):
        """A table name that nothing uses yet, and that needs no quotes."""
        return f"t_{secrets.token_hex(6)}"

    def load(self, data, types=None):
        """Put `data` (see `columns_of`) in a new table and give its name. `types` is by column."""
        columns, table = columns_of(data), self.new_name()
        kinds = [(types or {}).get(name) or type_of(values) for name, values in columns.items()]
        spelt = {name: self.spellings.get(kind, kind) for name, kind in zip(columns, kinds, strict=True)}
        self.run(f"create table {table} ({', '.join(f'{self.quote(name)} {spelt[name]}' for name in spelt)})")
        if any(columns.values()):
            self.insert(table, columns, list(spelt.values()))
        self.update_statistics(table)
        return table

    def update_statistics(self, table):
        """Let the engine learn the table's size, if it does not do so at once."""

    def insert(self, table, columns, types):
        rows = [
            ", ".join(
                f"cast({self.literal(value)} as {kind})" for value, kind in zip(row, types, strict=True)
            )
            for row in zip(*columns.values(), strict=True)
        ]
        for start in range(0, len(rows), 1000):
            self.run(f"insert into {table} values ({'), ('.join(rows[start : start + 1000])})")

    def quote(self, name):
        return '"' + name.replace('"', '""') + '"'

    def literal(self, value):
        return "null" if value is None else "'" + str(value).replace("'", "''") + "'"


class DuckDB(Engine):
    name = "duckdb"

    def __init__(self, connection):
        self.connection = connection

    @classmethod
    @contextmanager
    def open(cls, url=None):
        with duckdb.connect() as connection:
            yield cls(connection)

    def execute(self, sql):
        cursor = self.connection.execute(sql)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()

    def insert(self, table, columns, types):
        import pyarrow

        # As text, since Arrow would refuse a list that mixes kinds, such as 1 and Decimal("2.5").
        texts = [[None if value is None else str(value) for value in values] for values in columns.values()]
        arrays = [pyarrow.array(values, pyarrow.string()) for values in texts]
        self.connection.from_arrow(pyarrow.table(arrays, [f"c{i}" for i in range(len(arrays))])).insert_into(
            table
        )


class SqlAlchemyEngine(Engine):
    def __init__(self, url, **options):
        self.url = url
        self.connection = sqlalchemy.create_engine(url, **options)

    @classmethod
    @contextmanager
    def in_scratch_schema(cls, url, url_of):
        """The engine in a new schema of the database at `url`. `url_of` gives the URL of a schema."""
        outer = cls(url, poolclass=sqlalchemy.NullPool)
        with outer.scratch_schema() as schema:
            engine = cls(url_of(schema).render_as_string(hide_password=False))
            try:
                yield engine
            finally:
                outer.schemas += engine.schemas
                engine.connection.dispose()

    def execute(self, sql):
        with self.connection.begin() as connection:
            result = connection.execution_options(no_parameters=True).exec_driver_sql(sql)
            return (list(result.keys()), [tuple(row) for row in result]) if result.returns_rows else ([], [])


class Postgres(SqlAlchemyEngine):
    name = "postgres"
    spellings: ClassVar = {"double": "double precision"}
    server = None

    @classmethod
    @contextmanager
    def open(cls, url=None):
        if url:
            url = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
            with cls.in_scratch_schema(
                url, lambda schema: url.update_query_dict({"options": f"-csearch_path={schema}"})
            ) as engine:
                yield engine
            return
        with PostgresServer() as server:
            engine = cls(server.url)
            engine.server = server
            yield engine
            engine.connection.dispose()

    def insert(self, table, columns, types):
        sql = f"copy {table} from stdin"
        with self.connection.begin() as connection, connection.connection.cursor().copy(sql) as copy:
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)

    def update_statistics(self, table):
        self.run(f"analyze {table}")
