"""Snowflake. SQLAlchemy makes the connection; statements go to the connector's own cursor.

Only there can a statement carry its own tag and timeout, so that a caller's session is never altered.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from snowflake import connector

from cuped_sql.errors import RejectedError, TransientError, WarehouseError
from cuped_sql.warehouse.alchemy import Target, open_connection, scrub
from cuped_sql.warehouse.base import NO_PRIVILEGE, Kind, Warehouse

TAG = "cuped-sql"
PARAMETERS = "statement_parameters" if int(connector.__version__.split(".")[0]) >= 5 else "_statement_params"

# The type codes of connector.constants, which are the same in releases 4 and 5.
FIXED = 0
KINDS: dict[int, Kind] = {
    **dict.fromkeys([FIXED, 1], "number"),
    **dict.fromkeys([4, 8], "timestamp"),
    **dict.fromkeys([6, 7], "timestamptz"),  # TIMESTAMP_LTZ and TIMESTAMP_TZ
    **dict.fromkeys([5, 10], "array"),  # VARIANT, as which arrays are often loaded, and ARRAY
    2: "text",
    3: "date",
    13: "boolean",
}
NO_DATABASE, NO_SCHEMA, LISTING_TOO_LONG, LOCK_NOT_GRANTED = 90105, 90106, 90030, 625
# The connector's classes for HTTP 408, 429 and 5xx are no OperationalError. Not every release has each.
OUTAGES = {"OperationalError", "InternalServerError", "BadGatewayError", "ServiceUnavailableError"}
OUTAGES |= {"GatewayTimeoutError", "RequestTimeoutError", "TooManyRequests", "OtherHTTPRetryableError"}
# An account may choose JSON, in which a float loses digits.
EXACT_FLOATS = {"PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW"}
CONNECTION_CLASS, REJECTED_CLASSES = "08", ("42", "02")  # of SQLSTATE: bad syntax; an unknown object
COMPILE_TEXT = "SQL compilation error"  # in other classes, no code sets these apart from errors in the data


class Snowflake(Warehouse):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__("snowflake")
        self.connection = connection
        self._driver: Any = connection.connection.dbapi_connection
        self._is_writing = False

    @contextmanager
    def staging(self) -> Iterator[None]:
        """No transaction: making a table would commit it."""
        if self._is_writing or self.connection.in_transaction():
            raise WarehouseError(
                "connection: on Snowflake, making a temporary table would commit the transaction that is "
                "open. Commit or roll back first."
            )
        yield

    @contextmanager
    def writing(self, lock: str) -> Iterator[None]:
        """There are no named locks: writers take turns from their first delete, which locks its table."""
        assert not self._is_writing
        with self._committing(self._driver, in_transaction=self.connection.in_transaction()):
            self.rows(self.dialect.record["begin"])
            self._is_writing = True
            try:
                yield
            finally:
                self._is_writing = False

    def _cancel(self) -> None:
        with self._driver.cursor() as cursor:
            cursor.execute(self.dialect.record["cancel"].format(int(self._driver.session_id)))

    @cached_property
    def _tag(self) -> dict[str, str]:
        """Ours, unless the session has one: teams share out their bill by it."""
        if self.connection.in_transaction():  # SHOW counts as DDL, which may commit
            return {}
        with self._driver.cursor() as cursor:
            found = cursor.execute(self.dialect.record["query_tag"]).fetchall()
        return {} if any(row[1] for row in found) else {"QUERY_TAG": TAG}

    def _rows(self, sql: str) -> Sequence[Sequence[Any]]:
        # The server's own timeout stops the bill even if this process is killed.
        limit = {"STATEMENT_TIMEOUT_IN_SECONDS": math.ceil(self.timeout)} if self.timeout else {}
        with self._driver.cursor() as cursor:
            return list(cursor.execute(sql, **{PARAMETERS: EXACT_FLOATS | self._tag | limit}).fetchall())

    def _columns(self, sql: str) -> list[tuple[str, Kind]]:
        with self._driver.cursor() as cursor:
            described = cursor.describe(sql)  # compiled but not run
        return [
            (c.name, "integer" if (c.type_code, c.scale) == (FIXED, 0) else KINDS.get(c.type_code, "other"))
            for c in described
        ]

    def _translate(self, error: Exception) -> WarehouseError | None:
        if not isinstance(error, connector.Error):
            return None
        state, message = str(error.sqlstate), scrub(str(error), self.connection.engine.url)
        if state.startswith(CONNECTION_CLASS) or error.errno == LOCK_NOT_GRANTED or _is_outage(error):
            return TransientError(message)
        rejected = state.startswith(REJECTED_CLASSES) or COMPILE_TEXT in message
        rejected |= error.errno in (NO_DATABASE, NO_SCHEMA, LISTING_TOO_LONG)
        return (RejectedError if rejected and state != NO_PRIVILEGE else WarehouseError)(message)


def _is_outage(error: Exception) -> bool:
    classes = {each.__name__ for each in type(error).__mro__}
    return bool(classes & OUTAGES) and "NonRetryableTlsError" not in classes


def open_warehouse(target: Target, write: bool, stack: ExitStack) -> Snowflake:
    # A wrong login has the SQLSTATE of a failed connection too, so here only the class tells.
    return Snowflake(open_connection(target, stack, _is_outage))
