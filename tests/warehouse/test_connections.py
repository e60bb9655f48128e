"""Each kind of connection works, is left as it was found, and keeps its password."""

import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

import cuped_sql as cs
from cuped_sql.warehouse import connect
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment
from tests.support.postgres import HOST, USER, free_port

SECRET = "s3cret-Pa55"
FAILURES = [
    {"control": "nobody"},
    {"metrics": {"absent": {}}},
    {"source": "no_such_table"},
    {"source": {"query": "select from where"}},
    {"metrics": {"y": {"value": {"sql": "no_such_function(y)"}}}},
]
FAILS_WHILE_SCANNING = {"metrics": {"y": {"value": {"sql": "cast(variant as integer)"}}}}


def assert_as_t(source, connection):
    assert_row(cs.analyze(experiment(source), connection).to_dicts()[0], **AS_T)


def fail(table, connection, spec):
    with pytest.raises(cs.CupedError):
        cs.analyze(experiment(**{"source": table} | spec), connection)


def whole_story(error):
    """What Python would print for an uncaught error."""
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "postgresql", "postgres"])
def test_a_url(postgres, scheme):
    url = postgres.url.replace("postgresql+psycopg", scheme)
    assert_as_t(postgres.load(T), url)
    assert_as_t(postgres.load(T), sa.make_url(url))


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "AUTOCOMMIT"])
def test_an_idle_connection_stays_idle(postgres, isolation):
    table = postgres.load(T)
    with postgres.connection.connect().execution_options(isolation_level=isolation) as connection:
        assert_as_t(table, connection)
        assert not connection.in_transaction()
        for spec in [*FAILURES, FAILS_WHILE_SCANNING]:
            fail(table, connection, spec)
            assert not connection.in_transaction()
        assert connection.exec_driver_sql(f"delete from {table}").rowcount == 8


def test_a_postgres_transaction_is_left_as_found(postgres):
    table, settings = postgres.load(T), "select name, setting from pg_settings"
    with postgres.connection.connect() as connection:
        connection.exec_driver_sql(f"update {table} set y = 2 * y")
        before = connection.exec_driver_sql(settings).all()
        assert_row(cs.analyze(experiment(table), connection).to_dicts()[0], estimate=5.4)
        for spec in [*FAILURES, FAILS_WHILE_SCANNING]:
            fail(table, connection, spec)
        assert connection.exec_driver_sql(settings).all() == before
        assert connection.exec_driver_sql(f"update {table} set y = y / 4 where y = 24").rowcount == 1
        assert postgres.rows(f"select max(y) from {table}") == [(12,)]
        connection.commit()
    assert postgres.rows(f"select max(y) from {table}") == [(22,)]


def test_a_duckdb_transaction_is_left_as_found(duck):
    table = duck.load(T)
    with duck.connection.cursor() as connection:
        connection.begin()
        connection.execute(f"update {table} set y = 2 * y")
        assert_row(cs.analyze(experiment(table), connection).to_dicts()[0], estimate=5.4)
        for spec in FAILURES:
            fail(table, connection, spec)
        assert duck.rows(f"select max(y) from {table}") == [(12,)]
        connection.commit()
        assert duck.rows(f"select max(y) from {table}") == [(24,)]

        fail(table, connection, FAILS_WHILE_SCANNING)
        connection.begin()  # raises if a transaction was left open


def test_several_queries_see_one_snapshot(postgres):
    table = postgres.load(T)
    watched = sa.create_engine(postgres.url, poolclass=sa.NullPool)
    scans = []

    @sa.event.listens_for(watched, "after_cursor_execute")
    def change_the_table(_connection, _cursor, statement, *_):
        if table in statement:
            scans.append(statement)
            postgres.rows(f"update {table} set y = y + user_id * user_id")

    [row] = cs.analyze(experiment(table, se_type="hc1"), watched)
    assert len(scans) > 2
    assert_row(row, estimate=2.7, std_error=0.527939)


