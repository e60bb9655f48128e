"""Temporary tables that several analyses read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from cuped_sql.errors import WarehouseError
from cuped_sql.warehouse import Warehouse


class Temporaries:
    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.names: list[str] = []

    def name(self, kind: str) -> str:
        return f"cuped_{kind}_{uuid4().hex[:12]}"

    def create(self, name: str, title: str, select: str) -> str:
        dialect = self.warehouse.dialect
        self.names.append(name)
        self.warehouse.rows(dialect.create_stage_statement(title, name, select))
        if statement := dialect.record["analyze"]:
            self.warehouse.rows(statement.format(name))
        return name


@contextmanager
def temporaries(warehouse: Warehouse) -> Iterator[Temporaries]:
    """Use it inside `warehouse.staging()` or `warehouse.writing()`."""
    tables = Temporaries(warehouse)
    try:
        yield tables
    finally:
        if statement := warehouse.dialect.record["drop_stage"]:
            with suppress(WarehouseError):  # the rollback that must follow a failure drops them too
                for name in tables.names:
                    warehouse.rows(statement.format(name))
