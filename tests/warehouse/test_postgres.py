"""Postgres as companies set it up: other drivers, standbys, full servers and limits of their own."""

import secrets
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

import cuped_sql as cs
from cuped_sql.errors import TransientError
from cuped_sql.warehouse import connect
from tests.jobs.made import DAY, raw_source, stored
from tests.jobs.test_output import failure, job
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment
from tests.support.engines import Postgres
from tests.support.postgres import HOST, USER, PostgresServer, free_port


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "AUTOCOMMIT"])
def test_pg8000_runs_a_job_and_keeps_a_timeout(postgres, isolation):
    url = postgres.url.replace("+psycopg", "+pg8000")
    engine = sa.create_engine(url, isolation_level=isolation, poolclass=sa.NullPool)
    source = raw_source(postgres) | {"state": postgres.new_name()}
    spec, table = job(postgres, source, unit="user_id", metrics={"y": {"covariates": ["pre_y"]}})
    for connection in url, engine:
        cs.run(spec, connection, as_of=DAY)
        assert_row(*stored(postgres, table), **AS_T)
    with connect(engine, timeout=0.2) as warehouse, pytest.raises(cs.WarehouseError, match=r"after 0\.2 s"):
        warehouse.rows("select pg_sleep(30)")


@pytest.mark.parametrize(("own", "kept"), [("0", "1min"), ("30s", "30s"), ("1h", "1min")])
def test_a_timeout_never_lifts_the_roles_own(postgres, own, kept):
    url = sa.make_url(postgres.url).update_query_dict({"options": f"-cstatement_timeout={own}"})
    with connect(url, timeout=60) as warehouse:
        for block in warehouse.reading(), warehouse.writing("lock"):
            with block:
                assert warehouse.rows("show statement_timeout") == [(kept,)]


def test_a_wrong_password_is_not_retried_because_another_host_is_down(postgres):
    hosts = f"host={HOST}:{free_port()}&host={HOST}:{postgres.server.port}"
    with pytest.raises(cs.WarehouseError, match="authentication failed") as error:
        cs.analyze(experiment("units"), f"postgresql://{USER}:wrong@/postgres?{hosts}")
    assert not isinstance(error.value, TransientError)


@pytest.fixture
def small_server():
    with PostgresServer(max_connections="4", superuser_reserved_connections="3") as server:
        yield server


def test_a_full_server_is_worth_a_retry(small_server):
    password = secrets.token_hex(8)
    Postgres(small_server.url, poolclass=sa.NullPool).run(f"create role guest login password '{password}'")
    with ExitStack() as stack:
        stack.enter_context(sa.create_engine(small_server.url, poolclass=sa.NullPool).connect())
        with pytest.raises(TransientError, match="connection slots"):
            cs.analyze(experiment("units"), small_server.url_for("guest", password))


def test_a_standby_is_read_and_refuses_a_job_before_its_scan(small_server):
    standby = Postgres(small_server.url, poolclass=sa.NullPool)
    table = standby.load(T)
    small_server.stop()
    (small_server.data / "standby.signal").touch(0o644)
    small_server.start()
    assert_row(cs.analyze(experiment(table), standby.url).to_dicts()[0], **AS_T)
    spec, _ = job(standby, {"query": f"select * from {table} where 1 / (y - y) = 1"})
    assert_says(failure(spec, standby.url, as_of=DAY), "read-only", "primary")
