"""Postgres, through SQLAlchemy."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import sqlalchemy as sa

from cuped_sql.errors import RejectedError, TransientError, WarehouseError
from cuped_sql.warehouse.alchemy import Target, open_connection, scrub
from cuped_sql.warehouse.base import NO_PRIVILEGE, Kind, Warehouse, refuse_to_commit

OLDEST_VERSION = 14  # the first with hash_record_extended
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
READ_ONLY = "25006"
FLOAT_RANGE_ROUTINES = ("float_overflow_error", "float_underflow_error")  # integers share their SQLSTATE
# libpq gives a failure to connect no code, only text, and joins those of all the URL's hosts.
UNAVAILABLE_TEXT = re.compile(
    r"refused|time(out|d out)|reset by|closed the conn|unreachable|temporary failure|system is"
    r"|too many|connection slots|no more connections|can't create a connection|network error",
    re.I,
)
WRONG_LOGIN_TEXT = re.compile(r"authentication failed|no password supplied|pg_hba|does not exist", re.I)
# Redshift fails while the driver sets the connection up, before its version can be read.
REDSHIFT_TEXT = re.compile(r"""parameter "standard_conforming_strings"|not available in Python: 'UNICODE'""")


class Postgres(Warehouse):
    """Each statement runs in a transaction, and nothing outlasts that, so a pooler may then swap sessions.

    Settings and savepoints wait in `_pending`, and go in one round trip when a statement needs them.
    """

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__("postgres")
        self.connection = connection
        self._driver: Any = None  # set while a block is open
        self._depth = 0
        self._pending: list[str] = []
        self._savepoint: str | None = None  # one since which nothing has changed

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        with nullcontext() if self._depth else self.reading():
            self._send_pending()
            self._savepoint = None
            return super().rows(sql)

    def _describe(self, sql: str) -> list[tuple[str, Kind]]:
        with nullcontext() if self._depth else self.reading():
            if not self._savepoint:
                self._savepoint = "cuped_probe"
                self._pending.append(self.dialect.record["savepoint"].format(self._savepoint))
            self._send_pending()
            try:
                return super()._describe(sql)
            except WarehouseError:
                self._pending.append(self.dialect.record["undo"].format(self._savepoint))
                raise

    def reading(self) -> AbstractContextManager[None]:
        return self._looking("snapshot")

    def staging(self) -> AbstractContextManager[None]:
        return self._looking("writable_snapshot")

    @contextmanager
    def writing(self, lock: str) -> Iterator[None]:
        assert not self._depth
        with self._borrowed() as callers_transaction:
            refuse_to_commit(callers_transaction)
            with self._transaction() as ends:
                locking = [each.format(self.dialect.literal(lock)) for each in self.dialect.record["lock"]]
                self._pending += [*self._settings(), *locking, *self._settings()]  # it spans two transactions
                self._send_pending()
                yield
                self._send_pending()
                self._commit(ends)

    @contextmanager
    def _looking(self, snapshot: str) -> Iterator[None]:
        if self._depth:
            with self._undone():
                yield
            return
        with self._borrowed() as callers_transaction:
            if callers_transaction:
                try:
                    with self._undone():
                        self._pending += self._settings()
                        self._savepoint = None
                        yield
                except BaseException:
                    with suppress(WarehouseError):  # which would hide the cause
                        self._send_pending()
                    raise
                self._send_pending()
            else:
                with self._transaction():
                    self._pending += [self.dialect.record[snapshot], *self._settings()]
                    yield

    def _settings(self) -> list[str]:
        record = self.dialect.record
        limit = [record["timeout"].format(math.ceil(self.timeout * 1000))] if self.timeout else []
        return [record["no_jit"], *limit]

    @contextmanager
    def _borrowed(self) -> Iterator[bool]:
        """Set the driver for an outermost block. Gives whether the caller has a transaction open."""
        if self.connection.invalidated:
            raise TransientError("The connection to Postgres was lost.")
        driver: Any = self.connection.connection.dbapi_connection
        in_transaction = _is_in_transaction(driver) or (
            self.connection.in_transaction() and not driver.autocommit
        )
        # psycopg prepares a statement at its sixth use, on a session that a pooler then gives away.
        wanted = {"prepare_threshold": None} | ({} if in_transaction else {"autocommit": False})
        found = {key: getattr(driver, key) for key in wanted if getattr(driver, key, None) is not None}
        for key in found:
            setattr(driver, key, wanted[key])
        self._driver, self._depth = driver, 1
        try:
            yield in_transaction
        finally:
            self._driver, self._depth, self._pending, self._savepoint = None, 0, [], None
            for key, value in found.items():
                with suppress(Exception):  # the connection is lost
                    setattr(driver, key, value)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Rolled back unless the block commits it, through what this gives."""
        # In autocommit mode SQLAlchemy may hold an empty transaction of the caller's, which must stay.
        ends = self._driver if self.connection.in_transaction() else self.connection
        try:
            yield ends
        finally:
            with suppress(Exception):  # a lost connection has already rolled back
                ends.rollback()

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """A savepoint that is rolled back, so that a failure inside aborts no more."""
        record, outer, name = self.dialect.record, self._savepoint, f"cuped_{self._depth}"
        opening = record["savepoint"].format(name)
        self._pending.append(opening)
        self._savepoint = name
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if opening in self._pending:  # nothing was sent
                del self._pending[self._pending.index(opening) :]
            else:
                self._pending = [record["undo"].format(name), record["release"].format(name)]
            self._savepoint = outer

    def _send_pending(self) -> None:
        statements, self._pending = self._pending, []
        if statements:
            savepoint, self._savepoint = self._savepoint, None  # it may be among those that fail
            self._run(lambda sql: self._execute(sql).close(), "; ".join(statements))
            self._savepoint = savepoint

    def _cancel(self) -> None:
        """pg8000 has neither method. The server keeps the timeout there."""
        getattr(self._driver, "cancel_safe", self._driver.cancel)()

    def _execute(self, sql: str) -> sa.CursorResult[Any]:
        # Without no_parameters a driver reads the % of a user's text as a placeholder.
        return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        result = self._execute(sql)
        return [tuple(row) for row in result] if result.returns_rows else []

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        with self._execute(sql) as result:
            return [(each[0], KINDS.get(each[1], "other")) for each in result.cursor.description]

    def _translate(self, error: Exception) -> WarehouseError | None:
        if not isinstance(error, sa.exc.SQLAlchemyError):
            return None
        cause = getattr(error, "orig", None) or error
        state, routine, text = _diagnostics(cause)
        message = scrub(text, self.connection.engine.url)
        if routine in FLOAT_RANGE_ROUTINES:
            message += ". Rescale or round a column whose values are beyond 1e150 or within 1e-150 of 0."
        if state == READ_ONLY:
            message += ". To write, connect to the primary server, as a role that may."
        if state in TRANSIENT_STATES or getattr(error, "connection_invalidated", False):
            return TransientError(message)
        rejected = state.startswith(REJECTED_CLASSES) and state != NO_PRIVILEGE
        return (RejectedError if rejected else WarehouseError)(message)


