"""Generated experiments that read as a confident wrong effect unless a default protects them.

Each goes from raw tables to verdicts, in Python and through dbt's `units` and `analyze`.
"""

from datetime import date, datetime, timedelta

import numpy as np
import pytest

import cuped_sql as cs
from tests.dbt.solved import in_sql
from tests.sources.events import routes
from tests.sources.events.test_cases import DAY, load, raw
from tests.support.checks import assert_no_result, assert_row, assert_says

FIRST, HOUR = datetime(2026, 3, 1, 12), timedelta(hours=1)


def python(engine, experiment, as_of):
    return cs.analyze(experiment, engine.connection, as_of).to_dicts()


def dbt(engine, experiment, as_of):
    table = engine.new_name()
    engine.run(f"create table {table} as {routes.dbt_select(engine, experiment, as_of)}")
    rows = in_sql(
        engine, table, **{key: each for key, each in experiment.to_dict().items() if key != "source"}
    )
    return sorted(rows, key=lambda row: list(experiment.metrics).index(row["metric"]))


pytestmark = pytest.mark.parametrize("route", [python, dbt])


def tables(engine, assigned, events):
    """Events are put off by some seconds, unless at midnight. At one time of day they would be refused."""
    spread = [
        (user, time + timedelta(seconds=user % 50) if getattr(time, "hour", 0) else time, amount)
        for user, time, amount in events
    ]
    return load(engine, "user_id variant seen", assigned), load(engine, "user_id seen amount", spread)


