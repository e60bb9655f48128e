"""`reading`, `staging` and `writing`: how they nest, what they cost, and what they leave behind."""

import logging
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import duckdb
import pytest

import cuped_sql as cs
from cuped_sql.errors import RejectedError
from cuped_sql.jobs.output import LAYOUT
from cuped_sql.warehouse import connect
from cuped_sql.warehouse.tables import ensure_table
from tests.support.checks import T

STAGES = "select count(*) from pg_class where relname = 'stage'"


@pytest.fixture(params=["duck", "postgres"])
def writer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sent(caplog):
    """Gives the first line of each statement since it was last called."""
    caplog.set_level(logging.DEBUG, "cuped_sql")

    def take():
        titles = [record.args[1] for record in caplog.records]
        caplog.clear()
        return titles

    return take


@contextmanager
def postgres_connection(postgres, state):
    isolation = "AUTOCOMMIT" if "autocommit" in state else "READ COMMITTED"
    with postgres.connection.connect().execution_options(isolation_level=isolation) as connection:
        if "used" in state:
            connection.exec_driver_sql("select 1")
        if "begun" in state:
            connection.exec_driver_sql("begin")
        yield connection


def make_stage(warehouse):
    warehouse.rows(warehouse.dialect.record["create_stage"].format("stage") + " select 7 as n")


@pytest.mark.parametrize("state", ["idle", "used", "autocommit", "autocommit, used", "autocommit, begun"])
def test_staging_is_one_transaction_that_outlasts_a_failure_nested_in_it(postgres, state):
    with postgres_connection(postgres, state) as connection:
        driver = connection.connection.dbapi_connection

        def condition():
            own = driver.autocommit, driver.prepare_threshold, driver.info.transaction_status
            return connection.in_transaction(), own

        before = condition()
        with connect(connection) as warehouse, warehouse.staging():
            make_stage(warehouse)
            with pytest.raises(cs.WarehouseError, match="division"), warehouse.reading():
                warehouse.rows("select n / 0 from stage")
            with pytest.raises(RejectedError):
                warehouse.columns("select absent from stage")
            with warehouse.reading():
                assert warehouse.rows("select n, current_setting('jit') from stage") == [(7, "off")]
        assert condition() == before
        assert connection.exec_driver_sql(STAGES).scalar() == 0


def test_staging_keeps_its_snapshot_and_then_drops_its_tables(writer):
    table = writer.load(T)
    own = writer.connection.cursor() if writer.name == "duckdb" else writer.connection
    with connect(own) as warehouse:
        with warehouse.staging():
            make_stage(warehouse)
            assert warehouse.rows(f"select count(*) from {table}") == [(8,)]
            writer.run(f"delete from {table}")
            with warehouse.reading():
                assert warehouse.rows(f"select count(*) from {table}, stage") == [(8,)]
            assert warehouse.rows(f"select count(*) from {table}, stage") == [(8,)]
        with pytest.raises(RejectedError):
            warehouse.columns("select * from stage")


def test_a_callers_transaction_outlasts_blocks_that_were_opened_after_a_failure(postgres):
    with postgres_connection(postgres, "used") as connection:
        with connect(connection) as warehouse, warehouse.reading():
            with pytest.raises(cs.WarehouseError, match="division"):
                warehouse.rows("select 1 / 0")
            with pytest.raises(cs.WarehouseError, match="aborted"), warehouse.reading():
                warehouse.columns("select 1")
        assert connection.exec_driver_sql("select 1").scalar() == 1


def test_reading_inside_writing_sees_its_work_and_undoes_none(writer):
    table = writer.load(T)
    with connect(writer.connection) as warehouse, warehouse.writing("lock"):
        warehouse.rows(f"delete from {table} where user_id = 1")
        with warehouse.reading():
            assert warehouse.rows(f"select count(*) from {table}") == [(7,)]
        warehouse.rows(f"delete from {table} where user_id = 2")
        with pytest.raises(RejectedError):
            warehouse.columns("select absent")
        if writer.name == "postgres":
            with pytest.raises(RejectedError), warehouse.reading():
                warehouse.rows("select absent")
    assert writer.rows(f"select count(*) from {table}") == [(6,)]


def test_an_aborted_transaction_is_never_taken_for_committed(writer):
    def write(warehouse):
        with warehouse.writing("lock"), suppress(cs.WarehouseError):
            warehouse.rows("select cast('a' as integer)")

    with connect(writer.connection) as warehouse, pytest.raises(cs.WarehouseError, match="aborted"):
        write(warehouse)


def test_duckdb_asks_for_a_callers_transaction_once_and_never_of_its_own(sent):
    with duckdb.connect() as theirs:
        for target, probes in (theirs, 2), (None, 0):  # one question is two statements
            with connect(target) as warehouse:
                for block in warehouse.reading(), warehouse.writing("lock"), warehouse.staging():
                    with block, warehouse.reading():
                        warehouse.rows("select 1")
            assert sent().count(warehouse.dialect.record["transaction_id"]) == probes


def test_postgres_sends_settings_and_savepoints_together(postgres, sent):
    with connect(postgres.connection, timeout=60) as warehouse:
        with warehouse.reading():
            for _ in range(3):
                warehouse.columns("select 1")
            warehouse.rows("select 2")
        assert sent()[1:] == ["select 1"] * 3 + ["select 2"]
        with warehouse.writing("lock"):
            warehouse.rows("select 2")
        assert sent()[1:] == ["select 2", "commit"]


def test_a_table_of_ours_is_looked_at_once(writer, sent):
    table = writer.new_name()
    with connect(writer.connection) as warehouse:
        ensure_table(warehouse, table, LAYOUT)
    sent()
    with connect(writer.connection) as warehouse:
        ensure_table(warehouse, table, LAYOUT)
        assert sum(table in sql for sql in sent()) == 1
        ensure_table(warehouse, table, LAYOUT)
        assert sent() == []


def test_any_thread_may_cancel_at_any_time(writer):
    slow = {"duckdb": "select sum(range) from range(10000000000000)", "postgres": "select pg_sleep(60)"}
    with connect(writer.connection) as warehouse, ThreadPoolExecutor(1) as pool:
        pool.submit(warehouse.cancel).result()
        work = pool.submit(warehouse.rows, slow[writer.name])
        while not wait([work], 0.05).done:
            warehouse.cancel()
        assert isinstance(work.exception(), cs.WarehouseError)
        assert warehouse.rows("select 1") == [(1,)]
    with ThreadPoolExecutor(1) as pool:  # the connection is someone else's again
        work = pool.submit(writer.rows, "select count(*) from generate_series(1, 500000)")
        while not wait([work], 0.001).done:
            warehouse.cancel()
        assert work.result() == [(500000,)]


def test_snowflake_stages_only_where_that_commits_nothing(snowflake):
    with snowflake.connection.connect() as connection, connect(connection) as warehouse:
        with warehouse.staging():
            make_stage(warehouse)
            with warehouse.reading():
                assert warehouse.rows("select n from stage") == [(7,)]
            warehouse.rows(warehouse.dialect.record["drop_stage"].format("stage"))
        for transaction in lambda: warehouse.writing("lock"), connection.begin:
            with transaction(), pytest.raises(cs.WarehouseError, match="would commit"), warehouse.staging():
                pass
