"""Raw tables that break hand-written joins, small enough to check with a pencil."""

import logging
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import cuped_sql as cs
from cuped_sql.sources import opened, source_of
from tests.support.checks import AS_T, T, assert_row, assert_says

NOON = datetime(2026, 3, 15, 12)
AS_OF = date(2026, 3, 16)
DAY, TICK = timedelta(days=1), timedelta(microseconds=1)
ASSIGNED = [(user, variant, NOON) for user, variant in zip(T["user_id"], T["variant"], strict=True)]
BEFORE = [(user, NOON - 14 * DAY, float(x)) for user, x in zip(T["user_id"], T["x"], strict=True)]
AFTER = [(user, NOON + DAY, float(y)) for user, y in zip(T["user_id"], T["y"], strict=True)]
SPAN = [(99, NOON - 14 * DAY, 1.0), (99, NOON + DAY, 1.0)]


def load(engine, names, rows, types=None):
    return engine.load(dict(zip(names.split(), map(list, zip(*rows, strict=True)), strict=True)), types)


def raw(assignments="a", events="e", source=None, **keys):
    tables = {
        "assignments": {"table": assignments, "time": "seen"},
        "events": {"orders": {"table": events, "time": "seen"}},
        "columns": {"y": {"from": "orders", "sum": "amount"}},
    }
    base = {"unit": "user_id", "variant": "variant", "control": "control", "metrics": {"y": {}}}
    return cs.Experiment.from_dict(
        {**base, "source": {**tables, **(source or {})}, **keys}
    ).with_pre_periods()


def loaded(engine, assigned=ASSIGNED, events=BEFORE + AFTER, types=None, **keys):
    assignments = load(engine, "user_id variant seen", assigned)
    return raw(assignments, load(engine, "user_id seen amount", events, types), **keys)


def analyze(engine, *tables, as_of=AS_OF, **keys):
    [row] = cs.analyze(loaded(engine, *tables, **keys), engine.connection, as_of)
    return row


def at(rows, time):
    return [(user, time, amount) for user, _, amount in rows]


LIKE_T = {
    "as it is": (ASSIGNED, BEFORE + AFTER),
    "assigned twice": ([(8, "treatment", NOON + DAY + TICK), *ASSIGNED, *ASSIGNED], BEFORE + AFTER),
    "at the instant of assignment": (ASSIGNED, at(BEFORE, NOON - TICK) + at(AFTER, NOON) + SPAN),
    "a hair before a second": (ASSIGNED, BEFORE + at(AFTER, NOON + DAY + 999_999 * TICK)),
    "the last instant of as_of": (ASSIGNED, BEFORE + at(AFTER, datetime(2026, 3, 17) - TICK)),
    "dates": (ASSIGNED, at(BEFORE, date(2026, 3, 1)) + at(AFTER, date(2026, 3, 15)) + [(1, AS_OF, 0.0)]),
    "outside the windows": (
        [*ASSIGNED, (8, "control", datetime(2026, 3, 17)), (9, "control", datetime(2099, 1, 1))],
        [
            *BEFORE,
            *AFTER,
            *((1, t, 50.0) for t in (NOON - 14 * DAY - TICK, datetime(2026, 3, 17), datetime(2099, 1, 1))),
        ],
    ),
    "events that belong nowhere": (
        ASSIGNED,
        [*BEFORE, *AFTER, (None, NOON, 5.0), (1, None, 5.0), (1, NOON, None), (99, NOON, float("nan"))],
    ),
    "ids as text": (
        ASSIGNED,
        [(str(user), *rest) for user, *rest in BEFORE + AFTER] + [("guest", NOON, 1.0)],
    ),
    "ids as floats": (ASSIGNED, [(float(user), *rest) for user, *rest in BEFORE + AFTER]),
}


@pytest.mark.parametrize("name", LIKE_T)
def test_gives_what_t_gives(engine, name):
    assert_row(analyze(engine, *LIKE_T[name]), **AS_T, notes=None, as_of=AS_OF)


def test_a_unit_in_two_variants_is_left_out_and_counted(engine):
    experiment = loaded(engine, [*ASSIGNED, (8, "control", NOON + DAY)], source={"switchers": "drop"})
    stored = engine.rows(cs.to_sql(experiment, engine.name, as_of=AS_OF))
    for [row] in cs.analyze(experiment, engine.connection, AS_OF), cs.from_moments(experiment, stored):
        assert_row(row, estimate=2.738095, notes="1 unit seen in two variants left out")


