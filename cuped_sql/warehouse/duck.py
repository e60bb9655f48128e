"""DuckDB, through its own driver."""

import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb

from cuped_sql.errors import RejectedError, SpecError, TransientError, WarehouseError
from cuped_sql.warehouse.base import OPEN_TRANSACTION, Kind, Warehouse
from cuped_sql.warehouse.render import Dialect

KINDS: dict[str, Kind] = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint"], "integer"),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger", "ubigint"], "integer"),
    **dict.fromkeys(["hugeint", "uhugeint", "bignum", "float", "double", "decimal", "null"], "number"),
    **dict.fromkeys(["varchar", "enum"], "text"),
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"], "timestamp"),
    "timestamp with time zone": "timestamptz",
    "boolean": "boolean",
    "date": "date",
}

# One process at a time can write to a DuckDB file, so a lock among its threads covers every writer.
_LOCKS: dict[str, threading.Lock] = {}


class Duck(Warehouse):
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self.dialect = Dialect("duckdb")

    def _in_transaction(self) -> bool:
        # A BEGIN inside the caller's transaction would abort it. Only there do two statements share an id.
        ask = self.dialect.record["transaction_id"]
        return self.rows(ask) == self.rows(ask)

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self._in_transaction():
            yield
            return
        self.connection.begin()
        try:
            yield
        finally:
            self.connection.rollback()

    @contextmanager
    def writing(self, lock: str) -> Iterator[None]:
        if self._in_transaction():
            raise SpecError(OPEN_TRANSACTION)
        with _LOCKS.setdefault(lock, threading.Lock()):
            self.connection.begin()
            try:
                yield
                self._run(lambda _: self.connection.commit(), "commit")
            except BaseException:
                with suppress(duckdb.Error):  # a failed commit has already rolled back
                    self.connection.rollback()
                raise

    def cancel(self) -> None:
        self.connection.interrupt()

    @contextmanager
    def frame(self, frame: object) -> Iterator[str]:
        name = f"cuped_frame_{uuid4().hex[:8]}"
        self._run(lambda _: self.connection.register(name, frame), name)
        try:
            yield name
        finally:
            with suppress(duckdb.TransactionException):  # the rollback that must follow drops it too
                self.connection.unregister(name)

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        def fetch() -> Sequence[Sequence[Any]]:
            return self.connection.execute(sql).fetchall()

        if not sql.startswith("--"):  # only the statements that may take long have a title
            return fetch()
        # The thread that runs a scan may not look for Ctrl-C until its end, so this one only waits.
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(fetch)
            try:
                return work.result()
            finally:
                while not work.done():
                    self.cancel()
                    wait([work], 0.05)

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        self.connection.extract_statements(sql)  # unlike sql(), it fails on bad syntax without aborting
        relation = self.connection.sql(sql)
        kinds = [KINDS.get(each.id, "other") for each in relation.types]
        return list(zip(relation.columns, kinds, strict=True))

    def _translate(self, error: Exception) -> WarehouseError | None:
        if type(error) is RuntimeError and str(error) == "Query interrupted":
            raise KeyboardInterrupt from None  # DuckDB raises this in its place
        if not isinstance(error, duckdb.Error):
            return None
        if isinstance(error, duckdb.TransactionException) and "conflict" in str(error).lower():
            return TransientError(str(error))
        rejected = isinstance(
            error, duckdb.CatalogException | duckdb.BinderException | duckdb.ParserException
        )
        return (RejectedError if rejected else WarehouseError)(str(error).partition("\n\nLINE ")[0])


@contextmanager
def open_duckdb(path: str, write: bool = False) -> Iterator[Duck]:
    """Open a database file that exists, or with no path a new database in memory."""
    in_memory = path in ("", ":memory:")
    if not in_memory and not Path(path).is_file():
        remedy = "Check the path" + ", or create the file first with duckdb.connect(path)" * write
        raise WarehouseError(f'There is no DuckDB file at "{Path(path).absolute()}". {remedy}.')
    try:
        connection = duckdb.connect() if in_memory else _open_file(path, write)
    except duckdb.Error as error:
        if holder := re.search(r"lock is held in (.*?\(PID \d+\))", str(error)):
            raise TransientError(
                f'"{path}" is locked by another process, {holder[1]}. DuckDB lets one process write to a '
                "file, or several read it. Close the file there, or wait for that process to end."
            ) from None
        raise WarehouseError(f'Cannot open "{path}": {error}') from None
    with closing(connection):
        connection.execute(Dialect("duckdb").record["no_progress_bar"])
        yield Duck(connection)


def _open_file(path: str, write: bool) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(path, read_only=not write)
    except duckdb.ConnectionException:
        # This process already has the file open for writing, and DuckDB allows one mode at a time.
        return duckdb.connect(path)
