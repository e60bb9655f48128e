import pytest

from cuped_sql.sources.events import stage
from cuped_sql.warehouse import Warehouse


@pytest.fixture(autouse=True)
def few_times_are_instants(monkeypatch):
    """These tables are so small that a stage would take their times for a grid, and cut nothing."""
    monkeypatch.setattr(stage, "GRID_TIMES", 20)


@pytest.fixture
def sent(monkeypatch):
    """Every statement that could read a row."""
    statements, rows = [], Warehouse.rows
    monkeypatch.setattr(Warehouse, "rows", lambda self, sql: statements.append(sql) or rows(self, sql))
    return statements
