"""The only code that touches a driver. An engine is a module named after its dialect, imported when used.

Its `open_warehouse(target, write, stack)` gives a Warehouse, and leaves what it opened for `stack` to close.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cuped_sql.errors import SpecError, WarehouseError
from cuped_sql.warehouse.base import Kind, Warehouse
from cuped_sql.warehouse.render import Dialect, macros
from cuped_sql.warehouse.signals import terminable

__all__ = ["Dialect", "Kind", "Warehouse", "connect", "in_memory", "macros"]
DUCKDB_SERVICES = {"md": "MotherDuck", "motherduck": "MotherDuck", "ducklake": "DuckLake"}


def is_instance(target: object, module: str, *classes: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    return any(isinstance(target, getattr(sys.modules.get(module), name, ())) for name in classes)


def _duckdb_path(target: object) -> str | None:
    if target is None:
        return ""
    if is_instance(target, "sqlalchemy", "URL") and str(target).startswith("duckdb"):
        target = str(target)
    if not isinstance(target, str | os.PathLike):
        return None
    text = str(target)
    if text.startswith("duckdb://"):
        return text.removeprefix("duckdb://").removeprefix("/").partition("?")[0]
    # Anything that could hold a password is left to the URL parser, which never echoes it.
    return text if os.path.isfile(text) or not any(mark in text for mark in ("://", "@", "=")) else None


def in_memory(target: object) -> bool:
    """Whether `connect` would open a database that ends with the connection."""
    return _duckdb_path(target) in ("", ":memory:")


@contextmanager
def connect(target: Any, write: bool = False, timeout: float | None = None) -> Iterator[Warehouse]:
    """Open what a user passed as `connection`. What the user opened stays open.

    A DuckDB file is opened read-only unless `write`. `timeout` is in seconds, for each statement.
    """
    with terminable(), ExitStack() as stack:
        warehouse = target if isinstance(target, Warehouse) else _open(target, write, stack)
        warehouse.timeout = timeout or warehouse.timeout
        yield warehouse


def _open(target: Any, write: bool, stack: ExitStack) -> Any:
    engine, target = _choose_engine(target)
    if not find_spec(f"{__name__}.{engine}"):
        remedy = "Use the dbt package, or run the query of to_sql and give its rows to from_moments."
        raise SpecError(f"connection: cuped-sql writes SQL for {engine}, but cannot connect to it. {remedy}")
    try:
        return import_module(f"{__name__}.{engine}").open_warehouse(target, write, stack)
    except ImportError as error:
        remedy = f'Install the extra: pip install "cuped-sql[{engine}]"'
        raise WarehouseError(f"No driver for {engine} ({error}). {remedy}") from None


def _choose_engine(target: Any) -> tuple[str, Any]:
    """The engine's name, and the target with any path or URL parsed."""
    scheme = re.match(r"(?:duckdb:/+)?(\w+):", target) if isinstance(target, str) else None
    if scheme and scheme[1] in DUCKDB_SERVICES:
        raise SpecError(
            f"connection: cuped-sql does not open {DUCKDB_SERVICES[scheme[1]]} URLs. In Python, open it "
            "with duckdb.connect and pass that connection, which is untested."
        )
    if (path := _duckdb_path(target)) is not None:
        return "duckdb", path
    if is_instance(target, "duckdb", "DuckDBPyConnection"):
        return "duckdb", target
    is_session = any(
        is_instance(target, f"pyspark.sql{kind}.session", "SparkSession") for kind in ("", ".connect")
    )
    if is_session or (isinstance(target, str) and target.startswith("sc://")):
        return "spark", target
    if is_instance(target, "sqlalchemy", "Engine", "Connection"):
        return Dialect(target.dialect.name).name, target
    if isinstance(target, str) or is_instance(target, "sqlalchemy", "URL"):
        from cuped_sql.warehouse.alchemy import parse_url

        url = parse_url(target)
        return Dialect(url.get_backend_name()).name, url
    kinds = "a URL, a SQLAlchemy Engine or Connection, a SparkSession, or a DuckDB connection or file"
    raise SpecError(f"connection: expected {kinds}, got {type(target).__name__}.")
