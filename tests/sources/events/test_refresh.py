"""Whatever happens to the tables or the spec between runs, a refresh gives what a full run gives."""

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuped_sql as cs
from cuped_sql.analysis import analyze_source
from cuped_sql.sources import source_of
from cuped_sql.warehouse import connect
from tests.sources.events import logs
from tests.sources.events.logs import AS_OF, assert_same

FRAMES = logs.generate(seed=1, units=60)
FEW = {name: logs.COLUMNS[name] for name in ("revenue", "items")}
SETTLED = "ordered_at < date '2026-03-09' and ordered_at > date '2026-03-03'"
CHANGES = {
    "late": "insert into {orders} select user_id, ordered_at, 77, 'z', 'paid' from {orders} where {some}",
    "two copies": "insert into {orders} select o.* from {orders} o, (values (1), (2)) n(n) where {some}",
    "a refund": "update {orders} set amount = amount - 40 where {some}",
    "an amount lost": "update {orders} set amount = null where {some}",
    "another item": "update {orders} set item = 'b' where {some}",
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
    {"columns": {name: logs.COLUMNS[name] for name in ("pages", "splurged", "most", "priced")}},
    {"columns": {**FEW, "visits": logs.COLUMNS["visits"], "least": logs.COLUMNS["least"]}},
    {"columns": dict(reversed(FEW.items()))},
    {"columns": {**FEW, "revenue": {"from": "orders", "max": "amount"}}},
    {"post_days": 3},
    {"pre_days": 2},
    {"timezone": "America/New_York"},
    {"end": "2026-03-11"},
    {"start": "2026-03-03", "enrol_until": "2026-03-08", "switchers": "first"},
    {"post_days": 3, "unfinished": "include"},
]


class Shop:
    def __init__(self, engine, frames=FRAMES, **layout):
        self.engine, self.tables = engine, logs.load(engine, frames, **layout)
        self.state, self.kinds = engine.new_name(), layout.get("kinds", logs.KINDS)

    def spec(self, source=None, **keys):
        source = {"state": self.state, **(source or {})}
        metrics = {name: {"missing": "zero"} for name in source.get("columns", logs.COLUMNS)}
        return logs.spec(self.tables, source, self.kinds, metrics=metrics, **keys)

    def change(self, name, n=3):
        unit = f"user_id % 7 = {n}"
        self.engine.run(CHANGES[name].format(**self.tables, n=n, unit=unit, some=f"{unit} and {SETTLED}"))

    def refresh(self, experiment, as_of=AS_OF, full=False):
        with connect(self.engine.connection, write=True) as warehouse:
            return analyze_source(source_of(experiment, as_of).refreshed(warehouse, full), warehouse)

    def check(self, experiment, as_of=AS_OF, full=False):
        refreshed = self.refresh(experiment, as_of, full)
        assert_same(refreshed, cs.analyze(experiment, self.engine.connection, as_of), but=())
        return refreshed

    def builds(self):
        return self.engine.rows(f"select distinct experiment, build from {self.state} order by 1")


def test_each_change_to_settled_days_is_noticed(engine):
    shop = Shop(engine)
    experiment = shop.spec({"columns": FEW})
    before = shop.check(experiment)
    for n, name in enumerate(name for name in CHANGES if "visits" not in name):
        shop.change(name, n % 7)
        after = shop.check(experiment)
        assert [row["mean_control"] for row in after] != pytest.approx(
            [row["mean_control"] for row in before]
        ), name
        before = after
        if n % 7 == 6:  # the next changes touch these units again
            shop.refresh(experiment, full=True)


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
    shop.refresh(shop.spec({"columns": FEW, **source}), as_of)
    for changes, days, new_source in steps:
        for change in changes:
            shop.change(*change)
        as_of, source = max(as_of + timedelta(days), date(2026, 3, 6)), new_source or source
        shop.check(shop.spec({"columns": FEW, **source}, segments=["country"]), as_of)


def test_daily_runs_match_pandas_and_seldom_write(engine):
    shop = Shop(engine)
    experiment, builds = shop.spec({"post_days": 5}), set()
    for day in 4, 8, 9, 12:
        as_of = date(2026, 3, day)
        wanted = cs.analyze(logs.on_units(experiment, logs.units(FRAMES, as_of=as_of, post_days=5)))
        assert_same(shop.refresh(experiment, as_of), wanted)
        [build] = shop.builds()
        builds.add(build)
    assert len(builds) == 2


@pytest.mark.parametrize("ids", ["bigint", "text", "decimal(18,2)"])
def test_stored_totals_are_used_until_a_full_refresh(engine, ids):
    frames = {name: frame.rename(columns={"visitor": "user_id"}) for name, frame in FRAMES.items()}
    shop = Shop(engine)
    shop.tables["orders"] = engine.load(
        frames["orders"].assign(user_id=frames["orders"].user_id.astype(str)), {"user_id": ids}
    )
    experiment = shop.spec({"columns": FEW})
    honest = shop.check(experiment).rows[0]
    shop.engine.run(f"update {shop.state} set post_1 = coalesce(post_1, 0) + 1000")
    assert shop.refresh(experiment).rows[0]["mean_control"] > honest["mean_control"] + 700
    shop.check(experiment, full=True)
    shop.engine.run(f"update {shop.tables['orders']} set amount = 5 where {SETTLED}")
    shop.check(experiment)


