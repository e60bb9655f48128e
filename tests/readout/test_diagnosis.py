"""Units by day, and the effect by time since assignment."""

import datetime

import pandas as pd
import pytest
from scipy import stats

import cuped_sql as cs
from cuped_sql.readout import diagnosis
from tests.readout.logs import DAY, END, loaded, logs, spec
from tests.support.checks import assert_same

USERS, ORDERS = logs()
SPANS = [(1, 1), (2, 3), (4, 7), (8, 14)]
STORED = {"output": {"table": "results"}}


@pytest.fixture
def shop():
    with loaded(USERS, ORDERS) as connection:
        yield connection


def plain(value):
    return value.to_pydatetime() if isinstance(value, pd.Timestamp) else value


def spans_of(results):
    return [(row["first_day"], row["last_day"]) for row in results.effect_by_time]


def test_units_by_day_are_those_of_pandas(shop):
    expected = USERS.groupby([USERS.joined.dt.date, "variant"]).size().to_dict()
    experiment = spec()
    for results in (
        cs.analyze(experiment, shop),
        cs.from_moments(experiment, shop.sql(cs.to_sql(experiment)).fetchall()),
    ):
        assert {(row["day"], row["variant"]): row["units"] for row in results.enrolment} == expected
        assert results.enrolment[0] | {"units": 0} == {
            "day": datetime.date(2026, 3, 1),
            "variant": "old",
            "units": 0,
        }


def test_other_strata_give_no_days_and_the_page_says_so(shop):
    results = cs.analyze(spec(strata=["country"]), shop, effect_by_time=True)
    assert not results.enrolment
    assert spans_of(results) == SPANS
    assert "does not group units by the day they joined" in results.to_html()


@pytest.mark.parametrize("is_triggered", [False, True])
def test_spans_are_those_of_pandas(engine, is_triggered):
    users, orders = USERS[:600].set_index("id", drop=False), ORDERS[ORDERS.id < 600]
    tables = [
        engine.load({name: list(map(plain, frame[name])) for name in frame}) for frame in (users, orders)
    ]
    source = {
        "assignments": {"table": tables[0], "time": "joined"},
        "events": {"orders": {"table": tables[1], "time": "placed"}},
        "unfinished": "include",
    }
    began = users.joined
    if is_triggered:
        source["trigger"] = {"from": "orders", "where": "amount > 20"}
        is_trigger = (orders.amount > 20) & (orders.placed >= orders.id.map(began)) & (orders.placed < END)
        began = orders[is_trigger].groupby("id").placed.min()
    experiment = spec(source, strata=[], estimator="unadjusted", se_type="welch")
    results = cs.analyze(experiment, engine.connection, effect_by_time=True)
    assert spans_of(results) == SPANS
    age = orders.placed - orders.id.map(began)
    for row in results.effect_by_time:
        within = orders[(age >= (row["first_day"] - 1) * DAY) & (age < row["last_day"] * DAY)]
        finished = began.index[began + row["last_day"] * DAY <= END]
        revenue = within.groupby("id").amount.sum().reindex(finished, fill_value=0)
        old, new = (revenue[users.variant[finished] == name] for name in ("old", "new"))
        assert (row["n_control"], row["n_treatment"]) == (len(old), len(new))
        assert row["rel_estimate"] == pytest.approx(new.mean() / old.mean() - 1)
        interval = stats.ttest_ind(new, old, equal_var=False).confidence_interval()
        assert (row["conf_low"], row["conf_high"]) == pytest.approx(tuple(interval))


