"""Whatever happens to the tables or the spec between runs, a refresh gives what a full run gives."""

from dataclasses import replace
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuped_sql as cs
from cuped_sql.sources.events import stage
from tests.sources.events import logs, teams
from tests.sources.events.logs import AS_OF, assert_same
from tests.sources.events.teams import ADDITIVE, FRAMES, NEW_YORK

FEW = {name: logs.COLUMNS[name] for name in ("revenue", "most")}
SETTLED = "ordered_at < date '2026-03-09' and ordered_at > date '2026-03-03'"
CHANGES = {
    "late": "insert into {orders} select user_id, ordered_at, 77, 'z', 'paid' from {orders} where {some}",
    "two copies": "insert into {orders} select o.* from {orders} o, (values (1), (2)) n(n) where {some}",
    "a refund": "update {orders} set amount = amount - 40 where {some}",
    "an amount lost": "update {orders} set amount = null where {some}",
    "another item": "update {orders} set item = 'a' where {some}",
    "filtered out": "update {orders} set status = 'test' where {some}",
    "deleted": "delete from {orders} where {some}",
    "moved to another unit": "update {orders} set user_id = user_id + 1 where {some}",
    "moved to a later day": "update {orders} set ordered_at = ordered_at + interval '6 days' where {some}",
    "moved to an earlier day": "update {orders} set ordered_at = ordered_at - interval '6 days' where {some}",
    "visits deleted": "delete from {visits} where visitor % 7 = {n} and page < 5",
    "assigned sooner": "update {assignments} set assigned_at = assigned_at - interval '30 h' where {unit}",
    "assigned later": "update {assignments} set assigned_at = assigned_at + interval '2 days' where {unit}",
    "unassigned": "delete from {assignments} where user_id % 20 = {n}",
    "late assignments": "update {assignments} set experiment = 'ours' where user_id % 2 = {n} % 2",
    "switched": "update {assignments} set variant = 'new', country = 'US' where {unit} and country <> 'US'",
}
SOURCES = [
    {"columns": {name: logs.COLUMNS[name] for name in ("visits", "splurged", "most", "priced")}},
    {"columns": {**FEW, "visits": logs.COLUMNS["visits"], "least": logs.COLUMNS["least"]}},
    {"columns": dict(reversed(FEW.items()))},
    {"columns": {**FEW, "revenue": {"from": "orders", "max": "amount"}}},
    {"post_days": 3},
    {"pre_days": 2},
    {"timezone": NEW_YORK},
    {"history_days": 5},
    {"end": "2026-03-11"},
    {"start": "2026-03-03", "enrol_until": "2026-03-08", "switchers": "first"},
    {"post_days": 3, "unfinished": "include"},
]


class Shop(teams.Shop):
    def __init__(self, engine, *arguments, **layout):
        super().__init__(engine, *arguments, **layout)
        self.state = engine.new_name()

    def spec(self, source=None, **keys):
        return super().spec({"state": self.state, "columns": FEW, **(source or {})}, **keys)

    def change(self, name, n=3):
        unit = f"user_id % 7 = {n}"
        self.engine.run(CHANGES[name].format(**self.tables, n=n, unit=unit, some=f"{unit} and {SETTLED}"))

    def refresh(self, experiment, as_of=AS_OF, **options):
        return cs.run(experiment, self.engine.connection, as_of=as_of, retries=0, **options).results[0]

    def builds(self):
        """By day, where one table is staged."""
        return dict(self.engine.rows(f"select on_day, build from {self.state} where row_kind = 'day'"))

    def owners(self):
        return {name for (name,) in self.engine.rows(f"select experiment from {self.state}")}


def means(results):
    return [row[side] for row in results for side in ("mean_control", "estimate")]


def test_each_change_to_stored_days_is_noticed(engine):
    shop = Shop(engine)
    experiment = shop.spec()
    [before] = shop.check(experiment)
    for n, name in enumerate(name for name in CHANGES if "visits" not in name):
        shop.change(name, n % 7)
        [after] = shop.check(experiment)
        assert means(after) != pytest.approx(means(before)), name
        before = after


STEPS = st.tuples(
    st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.integers(0, 6)), max_size=3),
    st.sampled_from([1, 2, 0, 5, -2]),
    st.none() | st.none() | st.sampled_from(SOURCES),
)


@settings(max_examples=6)
@given(steps=st.lists(STEPS, min_size=3, max_size=4), first=st.sampled_from(SOURCES), zoned=st.booleans())
def test_any_history_equals_a_full_run(engine, steps, first, zoned):
    shop = Shop(engine, kinds=("timestamptz", "timestamptz", "date") if zoned else ("timestamp",) * 3)
    as_of, source = date(2026, 3, 10), first
    shop.refresh(shop.spec(source), as_of)
    for changes, days, new_source in steps:
        for change in changes:
            shop.change(*change)
        as_of, source = max(as_of + timedelta(days), date(2026, 3, 6)), new_source or source
        shop.check(shop.spec(source, segments=["country"]), as_of)


