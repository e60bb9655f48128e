"""What the survey refuses and notes, in Python and in dbt: ids, filters and stalled feeds."""

import itertools
import re
from datetime import date, timedelta
from uuid import UUID

import numpy as np
import pytest

import cuped_sql as cs
from cuped_sql.warehouse.render import macros
from tests.sources.events import routes
from tests.sources.events.routes import each_surveyed_route
from tests.sources.events.test_cases import AFTER, AS_OF, ASSIGNED, BEFORE, DAY, NOON, load, loaded, raw
from tests.support.checks import AS_T, T, assert_row, assert_says


def with_ids(rows, spell):
    return [(spell(user), *rest) for user, *rest in rows]


def uuid(user):
    return str(UUID(int=0xABCDEF << 100 | user))


def refusal(route, engine, experiment):
    with pytest.raises(cs.DataError if route is routes.python else cs.SpecError) as caught:
        route(engine, experiment, AS_OF)
    return str(caught.value)


@each_surveyed_route
@pytest.mark.parametrize(
    ("kind", "base", "bits"), [("double", 1_500_000_000_000_000_000, 53), ("real", 2**24, 24)]
)
def test_floats_too_large_to_tell_ids_apart_are_refused(engine, route, kind, base, bits):
    if engine.name == "snowflake":  # where a real is a double
        base, bits = base * 2 ** (53 - bits), 53
    assigned = with_ids(ASSIGNED, lambda user: base + user)
    events = with_ids(BEFORE + AFTER, lambda user: float(base + user))
    message = refusal(route, engine, loaded(engine, assigned, events, {"user_id": kind}))
    assert_says(message, 'events.orders: "user_id" holds ids as floats', f"2^{bits}", "integers or text")


@each_surveyed_route
@pytest.mark.parametrize(("kind", "base"), [("double", 2**53 - 9), ("decimal(30,2)", 2**60)])
def test_numbers_that_hold_their_ids_exactly_are_joined(engine, route, kind, base):
    assigned, events = (with_ids(rows, lambda user: base + user) for rows in (ASSIGNED, BEFORE + AFTER))
    strays = [(float("nan"), NOON, 1.0)] if kind == "double" else []
    found = route(engine, loaded(engine, assigned, events + strays, {"user_id": kind}), AS_OF)
    assert found.table.y.tolist() == T["y"]


SPELLINGS = {
    "case": (uuid, lambda user: uuid(user).upper()),
    "upper case assigned": (lambda user: uuid(user).upper(), uuid),
    "no dashes": (uuid, lambda user: uuid(user).replace("-", "")),
    "braces": (uuid, lambda user: f"{{{uuid(user).upper()}}}"),
    "float": (str, "{}.0".format),
    "zeros": (str, "00{}".format),
    "spaces": (str, " {}\r".format),
}


@each_surveyed_route
@pytest.mark.parametrize("name", SPELLINGS)
def test_ids_spelt_two_ways_are_refused_with_a_remedy_that_works(engine, route, name):
    spell, misspell = SPELLINGS[name]
    events = with_ids(BEFORE, spell) + with_ids(
        AFTER, lambda user: misspell(user) if user == 7 else spell(user)
    )
    experiment = loaded(engine, with_ids(ASSIGNED, spell), events)
    message = refusal(route, engine, experiment)
    assert_says(message, "events.orders", f'"{misspell(7)}" here and "{spell(7)}"', "unit: {sql:")

    spec, units = experiment.to_dict(), re.findall(r'unit: {sql: "(.*?)"}', message)
    for place, sql in zip([spec["source"]["events"]["orders"], spec], units, strict=False):
        place["unit"] = {"sql": sql}
    assert route(engine, cs.Experiment.from_dict(spec), AS_OF).table.y.tolist() == T["y"]


@each_surveyed_route
def test_an_expression_that_leaves_the_mismatch_is_refused(engine, route):
    table = load(engine, "user_id seen amount", with_ids(AFTER, "{}.0".format))
    source = {"events": {"orders": {"table": table, "time": "seen", "unit": {"sql": "trim(user_id)"}}}}
    experiment = raw(load(engine, "user_id variant seen", with_ids(ASSIGNED, str)), source=source)
    assert_says(refusal(route, engine, experiment), "8 of 8 ids", "regexp_replace(", "trim(user_id)")


