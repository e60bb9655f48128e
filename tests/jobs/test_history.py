"""Which stored days a run reports, draws and refuses to replace."""

import json
import re
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import cuped_sql as cs
from cuped_sql import clock
from tests.jobs.made import DuckFile, command, save, stored
from tests.jobs.test_output import failure
from tests.support.checks import assert_says

END = date(2026, 3, 10)


class Shop:
    """300 generated users who arrive over five days and order daily. The new variant spends 1 more."""

    def __init__(self, engine):
        draw, users = np.random.default_rng(0), np.arange(300)
        arrivals = [datetime(2026, 3, 1 + user % 5, 8) for user in users]
        times = [datetime(2026, 2, 15, 12) + timedelta(day) for day in range(24)]
        orders = [
            (user, time, draw.gamma(4, 2) + (user % 2 and time > arrivals[user]))
            for user in users
            for time in times
        ]
        self.engine, self.table = engine, engine.new_name()
        self.assignments = engine.load({"id": users, "arm": users % 2, "seen": arrivals})
        self.orders = engine.load(dict(zip(("id", "seen", "amount"), zip(*orders, strict=True), strict=True)))

    def spec(self, source=None, **keys):
        raw = {
            "assignments": {"table": self.assignments, "time": "seen"},
            "events": {"orders": {"table": self.orders, "time": "seen"}},
            "columns": {
                "spend": {"from": "orders", "sum": "amount"},
                "top": {"from": "orders", "max": "amount"},
            },
            "end": END,
        }
        design = {"name": "shop", "unit": "id", "variant": "arm", "control": 0, "metrics": {"spend": {}}}
        design |= {"source": raw | (source or {}), "output": {"table": self.table}}
        return cs.Experiment.from_dict(design | keys)

    def run(self, spec=None, **options):
        return cs.run(spec or self.spec(), self.engine.connection, **options).results[-1]

    def stored(self):
        return stored(self.engine, self.table)


@pytest.fixture(params=["duck", "postgres"])
def shop(request):
    return Shop(request.getfixturevalue(request.param))


@pytest.fixture
def on_march(monkeypatch):
    return lambda day: monkeypatch.setattr(clock, "now", lambda: datetime(2026, 3, day, 6))


def test_a_final_result_is_reported_as_stored_whatever_becomes_of_the_tables_and_the_spec(shop):
    spec = shop.spec(segments=[{"sql": "id % 3"}], metrics={"spend": {"winsorize": 0.99}, "top": {}})
    final = shop.run(spec, start=END - timedelta(2))
    before = shop.stored()
    shop.engine.run(f"drop table {shop.assignments}")
    more = shop.spec(metrics={"spend": {"better": "lower"}, "extra": {"value": "top"}}, alpha=1e-9)
    for each, options in (spec, {}), (more, {}), (spec, {"as_of": "2026-04-01"}), (spec, {"write": False}):
        again = shop.run(each, **options)
        assert (again.rows, again.history, repr(again)) == (final.rows, final.history, repr(final))
        assert shop.stored() == before


def test_late_rows_count_for_three_days_and_then_only_with_restate(duck, on_march):
    shop, means = Shop(duck), []
    for day in 11, 13, 14:
        on_march(day)
        duck.run(f"insert into {shop.orders} values (0, '2026-03-09', 1500)")
        means.append(shop.run(shop.spec(estimator="unadjusted")).rows[0]["mean_control"])
    means.append(shop.run(shop.spec(estimator="unadjusted"), restate=True).rows[0]["mean_control"])
    assert np.diff(means) == pytest.approx([10, 0, 10])


def test_a_final_day_outlasts_a_backfill_after_the_end_is_moved(duck):
    shop = Shop(duck)
    shop.run()
    [final] = shop.stored()
    shop.run(shop.spec({"end": END + timedelta(1)}), start=END - timedelta(1))
    assert [row["running"] for row in shop.stored()] == [True, False, False]
    assert shop.stored()[1] == final


def test_a_day_that_is_not_over_is_not_final(duck, on_march):
    on_march(END.day)
    shop = Shop(duck)
    assert shop.run(as_of=END).running
    assert cs.analyze(shop.spec(), duck.connection, "2062-03-01").running
    on_march(20)
    assert not shop.run().running