def test_a_read_only_role_is_enough(postgres):
    table, closed, role = postgres.load(T), postgres.load(T), postgres.new_name()
    postgres.rows(f"create role {role} login password '{SECRET}'")
    postgres.rows(f"alter role {role} set default_transaction_read_only = on")
    postgres.rows(f"grant select on {table} to {role}")
    url = postgres.server.url_for(role, SECRET)
    metrics = {"y": {"covariates": ["x"], "winsorize": 0.99}}
    for source in table, {"query": f"select * from {table}"}:
        for spec in {"unit": "user_id", "se_type": "hc2"}, {"cluster": "user_id", "se_type": "cr1"}:
            assert (
                cs.analyze(experiment(source, metrics=metrics, **spec), url).to_dicts()[0]["status"] == "ok"
            )
    with pytest.raises(cs.WarehouseError, match="permission denied"):
        cs.analyze(experiment(closed), url)


@pytest.fixture
def duckdb_file(tmp_path):
    path = tmp_path / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.from_df(pd.DataFrame(T)).create("units")
    return path


def test_a_duckdb_file_is_opened_read_only_and_closed(duckdb_file):
    before = duckdb_file.read_bytes()
    with duckdb.connect(duckdb_file, read_only=True):  # while this is open, opening it to write fails
        for connection in duckdb_file, str(duckdb_file), f"duckdb:///{duckdb_file}":
            assert_as_t("units", connection)
        fail("units", duckdb_file, FAILS_WHILE_SCANNING)
    assert duckdb_file.read_bytes() == before
    duckdb.connect(duckdb_file).close()  # fails if a read-only connection was left open


def test_a_duckdb_file_that_the_caller_has_open(duckdb_file):
    with duckdb.connect(duckdb_file) as connection:
        assert_as_t("units", duckdb_file)
        assert connection.execute("select count(*) from units").fetchall() == [(8,)]


@pytest.mark.parametrize("form", ["{}", "duckdb:///{}"])
def test_a_mistyped_duckdb_path_creates_nothing(tmp_path, form):
    with pytest.raises(cs.WarehouseError, match=r"shpo\.duckdb"):
        cs.analyze(experiment("units"), form.format(tmp_path / "shpo.duckdb"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("form", [str, sa.create_engine], ids=["url", "engine"])
def test_a_wrong_password_is_never_echoed(postgres, form):
    with pytest.raises(cs.WarehouseError, match="password authentication failed") as error:
        cs.analyze(experiment("units"), form(postgres.server.url_for(USER, SECRET)))
    assert SECRET not in whole_story(error.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:{secret}@{place}/shop",
        "postgresql://me@{place}/shop?password={secret}",
        "postgresql:/me:{secret}@{place}/shop",
        "postgresql://me:{secret}@{place}x/shop",
        "postgresql://me:a@{place}/{secret}?b@{place}/shop",
        "postgrs://me:{secret}@{place}/shop",
        "host=127.0.0.1 password={secret}",
    ],
)
def test_no_failure_to_connect_echoes_the_password(url):
    with pytest.raises(cs.CupedError) as error:
        cs.analyze(experiment("units"), url.format(secret=SECRET, place=f"{HOST}:{free_port()}"))
    assert SECRET not in whole_story(error.value)


def test_an_unreachable_server_is_named():
    port = free_port()
    with pytest.raises(cs.WarehouseError) as error:
        cs.analyze(experiment("units"), f"postgresql://me@{HOST}:{port}/shop")
    assert_says(error.value, HOST, str(port))


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(cs.WarehouseError, match=r"\[postgres\]"):
        cs.analyze(experiment("units"), f"postgresql://me@{HOST}:{free_port()}/shop")


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [("snowflake://?connection_name=none", "snowflake", "snowflake"), (f"sc://{HOST}:1", "pyspark", "spark")],
)
def test_an_engine_that_is_not_installed_names_the_extra(url, module, extra):
    script = f"import sys; sys.modules[{module!r}] = None; from cuped_sql.cli import main; main()"
    arguments = f"analyze units --variant v --control c --metric y --url {url}".split()
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.stderr.startswith(f"Error: No driver for {extra}")
    assert f"cuped-sql[{extra}]" in done.stderr


