"""Refreshes in real processes that are killed or raced."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import count

import pytest

import cuped_sql as cs
from cuped_sql.sources import events
from cuped_sql.warehouse import connect
from tests.jobs import child
from tests.jobs.made import DuckFile
from tests.sources.events.logs import AS_OF, assert_same
from tests.sources.events.test_refresh import Shop
from tests.support import checks

EARLIER = date(2026, 3, 7)


def refreshed(spec, connection, day, full=False):
    return cs.run(spec, connection, as_of=day, full_refresh=full, retries=0).results[0]


def assert_each_day_is_stored_once(shop):
    assert shop.engine.rows(f"select count(distinct build) from {shop.state}") == [(len(shop.builds()),)]


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_a_kill_at_any_step_leaves_the_old_days_or_the_new(name, request, tmp_path):
    engine = DuckFile(tmp_path / "a.duckdb") if name == "duckdb" else request.getfixturevalue("postgres")
    shop = Shop(engine)
    spec = shop.spec()
    refreshed(spec, engine.url, EARLIER)
    shop.change("late")
    everything = f"select * from {shop.state} order by build, row_kind, unit_number, happened_at, filters"
    old, wanted = engine.rows(everything), cs.analyze(spec, engine.url, AS_OF)
    for step in count(0, 2):
        was_killed = child.killed_at(step, "refresh", spec, engine.url, AS_OF)
        if engine.rows(everything) != old:
            break
        assert was_killed
    assert step >= 6  # the stage, the delete, the insert and the commit
    builds = shop.builds()
    assert AS_OF in builds
    assert_same(refreshed(spec, engine.url, AS_OF), wanted, but=())
    assert shop.builds() == builds


def test_processes_that_race_each_get_the_full_answer(postgres):
    shop = Shop(postgres)
    spec, days = shop.spec(), [AS_OF, EARLIER, AS_OF]
    wanted = {day: cs.analyze(spec, postgres.connection, day).rows for day in set(days)}
    for day, rows in child.raced(spec, postgres.url, days, [AS_OF, AS_OF, EARLIER]):
        checks.assert_same(rows, wanted[day])
    assert_each_day_is_stored_once(shop)


def test_threads_that_race_on_duckdb(duck):
    shop = Shop(duck)
    spec, days = shop.spec(), [AS_OF, EARLIER, AS_OF]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda day: refreshed(spec, duck.connection.cursor(), day, True), days))
    for day, results in zip(days, found, strict=True):
        assert_same(results, cs.analyze(spec, duck.connection, day), but=())
    assert_each_day_is_stored_once(shop)


def test_a_stage_holds_its_units_even_on_an_engine_with_no_snapshots(postgres, monkeypatch):
    shop = Shop(postgres)
    team, opened = shop.team({"state": None}), events._units
    wanted = [cs.analyze(spec, postgres.connection, AS_OF) for spec in team]

    def late(*arguments):
        shop.change("assigned sooner"), shop.change("a refund")
        return opened(*arguments)

    monkeypatch.setattr(events, "_units", late)
    with connect(postgres.connection) as warehouse:
        warehouse.dialect.record["writable_snapshot"] = "set transaction isolation level read committed"
        for found, before in zip(cs.run(team, warehouse, as_of=AS_OF).results, wanted, strict=True):
            assert_same(found, before, but=())