def test_a_ramp_with_no_effect(engine, route):
    """Week 1: 1,800 and 200 units, of whom 30% convert. Week 2: 1,000 each, of whom 10% do."""
    assigned, events = [], []
    for week, variant, size, tenths in [
        (0, "control", 1800, 3),
        (0, "new", 200, 3),
        (1, "control", 1000, 1),
        (1, "new", 1000, 1),
    ]:
        for number in range(size):
            user, time = len(assigned), FIRST + (7 * week + number % 5) * DAY
            assigned.append((user, variant, time))
            events.append((user, time + HOUR, float(number // 5 % 10 < tenths)))
    names = tables(engine, assigned, events)

    def result(**keys):
        [row] = route(engine, raw(*names, {"pre_days": 0}, **keys), date(2026, 3, 12))
        return row

    assert_row(result(strata=[]), rel_estimate=(160 / 1200) / (640 / 2800) - 1)
    assert_row(result(), estimate=0, verdict="unclear")
    assert_row(
        result(allocation={"control": 70, "new": 30}), verdict="withheld", withheld_because="sample_ratio"
    )
    schedule = [
        {"from": "2026-03-01", "weights": {"control": 90, "new": 10}},
        {"from": "2026-03-08", "weights": {"control": 50, "new": 50}},
    ]
    assert_row(result(allocation=schedule), estimate=0, srm_p_value=1, verdict="unclear")


def test_a_treatment_that_only_brings_conversions_forward(engine, route):
    """200 units a day for ten days. 20% convert: on their first day if treated, and else on their fifth."""
    assigned = [(user, ["control", "new"][user % 2], FIRST + user // 200 * DAY) for user in range(2000)]
    events = [
        (user, time + HOUR + (4 * DAY if variant == "control" else 0 * DAY), 1.0)
        for user, variant, time in assigned
        if user % 10 < 2
    ]
    names, source = tables(engine, assigned, events), {"pre_days": 0, "post_days": 7, "end": "2026-03-10"}

    [row] = route(engine, raw(*names, source), date(2026, 3, 10))
    assert_row(row, estimate=0, mean_control=0.2, n_control=300, verdict="unclear")
    [row] = route(engine, raw(*names, source | {"unfinished": "include"}), date(2026, 3, 10))
    assert_row(row, mean_treatment=0.2, mean_control=0.12, n_control=1000)
    [row] = route(engine, raw(*names, source), date(2026, 3, 5))
    assert_no_result(row, "waiting")
    assert_says(row["notes"], "2026-03-08")


@pytest.mark.parametrize(
    ("end", "as_of", "running"),
    [
        ("2026-03-02", "2026-03-01", True),
        ("2026-03-02", "2026-03-02", False),
        ("2026-03-02", None, False),
        ("2999-01-01", "2999-01-01", True),
        (None, "2026-03-02", True),
    ],
)
def test_a_look_before_the_end_needs_more_evidence(engine, route, end, as_of, running):
    """The means differ by 0.24, with a standard error of 0.1."""
    assigned = [(user, ["control", "new"][user % 2], FIRST) for user in range(400)]
    events = [(user, FIRST + HOUR, user // 2 % 2 * 2 + user % 2 * 0.24) for user in range(400)]
    experiment = raw(*tables(engine, assigned, events), {"pre_days": 0, "end": end})
    [row] = route(engine, experiment, as_of)
    assert_row(row, estimate=0.24, running=running, verdict="unclear" if running else "better")


def daily_spend(time_of_day):
    """400 units, assigned at noon, who spend a habit of their own each day: 1 more, once treated."""
    rng = np.random.default_rng(0)
    assigned = [(user, ["control", "new"][user % 2], FIRST) for user in range(400)]
    habits = rng.normal(5, 0.2, 400)
    events = [
        (user, FIRST + day * DAY + time_of_day, habits[user] + rng.normal(0, 0.1) + (day >= 0) * (user % 2))
        for day in range(-3, 10)
        for user in range(400)
    ]
    return assigned, events


ONE_DAY = {"pre_days": 3, "post_days": 1}


def test_daily_totals_at_midnight_give_what_dates_give(engine, route):
    assigned, events = daily_spend(-12 * HOUR)
    dated = [(user, time.date(), amount) for user, time, amount in events]
    [found], [wanted] = (
        route(engine, raw(*tables(engine, assigned, rows), ONE_DAY), date(2026, 3, 10))
        for rows in (events, dated)
    )
    assert_row(found, estimate=wanted["estimate"], verdict="better")
    assert found["estimate"] == pytest.approx(1, abs=0.05)


def test_a_leak_into_the_pre_period_is_withheld(engine, route):
    [row] = route(engine, raw(*tables(engine, *daily_spend(-HOUR)), ONE_DAY), date(2026, 3, 10))
    assert_row(row, verdict="withheld", withheld_because="balance")


def test_many_switchers_are_withheld_until_the_spec_says_what_to_do(engine, route):
    assigned, events = daily_spend(HOUR)
    names = tables(engine, assigned + [(user, "new", FIRST + DAY) for user in range(0, 100, 2)], events)
    for switchers, n_control, verdict in (
        (None, 150, "withheld"),
        ("drop", 150, "better"),
        ("first", 200, "better"),
    ):
        [row] = route(engine, raw(*names, ONE_DAY | {"switchers": switchers}), date(2026, 3, 10))
        assert_row(
            row, n_control=n_control, verdict=verdict, withheld_because=None if switchers else "switchers"
        )


@pytest.mark.parametrize("stalled", ["refunded", "払戻" * 9], ids=["short name", "54 bytes"])
def test_a_stall_withholds_its_own_metric_alone(engine, route, stalled):
    assigned, events = daily_spend(HOUR)
    refunds = [(user, time, -amount) for user, time, amount in events if time < FIRST + 6 * DAY]
    columns = {
        name: {"from": "orders", "sum": "amount", "where": where}
        for name, where in [("paid", "amount > 0"), (stalled, "amount < 0")]
    }
    source, metrics = {"pre_days": 3, "columns": columns}, {name: {} for name in columns}
    experiment = raw(*tables(engine, assigned, events + refunds), source, metrics=metrics)
    paid, refunded = route(engine, experiment, date(2026, 3, 10))
    assert_row(paid, verdict="better")
    assert_row(refunded, verdict="withheld", withheld_because="stalled")
    assert_says(refunded["notes"], "2026-03-06")
