"""Which stored days a run reports, draws and refuses to replace."""

import json
import re
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import cuped_sql as cs
from cuped_sql import clock
from cuped_sql.jobs.output import LAYOUT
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
            (
                user,
                time + timedelta(seconds=int(user)),
                draw.gamma(4, 2) + (user % 2 and time > arrivals[user]),
            )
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
    assert [row["running"] for row in shop.stored()] == [True, False, True]
    assert shop.stored()[1] == final


def test_a_day_that_is_not_over_is_not_final(duck, on_march):
    on_march(END.day)
    shop = Shop(duck)
    assert shop.run(as_of=END).running
    assert cs.analyze(shop.spec(), duck.connection, "2062-03-01").running
    on_march(20)
    assert not shop.run().running


PURGES = {
    "assignments": ("{assignments} where seen < '2026-03-03'", "300 units have become 180"),
    "the start": ("{orders} where seen < '2026-02-25'", "history of spend has shrunk"),
    "the pre-period but for one unit": (
        "{orders} where seen < '2026-03-01' and id <> 3",
        "history of spend has",
    ),
    "all events": ("{orders}", ": spend has shrunk by 100%"),
    "the middle": ("{orders} where seen between '2026-03-04' and '2026-03-06'", ": spend has shrunk"),
    "the newest": ("{orders} where seen > '2026-03-06'", ": spend has shrunk"),
}
SIGNED = {
    "spend": {"from": "orders", "sum": {"sql": "(amount - 8) * case when id % 4 < 2 then 1 else -1 end"}}
}
KINDS = {
    "sum": {},
    "ratio": {"metrics": {"per_top": {"value": "spend", "per": "top"}}},
    "winsorized": {"metrics": {"spend": {"winsorize": 0.9}}},
    "signed": {"source": {"columns": SIGNED}},
}


def purge(shop, name):
    rows, says = PURGES[name]
    shop.engine.run("delete from " + rows.format(**vars(shop)))
    return says


def as_format_1(shop):
    """Leave what release 0.1.0 would have stored."""
    shop.engine.run(f"update {shop.table} set format_version = 1")
    for name in LAYOUT.added_columns:
        shop.engine.run(f"alter table {shop.table} drop column {name}")


@pytest.mark.parametrize("name", PURGES)
def test_a_stored_day_is_not_replaced_from_purged_tables(shop, name):
    day = END - timedelta(3)
    shop.run(as_of=day)
    before, says = shop.stored(), purge(shop, name)
    reworded = {"assignments": {"query": f"select * from {shop.assignments}", "time": "seen"}}
    for spec in shop.spec(), shop.spec(metrics={"spend": {}, "top": {}}), shop.spec(reworded):
        error = failure(spec, shop.engine.connection, as_of=day)
        assert isinstance(error, cs.DataError)
        assert_says(error, "purged", says, "--restate")
        assert ("the spec has changed" in str(error)) == (spec != shop.spec())
    assert shop.stored() == before
    shop.run(as_of=day, restate=True)
    assert shop.stored() != before


def test_bots_that_are_flagged_later_are_no_purge(duck):
    shop, users = Shop(duck), duck.new_name()
    duck.run(f"create table {users} as select distinct id, false as is_bot from {shop.assignments}")
    spec = shop.spec({"attributes": {"table": users, "where": "not is_bot"}})
    shop.run(spec, as_of=END - timedelta(2))
    duck.run(f"update {users} set is_bot = id % 20 = 0")
    shop.run(spec, as_of=END - timedelta(1))
    assert (
        len({row["n_control"] + row["n_treatment"] for row in shop.stored() if row["segment"] == "all"}) == 2
    )
    duck.run(f"delete from {shop.assignments} where id < 150")
    assert_says(failure(spec, duck.connection, as_of=END), "purged")