@each_surveyed_route
def test_a_spelling_in_the_second_part_of_a_union_is_found(engine, route):
    assigned = [(uuid(user), "control", NOON) for user in range(1000)]
    web = [(uuid(row % 1000), NOON + DAY, 1.0) for row in range(6000)]
    parts = (load(engine, "user_id seen amount", rows) for rows in (web, with_ids(web[:500], str.upper)))
    events = {"query": " union all ".join(f"select * from {part}" for part in parts), "time": "seen"}
    experiment = raw(load(engine, "user_id variant seen", assigned), source={"events": {"orders": events}})
    assert "lower(" in refusal(route, engine, experiment)


def test_text_ids_beside_whole_numbers_are_checked_too(engine):
    experiment = loaded(engine, ASSIGNED, with_ids(BEFORE + AFTER, "{}.0".format))
    assert_says(refusal(routes.python, engine, experiment), "8 of 8 ids", '"1.0" here and "1"')


@each_surveyed_route
@pytest.mark.parametrize(("unit", "y"), [("lower(user_id)", T["y"]), ("user_id", [0] * 8)])
def test_an_expression_mends_a_spelling_and_a_bare_name_keeps_it(engine, route, unit, y):
    table = load(engine, "user_id seen amount", with_ids(AFTER, lambda user: uuid(user).upper()))
    source = {"events": {"orders": {"table": table, "time": "seen", "unit": {"sql": unit}}}}
    experiment = raw(load(engine, "user_id variant seen", with_ids(ASSIGNED, uuid)), source=source)
    assert route(engine, experiment, AS_OF).table.y.tolist() == y


def test_a_spelling_that_began_lately_in_one_kind_of_event_is_found(engine):
    assigned = [(f"u{user}", "control", NOON) for user in range(2000)]
    views = [
        (f"u{row % 2000}", NOON + days * DAY, 0.0) for days in (0, 1) for row in range(6000 - days * 4000)
    ]
    sales = [(f"U{user}", NOON + DAY, 9.0) for user in range(10)]
    columns = {
        "y": {"from": "orders", "sum": "amount", "where": "amount > 0"},
        "n": {"from": "orders", "count": "*"},
    }
    experiment = loaded(engine, assigned, views + sales, source={"columns": columns})
    assert "10 of 10 ids" in refusal(routes.python, engine, experiment)


@each_surveyed_route
def test_ids_whose_case_tells_units_apart_are_left_alone(engine, route):
    ids = list(map("".join, itertools.product("abcABC", repeat=3)))
    chosen = np.random.default_rng(0).choice(ids, 60, replace=False).tolist()
    events = [(user, NOON + DAY, float(number)) for number, user in enumerate(ids)]
    found = route(engine, loaded(engine, [(user, "control", NOON) for user in chosen], events), AS_OF)
    assert found.table.y.to_dict() == {user: ids.index(user) for user in chosen}


@pytest.mark.parametrize("empty", ["", " \t", "NULL", "undefined", str(UUID(int=0))])
def test_an_empty_id_is_a_null_id(engine, empty):
    assigned = with_ids(ASSIGNED, str) + [(empty, "treatment", NOON)] * 3
    events = with_ids(BEFORE + AFTER, str) + [(empty, NOON, 100.0)] * 5
    experiment = loaded(engine, assigned, events)
    assert_says(refusal(routes.python, engine, experiment), '"user_id" is NULL on 3 rows', "empty id")
    for route in routes.unsurveyed, routes.dbt:
        found = route(engine, experiment, AS_OF).table
        assert found.y[found.index.isna()].tolist() == [0]
        assert found.y.sum() == sum(T["y"])
    only_in_events = loaded(engine, with_ids(ASSIGNED, str), events)
    assert_row(*cs.analyze(only_in_events, engine.connection, AS_OF), **AS_T)


@each_surveyed_route
def test_events_that_match_no_unit_are_noted_with_an_id_from_each_side(engine, route):
    events = with_ids(BEFORE + AFTER, lambda user: 1001)
    [note] = route(engine, loaded(engine, ASSIGNED[2:3], events), AS_OF).notes
    assert_says(note, 'no event of "orders" belongs to an assigned unit', '"1001"', '"3"')


