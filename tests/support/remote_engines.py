"""Snowflake and Spark under test. Their libraries are in the second environment, and load on first use."""

import os
import re
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar

import pytest
import sqlalchemy

from tests.support import snowflake_rules
from tests.support.emulator import HOST, NO_PROBES, NO_TELEMETRY, emulated
from tests.support.engines import DuckDB, Engine, SqlAlchemyEngine
from tests.support.postgres import free_port


class Snowflake(SqlAlchemyEngine):
    """A plain name is stored in upper case, as it is when users create it without quotes."""

    name = "snowflake"
    spellings: ClassVar = {"timestamp": "timestamp_ntz", "timestamptz": "timestamp_tz"}
    emulator = None

    def __init__(self, url, **options):
        super().__init__(url, **options)
        self.quoted, self.booleans = set(), {}

    @classmethod
    @contextmanager
    def open(cls, url=None):
        with ExitStack() as stack:
            stack.enter_context(pytest.MonkeyPatch.context()).setenv(NO_PROBES, "true")
            emulator = None if url else stack.enter_context(emulated())
            url = sqlalchemy.make_url(url or "snowflake://?connection_name=emulator")
            engine = stack.enter_context(
                cls.in_scratch_schema(url, lambda schema: url.update_query_dict({"schema": schema}))
            )
            if emulator:
                engine.emulator = emulator
                with engine.connection.connect() as connection:
                    assert connection.connection.host == HOST
                assert NO_TELEMETRY.items() <= emulator.logins[-1]["SESSION_PARAMETERS"].items()
            yield engine

    def quote(self, name):
        return super().quote(name.upper() if re.fullmatch(r"[A-Za-z_][\w$]*", name, re.A) else name)

    def literal(self, value):
        return super().literal(value).replace("\\", "\\\\")

    def load(self, data, types=None):
        table = super().load(data, types)
        described = self.dicts(f"describe table {table}")
        self.booleans[table] = [self.quote(row["name"]) for row in described if row["type"] == "BOOLEAN"]
        return table

    def insert(self, table, columns, types):
        if self.emulator:  # straight into its DuckDB, as it takes seconds to parse a long statement
            from fakesnow.server import shared_fs

            with shared_fs.duck_conn.cursor() as cursor:
                cursor.execute(f"use tests.{sqlalchemy.make_url(self.url).query['schema']}")
                return DuckDB(cursor).insert(table, columns, types)
        rows = [", ".join(map(self.literal, row)) for row in zip(*columns.values(), strict=True)]
        casts = ", ".join(f"cast(column{i} as {kind})" for i, kind in enumerate(types, 1))
        for start in range(0, len(rows), 5000):
            values = "), (".join(rows[start : start + 5000])
            self.run(f"insert into {table} select {casts} from (values ({values}))")

    def run(self, sql):
        if sql.lstrip().startswith("create"):
            self.quoted.update(re.findall(r'"(?:[^"]|"")*"', sql))
        result = super().run(sql)
        if sql.startswith("create schema"):  # which that session now has as its current one
            self.connection.dispose()
        return result

    def sent(self, start=0):
        """The statements that cuped-sql rendered, from the emulator's request number `start` on."""
        return [
            each["sqlText"]
            for each in self.emulator.requests[start:]
            if each.get("describeOnly")
            or "QUERY_RESULT_FORMAT" in str(each.get("parameters"))
            or re.search(r"-- cuped-sql|cuped_firsts|cancel_all_queries|^show parameters", each["sqlText"])
        ]

    @contextmanager
    def watched(self):
        """The emulator is lenient, so each statement is also held against Snowflake's own rules."""
        start = len(self.emulator.requests) if self.emulator else None
        yield
        for sql in self.sent(start) if self.emulator else ():
            faults = self.faults(sql)
            assert not faults, f"Snowflake would refuse {faults} in: {sql[:200]}"

    def faults(self, sql):
        booleans = [name for table, names in self.booleans.items() if table in sql.lower() for name in names]
        return snowflake_rules.faults(sql, self.quoted, booleans) + snowflake_rules.parse_errors(sql)


class Spark(Engine):
    """Local mode, with every table in three files and a session far from UTC. `url` is its Connect server."""

    name = "spark"
    spellings: ClassVar = {"text": "string", "timestamp": "timestamp_ntz", "timestamptz": "timestamp_ltz"}
    settings: ClassVar = {
        "spark.master": "local[2]",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": HOST,
        # The first two start sooner. They also leave too little room for compiled code.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
        "-XX:ReservedCodeCacheSize=400m",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.files.minPartitionNum": "3",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.session.timeZone": "America/Los_Angeles",
    }

    def __init__(self, session, url, folder=None):
        self.connection, self.url, self.folder = session, url, folder

    @classmethod
    @contextmanager
    def open(cls, url=None):
        from pyspark.sql import SparkSession

        if url:
            engine = cls(SparkSession.builder.remote(url).create(), None)
            with engine.scratch_schema() as schema:
                engine.run(f"use {schema}")
                yield engine
            engine.connection.stop()
            return
        with tempfile.TemporaryDirectory(prefix="cuped-sql-spark-") as folder:
            port = free_port()
            os.environ["SPARK_LOCAL_IP"] = HOST
            own = {"spark.sql.warehouse.dir": folder, "spark.connect.grpc.binding.port": str(port)}
            with SparkSession.builder.config(map=cls.settings | own).getOrCreate() as session:
                session.sparkContext.setLogLevel("OFF")
                yield cls(session, f"sc://{HOST}:{port}", Path(folder))

    def execute(self, sql):
        frame = self.connection.sql(sql)
        return frame.columns, [tuple(row) for row in frame.collect()]

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value):
        if value is None:
            return "null"
        return "'" + re.sub(r"['\\$]", lambda mark: f"\\u{ord(mark[0]):04x}", str(value)) + "'"

    def insert(self, table, columns, types):
        """Locally the files are written directly, which is far quicker than a job."""
        if not self.folder:
            return super().insert(table, columns, types)
        import pyarrow as pa
        import pyarrow.parquet
        from pyspark.sql.pandas.types import to_arrow_schema

        schema = to_arrow_schema(self.connection.table(table).schema, timezone="UTC")
        arrays = [
            pa.array([None if value is None else str(value) for value in values], pa.string()).cast(
                field.type
            )
            for values, field in zip(columns.values(), schema, strict=True)
        ]
        rows = pa.table(arrays, schema)
        third = -(-len(rows) // 3)
        for start in range(0, len(rows), third):
            pyarrow.parquet.write_table(rows[start : start + third], self.folder / table / self.new_name())
        return self.connection.catalog.refreshTable(table)