def test_a_day_is_stored_again_only_if_new_units_cut_it(engine):
    shop = Shop(engine)
    experiment = shop.spec({"columns": ADDITIVE, "post_days": 5})
    experiment = replace(
        experiment, metrics={name: experiment.metrics[name] for name in ("revenue", "least")}
    )
    shop.refresh(experiment, date(2026, 3, 11))
    before, as_of = shop.builds(), date(2026, 3, 12)
    wanted = cs.analyze(logs.on_units(experiment, logs.units(FRAMES, as_of=as_of, post_days=5)))
    assert_same(shop.refresh(experiment, as_of), wanted)
    renewed = {day for day, build in shop.builds().items() if before.get(day) != build}
    assert renewed == {as_of, as_of - timedelta(7)}


def test_a_team_keeps_one_stage(engine, sent):
    shop = Shop(engine)
    team = shop.team()
    shop.check(team, date(2026, 3, 12))
    shop.change("late")
    sent.clear()
    cs.run(team, engine.connection, as_of=AS_OF)
    assert len(teams.reads_of(shop.tables["orders"], sent)) == 2
    shop.check(team)
    assert shop.owners() == {"e0"}
    shop.check(team[2:])
    assert shop.owners() == {"e0", "e2"}
    shop.check(team)
    assert shop.owners() == {"e0"}


def test_on_snowflake(snowflake):
    shop = Shop(snowflake)
    experiment = shop.spec()
    shop.refresh(experiment, AS_OF - timedelta(2))
    before = shop.builds()
    shop.change("a refund")
    shop.check(experiment)
    assert 0 < len(before.items() & shop.builds().items()) < len(before)


@pytest.mark.parametrize("ids", ["bigint", "text"])
def test_stored_totals_are_used_until_a_full_refresh(engine, ids):
    shop = Shop(engine)
    orders = FRAMES["orders"].assign(user_id=FRAMES["orders"].user_id.astype(str))
    shop.tables["orders"] = engine.load(orders, {"user_id": ids})
    experiment = shop.spec({"columns": {"revenue": FEW["revenue"]}})
    [honest] = shop.check(experiment)
    engine.run(f"update {shop.state} set post_1 = post_1 + 1000, pre_1 = pre_1 + 1000, pre_2 = pre_2 + 1000")
    assert shop.refresh(experiment).rows[0]["mean_control"] > honest.rows[0]["mean_control"] + 700
    shop.check(experiment, full_refresh=True)


def test_more_totals_than_a_row_has_slots(engine):
    shop = Shop(engine)
    columns = {f"over_{n}": {"from": "orders", "sum": "amount", "where": f"amount > {n}"} for n in range(9)}
    experiment = shop.spec({"columns": columns})
    shop.check(experiment, AS_OF - timedelta(1)), shop.check(experiment)
    assert engine.rows(f"select max(part) from {shop.state}") == [(2,)]


@pytest.mark.parametrize("kind", ["date", "midnight", "local midnight"])
def test_dates_are_stored_as_they_are_read(engine, kind):
    shop = Shop(engine, kinds=("local", kind, "local"), zone=NEW_YORK)
    experiment = shop.spec({"post_days": 5})
    shop.check(experiment, AS_OF - timedelta(2))
    before = shop.builds()
    shop.check(experiment)
    assert before.items() < shop.builds().items()


def test_hours_are_read_as_buckets_when_the_totals_need_two_parts(engine):
    hourly = FRAMES["orders"].assign(ordered_at=FRAMES["orders"].ordered_at.dt.floor("h"))
    shop = Shop(engine, FRAMES | {"orders": hourly})
    columns = {f"over_{n}": {"from": "orders", "count": "*", "where": f"amount > {n}"} for n in range(17)}
    (
        shop.check(shop.spec({"columns": columns}), AS_OF - timedelta(1)),
        shop.check(shop.spec({"columns": columns})),
    )


def test_ids_that_ignore_letter_case_are_not_stored_as_text(postgres):
    postgres.run("create extension if not exists citext")
    shop = Shop(postgres)
    upper = {"sql": "cast(case when user_id = 3 then 'U' else 'u' end || user_id as citext)"}
    orders = {"table": shop.tables["orders"], "time": "ordered_at", "unit": upper}
    shop.check(
        shop.spec({"events": {"orders": orders}}, unit={"sql": "cast('u' || user_id as citext)"}), table=None
    )


