"""Each day of a backfill, from one pass over the events, equals a run as of that day."""

from dataclasses import replace
from datetime import date, timedelta

import pandas as pd
import pytest

import cuped_sql as cs
from tests.jobs.made import stored
from tests.sources.events import logs
from tests.sources.events.logs import AS_OF, assert_same
from tests.sources.events.teams import FEW, FRAMES, NEW_YORK, SOURCES, Shop, reads_of
from tests.support import checks

FIRST = date(2026, 3, 4)


def check_each_day(shop, spec, start=FIRST, as_of=AS_OF):
    """Failures too must be those of a run as of that day."""
    outcomes = cs.run(spec, shop.engine.connection, start=start, as_of=as_of, check=False).outcomes
    assert [each.as_of for each in outcomes] == [day.date() for day in pd.date_range(start, as_of)]
    for each in outcomes:
        [alone] = cs.run(spec, shop.engine.connection, as_of=each.as_of, check=False).outcomes
        assert str(each.error) == str(alone.error)
        if each.results:
            assert_same(each.results, alone.results, but=())
            assert each.results.enrolment == alone.results.enrolment
    return outcomes


def from_one_pass(outcomes):
    return [bool(each.results) and "cuped_days" in "".join(each.results.sql) for each in outcomes]


@pytest.mark.parametrize(
    ("source", "kinds", "zone"),
    [
        (SOURCES[0], ("timestamp", "timestamptz", "date"), "UTC"),
        (SOURCES[1], ("timestamptz", "timestamptz", "timestamp"), NEW_YORK),
        (SOURCES[2], ("date", "local", "utc midnight"), NEW_YORK),
        (SOURCES[3], ("local", "local midnight in utc", "local"), "Asia/Kolkata"),
        (SOURCES[4], ("local midnight", "timestamp", "timestamptz"), "Asia/Kolkata"),
    ],
)
def test_each_day_equals_a_run_as_of_it(engine, source, kinds, zone):
    shop = Shop(engine, kinds=kinds, zone=zone)
    assert all(from_one_pass(check_each_day(shop, shop.spec(source, segments=["country"]), date(2026, 3, 7))))


def test_on_snowflake(snowflake):
    shop = Shop(snowflake, zone=NEW_YORK)
    spec = shop.spec({"columns": FEW}, segments=["country"])
    assert all(from_one_pass(check_each_day(shop, spec, date(2026, 3, 13))))


def test_days_match_pandas_as_units_switch(engine):
    rows = FRAMES["assignments"].head(30)
    switches = rows.assign(
        variant=rows.variant.map({"control": "new", "new": "control"}),
        assigned_at=rows.assigned_at + pd.to_timedelta(rows.user_id % 6, unit="D"),
    )
    frames = FRAMES | {"assignments": pd.concat([FRAMES["assignments"], switches], ignore_index=True)}
    shop = Shop(engine, frames)
    spec = shop.spec({"switchers": "drop"})
    for results in cs.run(spec, engine.connection, start="2026-03-08", as_of=AS_OF).results:
        units = logs.units(frames, as_of=results.rows[0]["as_of"])
        assert_same(results, cs.analyze(logs.on_units(spec, units)))


def test_days_before_the_first_assignment_and_thin_days_fail_as_they_would(engine):
    shop = Shop(engine)
    outcomes = check_each_day(shop, shop.spec({"columns": FEW}), date(2026, 2, 27), FIRST)
    assert outcomes[0].error
    assert from_one_pass(outcomes)[-1]


def test_a_fault_on_a_late_day_spares_the_earlier_ones(engine):
    shop = Shop(engine)
    engine.run(f"update {shop.tables['assignments']} set user_id = null where assigned_at >= '2026-03-13'")
    outcomes = check_each_day(shop, shop.spec({"columns": FEW}), date(2026, 3, 11))
    assert [bool(each.error) for each in outcomes] == [False, False, True, True]


def test_a_day_whose_ids_are_misspelt_is_refused_as_it_is_alone(engine):
    shop = Shop(engine)
    misspelt = (
        "case when ordered_at >= '2026-03-12' and ordered_at < '2026-03-13' then 'U' else 'u' end || user_id"
    )
    orders = {"table": shop.tables["orders"], "time": "ordered_at", "unit": {"sql": misspelt}}
    spec = shop.spec({"columns": FEW, "events": {"orders": orders}}, unit={"sql": "'u' || user_id"})
    assert [bool(each.error) for each in check_each_day(shop, spec, date(2026, 3, 11))][:2] == [False, True]


def test_a_midnight_that_comes_twice(engine):
    """Havana's clocks went back from 01:00 to 00:00 on 2 November 2025, at 05:00 UTC."""
    shift = pd.Timestamp("2025-11-02 04:20", tz="UTC") - pd.Timestamp("2026-03-08 06:00", tz="UTC")
    frames = {
        name: frame.assign(**{logs.TIMES[name]: frame[logs.TIMES[name]] + shift})
        for name, frame in FRAMES.items()
    }
    frames["assignments"].loc[20:30, "assigned_at"] = pd.Timestamp("2025-11-02 04:20", tz="UTC")
    shop = Shop(engine, frames, kinds=("timestamptz",) * 3, zone="America/Havana")
    assert all(
        from_one_pass(check_each_day(shop, shop.spec({"columns": FEW}), date(2025, 11, 1), date(2025, 11, 3)))
    )


