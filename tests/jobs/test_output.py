"""Write-back: what the results table holds after each kind of run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, datetime

import duckdb
import pytest
import sqlalchemy

import cuped_sql as cs
from cuped_sql import clock
from cuped_sql.jobs import output
from cuped_sql.jobs.tables import Tables
from cuped_sql.warehouse import connect
from tests.jobs.made import DAY, raw_source, stored
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment, shop_table
from tests.support.engines import DuckDB


@pytest.fixture(params=["duck", "postgres"])
def writer(request):
    return request.getfixturevalue(request.param)


def job(engine, source=None, **spec):
    """An experiment, on T by default, and the new table that it writes to."""
    table = engine.new_name()
    return experiment(
        source or engine.load(T), **{"name": "experiment", "output": {"table": table}, **spec}
    ), table


def failure(*arguments, **options):
    [outcome] = cs.run(*arguments, check=False, **options).outcomes
    return outcome.error


def test_the_table_holds_the_results_to_the_last_digit(writer, monkeypatch):
    monkeypatch.setattr("cuped_sql.jobs.tables.STATEMENT_BYTES", 2_000)
    names = [
        "O'Brien",
        "50% :off",
        "a\\b",
        "{{ x }}",
        "two\nlines",
        "'); drop table t; --",
        '"\u65e5<\U0001f600',
    ]
    metrics = {name: {"value": {"sql": f"y * 1e{20 * n - 60}"}} for n, name in enumerate(names)}
    spec, table = job(writer, shop_table(writer), name=" ".join(names), metrics=metrics, segments=["country"])
    before = clock.now()
    [results] = cs.run(spec, writer.connection, as_of=DAY).results
    rows = stored(writer, table)
    [(run_at, version)] = {(row["run_at"], row["format_version"]) for row in rows}
    in_order = sorted(rows, key=lambda row: row["row_order"])
    assert [{name: row[name] for name in results.columns} for row in in_order] == results.to_dicts()
    assert len(rows) == 7 * 4 * 2
    assert version == 2
    assert before <= run_at <= clock.now()


def test_a_run_replaces_its_own_rows_and_no_others(writer):
    spec, table = job(writer, metrics={"y": {"covariates": ["x"]}, "x": {}})
    for each, day in (spec, DAY), (spec, DAY), (spec, "2026-03-03"), (replace(spec, name="other"), DAY):
        cs.run(each, writer.connection, as_of=day)
    cs.run(replace(spec, metrics={"y": spec.metrics["y"]}), writer.connection, as_of=DAY)
    rows = stored(writer, table)
    keys = [f"{row['experiment']} {row['as_of'].day} {row['metric']}" for row in rows]
    assert keys == ["experiment 2 y", "experiment 3 x", "experiment 3 y", "other 2 x", "other 2 y"]
    assert_row(rows[0], **AS_T)
    assert rows[0]["spec_hash"] != rows[1]["spec_hash"] == rows[3]["spec_hash"]


def test_a_backfill_gives_each_day_its_own_numbers_and_the_report_their_history(writer):
    spec, table = job(writer, raw_source(writer), unit="user_id", metrics={"y": {"covariates": ["pre_y"]}})
    run = cs.run(spec, writer.connection, start="2026-03-01", as_of="2026-03-04", check=False)
    assert isinstance(run.outcomes[0].error, cs.DataError)  # nobody was assigned yet
    rows = stored(writer, table)
    assert {row["as_of"].day: row["estimate"] for row in rows} == pytest.approx({2: 2.7, 3: 3.7, 4: 3.7})
    assert run.results[-1].history == [*run.results[0].rows, *run.results[1].rows]
    changed = replace(spec, estimator="unadjusted")
    assert cs.run(changed, writer.connection, as_of="2026-03-05").results[0].history == []


def test_state_is_kept_only_by_a_run_that_writes(writer):
    state = writer.new_name()
    spec, table = job(
        writer,
        raw_source(writer) | {"state": state},
        unit="user_id",
        metrics={"y": {"covariates": ["pre_y"]}},
    )
    made = f"select count(*) from information_schema.tables where table_name in ('{state}', '{table}')"
    for options, tables in ({"write": False}, 0), ({}, 2), ({"full_refresh": True}, 2):
        [[row]] = cs.run(spec, writer.connection, as_of=DAY, **options).results
        assert_row(row, **AS_T)
        assert writer.rows(made) == [(tables,)]


def test_a_source_with_no_times_is_filed_under_yesterday_and_cannot_go_back(duck, monkeypatch):
    spec, table = job(duck)
    monkeypatch.setattr(clock, "now", lambda: datetime(2026, 3, 3, 6))
    assert not cs.run(spec, duck.connection).results[0].running
    first = stored(duck, table)
    assert first[0]["as_of"] == date(2026, 3, 2)

    monkeypatch.setattr(clock, "now", lambda: datetime(2026, 3, 20, 6))
    assert_says(failure(spec, duck.connection, start="2026-03-10"), "every day today's numbers")
    assert_says(failure(spec, duck.connection, as_of=DAY), "were stored at the time")
    assert stored(duck, table) == first
    assert cs.run(spec, duck.connection).results[0].running
    cs.run(spec, duck.connection, as_of=DAY, restate=True)
    assert stored(duck, table)[0]["run_at"] == datetime(2026, 3, 20, 6)


@pytest.mark.parametrize(("start", "says"), [("2026-03-03", "after the last day"), ("2016-03-01", "limit")])
def test_a_backfill_out_of_range(duck, start, says):
    spec, _ = job(duck, raw_source(duck), unit="user_id", metrics={"y": {}})
    assert_says(failure(spec, duck.connection, start=start, as_of=DAY), says)


@pytest.mark.parametrize(
    ("making", "says"),
    [
        ("table {0} as select experiment, as_of from {1}", "it lacks"),
        ("table {0} as select *, 1 as mine from {1}", 'it also has "mine"'),
        ("view {0} as select * from {1}", "it is a view"),
        ("table {0} as select * from {1}; alter table {0} alter estimate type bigint", '"estimate" differs'),
    ],
)
def test_a_table_that_is_not_ours_is_left_alone(writer, making, says):
    spec, ours = job(writer)
    cs.run(spec, writer.connection, as_of=DAY)
    theirs = writer.new_name()
    writer.run("create " + making.format(theirs, ours))
    before = writer.rows(f"select * from {theirs}")
    error = failure(replace(spec, output={"table": theirs}), writer.connection, as_of=DAY)
    assert isinstance(error, cs.SpecError)
    assert_says(error, "output.table", theirs, says)
    assert writer.rows(f"select * from {theirs}") == before


def test_a_table_from_a_later_release_is_left_alone(writer):
    spec, table = job(writer)
    cs.run(spec, writer.connection, as_of=DAY)
    writer.run(f"update {table} set format_version = 3")
    assert_says(failure(spec, writer.connection, as_of=DAY), "format 3", "Upgrade")


def test_a_failed_write_keeps_the_earlier_rows(postgres):
    spec, table = job(postgres)
    cs.run(spec, postgres.connection, as_of=DAY)
    before = stored(postgres, table)
    postgres.run(f"alter table {table} add check (estimator = 'cuped')")
    assert_says(failure(replace(spec, estimator="lin"), postgres.connection, as_of=DAY), "check constraint")
    assert stored(postgres, table) == before
    assert postgres.rows("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)]


def test_an_engine_in_autocommit_mode_still_gets_a_transaction(postgres):
    table = postgres.load(T)
    engine = sqlalchemy.create_engine(
        postgres.url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    )

    def delete_and_fail():
        with connect(engine) as warehouse, warehouse.writing("test"):
            warehouse.rows(f"delete from {table}")
            warehouse.rows("select 1 / 0")

    with pytest.raises(cs.WarehouseError, match="division"):
        delete_and_fail()
    assert postgres.rows(f"select count(*) from {table}") == [(8,)]


def test_a_callers_transaction_is_never_committed(postgres):
    with postgres.connection.connect() as theirs, duckdb.connect() as embedded:
        for engine, connection in (postgres, theirs), (DuckDB(embedded), embedded):
            spec, _ = job(engine)
            connection.begin()
            assert_says(failure(spec, connection, as_of=DAY), "transaction of yours")
            connection.rollback()
            assert failure(spec, connection, as_of=DAY) is None


def test_a_callers_connection_that_was_lost_is_opened_again(postgres, short_waits):
    spec, table = job(postgres)
    with postgres.connection.connect() as theirs:
        backend = theirs.exec_driver_sql("select pg_backend_pid()").scalar()
        theirs.rollback()
        postgres.run(f"select pg_terminate_backend({backend}, 10000)")
        cs.run(spec, theirs, as_of=DAY)
    assert_row(*stored(postgres, table), **AS_T)


def test_threads_that_race_leave_one_set_of_rows(writer):
    spec, table = job(writer)
    results, gate = cs.analyze(spec, writer.connection, DAY), threading.Barrier(4)

    def write(connection):
        with connect(connection) as warehouse:
            for day in range(1, 6):
                gate.wait(30)
                rows = [row | {"as_of": date(2026, 3, day)} for row in output.stamped(results)]
                Tables().write(warehouse, spec, rows)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [writer.url or writer.connection.cursor() for _ in range(4)]))
    assert [row["as_of"].day for row in stored(writer, table)] == [1, 2, 3, 4, 5]


def test_an_engine_with_no_locks_sweeps_up_after_a_race(postgres):
    spec, table = job(postgres)
    results = cs.analyze(spec, postgres.connection, DAY)
    with connect(postgres.url) as slow, connect(postgres.url) as quick:
        for each in slow, quick:
            each.dialect.record |= {"lock": [], "writers_take_turns": False}
        rows = slow.rows

        def overtaken(sql):
            if "insert into" in sql:
                Tables().write(quick, spec, output.stamped(results))
            return rows(sql)

        slow.rows = overtaken
        Tables().write(slow, spec, output.stamped(results))
    assert len(stored(postgres, table)) == 1


def test_a_day_that_has_not_come_is_refused(duck):
    for source, keys in (None, {}), (raw_source(duck), {"unit": "user_id"}):
        spec, table = job(duck, source, **keys)
        assert_says(failure(spec, duck.connection, as_of="2062-03-01"), "2062-03-01 has not come yet")
        assert not duck.rows(f"select 1 from information_schema.tables where table_name = '{table}'")


def test_a_spec_with_no_name_is_refused_and_the_old_default_can_be_written_out(duck):
    spec, table = job(duck, name=None)
    assert_says(failure(spec, duck.connection), "output:", "name", '"experiment"')
    assert failure(spec, duck.connection, write=False) is None
    cs.run(cs.Experiment.from_dict(replace(spec, name="experiment").to_dict()), duck.connection)
    assert [row["experiment"] for row in stored(duck, table)] == ["experiment"]


def test_rows_that_a_policy_keeps_from_being_deleted_are_not_doubled(postgres):
    spec, table = job(postgres)
    cs.run(spec, postgres.connection, as_of=DAY)
    before, role = stored(postgres, table), postgres.new_name()
    postgres.run(
        f"""create role {role} login password 'secret';
        grant all on {table}, {spec.source.table} to {role};
        alter table {table} enable row level security;
        create policy reads on {table} for select using (true);
        create policy inserts on {table} for insert with check (true)"""
    )
    assert_says(failure(spec, postgres.server.url_for(role, "secret"), as_of=DAY), "policy for delete")
    assert stored(postgres, table) == before


@pytest.mark.parametrize(
    "check",
    [
        test_a_run_replaces_its_own_rows_and_no_others,
        test_a_table_from_a_later_release_is_left_alone,
        test_a_backfill_gives_each_day_its_own_numbers_and_the_report_their_history,
    ],
)
def test_on_snowflake(snowflake, check):
    check(snowflake)


def test_text_and_digits_on_snowflake(snowflake, monkeypatch):
    test_the_table_holds_the_results_to_the_last_digit(snowflake, monkeypatch)