def test_a_unit_with_no_events_counts_with_zero(engine):
    assert_row(analyze(engine, ASSIGNED, BEFORE + AFTER[:-1]), estimate=1.5, std_error=3.155947)


def test_the_least_of_no_events_is_0_unless_the_spec_says_otherwise(engine):
    column = {"from": "orders", "min": "amount"}
    least, unfilled = (
        {"source": {"columns": {"y": each}}} for each in (column, column | {"zero_fill": False})
    )
    row = analyze(engine, ASSIGNED, BEFORE + AFTER[:-1], **least)
    assert_row(row, estimate=1.5, std_error=3.155947)
    assert "no events has a min of 0 in y" in row["notes"]
    with pytest.raises(cs.DataError, match=r'"y" is NULL on 1 of 8 rows.*missing: zero.*missing: drop'):
        analyze(engine, ASSIGNED, BEFORE + AFTER[:-1], **unfilled)
    row = analyze(engine, ASSIGNED, BEFORE + AFTER[:-1], metrics={"y": {"missing": "drop"}}, **least)
    assert_row(row, estimate=2.738095)


@pytest.mark.parametrize("aggregate", ["sum", "min", "max"])
def test_nan_is_refused(engine, aggregate):
    source = {"columns": {"y": {"from": "orders", aggregate: "amount"}}}
    with pytest.raises(cs.DataError, match='"y" holds NaN'):
        analyze(engine, ASSIGNED, [*BEFORE, *AFTER, (3, NOON, float("nan"))], source=source)


@pytest.mark.parametrize(
    ("row", "column"), [((None, "control", NOON), "user_id"), ((1, "control", None), "seen")]
)
def test_an_assignment_needs_a_unit_and_a_time(engine, row, column):
    experiment = loaded(engine, [*ASSIGNED, row])
    with pytest.raises(cs.DataError, match=f'"{column}" is NULL on 1 row. .*where'):
        cs.analyze(experiment, engine.connection, AS_OF)
    with pytest.raises(cs.DataError, match="is NULL on 1 row"):
        cs.from_moments(experiment, engine.rows(cs.to_sql(experiment, engine.name, as_of=AS_OF)))


def test_a_null_variant_assigns_nothing(engine):
    row = analyze(engine, [(1, None, NOON - 20 * DAY), (9, None, NOON), *ASSIGNED])
    assert_row(row, **AS_T, notes="2 assignments with a NULL variant left out")


def test_dates_at_the_ends_of_the_calendar(engine):
    assert_row(analyze(engine, as_of=date.max - DAY), **AS_T)
    with pytest.raises(cs.DataError, match="there are no rows up to 2026-03-14"):
        analyze(engine, as_of="2026-03-14")
    with pytest.raises(cs.DataError, match="dated 0001-01-02"):
        analyze(engine, [*ASSIGNED, (9, "control", datetime(1, 1, 2))])


def test_windows_are_whole_hours_across_a_change_of_clocks(engine):
    zone = ZoneInfo("America/New_York")
    start, midnight = datetime(2026, 3, 7, 12, tzinfo=zone), datetime(2026, 3, 9, tzinfo=zone)
    assigned = [(user, variant, start.astimezone(UTC)) for user, variant, _ in ASSIGNED]
    a_day_on = datetime(2026, 3, 8, 13, tzinfo=zone)
    for source, end in ({"post_days": 1}, a_day_on), ({}, midnight):
        events = at(BEFORE, start - TICK) + at(AFTER, end - TICK) + at(AFTER, end)
        row = analyze(engine, assigned, events, as_of="2026-03-08", source={"timezone": zone.key, **source})
        assert_row(row, **AS_T)


def test_days_that_the_events_lack_are_warned_of(engine, caplog):
    events = [*at(BEFORE, NOON - 3 * DAY), *AFTER, (1, datetime(2099, 1, 1), 1.0)]
    with caplog.at_level(logging.WARNING, "cuped_sql"):
        source = {"post_days": 7, "unfinished": "include"}
        row = analyze(engine, ASSIGNED, events, as_of="2026-03-20", source=source)
    late, short = (
        "starts on 2026-03-12, later than the pre-period (2026-03-01)",
        "ends on 2026-03-16, before as_of",
    )
    assert_says(row["notes"], late, short, "assigned on 2026-03-15 or later count before")
    assert_says(caplog.text, late, short)
    assert analyze(engine, as_of="2026-03-20", source={"post_days": 2})["notes"] is None


