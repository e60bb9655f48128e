"""Who is a unit, when its window closes and how times are read: each unit's row, against pandas."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

import cuped_sql as cs
from cuped_sql.jobs.output import assignments_hash
from cuped_sql.sources import source_of
from cuped_sql.warehouse.render import Dialect
from tests.readout.test_hashes import raw_hashes
from tests.sources.events import logs, routes
from tests.sources.events.routes import each_route, each_surveyed_route
from tests.sources.events.test_cases import (
    AFTER,
    AS_OF,
    ASSIGNED,
    BEFORE,
    DAY,
    NOON,
    TICK,
    at,
    load,
    loaded,
    raw,
)
from tests.support.checks import AS_T, T, assert_row, assert_says

FRAMES = logs.generate(seed=2, units=120)
NEW_YORK = "America/New_York"
ENROLMENT = {"start": "2026-03-03", "enrol_until": "2026-03-11"}
LAYOUTS = {
    "enrolment": (logs.KINDS, NEW_YORK, ENROLMENT | {"post_days": 5}),
    "first variant": (("date", "timestamp", "timestamp"), "UTC", ENROLMENT | {"switchers": "first"}),
    "unfinished": (logs.KINDS, "UTC", {"post_days": 5, "unfinished": "include", "switchers": "drop"}),
    "local times": (("local", "local", "timestamptz"), NEW_YORK, ENROLMENT | {"post_days": 5}),
    "local events": (("timestamptz", "local", "timestamp"), "Asia/Kolkata", {"post_days": 5}),
    "midnights": (("timestamp", "midnight", "utc midnight"), "UTC", {"post_days": 5}),
    "midnights in the west": (("midnight", "utc midnight", "local midnight"), NEW_YORK, {"post_days": 5}),
    "midnights in the east": (("timestamptz", "local midnight in utc", "midnight"), "Asia/Tokyo", ENROLMENT),
}


def assert_same_units(found, wanted):
    found, wanted = found[found.cuped_switched == 0], wanted.set_index("user_id").sort_index()
    wanted = wanted.drop(columns=["country", "store"]).rename(columns={"day": "cuped_assigned_on"})
    assert list(found.index) == list(wanted.index)
    assert set(found.filter(like="cuped_due_")) == set(wanted.filter(like="cuped_due_"))
    for name in wanted:
        values = ([None if pd.isna(each) else each for each in table[name]] for table in (found, wanted))
        assert next(values) == next(values), name


@each_route
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_unit_equals_pandas(engine, layout, route):
    kinds, zone, source = LAYOUTS[layout]
    experiment = logs.spec(logs.load(engine, FRAMES, kinds, zone), source | {"timezone": zone}, kinds)
    found = route(engine, experiment, logs.AS_OF).table
    assert_same_units(found, logs.units(FRAMES, kinds, zone, **source))
    local = pd.to_datetime(found.cuped_assigned_at).dt.tz_localize("UTC").dt.tz_convert(zone)
    assert list(found.cuped_local_time) == list(local.dt.tz_localize(None))
    assert set(found.get("cuped_switchers", [None])) == {source.get("switchers")}


@each_route
def test_a_row_after_enrolment_shows_a_switch_and_enrols_nobody(engine, route):
    late = [(1, "treatment", NOON + DAY), (9, "control", NOON + DAY), (None, "control", NOON + DAY)]
    early = [(2, "treatment", NOON - DAY), (None, "control", NOON - DAY)]
    source = {"start": NOON.date(), "enrol_until": NOON.date()}
    found = route(engine, loaded(engine, ASSIGNED + late + early, source=source), AS_OF).table
    assert found.cuped_switched.to_dict() == {1: 1} | dict.fromkeys(range(2, 9), 0)


@each_route
def test_first_keeps_a_unit_unless_its_earliest_rows_disagree(engine, route):
    more = [(1, "treatment", NOON + TICK), (2, "treatment", NOON)]
    found = route(engine, loaded(engine, ASSIGNED + more, source={"switchers": "first"}), AS_OF).table
    assert found.cuped_switched[[1, 2]].tolist() == [0, 1]
    assert found.variant[1] == "control"


@each_route
def test_a_window_is_due_on_the_day_that_closes_it_or_never(engine, route):
    midnight = datetime(2026, 3, 15)
    times = [midnight, midnight + TICK, midnight + DAY, midnight + DAY + TICK]
    total = {"from": "orders", "sum": "amount"}
    source = {
        "post_days": 2,
        "end": "2026-03-17",
        "columns": {"y": total, "z": total | {"unfinished": "include"}},
    }
    assigned = [(user, "control", time) for user, time in enumerate(times, 1)]
    found = route(engine, loaded(engine, assigned, source=source), AS_OF).table
    assert found.cuped_due_y.tolist() == [None, date(2026, 3, 17), date(2026, 3, 17), date.max]
    assert found.y.isna().tolist() == [False, True, True, True]
    assert (found.z.tolist(), found.pre_y.tolist()[:2]) == (T["y"][:4], T["x"][:2])
    assert "cuped_due_z" not in found


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("post_days", [5, 1])
def test_saved_units_give_what_the_raw_tables_give(duck, tmp_path, form, post_days):
    source = {"post_days": post_days, "enrol_until": "2026-03-12", "switchers": "drop"}
    experiment = logs.spec(logs.load(duck, FRAMES), source, metrics={"revenue": {}})
    units = routes.python(duck, experiment, logs.AS_OF).table.reset_index()
    saved = {"frame": units, "csv": str(tmp_path / "units.csv"), "parquet": str(tmp_path / "units.parquet")}
    units.to_csv(saved["csv"], index=False)
    units.to_parquet(saved["parquet"])
    found = cs.analyze(cs.Experiment.from_dict(experiment.to_dict() | {"source": saved[form]}))
    logs.assert_same(found, cs.analyze(experiment, duck.connection, logs.AS_OF), but=("as_of", *logs.RUNNING))


def test_without_a_warehouse_the_relation_names_its_markers():
    experiment = raw(source={"post_days": 2, "switchers": "drop"})
    markers = source_of(experiment, AS_OF).relation(Dialect("snowflake"), None).markers
    assert {"cuped_assigned_on", "cuped_local_time", "cuped_switchers", "cuped_due_y"} <= set(markers)
    assert "cuped_due_y" not in source_of(raw(), AS_OF).relation(Dialect("snowflake"), None).markers


def test_the_day_of_assignment_can_be_a_segment(engine):
    experiment = loaded(engine, segments=["cuped_assigned_on"])
    stored = engine.rows(cs.to_sql(experiment, engine.name, as_of=AS_OF))
    for results in cs.analyze(experiment, engine.connection, AS_OF), cs.from_moments(experiment, stored):
        assert_row(results.rows[1], **AS_T, segment_value="2026-03-15")


@each_route
def test_one_real_event_at_midnight_is_no_daily_total(engine, route):
    events = [(1, datetime(2026, 3, 15), 100.0), *BEFORE, *AFTER]
    found = route(engine, loaded(engine, ASSIGNED, events), AS_OF).table
    assert (found.pre_y[1], found.y[1]) == (101, 2)


@each_route
def test_each_entry_on_a_table_is_read_by_its_own_rows(engine, route):
    rows = [(1, datetime(2026, 3, 15), 100.0), (1, NOON - TICK, 1.0), (1, datetime(2025, 1, 1, 9), 200.0)]
    entry = {"table": load(engine, "user_id seen amount", rows), "time": "seen"}
    source = {
        "events": {"daily": entry | {"where": "amount > 50"}, "live": entry | {"where": "amount < 50"}},
        "columns": {"y": {"from": "daily", "sum": "amount"}, "z": {"from": "live", "sum": "amount"}},
    }
    found = route(engine, raw(load(engine, "user_id variant seen", ASSIGNED), source=source), AS_OF).table
    assert found.loc[1, ["y", "pre_y", "z", "pre_z"]].tolist() == [100, 0, 0, 1]


@each_route
def test_dates_are_days_in_their_entrys_zone(engine, route):
    """At 02:00 UTC on the 15th it is still the 14th in New York, so that day's total is post-period."""
    assigned = [(1, "control", datetime(2026, 3, 15, 2))]
    table = load(engine, "user_id seen amount", [(1, date(2026, 3, 13), 1.0), (1, date(2026, 3, 14), 2.0)])
    source = {"events": {"orders": {"table": table, "time": "seen", "timezone": NEW_YORK}}}
    found = route(engine, raw(load(engine, "user_id variant seen", assigned), source=source), AS_OF).table
    assert (found.pre_y[1], found.y[1]) == (1, 2)