def test_a_match_beyond_the_first_rows_is_a_match(engine):
    experiment = loaded(engine, ASSIGNED, with_ids(BEFORE, lambda user: 99) * 500 + AFTER)
    assert routes.python(engine, experiment, AS_OF).notes == []


@each_surveyed_route
def test_a_where_that_matches_nothing_is_named(engine, route):
    entry = {"table": load(engine, "user_id seen amount", BEFORE + AFTER), "time": "seen"}
    source = {
        "events": {"orders": entry, "refunds": entry | {"where": "amount < 0"}},
        "columns": {
            "y": {"from": "orders", "sum": "amount", "where": "amount > 99"},
            "early": {"from": "orders", "sum": "amount", "where": "amount = 1"},
            "refunded": {"from": "refunds", "any": True, "where": "amount < -5"},
        },
    }
    experiment = raw(load(engine, "user_id variant seen", ASSIGNED), source=source)
    column, events = route(engine, experiment, AS_OF).notes
    assert_says(column, "where of columns.y matches no row from 2026-03-01 to 2026-03-16: amount > 99")
    assert_says(events, "where of events.refunds", "amount < 0")


@pytest.mark.parametrize("assigned", [[], ASSIGNED], ids=["no assignments", "no events"])
def test_dbt_builds_on_empty_tables(engine, assigned):
    empty = {
        name: {"query": f"select * from {load(engine, names, rows)} where {test}", "time": "seen"}
        for name, names, rows, test in [
            ("assignments", "user_id variant seen", ASSIGNED, f"user_id <= {len(assigned)}"),
            ("orders", "user_id seen amount", AFTER, "user_id < 0"),
        ]
    }
    experiment = raw(source={"assignments": empty["assignments"], "events": {"orders": empty["orders"]}})
    assert routes.dbt(engine, experiment, AS_OF).table.y.tolist() == [0] * len(assigned)


def feed(days, rows, amount):
    """So many rows on each of these days, which count from the day of assignment."""
    return [(1 + row % 8, NOON + day * DAY, amount) for day in days for row in range(rows)]


VIEWS, SALES = feed(range(-14, 10), 8, 0.0), feed(range(-14, 6), 20, 5.0)
STALLS = {
    "the whole table": (SALES, {"y": 5, "n": 5}),
    "one kind": (VIEWS + SALES, {"y": 5}),
    "a row dated 2099": (SALES + feed([26_600], 1, 5.0), {"y": 5, "n": 5}),
    "loading again after as_of": (VIEWS + SALES + feed([10], 20, 5.0), {"y": 5}),
    "a trickle of a busy feed": (
        SALES + feed([0, 1, 2, 3, 4, 5], 20, 5.0) + feed([7, 9], 1, 5.0),
        {"y": 5, "n": 5},
    ),
    "a gap in the middle": (feed([*range(-14, 2), 8, 9], 40, 5.0), {"y": 1, "n": 1}),
    "a short gap": (feed([*range(-14, 2), *range(4, 10)], 40, 5.0), {}),
    "none": (VIEWS + SALES + feed(range(6, 10), 20, 5.0), {}),
    "a rare event": (VIEWS + feed([-9, -2, 0, 1], 1, 5.0), {}),
}


@each_surveyed_route
@pytest.mark.parametrize("name", STALLS)
def test_a_stalled_feed_is_marked_with_its_last_day(engine, route, name):
    events, stalled = STALLS[name]
    columns = {
        "y": {"from": "orders", "sum": "amount", "where": "amount > 0"},
        "n": {"from": "orders", "count": "*"},
    }
    found = route(
        engine, loaded(engine, ASSIGNED, events, source={"columns": columns}), NOON.date() + 9 * DAY
    )
    markers = found.table.filter(like="cuped_stalled_").iloc[0].to_dict()
    assert markers == {f"cuped_stalled_{column}": NOON.date() + day * DAY for column, day in stalled.items()}
    assert found.notes == []


def test_a_trickle_is_judged_by_the_feeds_own_size(engine):
    events = feed(range(-2, 3), 1000, 5.0) + feed([3, 4], 40, 5.0)
    found = routes.python(engine, loaded(engine, ASSIGNED, events), NOON.date() + 4 * DAY)
    assert set(found.table.cuped_stalled_y) == {NOON.date() + 2 * DAY}