def test_entries_on_one_table_read_it_once(engine):
    table = load(engine, "user_id seen amount", BEFORE + AFTER)
    entry = {"table": table, "time": "seen"}
    source = {
        "events": {
            "big": {**entry, "where": "amount > 4"},
            "small": {**entry, "where": "amount <= 4 -- cheap"},
        },
        "columns": {
            "a": {"from": "big", "sum": "amount"},
            "b": {"from": "small", "sum": "amount", "where": "amount > 0"},
        },
    }
    metrics = {"y": {"value": {"sql": "a + b"}, "covariates": [{"sql": "pre_a + pre_b"}]}}
    experiment = raw(load(engine, "user_id variant seen", ASSIGNED), source=source, metrics=metrics)
    results = cs.analyze(experiment, engine.connection, AS_OF)
    assert_row(*results, **AS_T)
    assert results.sql[0].lower().count(table) == 1
    assert_row(
        *cs.from_moments(experiment, engine.rows(cs.to_sql(experiment, engine.name, as_of=AS_OF))), **AS_T
    )


def test_a_total_outranks_an_assignment_column_of_its_name(duck):
    assignments = load(duck, "user_id variant seen y", [(*row, 99) for row in ASSIGNED])
    metrics = {"y": {"value": {"sql": "abs(y)"}}}
    experiment = raw(assignments, load(duck, "user_id seen amount", BEFORE + AFTER), metrics=metrics)
    assert_row(*cs.analyze(experiment, duck.connection, AS_OF), **AS_T)
    assert_row(*cs.from_moments(experiment, duck.rows(cs.to_sql(experiment, as_of=AS_OF))), **AS_T)


def test_nothing_is_left_in_a_callers_transaction(duck):
    good, bad = loaded(duck), loaded(duck, control="nobody")
    with duck.connection.cursor() as session:
        session.begin()
        assert_row(*cs.analyze(good, session, AS_OF), **AS_T)
        with pytest.raises(cs.DataError):
            cs.analyze(bad, session, AS_OF)
        assert session.execute("select * from duckdb_tables() where temporary").fetchall() == []
        session.commit()


def test_every_wrong_name_is_reported_at_once(engine):
    tables = loaded(engine).source.to_dict()
    source = {
        "assignments": {**tables["assignments"], "time": "variant", "where": "nothing = 1"},
        "events": {
            "orders": {**tables["events"]["orders"], "unit": "usr_id"},
            "b": {"table": "absent", "time": "t"},
        },
        "columns": {"y": {"from": "orders", "sum": "amont"}, "z": {"from": "b", "any": True}},
    }
    with pytest.raises(cs.SpecError) as caught:
        cs.analyze(raw(source=source, metrics=["y", "z"]), engine.connection, AS_OF)
    assert_says(
        str(caught.value),
        'source.assignments.time: "variant" is not a date or a timestamp',
        "source.assignments.where: this does not run",
        'source.events.orders.unit: no column "usr_id"',
        'source.columns.y.sum: no column "amont"',
        'source.events.b.table: no table or view "absent"',
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variant": "arm"}, 'variant: no column "arm"'),
        ({"variant": "varient"}, 'variant: no column "varient"'),
        ({"segments": ["sean"]}, r'segments\[0\]: no column "sean".*Did you mean "seen"'),
    ],
)
def test_an_unknown_assignment_column(duck, keys, message):
    with pytest.raises(cs.SpecError, match=message):
        analyze(duck, **keys)


TOTAL = {"from": "orders", "sum": "amount"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unit": None}, "unit: raw tables are joined on the unit's id"),
        ({"metrics": {"y": {"covariates": ["y"]}}}, 'measured after assignment.*Use "pre_y"'),
        ({"segments": [{"sql": "y > 0"}]}, r"segments\[0\]: .*measured after assignment"),
        ({"cluster": "y"}, "cluster: .*measured after assignment"),
        ({"source": {"timezone": "Europe/Berln"}}, 'source.timezone: .*Did you mean "Europe/Berlin"'),
        ({"source": {"timezone": "CET"}}, "not the name of a time zone"),
        ({"source": {"end": "soon"}}, "source.end: expected a date"),
        ({"source": {"post_days": 0}}, "source.post_days: expected a whole number above 0"),
        ({"source": {"columns": {"y": {**TOTAL, "from": "order"}}}}, r'y.from: .*Did you mean "orders"'),
        ({"source": {"columns": {"y": {**TOTAL, "max": "amount"}}}}, "exactly one of .* has sum and max"),
        ({"source": {"columns": {"y": TOTAL, "pre_y": TOTAL}}}, '"y" also gives a column "pre_y"'),
        ({"source": {"columns": {"variant": TOTAL}}}, "also the name of the variant"),
    ],
)
def test_bad_specs(keys, message):
    with pytest.raises(cs.SpecError, match=message):
        raw(**keys)


