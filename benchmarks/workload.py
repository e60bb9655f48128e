"""A team's daily work on the logs of sessions.py: backfills, many experiments, the refresh and threads."""

import json
import statistics
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import sqlalchemy as sa

import cuped_sql as cs
from benchmarks import interfaces, raw_tables, sessions
from benchmarks.analyses import size
from benchmarks.released import released
from benchmarks.sessions import LAST, START
from benchmarks.timing import Job

TEAM, REFRESHES, LATENCY = 20, 10, 0.1


def spec(tables, number, named=True, output=None, **more):
    """In the keys of release 0.1.0. `named` gives each metric that release's default covariate."""
    assignments, events = tables
    source = {
        "assignments": {"table": assignments, "time": "assigned_at", "where": f"experiment = 'e{number}'"},
        "events": {"orders": {"table": events, "time": "happened_at"}},
        "columns": {name: {"from": "orders", **column} for name, (column, _) in raw_tables.COLUMNS.items()},
    }
    metrics = {name: {"covariates": [f"pre_{name}"]} if named else {} for name in raw_tables.COLUMNS}
    keys = {"name": f"e{number}", "unit": "user_id", "variant": "variant", "control": "control"}
    return (
        keys
        | {"source": source | more, "metrics": metrics}
        | ({"output": {"table": output}} if output else {})
    )


def team(tables, count=TEAM, **keys):
    return [spec(tables, number, **keys) for number in range(1, count + 1)]


def ours(connection, specs, **options):
    experiments = [cs.Experiment.from_dict(each) for each in specs]
    return lambda: cs.run(experiments, connection, **{"as_of": LAST, **options})


def first_release(engine, specs, **options):
    def run():
        with released(engine.folder) as old:
            return old.run(
                [old.Experiment.from_dict(each) for each in specs], engine.connection, as_of=LAST, **options
            )

    return {"0.1.0": run}


def bare_scan(engine, tables, days=14):
    since = START - timedelta(days)
    columns = "sum(amount), sum(items), max(user_id), max(happened_at)"
    return lambda: engine.rows(f"select {columns} from {tables[1]} where happened_at >= '{since}'")


def backfill(engine, tables):
    def prepare():
        for table in "days_now", "days_then":
            engine.rows(f"drop table if exists {table}")

    peers = first_release(engine, [spec(tables, 1, output="days_then")], start=START)
    now = ours(engine.connection, [spec(tables, 1, output="days_now")], start=START)
    return Job(
        now, peers, ours(engine.connection, team(tables, 1)), 6 if engine.name == "DuckDB" else 5, prepare
    )


def many(engine, tables, named=True):
    specs = team(tables, named=named)
    floor = bare_scan(engine, tables, 14 if named else sessions.HISTORY_DAYS)
    return Job(ours(engine.connection, specs), first_release(engine, specs), floor, 2 if named else 1)


def by_hand(engine, tables):
    assignments, events = tables
    each = [
        raw_tables.by_hand(
            engine, f"(select * from {assignments} where experiment = 'e{number}') as a", events
        )
        for number in range(1, TEAM + 1)
    ]
    peers = {"left joins + tea-tasting": lambda: [run() for run in each]}
    return Job(ours(engine.connection, team(tables)), peers, target=2.5)


def refreshes(engine, tables, count, named=True):
    """Consecutive days, after one that fills the state table. The row's note has the worst of them."""
    days, seconds = [LAST - timedelta(back) for back in reversed(range(REFRESHES))], {}

    def prepare():
        engine.rows("drop table if exists kept_days")
        ours(
            engine.connection,
            team(tables, count, named=named, state="kept_days"),
            as_of=days[0] - timedelta(1),
        )()

    def each_day(**more):
        for day in days:
            begun = time.perf_counter()
            ours(engine.connection, team(tables, count, named=named, **more), as_of=day)()
            seconds.setdefault((day, bool(more)), []).append(time.perf_counter() - begun)

    def worst():
        took = {key: statistics.median(times) for key, times in seconds.items()}
        return f"the worst day {min(took[day, False] / took[day, True] for day in days):.2f}x"

    target = 3 if engine.name == "DuckDB" else 2
    return Job(
        partial(each_day, state="kept_days"), {"our full runs": each_day}, None, target, prepare, worst
    )


def threads(engine, tables):
    slow = sa.create_engine(engine.url, pool_size=8)
    for event in "before_cursor_execute", "commit", "rollback":
        sa.event.listen(slow, event, lambda *_: time.sleep(LATENCY))
    specs = team(tables, output="waited")
    return Job(ours(slow, specs, threads=8), {"one thread": ours(slow, specs)}, target=5)


def command_line(engine, tables):
    folder = Path(tempfile.mkdtemp(dir=engine.folder))
    for each in team(tables):
        (folder / f"{each['name']}.yml").write_text(json.dumps(each))
    url, program = (
        engine.url.render_as_string(hide_password=False),
        Path(sys.executable).with_name("cuped-sql"),
    )
    run = interfaces.process(program, "run", folder, f"--url={url}", f"--as-of={LAST}")
    return Job(run, floor=ours(engine.connection, team(tables)))


def dbt_units(engine, tables):
    """The compiled query, with the default covariates."""
    keys = spec(tables, 1, named=False)
    arguments = keys["source"] | {"unit": keys["unit"], "variant": keys["variant"], "as_of": str(LAST)}
    folder, compile_it = interfaces.dbt_project(engine, f"{{{{ cuped_sql.units(**{arguments!r}) }}}}")
    compile_it()
    sql = (folder / "target/compiled/timed/models/timed.sql").read_text()

    def build():
        engine.rows(f"set jit = off; create temporary table built as {sql}; drop table built; reset jit")

    return Job(build, floor=ours(engine.connection, [keys]))


def jobs(engine, rows):
    for shape in sessions.SHAPES:
        events = rows * 2 if shape.events > 1 else rows // 2
        title = f"{shape.name}, {size(events)} events"

        def job(set_up, *arguments, shape=shape, events=events, **keys):
            return lambda: set_up(engine, sessions.tables(engine, shape, events), *arguments, **keys)

        yield f"{title}, 28-day backfill; the floor is our one run", job(backfill)
        yield f"{title}, {TEAM} experiments", job(many)
        yield f"{title}, {TEAM} experiments, by hand", job(by_hand)
        yield f"{title}, {TEAM} experiments, each release's default covariates", job(many, named=False)
        if shape == sessions.SHAPES[0]:
            yield f"{title}, {REFRESHES} refreshes of one experiment", job(refreshes, 1)
        if shape.events > 1:
            yield f"{title}, {REFRESHES} refreshes of {TEAM} experiments", job(refreshes, TEAM)
    if engine.name == "Postgres":  # which other processes can reach
        visits = partial(sessions.tables, engine, sessions.SHAPES[0], rows * 2)
        yield (
            f"visits, command line, {TEAM} experiments; the floor is Python",
            lambda: command_line(engine, visits()),
        )
        yield "visits, dbt's `units`; the floor is our run in Python", lambda: dbt_units(engine, visits())
        title = f"{TEAM} small experiments on 8 threads, {LATENCY * 1000:g} ms added to each statement"
        yield title, lambda: threads(engine, sessions.tables(engine, sessions.SHAPES[0], 100_000))
