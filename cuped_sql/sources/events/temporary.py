"""Temporary tables that several analyses read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from cuped_sql.errors import WarehouseError
from cuped_sql.warehouse import Warehouse

TITLES = {
    "firsts": "each experiment's units",
    "cuts": "where windows cut a day",
    "stage": "events by unit and day",
    "days": "each unit's totals, day by day",
    "carried": "the units' own columns",
}


class Temporaries:
    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.names: list[str] = []

    def create(self, kind: str, select: str) -> str:
        """Gives the table's name."""
        dialect, name = self.warehouse.dialect, f"cuped_{kind}_{uuid4().hex[:12]}"
        self.names.append(name)
        self.warehouse.rows(dialect.create_stage_statement(TITLES[kind], name, select))
        if statement := dialect.record["analyze"].get(kind):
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
