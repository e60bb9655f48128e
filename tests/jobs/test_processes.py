"""Real processes that are killed, interrupted, cut off, locked out and raced."""

import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import duckdb
import pytest

import cuped_sql as cs
from tests.jobs import child
from tests.jobs.made import DAY, ON_T, DuckFile, command, save, stored, wait_until
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment
from tests.support.engines import Postgres

pytestmark = pytest.mark.usefixtures("folder", "short_waits")
SLEEPING = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
ENDLESS = "select 'control' as variant, range as x, range as y from range(10000000000000)"


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request, folder):
    return DuckFile(folder / "a.duckdb") if request.param == "duckdb" else request.getfixturevalue("postgres")


@contextmanager
def started(*arguments, program=("-m", "cuped_sql"), stderr=subprocess.PIPE):
    with subprocess.Popen(
        [sys.executable, *program, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def sleepy(postgres):
    return f"select * from {postgres.load(T)}, pg_sleep(60)"


def test_a_kill_at_any_step_of_a_write_leaves_the_old_rows_or_the_new(warehouse):
    table, units = warehouse.new_name(), warehouse.load(T)
    old = experiment(units, metrics={"x": {}, "y": {}}, name="a", output={"table": table})
    new = replace(old, estimator="lin")
    cs.run(old, warehouse.url, as_of=DAY)
    seen = []
    while child.killed_at(len(seen), "write", new, warehouse.url, DAY):
        seen.append([row["estimator"] for row in stored(warehouse, table)])
    assert len(seen) > 5
    assert seen == [["cuped"] * 2] * (len(seen) - 1) + [["lin"] * 2]


def test_a_kill_while_the_table_is_made_does_not_hinder_the_next_run(warehouse):
    spec = experiment(warehouse.load(T), name="a")
    for step in count(0, 3):
        spec = replace(spec, output={"table": warehouse.new_name()})
        assert child.killed_at(step, "write", spec, warehouse.url, DAY)
        made = warehouse.rows(
            f"select 1 from information_schema.tables where table_name = '{spec.output['table']}'"
        )
        cs.run(spec, warehouse.url, as_of=DAY)
        assert_row(*stored(warehouse, spec.output["table"]), **AS_T)
        if made:
            break


def test_processes_that_race_leave_one_set_of_rows(postgres):
    spec = experiment(
        postgres.load(T), metrics={"x": {}, "y": {}}, name="a", output={"table": postgres.new_name()}
    )
    days = [f"2026-03-0{day}" for day in (1, 1, 2, 3, 4)]
    child.raced(spec, postgres.url, days, days, days)
    assert [row["as_of"].day for row in stored(postgres, spec.output["table"])] == [1, 1, 2, 2, 3, 3, 4, 4]


def test_two_runs_on_one_duckdb_file_take_turns(folder):
    shop = DuckFile(folder / "a.duckdb")
    save("a.yml", f"source: t.csv\n{ON_T}name: a\noutput: {{table: results}}")
    line = "run", "a.yml", "--url", shop.url, "--retries", "5"
    with started(*line) as first, started(*line) as second:
        assert [first.wait(60), second.wait(60)] == [0, 0]
    assert_row(*stored(shop, "results"), **AS_T)


def test_a_duckdb_file_is_locked_only_against_a_run_that_writes(folder):
    shop = DuckFile(folder / "a.duckdb")
    save("a.yml", f"source: t.csv\n{ON_T}name: a\noutput: {{table: results}}")
    line = "run", "a.yml", "--url", shop.url, "--retries", "0"
    with (
        duckdb.connect(shop.path, read_only=True),
        started(*line) as run,
        started(*line, "--no-write") as dry,
    ):
        assert [run.wait(60), dry.wait(60)] == [1, 0]
        assert_says(run.stderr.read(), "a.duckdb", "locked by another process", "PID", "Close the file")


@pytest.mark.parametrize(("mode", "stage"), [("fast", "reads"), ("immediate", "writes")])
def test_a_run_outlasts_a_restart_of_postgres(mode, stage):
    with Postgres.open() as postgres:
        units = postgres.load(T)
        pause = "pg_sleep(case when pg_postmaster_start_time() = '{}' then 60 else 0 end)"
        pause = pause.format(postgres.rows("select cast(pg_postmaster_start_time() as text)")[0][0])
        cs.run(
            experiment(units, estimator="lin", name="a", output={"table": "results"}), postgres.url, as_of=DAY
        )
        if stage == "reads":
            postgres.run(f"create view units as select t.* from {units} as t, {pause}")
        else:
            postgres.run(f"create view units as select * from {units}")
            body = f"begin perform {pause}; return new; end"
            postgres.run(f"create function pause() returns trigger language plpgsql as $${body}$$")
            postgres.run("create trigger pause after insert on results execute function pause()")
        save("a.yml", f"source: units\n{ON_T}name: a\noutput: {{table: results}}")
        with started("run", "a.yml", "--url", postgres.url, "--as-of", DAY, "--retries", "5") as process:
            wait_until(lambda: postgres.rows(SLEEPING) == [(1,)])
            postgres.connection.dispose()
            postgres.server.restart(mode)
            assert process.wait(60) == 0
            assert "Trying again" in process.stderr.read()
        assert_row(*stored(postgres, "results"), **AS_T, estimator="cuped")


@pytest.mark.parametrize(
    ("how", "number", "code"),
    [
        ("run", signal.SIGINT, 130),
        ("analyze", signal.SIGTERM, -signal.SIGTERM),
        ("python", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_a_signal_cancels_the_query_on_the_server(postgres, how, number, code):
    query = sleepy(postgres)
    save("a.yml", f"source:\n  query: {query}\n{ON_T}")
    script = f"import cuped_sql as cs; cs.analyze(cs.Experiment.from_yaml('a.yml'), '{postgres.url}')"
    program = {
        "run": ["-m", "cuped_sql", "run", "a.yml"],
        "analyze": [
            "-m",
            "cuped_sql",
            "analyze",
            query,
            "--variant=variant",
            "--control=control",
            "--metric=y",
        ],
        "python": ["-c", script],
    }[how]
    with started("--url", postgres.url, program=program) as process:
        wait_until(lambda: postgres.rows(SLEEPING) == [(1,)])
        process.send_signal(number)
        assert process.wait(20) == code
        assert "Traceback" not in process.stderr.read()
    wait_until(lambda: postgres.rows(SLEEPING) == [(0,)], seconds=10)


def test_a_terminal_shows_progress_and_ctrl_c_stops_duckdb(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    save("a.yml", f"source:\n  query: {ENDLESS}\n{ON_T}")
    terminal, device = pty.openpty()
    with open(terminal, "rb", 0) as screen, open(device, "wb"), started("run", "a.yml", stderr=device) as run:

        def shown(text):
            return select.select([screen], [], [], 0)[0] and text in screen.read(4096)

        for _ in range(5):  # frames enough for the scan to have begun
            wait_until(lambda: shown(b"a.yml (1 of 1)"))
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == 130
        wait_until(lambda: shown(b"Interrupted."))


def test_a_timeout_cancels_one_experiment_and_the_next_runs(warehouse):
    is_postgres = warehouse.name == "postgres"
    save("a.yml", f"source:\n  query: {sleepy(warehouse) if is_postgres else ENDLESS}\n{ON_T}")
    save("b.yml", f"source: {warehouse.load(T)}\n{ON_T}")
    done = command(f"run a.yml b.yml --timeout 1 --url {warehouse.url}")
    assert done.exit_code == 1
    assert_says(done.stderr, "cancelled after 1 s", "failed  a.yml", "ok      b.yml")
    assert "Trying again" not in done.stderr
    assert not is_postgres or warehouse.rows(SLEEPING) == [(0,)]