def test_each_metric_can_be_given_its_own_pre_period():
    metrics = {"y": {}, "r": {"value": "Y", "per": "n"}, "s": {"value": {"sql": "n > 0 or 'y' = ''"}}}
    experiment = raw(
        source={"columns": {"y": TOTAL, "n": TOTAL}}, metrics={**metrics, "n": {"covariates": []}}
    )
    found = {name: each.covariates for name, each in experiment.metrics.items()}
    assert found == {"y": ("pre_y",), "r": ("pre_y", "pre_n"), "s": ("pre_n",), "n": ()}
    assert cs.Experiment.from_dict(experiment.to_dict()) == experiment


def test_as_of_defaults_to_yesterday_in_the_specs_zone(engine):
    east, west = "Pacific/Kiritimati", "Etc/GMT+10"  # a whole day apart
    day = source_of(raw(source={"timezone": east}), None).last_day
    assert day == datetime.now(ZoneInfo(east)).date() - DAY
    assert source_of(raw(source={"timezone": west}), None).last_day == day - DAY
    events = at(BEFORE, date(2026, 3, 10)) + at(AFTER, day) + at(AFTER, day + DAY)
    experiment = loaded(engine, ASSIGNED, events, source={"timezone": east})
    assert_row(*cs.analyze(experiment, engine.connection), **AS_T, as_of=day)
    assert_row(*cs.from_moments(experiment, engine.rows(cs.to_sql(experiment, engine.name))), **AS_T)


def test_nanoseconds_at_the_instant_of_assignment(duck):
    instant = "2026-03-15 12:00:00.000000789"
    assigned = [(user, variant == "treatment", instant) for user, variant, _ in ASSIGNED]
    tables = [
        load(duck, "user_id variant seen", assigned, {"seen": "timestamp_ns"}),
        load(
            duck,
            "user_id seen amount",
            at(BEFORE, "2026-03-01 13:00") + at(AFTER, instant),
            {"seen": "timestamp_ns"},
        ),
    ]
    experiment = raw(*tables, control=False)
    assert_row(*cs.analyze(experiment, duck.connection, AS_OF), **AS_T)
    assert_row(*cs.from_moments(experiment, duck.rows(cs.to_sql(experiment, as_of=AS_OF))), **AS_T)


@pytest.mark.parametrize(
    ("kind", "zone", "time"),
    [
        ("timestamptz", None, "seen"),
        ("timestamp", "Europe/Berlin", "seen"),
        ("timestamp", None, "seen::date"),
    ],
)
def test_partitions_outside_the_windows_are_pruned(postgres, kind, zone, time):
    table = postgres.new_name()
    postgres.run(f"create table {table} (user_id int, seen {kind}, amount real) partition by range (seen)")
    for month in 1, 3, 5:
        bounds = f"from ('2026-0{month - 1 or 1}-01') to ('2026-0{month + 1}-01')"
        postgres.run(f"create table {table}_{month} partition of {table} for values {bounds}")
    events = load(postgres, "user_id seen amount", BEFORE + AFTER)
    postgres.run(f"insert into {table} select user_id, {time}, amount from {events}")
    source = {
        "timezone": "Asia/Tokyo",
        "events": {"orders": {"table": table, "time": "seen", "timezone": zone}},
    }
    assignments = load(postgres, "user_id variant seen", ASSIGNED, {"seen": "timestamptz"})
    experiment = raw(assignments, source=source)
    [sql] = cs.analyze(experiment, postgres.connection, AS_OF).sql
    plan = str(postgres.rows(f"explain {sql}"))
    assert [month for month in (1, 3, 5) if f"{table}_{month}" in plan] == [3]


def test_stale_statistics_do_not_cost_a_scan_per_unit(postgres):
    table = load(postgres, "user_id variant seen", [(0, "control", NOON + 400 * DAY)] * 500)
    postgres.run(f"insert into {table} select * from {load(postgres, 'user_id variant seen', ASSIGNED)}")
    experiment = raw(table, load(postgres, "user_id seen amount", BEFORE + AFTER))
    with postgres.connection.begin() as session:
        with opened(source_of(experiment, AS_OF), session) as (warehouse, relation):
            explain = f"explain select * from {relation.sql}"
            assert "Nested Loop" not in str(warehouse.rows(explain))
        assert "Nested Loop" in str(
            session.exec_driver_sql(explain).fetchall()
        )  # the caller's settings are back
