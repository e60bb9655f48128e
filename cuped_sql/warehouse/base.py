"""What the rest of the package needs from an engine."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Literal, TypeVar

from cuped_sql.errors import Place, SpecError, WarehouseError, without_passwords
from cuped_sql.warehouse.render import Dialect

log = logging.getLogger("cuped_sql")

Kind = Literal[
    "integer", "number", "boolean", "text", "date", "timestamp", "timestamptz", "array", "other", "unknown"
]
"""An array is one of numbers."""
T = TypeVar("T")
NO_PRIVILEGE = "42501"  # the one SQLSTATE of class 42 that is no fault of the statement


def refuse_to_commit(in_transaction: bool) -> None:
    if in_transaction:
        reason = "a job commits what it writes, and this connection is in a transaction of yours"
        raise SpecError(f"connection: {reason}. Commit or roll back first.")


class Warehouse(ABC):
    """One open connection. Whatever a driver raises leaves here as a WarehouseError."""

    def __init__(self, dialect: str) -> None:
        self.dialect = Dialect(dialect)
        self.timeout: float | None = None
        """The seconds after which a statement is cancelled."""
        self.checked_tables: dict[tuple[str, Place], str] = {}
        """The SQL names of the job's tables that were found whole, so that each is looked at once."""
        self._described: dict[str, list[tuple[str, Kind]]] = {}
        self._remembers = False
        self._is_running = self._has_failed = False
        self._cancelling = threading.Lock()

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        """Run a statement as it is written, with no parameters, and fetch what it gives."""
        return self._run(self._rows, sql)

    def columns(self, sql: str) -> list[tuple[str, Kind]]:
        """The names and kinds that a select gives. A failure leaves the transaction usable."""
        if not self._remembers:
            return self._describe(sql)
        if sql not in self._described:
            self._described[sql] = self._describe(sql)
        return self._described[sql]

    @contextmanager
    def remembering_columns(self) -> Iterator[None]:
        """For the columns of a source's tables, which many specs of a run ask for and none changes."""
        self._remembers = True
        try:
            yield
        finally:
            self._remembers = False

    def reading(self) -> AbstractContextManager[None]:
        """Give the queries inside one snapshot where the engine can, and leave no trace afterwards.

        It may be nested in itself, in `staging` and in `writing`.
        """
        return nullcontext()

    def staging(self) -> AbstractContextManager[None]:
        """As `reading`, but temporary tables may be made. Drop them if the dialect has `drop_stage`."""
        return self.reading()

    @abstractmethod
    def writing(self, lock: str) -> AbstractContextManager[None]:
        """One transaction, committed at the end and rolled back on any error. It is never nested.

        Where the engine has locks, writers that give the same `lock` take turns, and each reads one
        snapshot that holds the work of those before it.
        """

    def cancel(self) -> None:
        """Stop the running statement, if there is one. Any thread may call this, and it never raises."""
        with self._cancelling, suppress(Exception):
            if self._is_running:  # or the connection may be back in its pool, and someone else's
                self._cancel()

    def frame(self, frame: object) -> AbstractContextManager[str]:
        """Make a data frame readable in place, and give its name."""
        raise SpecError(f"source: {self.dialect.name} cannot read a data frame. Leave out the connection.")

    def _describe(self, sql: str) -> list[tuple[str, Kind]]:
        return self._run(self._columns, sql)

    @abstractmethod
    def _cancel(self) -> None: ...

    @abstractmethod
    def _rows(self, sql: str) -> Sequence[Sequence[Any]]: ...

    @abstractmethod
    def _columns(self, sql: str) -> list[tuple[str, Kind]]: ...

    @abstractmethod
    def _translate(self, error: Exception) -> WarehouseError | None:
        """Our error for a driver's, or None for an exception that is not the driver's."""

    @contextmanager
    def _committing(self, connection: Any, *, in_transaction: bool) -> Iterator[None]:
        """Commit the transaction that the block begins, or roll it back on any error."""
        refuse_to_commit(in_transaction)
        try:
            yield
            self._commit(connection)
        except BaseException:
            with suppress(Exception):  # a failed commit or a lost connection has already rolled back
                connection.rollback()
            raise

    def _commit(self, connection: Any) -> None:
        """A commit silently rolls back a transaction that an error aborted. Any other statement says so."""
        if self._has_failed:
            self._has_failed = False
            self.rows(self.dialect.record["ping"])
        self._run(lambda _: connection.commit(), "commit")

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        """Cancel the statement inside when its time is up, or when Ctrl-C ends the wait for it."""
        deadline = time.monotonic() + (self.timeout or math.inf)
        timer = threading.Timer(self.timeout, self.cancel) if self.timeout else None
        try:
            self._is_running = True
            if timer:
                timer.start()
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                self.cancel()
            elif time.monotonic() >= deadline:  # whether the timer or the server stopped it
                message = f"A statement was cancelled after {self.timeout:g} s. Raise the timeout"
                raise WarehouseError(f"{message}, or look for what slows or blocks it.") from None
            raise
        finally:
            with self._cancelling:  # or a late cancel could hit the next statement
                self._is_running = False
            if timer and timer.is_alive():
                timer.cancel()
                timer.join()

    def _run(self, action: Callable[[str], T], sql: str) -> T:
        start = time.perf_counter()
        try:
            with self._cancellable():
                return action(sql)
        except Exception as error:
            self._has_failed = True
            if translated := self._translate(error):
                raise translated from None  # the driver's error may hold a password
            raise
        finally:
            # A statement worth a line of its own opens with a comment that names it.
            title = without_passwords(sql.partition("\n")[0].removeprefix("-- cuped-sql: "))
            level = logging.INFO if sql.startswith("--") else logging.DEBUG
            log.log(level, "%.3f s  %.100s", time.perf_counter() - start, title)
