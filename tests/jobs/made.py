"""Specs, tables and commands that the tests of jobs share."""

import shlex
import time
from datetime import datetime
from pathlib import Path

import duckdb
from click.testing import CliRunner

from cuped_sql.cli import main
from tests.support.checks import T
from tests.support.engines import DuckDB

ON_T = "variant: variant\ncontrol: control\nmetrics:\n  y: {covariates: [x]}\n"
DAY = "2026-03-02"


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return str(path)


def command(line, **environment):
    """An exception that would reach a user as a traceback fails the test."""
    return CliRunner().invoke(main, shlex.split(line), env=environment, catch_exceptions=False)


def stored(engine, table):
    rows = engine.dicts(f"select * from {table} order by experiment, as_of, metric, segment, segment_value")
    return [{name.lower(): value for name, value in row.items()} for row in rows]


def raw_source(engine):
    """T as raw tables. Users come on 2 March and spend y, and treated ones spend 1 more the next day."""
    users, assigned = T["user_id"], datetime(2026, 3, 2, 9)
    assignments = {"user_id": users, "variant": T["variant"], "seen": [assigned] * 8}
    times = [datetime(2026, 2, 27)] * 8 + [assigned] * 8 + [datetime(2026, 3, 3, 9)] * 4
    events = {"user_id": users * 2 + users[4:], "seen": times, "amount": T["x"] + T["y"] + [1] * 4}
    return {
        "assignments": {"table": engine.load(assignments), "time": "seen"},
        "events": {"orders": {"table": engine.load(events), "time": "seen"}},
        "columns": {"y": {"from": "orders", "sum": "amount"}},
    }


class DuckFile(DuckDB):
    """A database file that is open only during each statement, so that other processes can use it."""

    def __init__(self, path):
        self.path, self.url = str(path), f"duckdb:///{path}"
        duckdb.connect(self.path).close()

    def run(self, sql):
        with duckdb.connect(self.path) as self.connection:
            return super().run(sql)

    def insert(self, *arguments):
        with duckdb.connect(self.path) as self.connection:
            super().insert(*arguments)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
