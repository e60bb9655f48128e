"""Engines reached through SQLAlchemy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from cuped_sql.errors import RejectedError, SpecError, TransientError, WarehouseError
from cuped_sql.warehouse.base import OPEN_TRANSACTION, Kind, Warehouse
from cuped_sql.warehouse.render import Dialect

EXTRAS = {"postgresql": "postgres"}
SECRET = re.compile(r"pass|pwd|token|secret|private_key$", re.I)

# Type OIDs, which are fixed: https://github.com/postgres/postgres/blob/master/src/include/catalog/pg_type.dat
POSTGRES_KINDS: dict[object, Kind] = {
    **dict.fromkeys([20, 21, 23], "integer"),
    **dict.fromkeys([700, 701, 1700], "number"),
    **dict.fromkeys([18, 19, 25, 1042, 1043], "text"),
    16: "boolean",
    1082: "date",
    1114: "timestamp",
    1184: "timestamptz",
}

# A lost connection, a conflict, a deadlock, a lock not granted, a shutdown or a start-up:
# https://www.postgresql.org/docs/current/errcodes-appendix.html
TRANSIENT_STATES = ("08000", "08003", "08006", "40001", "40P01", "55P03", "57P01", "57P02", "57P03")
# A failure to connect has no such code. A wrong login or host name matches none of these.
UNAVAILABLE = re.compile(
    r"refused|time(out|d out)|reset by|closed the conn|unreachable|temporary failure|too many|system is", re.I
)


class Alchemy(Warehouse):
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.dialect = Dialect(connection.dialect.name)
        self._driver: Any = connection.connection.dbapi_connection
        self._callers_transaction = connection.in_transaction()

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self.connection.in_transaction():
            with self._undone():
                self._set_locally("no_jit")
                yield
            return
        try:
            self._set_locally("snapshot", "no_jit")
            yield
        finally:
            self._run(lambda _: self.connection.rollback(), "rollback")

    @contextmanager
    def writing(self, lock: str) -> Iterator[None]:
        if self._callers_transaction:
            raise SpecError(OPEN_TRANSACTION)
        try:
            if self._autocommits():
                self.rows(self.dialect.record["begin"])
            for statement in self.dialect.record["lock"]:
                self.rows(statement.format(self.dialect.literal(lock)))
            yield
            self._run(lambda _: self.connection.commit(), "commit")
        except BaseException:
            with suppress(sa.exc.SQLAlchemyError):  # a server rolls back for a connection that it has lost
                self.connection.rollback()
            raise

    def cancel(self) -> None:
        getattr(self._driver, "cancel_safe", self._driver.cancel)()

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """A savepoint, since on Postgres a failed statement aborts the whole transaction."""
        if self.dialect.name != "postgres" or self._autocommits():
            yield
            return
        savepoint = self._run(lambda _: self.connection.begin_nested(), "savepoint")
        try:
            yield
        finally:
            if not self.connection.invalidated:
                self._run(lambda _: savepoint.rollback(), "rollback")

    def _set_locally(self, *settings: str) -> None:
        """Send those that the dialect has. They last only as long as a transaction or savepoint."""
        for name in settings:
            if (statement := self.dialect.record[name]) and not self._autocommits():
                self.rows(statement)

    def _autocommits(self) -> bool:
        return getattr(self._driver, "autocommit", False) is True

    def _execute(self, sql: str) -> sa.CursorResult[Any]:
        # Without no_parameters a driver reads the % of a user's text as a placeholder.
        return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        result = self._execute(sql)
        return [tuple(row) for row in result] if result.returns_rows else []

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        with self._undone(), self._execute(sql) as result:
            return [(each[0], POSTGRES_KINDS.get(each[1], "other")) for each in result.cursor.description]

    def _translate(self, error: Exception) -> WarehouseError | None:
        if not isinstance(error, sa.exc.SQLAlchemyError):
            return None
        cause = getattr(error, "orig", None) or error
        state = str(getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", ""))
        rejected = state[:2] in ("42", "3F") and state != "42501"  # 42501: no privilege
        message = scrub(str(cause).partition("\nLINE ")[0], self.connection.engine.url)
        if state == "22003" and "flow" in message:
            message += ". Rescale or round a column whose values are beyond 1e150 or within 1e-150 of 0."
        if state in TRANSIENT_STATES or getattr(error, "connection_invalidated", False):
            return TransientError(message)
        return (RejectedError if rejected else WarehouseError)(message)


def scrub(text: str, url: sa.URL) -> str:
    secrets = [url.password, *(value for key, value in url.query.items() if SECRET.search(key))]
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return text.strip()


def parse_url(url: str | sa.URL) -> sa.URL:
    form = "Write it as postgresql://user:password@host/database or duckdb:///file.duckdb"
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise SpecError(f"The connection URL cannot be read. {form}.") from None
    if "@" in f"{parsed.host}{parsed.database}":  # the rest of a password, which errors would echo
        raise SpecError("The connection URL has a stray @. In a password, write @ as %40 and / as %2F.")
    plain_postgres = parsed.drivername in ("postgres", "postgresql")
    return parsed.set(drivername="postgresql+psycopg") if plain_postgres else parsed


def _engine(url: sa.URL) -> sa.Engine:
    backend = url.get_backend_name()
    Dialect(backend)
    waits = {} if backend != "postgresql" or "connect_timeout" in url.query else {"connect_timeout": 15}
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=waits)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        remedy = f'Install the extra: pip install "cuped-sql[{EXTRAS.get(backend, backend)}]"'
        raise WarehouseError(f"No driver for {url.drivername} ({error}). {remedy}") from None
    except sa.exc.ArgumentError as error:
        raise SpecError(f"The connection URL is refused: {scrub(str(error), url)}") from None


@contextmanager
def open_alchemy(target: sa.URL | sa.Engine | sa.Connection) -> Iterator[sa.Connection]:
    with ExitStack() as stack:
        if isinstance(target, sa.URL):
            target = _engine(target)
            stack.callback(target.dispose)
        if isinstance(target, sa.Engine) or target.invalidated:
            url = target.engine.url
            try:
                target = stack.enter_context(target.connect()) if isinstance(target, sa.Engine) else target
                _ = target.connection  # reopens one that was lost, unless a transaction was lost with it
            except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:  # as for a bad key file
                place = url.set(query={}).render_as_string(hide_password=True)
                cause = scrub(str(getattr(error, "orig", error)), url)
                raise (TransientError if UNAVAILABLE.search(cause) else WarehouseError)(
                    f"Cannot connect to {place}: {cause}\nCheck the host and the login."
                ) from None
        yield target