def _diagnostics(error: BaseException) -> tuple[str, str | None, str]:
    """The SQLSTATE, the server's routine that failed, and the message."""
    if error.args and isinstance(fields := error.args[0], dict):  # pg8000 gives the protocol's own fields
        return fields.get("C", ""), fields.get("R"), fields.get("M", "")
    found = getattr(error, "diag", None)
    text = str(error).partition("\nLINE ")[0]
    return getattr(found, "sqlstate", None) or "", getattr(found, "source_function", None), text


def _is_unavailable(error: Exception) -> bool:
    """A wrong login is never tried again, since that can lock an account."""
    return bool(UNAVAILABLE_TEXT.search(str(error))) and not WRONG_LOGIN_TEXT.search(str(error))


def _unsupported(server: str) -> WarehouseError:
    return WarehouseError(
        f"connection: this server is {server}, which cuped-sql does not support. "
        f"Use Postgres {OLDEST_VERSION} or later, or export the units to a file and analyse that."
    )


def _is_in_transaction(driver: Any) -> bool:
    """As the server last said, which covers a BEGIN that the caller sent in autocommit mode."""
    if hasattr(driver, "info"):  # psycopg, where 0 is idle
        return bool(driver.info.transaction_status)
    return bool(getattr(driver, "_in_transaction", False))  # pg8000


def open_warehouse(target: Target, write: bool, stack: ExitStack) -> Postgres:
    if isinstance(target, sa.URL):
        if target.drivername in ("postgres", "postgresql"):
            target = target.set(drivername="postgresql+psycopg")
        if "psycopg" in target.drivername:  # it is libpq's option
            target = target.set(query={"connect_timeout": CONNECT_SECONDS, **target.query})
    try:
        connection = open_connection(target, stack, _is_unavailable)
    except AssertionError as error:  # SQLAlchemy's, which quotes a version that is not Postgres's
        raise _unsupported(str(error).partition("from string ")[2] or "not Postgres") from None
    except WarehouseError as error:
        if REDSHIFT_TEXT.search(str(error)):
            raise _unsupported("Redshift") from None
        raise
    version = connection.dialect.server_version_info or (OLDEST_VERSION,)  # read as the Engine first connects
    if version < (OLDEST_VERSION,):
        raise _unsupported("Redshift" if version == (8, 0, 2) else f"Postgres {'.'.join(map(str, version))}")
    return Postgres(connection)
