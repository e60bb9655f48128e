"""Jobs through a real PgBouncer in transaction mode, where no two transactions need share a session."""

from contextlib import ExitStack

import pytest
import sqlalchemy as sa

import cuped_sql as cs
from cuped_sql.errors import TransientError
from tests.jobs import test_output, test_processes
from tests.jobs.made import DAY, raw_source, stored
from tests.support.checks import AS_T, T, assert_row, experiment
from tests.support.engines import Postgres
from tests.support.postgres import pgbouncer

SESSIONS = 3
LEFT_BEHIND = """
    select (select count(*) from pg_prepared_statements),
      (select count(*) from pg_locks where locktype = 'advisory'),
      (select count(*) from pg_class where relnamespace = pg_my_temp_schema()),
      (select array_agg(name || '=' || setting order by name) from pg_settings where name !~ '^plpgsql')
"""


@pytest.fixture(scope="module")
def pooler(postgres):
    with pgbouncer(postgres.server, default_pool_size=SESSIONS) as url:
        engine = Postgres(url, connect_args={"prepare_threshold": None})
        yield engine
        engine.connection.dispose()


def in_every_session(engine, sql):
    with ExitStack() as stack:
        connections = [stack.enter_context(engine.connection.connect()) for _ in range(SESSIONS)]
        return [each.execution_options(no_parameters=True).exec_driver_sql(sql).one() for each in connections]


@pytest.fixture
def pooled(pooler):
    """Every session is open before the test, and as good as new after it."""
    assert len(set(in_every_session(pooler, "select pg_backend_pid()"))) == SESSIONS
    settings = in_every_session(pooler, LEFT_BEHIND)[0][-1]
    yield pooler
    assert in_every_session(pooler, LEFT_BEHIND) == [(0, 0, 0, settings)] * SESSIONS


@pytest.mark.usefixtures("folder", "short_waits")
@pytest.mark.parametrize(
    "check",
    [
        test_output.test_a_run_replaces_its_own_rows_and_no_others,
        test_output.test_a_backfill_gives_each_day_its_own_numbers_and_the_report_their_history,
        test_output.test_a_failed_write_keeps_the_earlier_rows,
        test_output.test_an_engine_in_autocommit_mode_still_gets_a_transaction,
        test_output.test_a_callers_transaction_is_never_committed,
        test_output.test_threads_that_race_leave_one_set_of_rows,
        test_processes.test_a_kill_at_any_step_of_a_write_leaves_the_old_rows_or_the_new,
        test_processes.test_processes_that_race_leave_one_set_of_rows,
        test_processes.test_a_timeout_cancels_one_experiment_and_the_next_runs,
    ],
)
def test_the_job_tests(pooled, check):
    check(pooled)


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "AUTOCOMMIT"])
def test_one_engine_serves_a_job_with_state_day_after_day(pooled, isolation):
    spec, table = test_output.job(
        pooled,
        raw_source(pooled) | {"state": pooled.new_name()},
        unit="user_id",
        metrics={"y": {"covariates": ["pre_y"]}},
    )
    engine = sa.create_engine(pooled.url, isolation_level=isolation, poolclass=sa.StaticPool)
    for day in range(2, 10):  # psycopg would prepare a statement at its sixth use
        cs.run(spec, engine, as_of=f"2026-03-0{day}", retries=0)
    engine.dispose()
    rows = stored(pooled, table)
    assert len(rows) == 8
    assert_row(rows[0], **AS_T)


def test_a_full_pooler_is_worth_a_retry_and_a_wrong_password_is_not(postgres):
    spec = experiment(postgres.load(T))
    with pgbouncer(postgres.server, max_client_conn=1) as url:
        with pytest.raises(cs.WarehouseError, match="authentication failed") as error:
            cs.analyze(spec, url.replace(postgres.server.password, "wrong"), DAY)
        assert not isinstance(error.value, TransientError)
        with sa.create_engine(url, poolclass=sa.NullPool).connect(), pytest.raises(TransientError):
            cs.analyze(spec, url)
