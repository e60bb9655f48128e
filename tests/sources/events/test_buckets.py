"""Event times that stand for an hour or a day, or that have no zone."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from tests.sources.events.routes import each_surveyed_route
from tests.sources.events.test_cases import raw
from tests.support.checks import assert_says

AS_OF, UNITS, NEW_YORK = date(2026, 3, 12), 60, "America/New_York"
RNG = np.random.default_rng(0)


def moments(first, days, size):
    return pd.Timestamp(first) + pd.to_timedelta(RNG.integers(0, days * 86400, size), unit="s")


ASSIGNED = pd.DataFrame(
    {"user_id": range(UNITS), "variant": "control", "seen": moments("2026-03-05", 3, UNITS)}
)
HABITS = pd.DataFrame({"user_id": RNG.integers(0, UNITS, 600), "seen": moments("2026-03-01", 11, 600)})
EVENTS = pd.concat([HABITS, ASSIGNED[["user_id", "seen"]]], ignore_index=True).assign(amount=1.0)


def experiment(engine, times, assigned=ASSIGNED, **entry):
    events = {"orders": {"table": engine.load(EVENTS.assign(seen=times)), "time": "seen", **entry}}
    return raw(engine.load(assigned), source={"events": events, "pre_days": 2, "post_days": 2})


def assert_counts(found, bucket_of):
    """Each unit's events in the two days from its assignment's bucket, and in the two before."""
    lag = bucket_of(EVENTS.seen) - bucket_of(ASSIGNED.seen)[EVENTS.user_id].to_numpy()
    for name, first in ("y", 0), ("pre_y", -2):
        inside = lag.dt.days.isin([first, first + 1])
        assert found.table[name].tolist() == inside.groupby(EVENTS.user_id).sum().tolist()


HALF_HOUR = pd.Timedelta("30min")
BUCKETS = {
    "hours": lambda times: times.dt.floor("h"),
    "quarters": lambda times: times.dt.floor("15min"),
    "minutes": lambda times: times.dt.floor("min"),
    "hours in India": lambda times: (times + HALF_HOUR).dt.floor("h") - HALF_HOUR,
    "none": lambda times: times,
}


@each_surveyed_route
@pytest.mark.parametrize("name", BUCKETS)
def test_the_bucket_of_the_assignment_is_post_period(engine, route, name):
    assert_counts(route(engine, experiment(engine, BUCKETS[name](EVENTS.seen)), AS_OF), BUCKETS[name])


def day(times):
    return times.dt.floor("D")


def day_in_new_york(times):
    return day(times.dt.tz_localize("UTC").dt.tz_convert(NEW_YORK).dt.tz_localize(None))


AS_DATE = {"time": {"sql": "cast(seen as date)"}}
DAILY = {
    "noon": (day(EVENTS.seen) + pd.Timedelta("12h"), AS_DATE, day),
    "one row off midnight": (day(EVENTS.seen).where(EVENTS.index != 300, EVENTS.seen), AS_DATE, day),
    "midnight elsewhere": (
        day_in_new_york(EVENTS.seen).dt.tz_localize(NEW_YORK),
        {"timezone": NEW_YORK},
        day_in_new_york,
    ),
}


@each_surveyed_route
@pytest.mark.parametrize("name", DAILY)
def test_daily_stamps_are_refused_with_a_remedy_that_works(engine, route, name):
    times, remedy, day_of = DAILY[name]
    with pytest.raises(cs.CupedError) as caught:
        route(engine, experiment(engine, times), AS_OF)
    assert_says(caught.value, "events.orders", "daily totals", "timezone", "as date)")
    assigned = ASSIGNED.assign(seen=ASSIGNED.seen.dt.tz_localize("UTC"))
    assert_counts(route(engine, experiment(engine, times, assigned, **remedy), AS_OF), day_of)


@each_surveyed_route
def test_a_bare_name_means_instants(engine, route):
    times = DAILY["noon"][0]
    found = route(engine, experiment(engine, times, time={"sql": "seen"}), AS_OF)
    inside = (times - ASSIGNED.seen[EVENTS.user_id].to_numpy()).dt.days.isin([0, 1])
    assert found.table.y.tolist() == inside.groupby(EVENTS.user_id).sum().tolist()


@each_surveyed_route
def test_events_at_noon_are_instants_for_units_assigned_in_the_morning(engine, route):
    times, morning = DAILY["noon"][0], ASSIGNED.assign(seen=day(ASSIGNED.seen) + pd.Timedelta("9h"))
    assert_counts(route(engine, experiment(engine, times, morning), AS_OF), day)


@each_surveyed_route
def test_local_times_take_their_entrys_zone(engine, route):
    assigned = ASSIGNED.assign(seen=ASSIGNED.seen.dt.tz_localize("UTC"))
    local = EVENTS.seen + pd.Timedelta("9h")
    found = route(engine, experiment(engine, local, assigned, timezone="Asia/Tokyo"), AS_OF)
    assert_counts(found, BUCKETS["none"])
