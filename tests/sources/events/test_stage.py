"""Experiments that share a stage get what each would get alone."""

from dataclasses import replace

import pandas as pd
import pytest
import sqlalchemy as sa

import cuped_sql as cs
from cuped_sql.sources.events import stage
from tests.sources.events import logs
from tests.sources.events.logs import AS_OF, assert_same
from tests.sources.events.teams import ADDITIVE, FEW, FRAMES, NEW_YORK, Shop, reads_of


@pytest.mark.parametrize(
    ("kinds", "zone"),
    [
        (("timestamp", "timestamptz", "date"), "UTC"),
        (("timestamptz", "timestamptz", "timestamp"), NEW_YORK),
        (("date", "local", "utc midnight"), NEW_YORK),
        (("local", "local midnight in utc", "local"), "Asia/Kolkata"),
    ],
)
def test_each_gets_what_it_would_alone(engine, kinds, zone):
    shop = Shop(engine, kinds=kinds, zone=zone)
    shop.check(shop.team(segments=["country"]))


def test_on_snowflake(snowflake, sent):
    shop = Shop(snowflake, kinds=("timestamp", "timestamptz", "date"), zone=NEW_YORK)
    shop.check(shop.team({"columns": FEW}))
    assert len([sql for sql in sent if "drop table" in sql]) == 3


def test_the_results_match_pandas(engine, sent):
    shop = Shop(engine)
    team = [shop.spec({"post_days": days}, name=f"e{days}") for days in range(1, 6)]
    for days, results in enumerate(cs.run(team, engine.connection, as_of=AS_OF).results, 1):
        assert_same(
            results, cs.analyze(logs.on_units(results.experiment, logs.units(FRAMES, post_days=days)))
        )
    assert any("where windows cut a day" in sql for sql in sent)


def test_windows_of_minutes_are_exact(engine):
    shop = Shop(engine)
    columns = {
        name: {"from": "orders", "sum": "amount", "window": window}
        for name, window in {
            "a": {"to": "1m"},
            "b": {"from": "90m", "to": "30h"},
            "c": {"from": "2d"},
        }.items()
    }
    shop.check(shop.team({"columns": columns}))


@pytest.mark.parametrize("ids", ["user_id", "'u' || user_id"])
def test_many_experiments_read_each_event_table_at_most_twice(engine, sent, ids):
    shop = Shop(engine)
    team = (
        shop.team(unit={"sql": ids}) if ids == "user_id" else shop.team({"columns": FEW}, unit={"sql": ids})
    )
    team += [replace(each, name=f"{each.name} again", alpha=0.1) for each in team]
    cs.run(
        [replace(each, source=replace(each.source, history_days=4)) for each in team],
        engine.connection,
        as_of=AS_OF,
    )
    assert len(reads_of(shop.tables["orders"], sent)) == 2
    assert len(reads_of(shop.tables["visits"], sent)) == (2 if ids == "user_id" else 0)


def test_what_does_not_add_up_reads_its_own_table(engine):
    shop = Shop(engine)
    team = shop.team({"columns": {**FEW, "pages": logs.COLUMNS["pages"]}})
    funnel = {
        "seen": {"from": "visits", "any": True},
        "paid": {"from": "orders", "any": True, "after": "seen"},
    }
    others = [
        shop.spec({"columns": funnel}, name="funnel"),
        shop.spec({"columns": FEW, "trigger": {"from": "visits", "where": "page > 6"}}, name="triggered"),
    ]
    found = shop.check(team + others, table=None)
    assert ["cuped_stage" in "".join(each.sql) for each in found] == [True] * 5 + [False] * 2


def test_entries_with_their_own_filters_share_a_table(engine, sent):
    shop = Shop(engine)
    orders = {"table": shop.tables["orders"], "time": "ordered_at"}
    events = {"orders": orders | {"where": "item < 'c'"}, "visits": orders | {"where": "item in ('b', 'd')"}}
    team = shop.team({"events": events, "columns": {**FEW, "visits": ADDITIVE["visits"]}})
    team.append(
        shop.spec({"events": {"orders": orders | {"where": "item = 'q'"}}, "columns": FEW}, name="none")
    )
    *_, empty = shop.check(team)
    assert "item = 'q'" in empty.rows[0]["notes"]
    assert len([sql for sql in sent if "events by unit and day" in sql]) == 1


def test_hours_among_instants_are_still_read_as_buckets(engine, monkeypatch):
    monkeypatch.setattr(stage, "GRID_TIMES", 0)
    hourly = FRAMES["orders"].assign(ordered_at=FRAMES["orders"].ordered_at.dt.floor("h"), status="hourly")
    shop = Shop(engine, FRAMES | {"orders": pd.concat([FRAMES["orders"], hourly], ignore_index=True)})
    orders = {"table": shop.tables["orders"], "time": "ordered_at", "where": "status = 'hourly'"}
    team = [
        *shop.team({"columns": FEW}),
        shop.spec({"columns": FEW, "events": {"orders": orders}}, name="hours"),
    ]
    assert ["cuped_stage" in "".join(each.sql) for each in shop.check(team, table=None)] == [True] * 5 + [
        False
    ]


