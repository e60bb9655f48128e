"""Spark, through a SparkSession of either kind: classic or Spark Connect."""

import re
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from uuid import uuid4

import pyspark
from pyspark.errors import AnalysisException

from cuped_sql.errors import RejectedError, SpecError, TransientError, WarehouseError
from cuped_sql.warehouse.base import Kind, Warehouse

OLDEST_VERSION = 4
KINDS: dict[str, Kind] = {
    **dict.fromkeys(["byte", "short", "integer", "long"], "integer"),
    **dict.fromkeys(["float", "double", "decimal", "void"], "number"),
    **dict.fromkeys(["string", "varchar", "char"], "text"),
    "boolean": "boolean",
    "date": "date",
    "timestamp_ntz": "timestamp",
    "timestamp": "timestamptz",
}
# What follows a message: the statement, its plan, or a Java stack.
DETAIL = re.compile(r"; line \d+ pos \d+|;\n|\n+== (SQL|DataFrame)|\n+JVM stacktrace|\n\s+at |\nDriver stack")


class Spark(Warehouse):
    def __init__(self, session: Any) -> None:
        super().__init__("spark")
        self.session = session
        self._tag = f"cuped-sql-{uuid4().hex}"
        self._idle = threading.Event()
        self._idle.set()
        # A tag marks this thread's jobs, so that cancel spares the session's other work.
        if context := getattr(session, "sparkContext", None):  # a classic session's own tags bind to a thread
            self._add, self._remove = context.addJobTag, context.removeJobTag
            self._interrupt = context.cancelJobsWithTag
        else:
            self._add, self._remove, self._interrupt = session.addTag, session.removeTag, session.interruptTag

    def writing(self, lock: str) -> AbstractContextManager[None]:
        raise SpecError(
            "output needs rows to be replaced atomically, and Spark has no transactions; "
            "cuped-sql does not use Delta's or Iceberg's own replace. "
            "Remove it from the spec, and store what --format json or results.to_arrow() gives."
        )

    def _cancel(self) -> None:
        self._interrupt(self._tag)
        while not self._idle.wait(0.2):  # it may have been planning, with no job to stop yet
            self._interrupt(self._tag)

    def frame(self, frame: object) -> AbstractContextManager[str]:
        raise SpecError("source: Spark reads tables and queries. Name a frame with createOrReplaceTempView.")

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        self._add(self._tag)
        self._idle.clear()
        try:
            return [tuple(row) for row in self.session.sql(sql).collect()]
        finally:
            self._idle.set()
            self._remove(self._tag)

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        fields = self.session.sql(sql).schema
        return [(field.name, _kind(field.dataType)) for field in fields]

    def _translate(self, error: Exception) -> WarehouseError | None:
        if not type(error).__module__.startswith(("pyspark.", "py4j.", "grpc.")):
            return None
        message = DETAIL.split(str(error), maxsplit=1)[0].strip()
        if isinstance(error, AnalysisException):
            return RejectedError(message)
        unavailable = hasattr(error, "getGrpcStatusCode") and error.getGrpcStatusCode().name == "UNAVAILABLE"
        return (TransientError if unavailable else WarehouseError)(message)


def _kind(column_type: Any) -> Kind:
    if column_type.typeName() == "array":
        return "array" if _kind(column_type.elementType) in ("integer", "number") else "other"
    return KINDS.get(column_type.typeName(), "other")


def open_warehouse(target: Any, write: bool, stack: ExitStack) -> Spark:
    """A caller's session, or a new one for a URL. That may hold a token, so no message repeats it."""
    if int(pyspark.__version__.partition(".")[0]) < OLDEST_VERSION:
        raise WarehouseError(
            f"connection: this is PySpark {pyspark.__version__}, which cuped-sql does not support. "
            f"Use {OLDEST_VERSION}.0 or later."
        )
    if not isinstance(target, str):
        return Spark(target)
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

    try:
        session = SparkSession(connection=target)
    except ValueError:
        raise SpecError("The connection URL cannot be read. Write it as sc://host:15002.") from None
    stack.callback(session.stop)
    # By default the client waits ten minutes for a server that is not there.
    session.client.set_retry_policies([DefaultPolicy(max_retries=3)])
    return Spark(session)