def test_a_novelty_effect_shows_and_changes_no_result(shop):
    without = cs.analyze(spec(segments=["country"]), shop)
    results = cs.analyze(spec(segments=["country"]), shop, effect_by_time=True)
    assert without.effect_by_time is None
    assert "effect_by_time=True" in without.to_html()
    assert_same(results.to_dicts(), without.to_dicts())
    for row, truth in zip(results.effect_by_time, [0.5, 0.2, 0, 0], strict=True):
        assert row["rel_conf_low"] < truth < row["rel_conf_high"]
    first, *_, last = results.effect_by_time
    assert first["rel_conf_low"] > last["rel_conf_high"] + 0.2


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ({"value": "REVENUE", "per": "orders", "covariates": ["pre_revenue"]}, SPANS),
        ({"value": "revenue", "winsorize": 0.9}, SPANS),
        ({"value": "later"}, [(3, 3), (4, 7), (8, 10)]),
        ({"value": "bought_24h"}, []),
        ({"value": "again"}, []),
        ({"value": "revenue", "per": "bought_24h"}, []),
        ({"value": "revenue", "quantile": 0.5}, []),
        ({"value": {"sql": "revenue > 100"}}, []),
    ],
)
def test_only_a_metric_that_can_be_cut_gets_spans(shop, metric, expected):
    assert spans_of(cs.analyze(spec(metrics={"m": metric}), shop, effect_by_time=True)) == expected


def test_primaries_are_chosen_and_else_the_first_few():
    def chosen(**metrics):
        return {span.metric for span in diagnosis.spans(spec(metrics=metrics), 20).values()}

    others = {name: {"value": "orders"} for name in "abcd"}
    assert chosen(**others, revenue={"role": "primary"}) == {"revenue"}
    assert chosen(**others, bought_24h={"role": "primary"}) == {"a", "b", "c"}


def test_a_failure_in_the_spans_loses_no_result(shop, caplog):
    columns = {"largest": {"from": "orders", "max": "amount", "zero_fill": False}}
    experiment = spec({"columns": columns, "enrol_until": "2026-03-02"}, metrics={"largest": {}})
    results = cs.analyze(experiment, shop, effect_by_time=True)
    assert (results.rows[0]["status"], results.effect_by_time) == ("ok", None)
    assert "the effect by time could not be computed" in caplog.text


def test_a_table_of_units_has_neither():
    experiment = cs.Experiment(source=USERS, variant="variant", control="old", metrics=["id"])
    results = cs.analyze(experiment, effect_by_time=True)
    assert (results.enrolment, results.effect_by_time) == ([], None)


@pytest.mark.parametrize("as_of", ["2026-03-20", "2026-03-22"])
def test_a_backfill_computes_spans_once_and_a_final_result_keeps_both(shop, monkeypatch, as_of):
    derived, by_spans = [], diagnosis.by_spans
    monkeypatch.setattr(diagnosis, "by_spans", lambda *given: derived.append(1) or by_spans(*given))
    last = cs.run(spec(**STORED), shop, start="2026-03-19", as_of=as_of, effect_by_time=True).results[-1]
    assert (len(derived), spans_of(last)) == (1, SPANS)
    shop.execute("drop table users; drop table orders")
    [final] = cs.run(spec(**STORED), shop).results
    assert final.stored
    assert (final.enrolment, final.effect_by_time) == (last.enrolment, last.effect_by_time)
    assert len(final.enrolment) == 32


def test_a_final_result_without_spans_says_how_to_add_them(shop):
    cs.run(spec(**STORED), shop)
    [final] = cs.run(spec(**STORED), shop, effect_by_time=True).results
    assert "--restate and --html" in final.to_html()
    assert spans_of(cs.run(spec(**STORED), shop, restate=True, effect_by_time=True).results[0]) == SPANS


@pytest.mark.parametrize(
    "source",
    [
        {"events": {"orders": {"table": "orders", "time": {"sql": "cast(placed as date)"}}}},
        {"state": "totals"},
        {"post_days": 14},
    ],
    ids=["dates", "state", "post_days"],
)
def test_other_kinds_of_source_get_spans(shop, source):
    [results] = cs.run(spec(source, **STORED), shop, effect_by_time=True).results
    assert spans_of(results) == SPANS
