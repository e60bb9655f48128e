import pytest

from cuped_sql.warehouse import Warehouse


@pytest.fixture
def sent(monkeypatch):
    """Every statement that could read a row."""
    statements, rows = [], Warehouse.rows
    monkeypatch.setattr(Warehouse, "rows", lambda self, sql: statements.append(sql) or rows(self, sql))
    return statements