@pytest.mark.parametrize("instants_first", [False, True])
def test_a_table_that_is_mostly_hours_is_read_as_it_is_alone(engine, instants_first):
    orders = FRAMES["orders"].sample(frac=1, random_state=1)
    parts = [orders[150:].assign(ordered_at=orders.ordered_at.dt.floor("h")), orders[-150:]]
    shop = Shop(engine, FRAMES | {"orders": pd.concat(parts[::-1] if instants_first else parts)})
    shop.check(shop.team({"columns": FEW}), table=None)


def test_ids_that_are_spelt_two_ways_are_refused_as_they_are_alone(engine):
    shop = Shop(engine)
    misspelt = "case when ordered_at < '2026-03-02' then 'U' else 'u' end || user_id"
    orders = {"table": shop.tables["orders"], "time": "ordered_at", "unit": {"sql": misspelt}}
    team = shop.team({"columns": FEW, "events": {"orders": orders}}, unit={"sql": "'u' || user_id"})
    failures = cs.run(team, engine.connection, as_of=AS_OF, check=False).failures
    assert ["letter case" in str(each.error) for each in failures] == [True] * 5


def test_a_callers_transaction_on_duckdb_is_not_put_at_risk(duck):
    shop, connection = Shop(duck, kinds=("timestamp", "date", "date")), duck.connection.cursor()
    bad_later = {"sql": "cast(case when ordered_at > '2026-03-14' then 'x' else '1' end as integer)"}
    connection.execute("begin")
    done = cs.run(
        shop.team({"columns": {"y": {"from": "orders", "sum": bad_later}}}), connection, as_of=AS_OF
    )
    assert len(done.results) == 5
    assert connection.execute("select 1").fetchall() == [(1,)]


def test_a_stalled_feed_is_noticed_on_the_stage(engine):
    shop = Shop(engine)
    engine.run(f"delete from {shop.tables['orders']} where ordered_at >= '2026-03-08'")
    first, *_ = shop.check(shop.team({"columns": FEW}))
    assert "stalled" in first.rows[0]["note_codes"]


@pytest.mark.parametrize(
    "fault",
    [
        {"source": {"columns": {"y": {"from": "orders", "sum": "absent"}}}},
        {"source": {"columns": {"y": {"from": "orders", "sum": {"sql": "cast(item as integer)"}}}}},
        {"source": {"columns": FEW, "start": "2026-04-01"}},
        {"source": {"columns": FEW}, "segments": [{"sql": "cast(country as integer)"}]},
        {"source": {"columns": FEW}, "control": "nobody"},
    ],
)
def test_a_faulty_spec_stops_no_other(engine, fault):
    shop = Shop(engine)
    faulty, team = shop.spec(name="faulty", **fault), shop.team({"columns": FEW})
    with pytest.raises(cs.CupedError) as alone:
        cs.analyze(faulty, engine.connection, AS_OF)
    done = cs.run([team[0], faulty, *team[1:]], engine.connection, as_of=AS_OF, check=False)
    [failed] = done.failures
    assert (failed.spec, type(failed.error)) == ("faulty", type(alone.value))
    for spec, results in zip(team, done.results, strict=True):
        assert_same(results, cs.analyze(spec, engine.connection, AS_OF), but=())


def test_a_value_that_is_not_a_number_counts_only_inside_a_window(engine):
    shop = Shop(engine)
    team = shop.team({"columns": FEW})
    engine.run(f"update {shop.tables['orders']} set amount = 'NaN' where ordered_at > '2026-03-13'")
    done = cs.run(team, engine.connection, as_of=AS_OF, check=False)
    assert done.outcomes[0].error
    assert_same(done.outcomes[2].results, cs.analyze(team[2], engine.connection, AS_OF), but=())


def test_a_large_table_that_would_not_shrink_is_read_as_it_is(duck, monkeypatch):
    monkeypatch.setattr(stage, "SAMPLE_ROWS", 10)
    shop = Shop(duck, logs.generate(1, 300))
    found = shop.check(shop.team({"columns": FEW}), table=None)
    assert not any("cuped_stage" in "".join(each.sql) for each in found)


def test_nothing_is_left_behind(engine):
    shop = Shop(engine)
    shop.check(shop.team({"columns": FEW}))
    assert not engine.rows("select 1 from information_schema.tables where table_name like 'cuped%'")


@pytest.mark.parametrize("may_write_temporary", [True, False])
def test_a_read_only_role_is_enough(postgres, may_write_temporary):
    shop, role = Shop(postgres), postgres.new_name()
    postgres.run(f"create role {role} login password 'x' in role pg_read_all_data")
    if not may_write_temporary:
        postgres.run(f"alter role {role} set default_transaction_read_only = on")
    team, url = (
        shop.team({"columns": FEW, "state": None if may_write_temporary else "kept"}),
        sa.make_url(postgres.url).set(username=role, password="x"),
    )
    done = cs.run(team, url, as_of=AS_OF, start="2026-03-13")
    for results in done.results:
        assert_same(
            results, cs.analyze(results.experiment, postgres.connection, results.rows[0]["as_of"]), but=()
        )
        assert ("cuped_days" in "".join(results.sql)) == may_write_temporary