def test_values_that_stop_loading_are_a_stall(engine):
    experiment = loaded(engine, ASSIGNED, SALES + feed(range(6, 10), 20, None))
    found = routes.python(engine, experiment, NOON.date() + 9 * DAY)
    assert set(found.table.cuped_stalled_y) == {NOON.date() + 5 * DAY}


def test_a_feed_that_stops_after_every_window_has_closed_is_no_stall(engine):
    experiment = loaded(engine, ASSIGNED, SALES, source={"post_days": 5})
    assert "cuped_stalled_y" not in routes.python(engine, experiment, NOON.date() + 9 * DAY).table


@each_surveyed_route
@pytest.mark.parametrize(("first", "is_stall"), [(0, False), (-14, True)])
def test_a_feed_that_begins_and_ends_with_enrolment_is_no_stall(engine, route, first, is_stall):
    source = {"enrol_until": NOON.date() + 5 * DAY}
    experiment = loaded(engine, ASSIGNED, feed(range(first, 6), 20, 5.0), source=source)
    assert ("cuped_stalled_y" in route(engine, experiment, NOON.date() + 9 * DAY).table) == is_stall


@each_surveyed_route
def test_an_entry_may_ignore_its_stalls(engine, route):
    entry = {"table": load(engine, "user_id seen amount", SALES), "time": "seen"}
    source = {
        "events": {"orders": entry | {"stalls": "ignore"}, "watched": entry},
        "columns": {"y": {"from": "orders", "sum": "amount"}, "z": {"from": "watched", "sum": "amount"}},
    }
    experiment = raw(load(engine, "user_id variant seen", ASSIGNED), source=source)
    found = route(engine, experiment, NOON.date() + 9 * DAY).table
    assert list(found.filter(like="cuped_stalled_")) == ["cuped_stalled_z"]


def quiet_days(counts):
    """How many of the last days are taken for a stall."""
    days = [date(2026, 3, 2) + timedelta(number) for number in range(len(counts))]
    last_seen = macros.stalled_on(
        [(day, int(rows)) for day, rows in zip(days, counts, strict=True) if rows], days[-1]
    )
    return (days[-1] - last_seen).days if last_seen else 0


WEEK = [100] * 5 + [0] * 2


@pytest.mark.parametrize(
    ("counts", "days"),
    [
        ([100] * 20 + [0], 1),
        ([100] * 20 + [3, 0, 1, 9], 4),
        ([5] * 20 + [0] * 6 + [1], 7),
        ([1] * 40 + [0] * 12, 12),
        (WEEK * 3 + [0], 0),
        (WEEK * 3 + [0, 0], 4),
        ([2053, 1657, 569, 188, 86, 31, 9, 4, 1] + [0] * 6, 0),
        ([100] * 4 + [0] * 5 + [100] * 10 + [0] * 5, 5),
        ([800] * 20 + [96] * 14, 14),
        ([800] * 20 + [120], 0),
        ([2, 0, 0, 0, 0, 1] + [0] * 8 + [100] * 5 + [0] * 3, 3),
        (WEEK * 3, 0),
        (([100] * 5 + [12] * 2) * 2 + [100] * 5 + [8] * 2, 0),
        ([100] * 20 + [40], 0),
        ([100] * 10 + [0] * 10 + [100], 0),
        ([10] * 14 + [5000] * 4 + [10] * 6, 0),
        ([80, 0, 0, 0, 0] * 4 + [0] * 6, 0),
        ([500, 0, 0, 0], 0),
    ],
)
def test_what_counts_as_a_stall(counts, days):
    assert quiet_days(counts) == days


@pytest.mark.parametrize("rate", [0.1, 0.5, 1, 2, 5, 10])
def test_a_steady_feed_is_seldom_taken_for_a_stall(rate):
    feeds = np.random.default_rng(0).poisson(rate, (1000, 28))
    assert sum(quiet_days(counts) > 0 for counts in feeds) <= 3


@pytest.mark.parametrize("mean_days", [0.3, 0.5, 1, 2, 4])
def test_a_fading_feed_is_seldom_taken_for_a_stall(mean_days):
    rng = np.random.default_rng(0)
    clicks = (rng.random() + rng.exponential(mean_days, 4000) for _ in range(100))
    assert sum(quiet_days(np.histogram(days, range(22))[0]) > 0 for days in clicks) <= 2