@each_surveyed_route
def test_local_times_are_refused_until_their_zone_is_given(engine, route):
    zoned = [(user, variant, time.replace(tzinfo=UTC)) for user, variant, time in ASSIGNED]
    local_noon = NOON - timedelta(hours=4)
    assignments = load(engine, "user_id variant seen", zoned)
    table = load(engine, "user_id seen amount", at(BEFORE, local_noon - TICK) + at(AFTER, local_noon))

    def experiment(**entry):
        events = {"orders": {"table": table, "time": "seen", **entry}}
        return raw(assignments, source={"timezone": NEW_YORK, "events": events})

    with pytest.raises(cs.CupedError) as caught:
        route(engine, experiment(), AS_OF)
    assert_says(
        caught.value, 'events.orders: "seen" has no time zone', f"timezone: {NEW_YORK}", "timezone: UTC"
    )
    assert isinstance(caught.value, cs.DataError) == (route is routes.python)
    found = route(engine, experiment(timezone=NEW_YORK), AS_OF).table
    assert (found.pre_y.tolist(), found.y.tolist()) == (T["x"], T["y"])


def test_a_comment_or_a_function_is_not_a_post_period_total(engine):
    total = {"from": "orders", "sum": "amount"}
    covariates = [{"sql": "round(pre_revenue /* not revenue */)"}]
    keys = {"metrics": {"revenue": {"covariates": covariates}}}
    experiment = loaded(engine, source={"columns": {"revenue": total, "round": total}}, **keys)
    assert_row(*cs.analyze(experiment, engine.connection, AS_OF), **AS_T)


