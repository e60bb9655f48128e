"""Postgres, through SQLAlchemy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa

from cuped_sql.errors import RejectedError, TransientError, WarehouseError
from cuped_sql.warehouse.alchemy import Target, open_connection, scrub
from cuped_sql.warehouse.base import NO_PRIVILEGE, Kind, Warehouse
from cuped_sql.warehouse.render import Dialect

CONNECT_SECONDS = "15"
# Type OIDs, which are fixed: https://github.com/postgres/postgres/blob/master/src/include/catalog/pg_type.dat
KINDS: dict[object, Kind] = {
    **dict.fromkeys([20, 21, 23], "integer"),
    **dict.fromkeys([700, 701, 1700], "number"),
    **dict.fromkeys([18, 19, 25, 1042, 1043], "text"),
    **dict.fromkeys([1005, 1007, 1016, 1021, 1022, 1231], "array"),
    16: "boolean",
    1082: "date",
    1114: "timestamp",
    1184: "timestamptz",
}

# A lost connection, a conflict, a deadlock, a lock not granted, a shutdown or a start-up:
# https://www.postgresql.org/docs/current/errcodes-appendix.html
TRANSIENT_STATES = ("08000", "08003", "08006", "40001", "40P01", "55P03", "57P01", "57P02", "57P03")
REJECTED_CLASSES = ("42", "3F")  # bad syntax or an unknown name; an unknown schema
FLOAT_RANGE_ROUTINES = ("float_overflow_error", "float_underflow_error")  # integers share their SQLSTATE
# libpq gives a failure to connect no code, only text. A wrong login or host name matches none of these.
UNAVAILABLE_TEXT = re.compile(
    r"refused|time(out|d out)|reset by|closed the conn|unreachable|temporary failure|too many|system is", re.I
)


class Postgres(Warehouse):
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.dialect = Dialect("postgres")
        self._driver: Any = connection.connection.dbapi_connection
        self._callers_transaction = connection.in_transaction()
        self._autocommits = getattr(self._driver, "autocommit", False)

    def reading(self) -> AbstractContextManager[None]:
        return self._looking("snapshot")

    def staging(self) -> AbstractContextManager[None]:
        return self._looking("writable_snapshot")

    @contextmanager
    def _looking(self, snapshot: str) -> Iterator[None]:
        settings = ["no_jit"] if self.connection.in_transaction() else [snapshot, "no_jit"]
        with self._undone():
            if not self._autocommits:  # the settings last only as long as a transaction or savepoint
                for name in settings:
                    self.rows(self.dialect.record[name])
            yield

    @contextmanager
    def writing(self, lock: str) -> Iterator[None]:
        with self._committing(self.connection, in_transaction=self._callers_transaction):
            if self._autocommits:
                self.rows(self.dialect.record["begin"])
            for statement in self.dialect.record["lock"]:
                self.rows(statement.format(self.dialect.literal(lock)))
            yield

    def cancel(self) -> None:
        getattr(self._driver, "cancel_safe", self._driver.cancel)()

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """A transaction that is rolled back, or within one a savepoint, so that a failure aborts no more."""
        nested = self.connection.in_transaction()
        if nested and self._autocommits:
            yield
            return
        begin = self.connection.begin_nested if nested else self.connection.begin
        transaction = self._run(lambda _: begin(), "savepoint" if nested else "begin")
        try:
            yield
        finally:
            if not (nested and self.connection.invalidated):
                self._run(lambda _: transaction.rollback(), "rollback")

    def _execute(self, sql: str) -> sa.CursorResult[Any]:
        # Without no_parameters a driver reads the % of a user's text as a placeholder.
        return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        result = self._execute(sql)
        return [tuple(row) for row in result] if result.returns_rows else []

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        with self._undone(), self._execute(sql) as result:
            return [(each[0], KINDS.get(each[1], "other")) for each in result.cursor.description]

    def _translate(self, error: Exception) -> WarehouseError | None:
        if not isinstance(error, sa.exc.SQLAlchemyError):
            return None
        cause = getattr(error, "orig", None) or error
        diagnostics = getattr(cause, "diag", None)
        state = getattr(diagnostics, "sqlstate", None) or ""
        message = scrub(str(cause).partition("\nLINE ")[0], self.connection.engine.url)
        if getattr(diagnostics, "source_function", None) in FLOAT_RANGE_ROUTINES:
            message += ". Rescale or round a column whose values are beyond 1e150 or within 1e-150 of 0."
        if state in TRANSIENT_STATES or getattr(error, "connection_invalidated", False):
            return TransientError(message)
        rejected = state.startswith(REJECTED_CLASSES) and state != NO_PRIVILEGE
        return (RejectedError if rejected else WarehouseError)(message)


def open_warehouse(target: Target, write: bool, stack: ExitStack) -> Postgres:
    if isinstance(target, sa.URL):
        if target.drivername in ("postgres", "postgresql"):
            target = target.set(drivername="postgresql+psycopg")
        target = target.set(query={"connect_timeout": CONNECT_SECONDS, **target.query})
    return Postgres(open_connection(target, stack, lambda error: bool(UNAVAILABLE_TEXT.search(str(error)))))
