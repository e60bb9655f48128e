"""Refreshes in real processes that are killed or raced."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from itertools import count

import pytest

import cuped_sql as cs
from cuped_sql.sources import events
from cuped_sql.warehouse import connect
from tests.jobs import child
from tests.jobs.made import DuckFile
from tests.sources.events.logs import AS_OF, assert_same
from tests.sources.events.test_refresh import FEW, Shop
from tests.support import checks

EARLIER = date(2026, 3, 7)


def refreshed(spec, connection, day, full=False):
    return cs.run(spec, connection, as_of=day, full_refresh=full, retries=0).results[0]


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_a_kill_at_any_step_leaves_the_old_build_or_the_new(name, request, tmp_path):
    engine = DuckFile(tmp_path / "a.duckdb") if name == "duckdb" else request.getfixturevalue("postgres")
    shop = Shop(engine)
    spec = shop.spec({"columns": FEW})
    refreshed(spec, engine.url, EARLIER)
    shop.change("late")
    everything = f"select * from {shop.state} order by row_kind, bucket, unit_number"
    old, wanted = engine.rows(everything), cs.analyze(spec, engine.url, AS_OF)
    for step in count():
        assert child.killed_at(step, "settle", spec, engine.url, AS_OF)
        if engine.rows(everything) != old:
            break
    assert step >= 3  # the insert, the delete and the commit
    [build] = shop.builds()
    assert_same(refreshed(spec, engine.url, AS_OF), wanted, but=())
    assert shop.builds() == [build]


def test_processes_that_race_each_get_the_full_answer(postgres):
    shop = Shop(postgres)
    spec, days = shop.spec({"columns": FEW}), [AS_OF, EARLIER, AS_OF]
    wanted = {day: cs.analyze(spec, postgres.connection, day).rows for day in set(days)}
    for day, rows in child.raced(spec, postgres.url, days, [AS_OF, AS_OF, EARLIER]):
        checks.assert_same(rows, wanted[day])
    assert len(shop.builds()) == 1


def test_threads_that_race_on_duckdb(duck):
    shop = Shop(duck)
    spec, days = shop.spec({"columns": FEW}), [AS_OF, EARLIER, AS_OF]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda day: refreshed(spec, duck.connection.cursor(), day, True), days))
    for day, results in zip(days, found, strict=True):
        assert_same(results, cs.analyze(spec, duck.connection, day), but=())
    assert len(shop.builds()) == 1


def test_rows_that_change_between_statements_under_read_committed(postgres, monkeypatch):
    shop = Shop(postgres)
    spec, opened = shop.spec({"columns": FEW}), events._units

    @contextmanager
    def after(change):
        def late(*arguments):
            change()
            return opened(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(events, "_units", late)
            yield

    for change in lambda: shop.change("a refund"), lambda: postgres.run(f"delete from {shop.state}"):
        with after(change), connect(postgres.connection) as warehouse:
            warehouse.dialect.record["snapshot"] = "set transaction read only"  # as where there is none
            found = refreshed(spec, warehouse, AS_OF)
        assert_same(found, cs.analyze(spec, postgres.connection, AS_OF), but=())
