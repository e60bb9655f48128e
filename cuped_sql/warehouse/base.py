"""What the rest of the package needs from an engine."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Literal, TypeVar

from cuped_sql.errors import SpecError, WarehouseError, without_passwords
from cuped_sql.warehouse.render import Dialect

log = logging.getLogger("cuped_sql")

Kind = Literal[
    "integer", "number", "boolean", "text", "date", "timestamp", "timestamptz", "array", "other", "unknown"
]
"""An array is one of numbers."""
T = TypeVar("T")
NO_PRIVILEGE = "42501"  # the one SQLSTATE of class 42 that is no fault of the statement


class Warehouse(ABC):
    """One open connection. Whatever a driver raises leaves here as a WarehouseError."""

    dialect: Dialect
    timeout: float | None = None
    """The seconds after which a statement is cancelled."""

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        """Run a statement as it is written, with no parameters, and fetch what it gives."""
        return self._run(self._rows, sql)

    def columns(self, sql: str) -> list[tuple[str, Kind]]:
        """The names and kinds that a select gives. A failure leaves the transaction usable."""
        return self._run(self._columns, sql)

    def reading(self) -> AbstractContextManager[None]:
        """Give the queries inside one snapshot where the engine can, and leave no trace afterwards."""
        return nullcontext()

    def staging(self) -> AbstractContextManager[None]:
        """As `reading`, but temporary tables may be made inside. A pooler cannot part them from it."""
        return self.reading()

    @abstractmethod
    def writing(self, lock: str) -> AbstractContextManager[None]:
        """One transaction, committed at the end and rolled back on any error.

        Where the engine has locks, writers that give the same `lock` take turns, and each reads one
        snapshot that holds the work of those before it.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement, if there is one. Any thread may call this."""

    def frame(self, frame: object) -> AbstractContextManager[str]:
        """Make a data frame readable in place, and give its name."""
        raise SpecError(f"source: {self.dialect.name} cannot read a data frame. Leave out the connection.")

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
        if in_transaction:
            reason = "a job commits what it writes, and this connection is in a transaction of yours"
            raise SpecError(f"connection: {reason}. Commit or roll back first.")
        try:
            yield
            self._run(lambda _: connection.commit(), "commit")
        except BaseException:
            with suppress(Exception):  # a failed commit or a lost connection has already rolled back
                connection.rollback()
            raise

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        """Cancel the statement inside when its time is up, or when Ctrl-C ends the wait for it."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            with suppress(Exception):
                self.cancel()

        timer = threading.Timer(self.timeout, expire) if self.timeout else None
        try:
            if timer:
                timer.start()
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                expire()
            elif expired.is_set():
                message = f"A statement was cancelled after {self.timeout:g} s. Raise the timeout"
                raise WarehouseError(f"{message}, or look for what slows or blocks it.") from None
            raise
        finally:
            if timer and timer.is_alive():
                timer.cancel()
                timer.join()  # or a late cancel could hit the next statement

    def _run(self, action: Callable[[str], T], sql: str) -> T:
        start = time.perf_counter()
        try:
            with self._cancellable():
                return action(sql)
        except Exception as error:
            if translated := self._translate(error):
                raise translated from None  # the driver's error may hold a password
            raise
        finally:
            # A statement worth a line of its own opens with a comment that names it.
            title = without_passwords(sql.partition("\n")[0].removeprefix("-- cuped-sql: "))
            level = logging.INFO if sql.startswith("--") else logging.DEBUG
            log.log(level, "%.3f s  %.100s", time.perf_counter() - start, title)
