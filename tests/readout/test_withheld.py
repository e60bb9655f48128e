"""Rows that wait, and verdicts that are withheld, from the columns that units of raw tables carry."""

from datetime import date

import numpy as np
import pytest

import cuped_sql as cs
from tests.dbt.solved import same_as_python
from tests.support.checks import analyze, assert_no_result, assert_row, assert_same, assert_says, experiment

N = 400
METRICS = {"y": {"covariates": ["x"]}, "other": {}, "ratio": {"value": "other", "per": {"sql": "y + 100"}}}


def units(**more):
    """Generated, with a clear effect."""
    rng, treated = np.random.default_rng(0), np.arange(N) % 2
    x = rng.normal(10, 1, N)
    data = {"variant": np.where(treated, "new", "control"), "x": x, "y": x + treated + rng.normal(0, 1, N)}
    data |= {"other": 5 + treated + rng.normal(0, 1, N), "half": np.arange(N) // (N // 2)}
    return {name: values.tolist() for name, values in data.items()} | more


def stored(engine, data, types=None, **spec):
    asked = experiment(engine.load(data, types), **spec)
    return cs.from_moments(asked, engine.dicts(cs.to_sql(asked, connection=engine.connection))).to_dicts()


def with_open_windows(closed, day=date(2026, 3, 9)):
    data = units(cuped_due_y=[None] * closed + [day] * 10 + [date(9999, 12, 31)] * (N - closed - 10))
    return data | {"y": data["y"][:closed] + [None] * (N - closed)}


@pytest.mark.parametrize("route", [analyze, stored])
@pytest.mark.parametrize("missing", ["error", "zero", "drop"])
def test_a_metric_counts_the_units_whose_windows_have_closed(engine, route, missing):
    data = with_open_windows(300)
    data["x"][::7] = [None] * len(data["x"][::7])
    metrics = {name: each | {"missing": missing} for name, each in METRICS.items()}
    y, other, ratio = route(engine, data, metrics=metrics)
    closed = {name: values[:300] for name, values in data.items() if name != "cuped_due_y"}
    for row, alone in zip([y, ratio], analyze(engine, closed, metrics=metrics)[::2], strict=True):
        assert_row(row, 1e-8, **{name: alone[name] for name in ("n_control", "estimate", "std_error", "df")})
        assert_says(row["notes"], "100 units left out, whose windows have not closed")
        assert "dropped" not in row["note_codes"]
    assert_row(other, n_control=200, notes=None, assigned_control=200)


def test_the_second_pass_leaves_out_open_windows_too(engine):
    data = with_open_windows(300)
    closed = {name: values[:300] for name, values in data.items() if name != "cuped_due_y"}
    ignore = ["notes", "note_codes", "assigned_control", "assigned_treatment"]
    assert_same(analyze(engine, data, se_type="hc2"), analyze(engine, closed, se_type="hc2"), ignore=ignore)


@pytest.mark.parametrize("route", [analyze, stored])
@pytest.mark.parametrize("closed", [0, 3])
def test_rows_wait_until_enough_windows_have_closed(engine, route, closed):
    data = with_open_windows(closed)
    y, _, _, other, *_ = route(engine, data, {"y": "double precision"}, metrics=METRICS, segments=["half"])
    assert_no_result(y, "waiting")
    assert_says(y["notes"], "close on 2026-03-09")
    assert (y["verdict"], other["verdict"]) == ("no_estimate", "better")


def test_windows_that_end_after_the_experiment_are_not_waited_for(engine):
    [row] = analyze(engine, with_open_windows(3, date(9999, 12, 31)))
    assert_no_result(row, "too_few_units")


@pytest.mark.parametrize("route", [analyze, stored])
def test_a_stalled_feed_withholds_its_own_metrics(engine, route):
    data = units(cuped_stalled_y=[date(2026, 3, 6)] * N)
    rows = route(engine, data, metrics=METRICS, segments=["half"])
    assert [row["withheld_because"] for row in rows] == ["stalled"] * 3 + [None] * 3 + ["stalled"] * 3
    assert [row["verdict"] for row in rows[::3]] == ["withheld", "better", "withheld"]
    assert_says(rows[0]["notes"], "stop on 2026-03-06")


@pytest.mark.parametrize("route", [analyze, stored])
@pytest.mark.parametrize(
    ("switched", "more", "cause"),
    [(4, {}, None), (6, {}, "switchers"), (6, {"cuped_switchers": ["drop"] * N}, None)],
)
def test_over_1_percent_of_switchers_withhold_every_verdict(engine, route, switched, more, cause):
    data = units(cuped_switched=[1] * switched + [0] * (N - switched), **more)
    data["variant"][:switched] = [None] * switched
    rows = route(engine, data, metrics=METRICS)
    assert [row["withheld_because"] for row in rows] == [cause] * 3
    assert rows[0]["verdict"] == ("withheld" if cause else "better")


def test_a_failed_balance_test_withholds_every_verdict(engine):
    data = units()
    data["x"] = data["y"]  # the pre-period holds what came after
    results = cs.analyze(
        experiment(engine.load(data | {"y": data["other"]}), metrics=METRICS), engine.connection
    )
    assert [(row["verdict"], row["withheld_because"]) for row in results] == [("withheld", "balance")] * 3
    for shown in " ".join(str(results).split()), results.to_html(), results.rows[1]["notes"]:
        assert_says(shown, "time zone")


def test_a_few_switchers_can_be_much_of_a_small_variant(engine):
    variants = [None] * 3 + ["small"] * 7 + ["control", "new"] * 195
    data = units(cuped_switched=[1] * 3 + [0] * (N - 3)) | {"variant": variants}
    rows = same_as_python(engine, data, metrics={"other": {}})
    assert {row["variant"]: row["withheld_because"] for row in rows} == {"new": None, "small": "switchers"}


@pytest.mark.parametrize(
    ("day", "words"),
    [(date(2026, 3, 9), "The next do on 2026-03-09"), (date(9999, 12, 31), "Set a later end")],
)
def test_the_report_says_what_is_waited_for(duck, day, words):
    asked = experiment(
        duck.load(with_open_windows(0, day), {"y": "double"}), metrics={"y": {"winsorize": 0.9}}
    )
    results = cs.analyze(asked, duck.connection)
    for shown in " ".join(str(results).split()), results.to_html():
        assert_says(shown, words, "400 units left out")
        assert "capped" not in results.rows[0]["notes"]