@pytest.mark.parametrize(
    "where", [{"sql": "amount > 8"}, {"also": "amount > 8"}, {"instead": {"sql": "amount > 8"}}], ids=str
)
def test_dbt_takes_each_form_of_where(duck, where):
    dialect, source = Dialect("duckdb"), loaded(duck).source.to_dict()
    source["columns"]["y"]["where"] = source["events"]["orders"]["where"] = where
    arguments = source | {"unit": "user_id", "variant": "variant", "as_of": AS_OF}
    select = dialect.raw_units_query(dialect.read_raw(arguments))
    assert duck.rows(f"select sum(y) from ({select})") == [(23,)]


@pytest.mark.parametrize(
    ("earlier", "later"), [("start", "end"), ("start", "enrol_until"), ("enrol_until", "end")]
)
def test_days_out_of_order_are_refused(earlier, later):
    days, message = {earlier: "2026-03-02", later: "2026-03-01"}, f"{earlier}: 2026-03-02 is after {later}"
    with pytest.raises(cs.SpecError, match=message):
        raw(source=days)
    with pytest.raises(cs.SpecError, match=message):
        Dialect("duckdb").read_raw(raw().source.to_dict() | days | {"unit": "id", "variant": "variant"})


VIEWS = {"table": "views", "time": "at"}
PAGES = {"from": "views", "count": "*"}


@pytest.mark.parametrize(
    ("post_days", "changes", "changed"),
    [
        (None, {"unfinished": "include", "switchers": "drop"}, [False, False]),
        (7, {"unfinished": "exclude", "events": {"views": VIEWS | {"timezone": "UTC"}}}, [False, False]),
        (
            7,
            {"unfinished": "include", "columns": {"pages": PAGES | {"unfinished": "exclude"}}},
            [True, False],
        ),
        (7, {"columns": {"pages": PAGES | {"unfinished": "include"}}}, [False, True]),
        (7, {"events": {"views": VIEWS | {"timezone": NEW_YORK}}}, [False, True]),
        (7, {"switchers": "first"}, [True, True]),
        (7, {"start": "2026-03-01"}, [True, True]),
        (7, {"enrol_until": "2026-03-01"}, [True, True]),
    ],
    ids=str,
)
def test_a_key_changes_the_hash_where_it_changes_the_numbers(post_days, changes, changed):
    old, new = raw_hashes(post_days=post_days), raw_hashes(post_days=post_days, **changes)
    assert [one != other for one, other in zip(old, new, strict=True)] == changed


def test_fewer_units_after_a_change_of_enrolment_are_no_purge():
    sources = [{}, {"start": "2026-03-01"}, {"enrol_until": "2026-03-01"}]
    assert len({assignments_hash(raw(source=source)) for source in sources}) == 3