def test_two_rows_that_swap_values(engine):
    shop = Shop(engine)
    experiment, orders = shop.spec(strata=[]), shop.tables["orders"]
    unit = logs.units(FRAMES).set_index("user_id").index[0]
    start = FRAMES["assignments"].query(f"user_id == {unit} and experiment == 'ours'").assigned_at.min()
    for seconds, amount in (-1, 1000), (1, 3000):
        time = start + timedelta(seconds=seconds)
        engine.run(f"insert into {orders} values ({unit}, '{time}', {amount}, 'a', 'paid')")
    [before] = shop.check(experiment)
    engine.run(f"update {orders} set amount = 4000 - amount where amount >= 1000")
    assert means(*shop.check(experiment)) != pytest.approx(means(before))


def test_experiments_that_run_apart_share_a_state_table(engine):
    shop = Shop(engine)
    one, other = shop.spec(name="it's one"), shop.spec({"post_days": 2}, name="b")
    shop.check(one), shop.check(other)
    everything = f"select distinct build from {shop.state} order by 1"
    builds = engine.rows(everything)
    shop.check(one), shop.check(other)
    assert engine.rows(everything) == builds
    shop.check(other, date(2026, 3, 29))
    assert shop.owners() == {"it's one", "b"}
    shop.check(other, date(2026, 3, 31))
    assert shop.owners() == {"b"}


@pytest.mark.parametrize(
    "lost", ["row_kind = 'totals' and unit_number % 5 = 1", "row_kind = 'day' and n_rows % 2 = 0"]
)
def test_lost_state_rows_cost_only_time(engine, lost):
    shop = Shop(engine)
    experiment = shop.spec()
    shop.refresh(experiment)
    engine.run(f"delete from {shop.state} where {lost}")
    shop.check(experiment), shop.check(experiment)


def test_a_table_that_is_not_ours_is_left_alone(engine):
    shop = Shop(engine)
    shop.state = engine.load({"experiment": ["experiment"], "build": ["theirs"]})
    with pytest.raises(cs.RunError, match=r"source\.state: .* is not a table that cuped-sql made"):
        shop.refresh(shop.spec())
    assert engine.rows(f"select * from {shop.state}") == [("experiment", "theirs")]


def test_state_is_left_alone_where_it_is_not_written_or_would_not_pay(engine, monkeypatch):
    shop = Shop(engine)
    cs.analyze(shop.spec(), engine.connection, AS_OF)
    cs.run(shop.team(), engine.connection, as_of=AS_OF, write=False)
    monkeypatch.setattr(stage, "SAMPLE_ROWS", 100)
    shop.check(shop.spec(), table=None)
    engine.run(f"create table {shop.state} (free integer)")


@pytest.mark.parametrize(
    ("name", "assigned", "ordered"),
    [
        ("duck", "md5({}::text)::uuid", "md5({}::text)::uuid"),
        ("duck", "(18446744073709551000 + {})::ubigint", "(18446744073709551000 + {})::ubigint"),
        ("duck", "(-{})::smallint", "-{}"),
        ("postgres", "md5({}::text)::uuid", "md5({}::text)::uuid"),
        ("postgres", "md5({}::text)::uuid", "md5({}::text)::uuid::text"),
        ("postgres", "(-{})::smallint", "-{}::float8"),
    ],
)
def test_ids_of_any_type(request, name, assigned, ordered):
    shop = Shop(request.getfixturevalue(name))
    plain = shop.spec()
    orders = {**plain.source.to_dict()["events"]["orders"], "unit": {"sql": ordered.format("user_id")}}
    experiment = shop.spec({"events": {"orders": orders}}, unit={"sql": assigned.format("user_id")})
    shop.refresh(experiment, AS_OF - timedelta(2))
    shop.change("a refund")
    assert_same(shop.refresh(experiment), cs.analyze(plain, shop.engine.connection, AS_OF))


@pytest.mark.parametrize(
    ("kind", "column", "old", "new"),
    [
        ("decimal(18,2)", {"sum": "amount"}, 50, -50),
        ("decimal(38,0)", {"sum": "amount"}, 0, -1),
        ("double precision", {"min": "amount"}, "null", 0),
        ("bigint", {"max": "amount"}, 1, 2**32),
    ],
)
def test_edits_that_an_engines_hash_does_not_tell_apart(engine, kind, column, old, new):
    shop = Shop(engine)
    orders = engine.new_name()
    amount = f"cast(case when status = 'paid' and item < 'c' then {old} else 50 end as {kind}) as amount"
    engine.run(
        f"create table {orders} as select user_id, ordered_at, item, status, {amount} "
        f"from {shop.tables['orders']} where user_id % 3 > 0 or item < 'c'"
    )
    shop.tables["orders"] = orders
    experiment = shop.spec({"columns": {"y": {"from": "orders", **column}}})
    [before] = shop.check(experiment)
    engine.run(f"update {orders} set amount = {new} where status = 'paid' and item < 'c' and {SETTLED}")
    assert means(*shop.check(experiment)) != pytest.approx(means(before))