@pytest.mark.parametrize(("product", "hinted"), [("1e200::float8 * 1e200", True), ("2147483647 * 2", False)])
def test_only_a_float_out_of_range_is_told_to_rescale(postgres, product, hinted):
    with connect(postgres.url) as warehouse, pytest.raises(cs.WarehouseError, match="out of range") as error:
        warehouse.rows(f"select {product}")
    assert ("Rescale" in str(error.value)) == hinted


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("md:shop", "MotherDuck"),
        (f"duckdb:///md:shop?motherduck_token={SECRET}", "MotherDuck"),
        (f"ducklake:postgres:host={HOST} password={SECRET}", "DuckLake"),
        (f"redshift://me:{SECRET}@{HOST}/shop", '"redshift"'),
        (f"databricks://token:{SECRET}@{HOST}", "SQL for databricks, but cannot connect"),
    ],
)
def test_an_engine_that_is_not_supported_is_named(url, says):
    with pytest.raises(cs.SpecError, match=says) as error:
        cs.analyze(experiment("units"), url)
    assert SECRET not in whole_story(error.value)


@pytest.mark.parametrize(
    ("version", "says"),
    [
        ("PostgreSQL 13.22 on x86_64-pc-linux-gnu", r"Postgres 13\.22"),
        ("PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.77467", "Redshift"),
        ("CockroachDB CCL v24.3.1", "CockroachDB"),
    ],
)
def test_a_server_that_is_not_supported_is_named(postgres, monkeypatch, version, says):
    ask = sa.Connection.exec_driver_sql

    def pretend(connection, sql, *rest):
        return ask(connection, sql.replace("pg_catalog.version()", f"'{version}'"), *rest)

    monkeypatch.setattr(sa.Connection, "exec_driver_sql", pretend)
    with pytest.raises(cs.WarehouseError, match=f"{says}.*does not support.*14 or later"):
        cs.analyze(experiment("units"), postgres.url)


def test_something_that_is_no_connection():
    with pytest.raises(cs.SpecError, match=r"connection.*int"):
        cs.analyze(experiment("units"), 5432)


def test_threads_can_share_an_engine(postgres):
    tables = [postgres.load(T | {"y": [y * scale for y in T["y"]]}) for scale in range(1, 7)]

    def estimate(table):
        with suppress(cs.DataError):
            cs.analyze(experiment(table, control="nobody"), postgres.connection)
        return cs.analyze(experiment(table, se_type="hc1"), postgres.connection).to_dicts()[0]["estimate"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(estimate, tables * 2)) == pytest.approx(
            [2.7 * scale for scale in range(1, 7)] * 2
        )


def test_no_connection_is_left_behind(postgres):
    table, name = postgres.load(T), postgres.new_name()
    for connection in f"{postgres.url}?application_name={name}", postgres.connection:
        assert_as_t(table, connection)
        for spec in [*FAILURES, FAILS_WHILE_SCANNING]:
            fail(table, connection, spec)
    assert postgres.connection.pool.checkedout() == 0
    left = f"select pid from pg_stat_activity where application_name = '{name}'"
    deadline = time.monotonic() + 10  # a server process outlives its client for a moment
    while postgres.rows(left) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert postgres.rows(left) == []


def test_a_transaction_that_the_caller_has_aborted_is_named_as_the_cause(postgres):
    table = postgres.load(T)
    with postgres.connection.connect() as connection:
        with pytest.raises(sa.exc.DBAPIError):
            connection.exec_driver_sql("select 1 / 0")
        with pytest.raises(cs.WarehouseError, match="current transaction is aborted"):
            cs.analyze(experiment(table), connection)
