"""A split that changes is found in the assignments, and variants are compared within its phases."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import cuped_sql as cs
from cuped_sql.warehouse import Dialect, macros
from tests.dbt.solved import described, in_sql, names_of
from tests.sources.events import routes
from tests.sources.events.test_cases import DAY, load, raw
from tests.support.checks import SPEC, assert_row

START, HOUR, AS_OF = datetime(2026, 3, 1), timedelta(hours=1), date(2026, 3, 2)
NO_PRE = {"pre_days": 0}


def python(engine, experiment):
    [row] = cs.analyze(experiment, engine.connection, AS_OF).to_dicts()
    return row


def through_to_sql(engine, experiment):
    sql = cs.to_sql(experiment, connection=engine.connection, as_of=AS_OF)
    return cs.from_moments(experiment, engine.dicts(sql), AS_OF).rows[0]


def units_table(engine, experiment):
    dialect, table = Dialect(engine.name), engine.new_name()
    arguments = {"unit": "user_id", "variant": "variant", "as_of": AS_OF, "carry": ["country"]}
    surveyed = dialect.surveyed(dialect.read_raw(experiment.source.to_dict() | arguments), engine.rows, print)
    engine.run(f"create table {table} as {dialect.raw_units_query(surveyed)}")
    return table


def dbt(engine, experiment):
    keys = {key: each for key, each in experiment.to_dict().items() if key != "source"}
    [row] = in_sql(engine, units_table(engine, experiment), **keys)
    return row


each_route = pytest.mark.parametrize("route", [python, dbt])


def arrivals(share, hours=48, per_hour=60):
    """Units whose outcome depends on the time, and not on their variant."""
    rng = np.random.default_rng(0)
    hour = np.sort(rng.uniform(0, hours, hours * per_hour))
    return pd.DataFrame(
        {
            "user_id": range(len(hour)),
            "variant": np.where(rng.random(len(hour)) < share(hour), "new", "control"),
            "seen": [START + timedelta(seconds=int(each * 3600)) for each in hour],
            "country": rng.choice(["de", "fr"], len(hour)),
            "hour": hour.astype(int),
            "y": rng.normal(5 + 2 * (hour % 24 >= 12) + 2 * (hour >= 24)),
        }
    )


def tables(engine, units, again=()):
    rows = [(u.user_id, u.variant, u.seen.to_pydatetime(), u.country) for u in units.itertuples()]
    events = [(row[0], row[2], y) for row, y in zip(rows, units.y, strict=True)]
    assignments = load(engine, "user_id variant seen country", rows + list(again))
    return assignments, load(engine, "user_id seen amount", events)


def regression(units, *strata):
    data = units.assign(stratum=units.groupby(list(strata)).ngroup())
    return smf.ols("y ~ variant + C(stratum)", data).fit().params["variant[T.new]"]


def at_noon(hour):
    return np.where(hour < 12, 0.0, 0.5) + 0.05 * (hour < 11)


@pytest.mark.parametrize("route", [python, dbt, through_to_sql])
def test_a_ramp_within_a_day(engine, route):
    units = arrivals(at_noon)
    names, phase = tables(engine, units), np.digitize(units.hour, [11, 12, 13, 24])
    assert regression(units, units.hour // 24) > 0.3
    row = route(engine, raw(*names, NO_PRE))
    assert_row(row, estimate=regression(units, phase), verdict="unclear")
    row = route(engine, raw(*names, NO_PRE, strata=["country"]))
    assert_row(row, estimate=regression(units, phase, "country"), verdict="unclear")
    assert_row(route(engine, raw(*names, NO_PRE, strata=[])), estimate=regression(units, 0 * phase))


@each_route
def test_a_constant_split_keeps_its_strata_though_some_units_are_logged_on_every_visit(engine, route):
    units = arrivals(lambda hour: 0.5)
    keen = units[units.variant == "new"].head(200)
    again = [(u.user_id, "new", START + 30 * HOUR, u.country) for u in keen.itertuples()] * 3
    row = route(engine, raw(*tables(engine, units, again), NO_PRE, strata=["country"]))
    assert_row(row, estimate=regression(units, "country"))


@routes.each_surveyed_route
def test_phases_are_in_local_time(engine, route):
    experiment = raw(*tables(engine, arrivals(at_noon)), NO_PRE | {"timezone": "Asia/Kolkata"})
    found = route(engine, experiment, AS_OF).table
    cuts = ["2026-03-01 16:30", "2026-03-01 17:30", "2026-03-01 18:30"]
    assert sorted(set(found.cuped_phase)) == ["2026-03-01", *cuts, "2026-03-02"]
    assert set(found.cuped_phase[found.cuped_assigned_at.dt.floor("h") == START + 12 * HOUR]) == {cuts[1]}


def test_a_view_gives_later_units_their_day(engine):
    names = tables(engine, arrivals(at_noon))
    select = routes.dbt_select(engine, raw(*names, NO_PRE), AS_OF + DAY)
    engine.run(f"insert into {names[0]} values (-1, 'new', '{START + 2 * DAY + 12 * HOUR}', 'de')")
    assert engine.rows(f"select cuped_phase from ({select}) as u where user_id = -1")[0][0] == "2026-03-03"


def test_moments_with_phases_are_read_under_the_spec_that_made_them(engine):
    experiment = raw(*tables(engine, arrivals(at_noon)), NO_PRE, strata=["country"])
    dialect, table = Dialect(engine.name), units_table(engine, experiment)
    keys = SPEC | {"metrics": {"y": {}}, "strata": ["country"]}
    plan, _ = dialect.read_spec(described(table, names_of(engine, table)), keys)
    [row] = cs.from_moments(experiment, engine.dicts(dialect.moments_query(plan))).to_dicts()
    assert_row(row, estimate=python(engine, experiment)["estimate"])


def changes(rng, shares, per_hour, cluster=1):
    sizes = rng.poisson(per_hour, len(shares))
    new = rng.binomial(sizes, shares)
    rows = [
        (START + hour * HOUR, variant, count * cluster)
        for variant, counts in [("new", new), ("control", sizes - new)]
        for hour, count in enumerate(counts.tolist())
        if count
    ]
    hours = macros.by_hour(rows)
    return macros.changes(hours, macros.dispersion(hours), True)


@pytest.mark.parametrize(
    ("share", "per_hour", "cluster"), [(0.5, 200, 1), (0.5, 1, 1), (0.02, 50, 1), (0.5, 10, 20)]
)
def test_a_constant_split_is_seldom_cut(share, per_hour, cluster):
    rng = np.random.default_rng(0)
    assert sum(bool(changes(rng, [share] * 168, per_hour, cluster)) for _ in range(200)) <= 6


def test_a_short_change_in_a_long_experiment_is_found():
    shares = [0.5] * 300 + [0.0] * 2 + [0.5] * 300
    assert {300, 302} <= set(changes(np.random.default_rng(0), shares, 200))