def test_notes_are_those_of_their_day(engine):
    shop = Shop(engine)
    engine.run(f"update {shop.tables['assignments']} set variant = null where user_id % 9 = 0")
    engine.run(f"delete from {shop.tables['orders']} where ordered_at >= '2026-03-08'")
    outcomes = check_each_day(shop, shop.spec({"columns": FEW}))
    assert ["stalled" in outcomes[at].results.rows[0]["note_codes"] for at in (0, -1)] == [False, True]


def test_a_table_that_held_dates_at_first(engine):
    times = FRAMES["orders"].ordered_at
    dated = FRAMES["orders"].assign(ordered_at=times.where(times >= "2026-03-09", times.dt.normalize()))
    shop = Shop(engine, FRAMES | {"orders": dated})
    used = from_one_pass(check_each_day(shop, shop.spec({"columns": FEW, "pre_days": 1}), date(2026, 3, 7)))
    assert (used[0], used[-1]) == (False, True)


@pytest.mark.parametrize(
    "source",
    [
        {"columns": {**FEW, "pages": logs.COLUMNS["pages"]}},
        {
            "columns": {
                **FEW,
                "a": {"from": "visits", "any": True},
                "b": {"from": "orders", "any": True, "after": "a"},
            }
        },
        {"columns": FEW, "trigger": {"from": "visits", "where": "page > 6"}},
    ],
)
def test_totals_that_do_not_add_up_are_made_for_each_day(engine, source):
    shop = Shop(engine)
    used = from_one_pass(check_each_day(shop, shop.spec(source), date(2026, 3, 12)))
    assert used == ["trigger" not in source] * 3


def test_caps_and_second_passes_are_those_of_their_day(engine):
    shop = Shop(engine)
    metrics = {"revenue": {"winsorize": 0.9}, "median": {"value": "revenue", "quantile": 0.5}}
    for keys in {"metrics": metrics}, {"se_type": "hc3"}, {"cluster": "store"}:
        assert all(
            from_one_pass(check_each_day(shop, shop.spec({"columns": FEW}, **keys), date(2026, 3, 12)))
        )


def test_the_events_are_not_read_again_for_more_days(engine, sent):
    shop, reads = Shop(engine), []
    for start in date(2026, 3, 13), FIRST:
        sent.clear()
        cs.run(shop.spec({"columns": FEW}), engine.connection, start=start, as_of=AS_OF)
        reads.append(len(reads_of(shop.tables["orders"], sent)))
    assert reads[0] == reads[1]


def test_a_backfill_stores_what_daily_runs_store(engine):
    shop = Shop(engine)
    metrics = {"revenue": {"role": "primary", "mde": 0.5}, "splurged": {}}
    spec = shop.spec({"columns": FEW, "end": "2026-03-12"}, name="a", metrics=metrics)
    at_once, daily = (replace(spec, output={"table": engine.new_name()}) for _ in range(2))
    cs.run(at_once, engine.connection, start="2026-03-09", as_of=AS_OF)
    for day in range(9, 15):
        cs.run(daily, engine.connection, as_of=date(2026, 3, day))
    found, wanted = (stored(engine, each.output["table"]) for each in (at_once, daily))
    assert len(found) == len(wanted) == 2 * 4
    for row, other in zip(found, wanted, strict=True):
        checks.assert_same([row], [other], rel=1e-7, ignore=("run_at", "input_sizes"))


def test_a_team_is_backfilled_from_its_stage(engine, sent):
    shop = Shop(engine)
    team = shop.team({"columns": FEW, "history_days": 4})
    cs.run(team, engine.connection, start="2026-03-12", as_of=AS_OF)
    assert len(reads_of(shop.tables["orders"], sent)) == 2
    shop.check(team, start="2026-03-12", table="cuped_days")


@pytest.mark.parametrize(("source", "days"), [({}, 13), ({"trigger": {"from": "visits"}}, 6)])
def test_the_report_draws_earlier_days_with_nothing_stored(engine, source, days):
    shop = Shop(engine, logs.generate(1, 400))
    spec = shop.spec({"columns": FEW, **source}, segments=["country"])
    results = cs.analyze(spec, engine.connection, AS_OF, effect_by_time=True)
    drawn = sorted({row["as_of"] for row in results.history})
    assert len(drawn) == days
    assert drawn[-1] >= AS_OF - timedelta(3)
    wanted = [row for row in cs.analyze(spec, engine.connection, drawn[-2]) if row["segment"] == "all"]
    checks.assert_same([row for row in results.history if row["as_of"] == drawn[-2]], wanted, rel=1e-7)
    assert "Over time" in results.to_html()
    [ran] = cs.run(spec, engine.connection, as_of=AS_OF, effect_by_time=True).results
    assert [row["estimate"] for row in ran.history] == pytest.approx(
        [row["estimate"] for row in results.history]
    )