def test_events_that_expire_from_far_back_in_the_history_are_no_purge(duck):
    shop, day = Shop(duck), END - timedelta(3)
    duck.run(
        f"insert into {shop.orders} select * replace (seen - interval 40 day as seen) from {shop.orders}"
    )
    shop.run(as_of=day)
    duck.run(f"delete from {shop.orders} where seen < '2026-02-05'")
    before = shop.stored()
    shop.run(as_of=day)
    assert shop.stored()[0]["std_error"] != before[0]["std_error"]


@pytest.mark.parametrize("name", ["the start", "the newest"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_purge_in_the_late_days_never_becomes_final(duck, on_march, caplog, kind, name):
    shop = Shop(duck)
    spec = shop.spec(**KINDS[kind])
    on_march(11)
    first, before = shop.run(spec), shop.stored()
    purge(shop, name)
    on_march(12)
    assert_says(failure(spec, duck.connection), "purged")
    on_march(20)
    assert shop.run(spec).rows == shop.run(spec, write=False).rows == first.rows
    assert shop.stored() == before
    assert "may lack late rows" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_refunds_in_the_late_days_are_taken_in(duck, on_march, kind):
    shop = Shop(duck)
    spec = shop.spec(**KINDS[kind])
    on_march(11)
    shop.run(spec)
    duck.run(f"delete from {shop.orders} where id < 50 and seen > '2026-03-10'")  # 2% of the spend
    on_march(12)
    shop.run(spec)
    [fresh], [row] = cs.analyze(spec, duck.connection), shop.stored()
    assert row["estimate"] == pytest.approx(fresh["estimate"])


def test_the_stored_sizes_are_the_columns_totals(shop):
    far = {"spend": {"from": "orders", "max": {"sql": "amount + 1e6"}}}  # so that the scan shifts it
    shop.run(shop.spec({"columns": far}, metrics={"spend": {"covariates": []}}))
    join = f"{shop.orders} as o join {shop.assignments} as a on a.id = o.id and o.seen > a.seen"
    tops = shop.engine.rows(f"select max(amount) from {join} group by a.id")
    total = sum(top + 1e6 for [top] in tops)
    assert json.loads(shop.stored()[0]["input_sizes"]) == [["spend", "", pytest.approx(total)]]


@pytest.mark.parametrize("name", ["assignments", "the middle"])
def test_a_new_day_is_not_stored_from_purged_tables(shop, name):
    shop.run(as_of=END - timedelta(1))
    before, says = shop.stored(), purge(shop, name)
    assert_says(failure(shop.spec(), shop.engine.connection), "purged", "2026-03-09", says, "--restate")
    assert shop.stored() == before
    shop.run(restate=True)
    assert len(shop.stored()) == 2


def test_a_new_day_may_have_less_of_what_does_not_accumulate(duck):
    shop = Shop(duck)
    columns = {"spend": {"from": "orders", "sum": "amount"}, "least": {"from": "orders", "min": "amount"}}
    metrics = {"least": {}, "frugal": {"value": {"sql": "spend < 40"}}, "spend": {}}
    shop.run(shop.spec({"columns": columns}, metrics=metrics), start="2026-03-05", as_of="2026-03-08")
    large = {"orders": {"table": shop.orders, "time": "seen", "where": "amount > 9"}}
    shop.run(shop.spec({"events": large}), as_of="2026-03-09")
    shop.run(shop.spec({"assignments": {"table": shop.assignments, "time": "seen", "where": "id >= 100"}}))
    assert shop.stored()[-1]["n_control"] == 100


def test_a_stored_day_of_a_table_is_not_replaced_by_fewer_units(shop):
    spec = replace(shop.spec(), source=shop.assignments, metrics={"id": {}})
    shop.run(spec, as_of=END)
    before, says = shop.stored(), purge(shop, "assignments")
    assert_says(failure(spec, shop.engine.connection, as_of=END), "purged", says)
    assert shop.stored() == before
    assert shop.run(spec, as_of=END + timedelta(1)).rows[0]["n_control"] == 90


@pytest.mark.parametrize("is_old", [False, True])
def test_what_is_no_purge_replaces_a_stored_day(duck, is_old):
    shop, day = Shop(duck), END - timedelta(3)
    early = shop.spec({"pre_days": 30})  # the orders never did reach back so far
    shop.run(early, as_of=day)
    if is_old:
        as_format_1(shop)
    duck.run(f"insert into {shop.orders} values (0, '2026-03-05', 5)")
    duck.run(f"insert into {shop.assignments} select id + 1000, arm, seen from {shop.assignments} limit 20")
    assert shop.run(early, as_of=day).rows[0]["assigned_control"] == 160
    duck.run(f"insert into {shop.assignments} select id, 1 - arm, seen from {shop.assignments} where id < 8")
    duck.run(f"delete from {shop.assignments} where id = 9")
    assert shop.run(early, as_of=day).rows[0]["assigned_control"] == 156
    shop.run(shop.spec({"pre_days": 60}, metrics={"spend": {"winsorize": 0.6}}), as_of=day)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("stored_on", [10, 11])
def test_rows_stored_before_the_late_ones_came_are_computed_once_more(shop, on_march, is_old, stored_on):
    late = shop.engine.new_name()
    shop.engine.run(f"create table {late} as select * from {shop.orders} where seen > '2026-03-08'")
    shop.engine.run(f"delete from {shop.orders} where seen > '2026-03-08'")
    on_march(stored_on)
    shop.run(as_of=END)
    if is_old:
        as_format_1(shop)
    shop.engine.run(f"insert into {shop.orders} select * from {late}")
    on_march(20)
    [whole] = cs.analyze(shop.spec(), shop.engine.connection)
    assert [shop.run().stored for _ in range(2)] == [False, True]
    assert shop.stored()[0]["estimate"] == pytest.approx(whole["estimate"])


@pytest.mark.parametrize("name", ["assignments", "all events", "the newest"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_early_final_result_of_format_1_outlasts_a_purge(duck, on_march, kind, name):
    shop = Shop(duck)
    spec = shop.spec(**KINDS[kind])
    on_march(11)
    [first] = shop.run(spec)
    as_format_1(shop)
    purge(shop, name)
    on_march(30)
    for _ in range(2):
        assert shop.run(spec).rows[0]["estimate"] == shop.stored()[0]["estimate"] == first["estimate"]


def test_a_day_of_format_1_outlasts_a_purge_of_its_pre_period(duck):
    shop, day = Shop(duck), END - timedelta(3)
    duck.run(f"update {shop.orders} set amount = amount + 10 * (id % 7)")  # so that the pre-period predicts
    shop.run(as_of=day)
    as_format_1(shop)
    purge(shop, "the pre-period but for one unit")
    assert_says(failure(shop.spec(), duck.connection, as_of=day), "purged", "pre-period")


@pytest.mark.parametrize("day", [END, END + timedelta(2)])
def test_format_1_is_replaced_from_another_spec_only_by_restate(duck, caplog, day):
    shop = Shop(duck)
    [first] = shop.run(as_of=day)
    as_format_1(shop)
    before, edited = shop.stored(), shop.spec(metrics={"spend": {}, "top": {}})
    for asked in day, None:
        assert [row["estimate"] for row in shop.run(edited, as_of=asked)] == [first["estimate"]]
    assert f"final rows of {day}, from another spec" in caplog.text
    error = failure(shop.spec({"end": None}), duck.connection, as_of=day)
    assert_says(error, "another spec", "--restate")
    assert "purge" not in str(error)
    assert shop.stored() == before
    assert len(shop.run(edited, as_of=day, restate=True)) == 2


def test_an_edited_spec_is_not_written_into_a_final_result_of_format_1(duck, caplog):
    shop = Shop(duck)
    spec = shop.spec(metrics={"spend": {}, "top": {}})
    first = shop.run(spec)
    as_format_1(shop)
    before = shop.stored()
    [row] = shop.run(shop.spec(metrics={"spend": {}, "most": {"value": "top"}}, correction="none"))
    assert (row["correction"], row["p_value_adj"]) == ("holm", first.rows[0]["p_value_adj"])
    assert "not shown: top" in caplog.text
    assert shop.stored() == before
    assert [row["verdict"] for row in shop.run(spec)] == [row["verdict"] for row in first]


def test_format_1_gives_no_count_of_clusters_and_no_mean_of_one_unit(duck):
    shop = Shop(duck)
    spec = shop.spec(cluster={"sql": "id % 20"}, segments=[{"sql": "id < 2"}])
    shop.run(spec)
    as_format_1(shop)
    duck.run(f"update {shop.table} set mean_control = 7, mean_treatment = 7")
    for _ in range(2):
        results = shop.run(spec)
        means = {row["n_control"]: (row["mean_control"], row["mean_treatment"]) for row in results}
        assert means == {150: (7, 7), 149: (7, 7), 1: (None, None)}
        assert {row["assigned_control"] for row in [*results, *shop.stored()]} == {None}
        assert "300 units" in repr(results)
        assert "300 units" in results.to_html()


def test_restate_leaves_no_day_after_the_end(shop, caplog):
    shop.run(start=END - timedelta(3))
    earlier = shop.spec({"end": END - timedelta(2)})
    assert shop.run(earlier).rows[0]["as_of"] == END
    assert f"final rows of {END}, from another spec" in caplog.text
    restated = shop.run(earlier, restate=True)
    assert [row["as_of"].day for row in shop.stored()] == [7, 8]
    assert shop.run(earlier, as_of=END).rows == restated.rows
    shop.run(earlier, as_of=END - timedelta(3), restate=True)
    assert [row["as_of"].day for row in shop.stored()] == [7, 8]


def test_history_follows_each_metric(duck):
    shop = Shop(duck)
    shop.run(
        shop.spec({"end": None}, metrics={"spend": {}, "top": {}}), start="2026-03-06", as_of="2026-03-07"
    )
    metrics = {"renamed": {"value": "spend", "better": "lower"}, "top": {"winsorize": 0.9}}
    history = shop.run(
        shop.spec({"pre_days": 14}, metrics=metrics, se_type="auto"), as_of="2026-03-08"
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
    printed = re.findall(r"  (better|worse|borderline|unclear|withheld|no estimate)$", repr(results), re.M)
    assert sorted(printed) == sorted(words)  # segment values with a verdict come first
    on_page = r'<div class="(?:finding )?(better|worse|borderline|unclear|withheld|no-estimate)">'
    assert re.findall(on_page, results.to_html()) == [word.replace(" ", "-") for word in printed]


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


def test_a_big_spender_who_switches_is_no_purge(duck):
    shop = Shop(duck)
    duck.run(f"insert into {shop.orders} values (0, '2026-03-02', 8000)")
    duck.run(f"insert into {shop.assignments} values (0, 1, '2026-03-09')")
    shop.run(start=END - timedelta(2))
    assert [row["n_control"] for row in shop.stored()] == [150, 149, 149]


def test_a_winsorized_column_is_sized_before_its_cap(duck):
    shop = Shop(duck)
    shop.run(shop.spec(metrics={"spend": {"winsorize": 0.6, "covariates": []}}))
    since = f"from {shop.orders} o join {shop.assignments} a using (id) where o.seen >= a.seen"
    [[(_, _, size)]] = [json.loads(row["input_sizes"]) for row in shop.stored()]
    assert size == pytest.approx(duck.dicts(f"select sum(amount) as total {since}")[0]["total"])


def test_a_cap_that_would_flatten_is_left_off_until_the_end(duck):
    shop, rare = Shop(duck), {"value": {"sql": "case when id < 2 then spend else 0 end"}, "covariates": []}
    spec = shop.spec(metrics={"capped": rare | {"winsorize": 0.99}, "plain": rare})
    capped, plain = shop.run(spec, as_of=END - timedelta(1))
    assert capped["estimate"] == pytest.approx(plain["estimate"])
    with pytest.raises(cs.CupedError, match="make it constant"):
        shop.run(spec)