def test_totals_of_dates_are_not_kept_once_the_table_holds_timestamps(engine):
    shop = Shop(engine, kinds=("local", "midnight", "local"), zone="America/New_York")
    experiment = shop.spec({"timezone": "America/New_York", "post_days": 5})
    shop.refresh(experiment, AS_OF - timedelta(2))
    builds, before = shop.builds(), shop.check(experiment)
    assert shop.builds() == builds
    timed = "select -1, ordered_at + (1 + user_id) * interval '1 second', 1, 'a', 'paid'"
    for _ in range(2):
        engine.run(
            f"insert into {shop.tables['orders']} {timed} from {shop.tables['orders']} where user_id >= 0"
        )
    assert shop.check(experiment).rows[0]["estimate"] != pytest.approx(before.rows[0]["estimate"])


def test_hourly_totals_are_stored_as_a_full_run_reads_them(engine):
    later = FRAMES["assignments"].assigned_at + timedelta(minutes=20)
    hourly = FRAMES["orders"].assign(ordered_at=FRAMES["orders"].ordered_at.dt.floor("h"))
    shop = Shop(
        engine, FRAMES | {"assignments": FRAMES["assignments"].assign(assigned_at=later), "orders": hourly}
    )
    experiment = shop.spec({"post_days": 5})
    shop.refresh(experiment, AS_OF - timedelta(2))
    shop.check(experiment)


def test_two_rows_that_swap_values(engine):
    shop = Shop(engine)
    experiment, orders = shop.spec({"columns": FEW}, strata=[]), shop.tables["orders"]
    unit = logs.units(FRAMES).set_index("user_id").index[0]
    start = FRAMES["assignments"].query(f"user_id == {unit} and experiment == 'ours'").assigned_at.min()
    for hours, amount in (-1, 1000), (1, 3000):
        engine.run(
            f"insert into {orders} values ({unit}, '{start + timedelta(hours=hours)}', {amount}, 'a', 'paid')"
        )
    before = shop.check(experiment)
    engine.run(f"update {orders} set amount = 4000 - amount where amount >= 1000")
    assert shop.check(experiment).rows[0]["estimate"] != pytest.approx(before.rows[0]["estimate"])


def test_experiments_share_a_state_table(engine):
    shop = Shop(engine)
    one, other = (
        shop.spec({"columns": FEW}, name="it's one"),
        shop.spec({"columns": FEW, "post_days": 2}, name="b"),
    )
    shop.check(one), shop.check(other)
    builds = shop.builds()
    shop.check(one), shop.check(other)
    assert shop.builds() == builds
    assert len(builds) == 2
    shop.check(shop.spec({"columns": FEW, "pre_days": 3}, name="b"))


def test_lost_state_rows_cost_only_time(engine):
    shop = Shop(engine)
    experiment = shop.spec()
    shop.refresh(experiment)
    engine.run(f"delete from {shop.state} where bucket % 5 = part and row_kind = 'unit' or bucket % 11 = 0")
    shop.check(experiment)


def test_a_day_far_ahead_does_not_stall_later_runs(engine):
    shop = Shop(engine)
    experiment = shop.spec({"columns": FEW})
    shop.check(experiment, date(2099, 1, 1)), shop.check(experiment)
    assert engine.rows(f"select max(settled_before) from {shop.state}") == [(AS_OF,)]


def test_a_table_that_is_not_ours_is_left_alone(engine):
    shop = Shop(engine)
    shop.state = engine.load({"experiment": ["experiment"], "build": ["theirs"]})
    with pytest.raises(cs.SpecError, match=r"source\.state: .* is not a table that cuped-sql made"):
        shop.refresh(shop.spec())
    assert shop.builds() == [("experiment", "theirs")]


def test_analyze_ignores_state(engine):
    shop = Shop(engine)
    cs.analyze(shop.spec({"columns": FEW}), engine.connection, AS_OF)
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
    plain = shop.spec({"columns": FEW})
    orders = {**plain.source.to_dict()["events"]["orders"], "unit": {"sql": ordered.format("user_id")}}
    experiment = shop.spec(
        {"columns": FEW, "events": {"orders": orders}}, unit={"sql": assigned.format("user_id")}
    )
    shop.refresh(experiment, AS_OF - timedelta(2))
    shop.change("a refund")
    assert_same(shop.refresh(experiment), cs.analyze(plain, shop.engine.connection, AS_OF))


@pytest.mark.parametrize(
    ("kind", "column", "old", "new"),
    [
        ("decimal(18,2)", {"sum": "amount"}, 50, -50),
        ("decimal(18,2)", {"count_distinct": "amount"}, 50, -50),
        ("decimal(18,2)", {"count_distinct": {"sql": "amount * 2"}}, 50, -50),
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
    before = shop.check(experiment)
    engine.run(f"update {orders} set amount = {new} where status = 'paid' and item < 'c' and {SETTLED}")
    assert shop.check(experiment).rows[0]["estimate"] != pytest.approx(before.rows[0]["estimate"])
