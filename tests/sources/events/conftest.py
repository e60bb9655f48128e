import pytest

from cuped_sql.warehouse import Warehouse


@pytest.fixture
def sent(monkeypatch):
    """Every statement that could read a row."""
    statements, rows = [], Warehouse.rows
    monkeypatch.setattr(Warehouse, "rows", lambda self, sql: statements.append(sql) or rows(self, sql))
    return statements


@pytest.fixture(autouse=True)
def no_fault_is_swallowed(caplog):
    """A run goes on without a stage that fails, and its results would not show that."""
    yield
    assert not [record.message for record in caplog.get_records("call") if record.exc_info]
