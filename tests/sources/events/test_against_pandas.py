"""Raw tables give what a table of units worked out in pandas gives."""

from contextlib import contextmanager
from datetime import date

import pytest

import cuped_sql as cs
from tests.sources.events import logs
from tests.sources.events.logs import AS_OF, assert_same
from tests.support.checks import assert_row

FRAMES = logs.generate()
LAYOUTS = [
    (("timestamp", "timestamptz", "date"), "America/New_York", 5),
    (("timestamptz", "date", "timestamp"), "Asia/Kolkata", None),
    (("date", "timestamp", "timestamptz"), "America/New_York", 5),
    (("timestamptz", "timestamptz", "date"), "UTC", None),
]


@contextmanager
def far_session(engine):
    """A connection whose own time zone is none of the specs'."""
    if engine.name not in ("duckdb", "postgres"):
        yield engine.connection
        return
    with engine.connection.cursor() if engine.name == "duckdb" else engine.connection.connect() as session:
        run = session.execute if engine.name == "duckdb" else session.exec_driver_sql
        run("set time zone 'Pacific/Auckland'")
        yield session
        assert run("select current_setting('TimeZone')").fetchall() == [("Pacific/Auckland",)]


@pytest.mark.parametrize(("kinds", "zone", "post_days"), LAYOUTS)
def test_every_aggregate_and_time_type(engine, kinds, zone, post_days):
    tables = logs.load(engine, FRAMES, kinds, zone)
    experiment = logs.spec(tables, {"timezone": zone, "post_days": post_days}, kinds, segments=["country"])
    wanted = cs.analyze(logs.on_units(experiment, logs.units(FRAMES, kinds, zone, post_days=post_days)))
    unconnected = cs.to_sql(experiment, engine.name, as_of=AS_OF)
    assert_same(cs.from_moments(experiment, engine.rows(unconnected)), wanted)
    with far_session(engine) as session:
        assert_same(cs.analyze(experiment, session, AS_OF), wanted)
        if session is not engine.connection:
            run = session.execute if engine.name == "duckdb" else session.exec_driver_sql
            assert_same(cs.from_moments(experiment, run(unconnected).fetchall()), wanted)


OPTIONS = {
    "expressions": {
        "unit": {"sql": "user_id + 0"},
        "variant": {"sql": "upper(variant)"},
        "control": "CONTROL",
        "segments": [{"sql": "lower(country)"}, {"sql": "pre_orders > 2 and country <> 'US'"}],
        "metrics": {"bought": {"value": {"sql": "orders > 1"}}},
    },
    "clusters": {"cluster": "store", "metrics": {"revenue": {}}},
    "categories": {
        "se_type": "hc2",
        "metrics": {"revenue": {"covariates": ["pre_visits", {"category": "country"}]}},
    },
    "ratio": {
        "estimator": "lin",
        "metrics": {"basket": {"value": "revenue", "per": "orders", "winsorize": 0.95}},
    },
    "allocation": {"allocation": {"control": 1, "new": 1}, "metrics": {"most": {"missing": "zero"}}},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option(engine, name):
    tables = logs.load(engine, FRAMES)
    visits = {"table": tables["visits"], "time": "seen_at", "unit": "visitor"}
    orders = {"query": f"select * from {tables['orders']} where status <> 'test'", "time": "ordered_at"}
    experiment = logs.spec(tables, {"events": {"orders": orders, "visits": visits}}, **OPTIONS[name])
    wanted = cs.analyze(logs.on_units(experiment, logs.units(FRAMES)))
    assert_same(cs.analyze(experiment, engine.connection, AS_OF), wanted)
    if name in ("expressions", "ratio"):
        for connection in None, engine.connection:
            rows = engine.rows(cs.to_sql(experiment, engine.name, connection, AS_OF))
            assert_same(cs.from_moments(experiment, rows), wanted)


def test_planning(engine):
    experiment = logs.spec(logs.load(engine, FRAMES), metrics={"revenue": {}})
    ready = logs.on_units(experiment, engine.load(logs.units(FRAMES)))
    for plan in lambda *a, **k: cs.power(*a, rel_effect=0.1, **k), cs.aa_test:
        [found], [wanted] = plan(experiment, engine.connection, as_of=AS_OF), plan(ready, engine.connection)
        assert_row(
            found,
            rel=1e-7,
            **wanted | {name: found[name] for name in ("notes", "days", "units_enrolled") if name in found},
        )


def test_end_stops_the_clock(engine):
    end = date(2026, 3, 10)
    experiment = logs.spec(logs.load(engine, FRAMES), {"end": end}, metrics={"revenue": {}})
    wanted = cs.analyze(logs.on_units(experiment, logs.units(FRAMES, as_of=end)))
    for as_of, reported in (AS_OF, AS_OF), (None, end):
        results = cs.analyze(experiment, engine.connection, as_of)
        assert_same(results, wanted)
        assert (results.rows[0]["as_of"], results.running) == (reported, False)
    assert_same(cs.from_moments(experiment, engine.rows(cs.to_sql(experiment, engine.name))), wanted)
    assert cs.analyze(experiment, engine.connection, "2026-03-09").running
