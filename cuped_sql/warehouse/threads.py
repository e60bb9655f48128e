"""What each of a run's threads connects to."""

import logging
from contextlib import ExitStack, closing
from typing import Any

from cuped_sql.warehouse import Warehouse, is_instance
from cuped_sql.warehouse.render import Dialect

log = logging.getLogger("cuped_sql")


def one_for_each_thread(target: Any, threads: int, stack: ExitStack) -> list[Any]:
    """Just the target itself, if a second connection might not see what this one sees."""
    if threads <= 1:
        return [target]
    pool = getattr(target, "pool", None)
    has_one_connection = is_instance(pool, "sqlalchemy.pool", "StaticPool", "SingletonThreadPool")
    if has_one_connection or isinstance(target, Warehouse) or is_instance(target, "sqlalchemy", "Connection"):
        log.warning("threads: one connection serves one thread. Give a URL, or an Engine with a pool.")
        return [target]
    if not is_instance(target, "duckdb", "DuckDBPyConnection"):
        return [target] * threads
    from cuped_sql.warehouse.duckdb import Duck

    own, cursors = (
        Duck(target, is_callers=True),
        [stack.enter_context(closing(target.cursor())) for _ in range(threads)],
    )
    session = Dialect("duckdb").session_query()
    if own.callers_transaction or own.rows(session) != Duck(cursors[0], is_callers=False).rows(session):
        cause = "a transaction, a setting, a temporary table or a frame of its own"
        log.warning("threads: this DuckDB connection has %s, so it serves one thread.", cause)
        return [target]
    return cursors