@pytest.mark.parametrize(
    ("purge", "says"),
    [
        ("{assignments} where seen < '2026-03-03'", "300 units have become 180"),
        ("{orders} where seen < '2026-02-25'", "starts on 2026-02-25"),
        ("{orders}", "has no rows"),
        ("{orders} where seen between '2026-03-02' and '2026-03-04'", "the mean of spend"),
    ],
)
def test_a_stored_day_is_not_replaced_from_purged_tables(shop, purge, says):
    day = END - timedelta(3)
    shop.run(as_of=day)
    before = shop.stored()
    shop.engine.run("delete from " + purge.format(**vars(shop)))
    for spec in shop.spec(), shop.spec(metrics={"spend": {}, "top": {}}):
        error = failure(spec, shop.engine.connection, as_of=day)
        assert isinstance(error, cs.DataError)
        assert_says(error, "purged", says, "--restate")
    assert shop.stored() == before
    shop.run(as_of=day, restate=True)
    assert shop.stored() != before


def test_what_is_no_purge_replaces_a_stored_day(duck):
    shop, day = Shop(duck), END - timedelta(3)
    early = shop.spec({"pre_days": 30})  # the orders never did reach back so far
    shop.run(early, as_of=day)
    duck.run(f"insert into {shop.orders} values (0, '2026-03-05', 50)")
    duck.run(f"insert into {shop.assignments} select id, 1 - arm, seen from {shop.assignments} where id < 2")
    duck.run(f"delete from {shop.assignments} where id = 7")
    assert shop.run(early, as_of=day).rows[0]["assigned_control"] == 149
    narrower = shop.spec({"assignments": {"table": shop.assignments, "time": "seen", "where": "id >= 100"}})
    shop.run(narrower, as_of=day)
    assert [row["n_control"] for row in shop.stored()] == [100]


def test_history_follows_each_metric(duck):
    shop = Shop(duck)
    shop.run(
        shop.spec({"end": None}, metrics={"spend": {}, "top": {}}), start="2026-03-06", as_of="2026-03-07"
    )
    metrics = {"renamed": {"value": "spend", "better": "lower"}, "top": {"winsorize": 0.9}}
    history = shop.run(
        shop.spec({"pre_days": 14}, metrics=metrics, se_type="welch"), as_of="2026-03-08"
    ).history
    assert [(row["as_of"].day, row["metric"]) for row in history] == [(6, "renamed"), (7, "renamed")]


def test_a_table_source_stays_running_when_its_spec_changes(duck):
    table = duck.load({"arm": [0, 1] * 10, "y": range(20)})
    keys = {"name": "a", "variant": "arm", "control": 0, "output": {"table": duck.new_name()}}
    spec = cs.Experiment(source=table, metrics={"y": {}}, **keys)
    cs.run(spec, duck.connection, as_of="2026-03-01")
    [results] = cs.run(replace(spec, metrics={"y": {"winsorize": 0.9}}), duck.connection).results
    assert (results.running, results.history) == (True, [])


@pytest.mark.parametrize(
    ("keys", "day", "verdicts"),
    [
        ({}, END - timedelta(4), {"unclear"}),
        ({"planned_units": 100}, END - timedelta(1), {"better", "worse", "unclear"}),
        ({}, END, {"better", "worse", "borderline", "unclear"}),
        ({"allocation": {0: 3, 1: 1}}, END, {"withheld"}),
    ],
    ids=["early", "running", "finished", "withheld"],
)
def test_the_stored_verdicts_are_those_of_the_terminal_and_the_page(shop, keys, day, verdicts):
    metrics = {
        "spend": {},
        "cost": {"value": "spend", "better": "lower"},
        "top": {},
        "flat": {"value": {"sql": "0"}},
    }
    results = shop.run(shop.spec(metrics=metrics, segments=[{"sql": "id % 5"}], **keys), as_of=day)
    column = [
        verdict for [verdict] in shop.engine.rows(f"select verdict from {shop.table} order by row_order")
    ]
    assert verdicts <= set(column)
    words = [verdict.replace("_", " ") for verdict in column]
    assert (
        re.findall(r"  (better|worse|borderline|unclear|withheld|no estimate)$", repr(results), re.M) == words
    )
    on_page = r'<div class="(?:finding )?(better|worse|borderline|unclear|withheld|no-estimate)">'
    assert re.findall(on_page, results.to_html()) == [word.replace(" ", "-") for word in words]


def test_the_command_line_says_that_rows_are_final_and_can_restate(folder):
    shop = Shop(DuckFile(folder / "shop.duckdb"))
    save("shop.yml", json.dumps(shop.spec().to_dict()))
    line = f"run shop.yml --url {shop.engine.url}"
    said = [command(each).stderr for each in (line, line, f"{line} --restate")]
    assert [("final as stored" in each, "written to" in each) for each in said] == [
        (False, True),
        (True, False),
        (False, True),
    ]
