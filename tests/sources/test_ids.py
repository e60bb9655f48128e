"""Ids that are blank, and ids that repeat where the spec names no unit."""

import logging
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cuped_sql as cs
from cuped_sql.sources.ids import id_like
from tests.support.checks import (
    AS_T,
    T,
    analyze,
    assert_matches_reference,
    assert_row,
    assert_says,
    each_route,
    experiment,
    through_query,
)

BLANKS = ["", " ", "\t ", "\r\n", None, "u6", "u7", "u8"]
each_id = pytest.mark.parametrize("key", ["unit", "cluster"])


def saved(frame, path):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return str(path)


@each_route
@each_id
def test_a_blank_id_is_null(engine, route, key):
    with pytest.raises(cs.DataError, match=f'{key}: "user_id" is NULL on 5 rows'):
        route(engine, T | {"user_id": BLANKS}, **{key: "user_id"})


@each_id
@pytest.mark.parametrize("form", ["string", "category", "units.csv", "units.parquet"])
def test_a_blank_id_in_a_frame_or_file_is_null(tmp_path, key, form):
    frame = pd.DataFrame(T | {"user_id": BLANKS})
    source = saved(frame, tmp_path / form) if "." in form else frame.astype({"user_id": form})
    with pytest.raises(cs.DataError, match="NULL on 5 rows"):
        cs.analyze(experiment(source, **{key: "user_id"}))


@each_route
def test_an_id_with_spaces_or_signs_is_kept_as_it_is(engine, route):
    ids = ["a", " a", "\ta", "!", "-", "0", "é", "\x01"]
    assert_row(route(engine, T | {"user_id": ids}, unit="user_id")[0], **AS_T)


def users(repeats=30, rows=200, name="user_id"):
    """The last `repeats` rows are copies of earlier ones. Only user 0 is on three rows."""
    rng = np.random.default_rng(0)
    n = rows - repeats
    frame = pd.DataFrame({name: np.arange(n), "variant": rng.choice(["control", "new"], n)})
    frame = frame.assign(x=rng.normal(size=n), y=rng.normal(size=n))
    return frame.iloc[[*range(n), *([0, *range(repeats - 1)] if repeats else [])]].reset_index(drop=True)


def assert_refused(error, frame, name="user_id"):
    repeats, counts = frame[name].duplicated(), frame[name].value_counts()
    share = f"{repeats.sum():,} of {len(frame):,} rows ({repeats.mean():.1%})"
    example = f'"{counts.index[0]}", which is on {counts.iloc[0]:,} rows'
    message = str(error.value).replace(name.upper(), name)  # Snowflake's spelling
    assert_says(message, f'unit: "{name}"', share, example, "Aggregate", f"cluster: {name}", "unit: row")


@pytest.mark.parametrize("route", [analyze, through_query])
@pytest.mark.parametrize("kind", [int, float, "u{}".format], ids=["integer", "float", "text"])
def test_repeated_ids_are_refused(engine, route, kind):
    frame = users()
    with pytest.raises(cs.DataError) as error:
        route(engine, frame.assign(user_id=frame.user_id.map(kind)))
    assert_refused(error, frame if kind in (int, float) else frame.assign(user_id=frame.user_id.map(kind)))


@pytest.mark.parametrize("form", ["units.csv", "units.parquet", pd.DataFrame, pl.from_pandas, pa.table])
def test_repeated_ids_in_a_file_or_frame(tmp_path, form):
    def source(frame):
        return saved(frame, tmp_path / form) if isinstance(form, str) else form(frame)

    frame, sound = users(name="User ID"), users(0, name="User ID")
    with pytest.raises(cs.DataError) as error:
        cs.analyze(experiment(source(frame)))
    assert_refused(error, frame, "User ID")
    assert_matches_reference(cs.analyze(experiment(source(frame), unit="row")).to_dicts(), frame)
    assert_matches_reference(cs.analyze(experiment(source(sound))).to_dicts(), sound)


@each_route
def test_each_remedy_gives_a_result(engine, route):
    frame = users().assign(visit=range(200))
    table = engine.load(frame)
    assert_matches_reference(route(engine, table, unit="row"), frame)
    assert_matches_reference(route(engine, table, unit="visit"), frame)
    assert_matches_reference(route(engine, table, cluster="user_id"), frame, cluster="user_id")


@pytest.mark.parametrize("call", [cs.aa_test, lambda *args: cs.power(*args, units=1000)])
@pytest.mark.parametrize("spec", [{}, {"variant": None, "control": None}, {"variant": "arm_to_come"}])
def test_planning_refuses_them_too(engine, call, spec):
    frame = users()
    table = engine.load(frame)
    with pytest.raises(cs.DataError) as error:
        call(experiment(table, **spec), engine.connection)
    assert_refused(error, frame)
    assert len(call(experiment(table, unit="row", **spec), engine.connection).to_dicts()) == 1


def test_one_row_in_a_hundred_may_repeat(engine):
    assert_matches_reference(analyze(engine, users(2)), users(2))
    with pytest.raises(cs.DataError, match="3 of 200 rows"):
        analyze(engine, users(3))


ROWS = np.arange(200)
THIRDS = ROWS // 3


@pytest.mark.parametrize(
    ("columns", "spec"),
    [
        ({"user_id": [[None, "", " ", f"u{i}"][i % 4] for i in ROWS]}, {}),
        ({"user_id": np.minimum(ROWS, 150), "variant": ["control", "new"] * 75 + [None] * 50}, {}),
        ({"account_id": THIRDS, "device_id": THIRDS}, {}),
        ({"user_id": [None] * 20 + list(range(180)), "account_id": THIRDS}, {}),
        ({"user_id": ["new", "returning"] * 100}, {}),
        ({"user_id": ROWS % 4}, {"segments": ["user_id"]}),
        ({"user_id": ROWS % 4}, {"metrics": {"y": {"covariates": ["x", {"category": "user_id"}]}}}),
    ],
    ids=["blank", "no variant", "shared", "mostly known", "flag", "segment", "category"],
)
def test_what_is_no_repeat(engine, columns, spec):
    data = users(0).to_dict("list") | {name: list(values) for name, values in columns.items()}
    assert_matches_reference(analyze(engine, data, **spec), data, **spec)


@pytest.mark.parametrize(
    ("columns", "spec", "named"),
    [
        ({"user_id": THIRDS, "device_id": ROWS}, {}, "user_id"),
        ({"user_id": [None] * 190 + list(range(10)), "anonymous_id": THIRDS}, {}, "anonymous_id"),
        ({"user_id": THIRDS}, {"variant": {"sql": "user_id % 2"}, "control": 0}, "user_id"),
    ],
)
def test_which_column_is_blamed(engine, tmp_path, columns, spec, named):
    data = users(0).to_dict("list") | columns
    for source, connection in (engine.load(data), engine.connection), (tmp_path / "units.csv", None):
        source = source if connection else saved(pd.DataFrame(data), source)
        with pytest.raises(cs.DataError, match=f'unit: "{named}"'):
            cs.analyze(experiment(source, **spec), connection)


def test_the_names_of_ids():
    ids = ["USER_ID", "User ID", "hashed_user_id", "user", "userId", "uid", "unit_id", "fullVisitorId"]
    ids += ["member_id", "customer_key", "anonymous_id", "user_pseudo_id", "device_id", "client_id"]
    others = [
        "id",
        "order_id",
        "session_id",
        "product_id",
        "campaign_id",
        "experiment_id",
        "referrer_user_id",
    ]
    others += ["device", "member", "unit", "user_type", "users", "paid", "liquid", "business_unit_id"]
    found = id_like(experiment("units"), ["account_id", *others, *ids])
    assert sorted(found[:5]) == sorted(ids[:5])
    assert found[5:] == [*ids[5:], "account_id"]


@pytest.mark.parametrize(
    ("user", "repeats"),
    [
        ("i", 0),
        ("i % 590000", 10_000),
        ("i - case when i % 50 = 1 then 1 else 0 end", 12_000),
        ("least(i, 590000)", 10_000),
    ],
    ids=["none", "far apart", "adjacent", "one id"],
)
def test_a_large_table_is_sampled_first(engine, caplog, user, repeats):
    if engine.name not in ("duckdb", "postgres"):
        pytest.skip("only these are sampled")
    table = engine.new_name()
    engine.rows(
        f"create table {table} as select {user} as user_id, i % 2 as variant, i % 7 as x, i % 11 as y, "
        "repeat('-', 60) as padding from generate_series(1, 600000) as numbers (i)"
    )
    if repeats:
        [[counted]] = engine.rows(f"select count(*) - count(distinct user_id) from {table}")
        with pytest.raises(cs.DataError, match=f"{counted:,} of 600,000 rows"):
            analyze(engine, table, control=0)
    else:
        with caplog.at_level(logging.INFO, "cuped_sql"):
            assert analyze(engine, table, control=0)[0]["n_control"] == 300_000
        assert caplog.text.count("is each unit on one row?") == 1
    engine.rows(f"drop table {table}")


def test_a_text_file_is_parsed_once_and_leaves_no_table(duck, tmp_path):
    frame = users(0)
    results = cs.analyze(experiment(saved(frame, tmp_path / "units.csv"), se_type="hc2"), duck.connection)
    assert_matches_reference(results.to_dicts(), frame, se_type="hc2")
    assert ["read_csv" in statement for statement in results.sql] == [True, False, False]
    assert not duck.rows("select * from duckdb_tables() where temporary")


def test_a_misspelt_metric_is_named_first(engine):
    with pytest.raises(cs.SpecError, match="revenue"):
        analyze(engine, users(), metrics={"revenue": {}})


@pytest.mark.parametrize(
    "odd",
    [
        uuid.UUID,
        lambda int: 10**30 + int,
        lambda int: {"id": int},
        lambda int: Decimal(10**18 + int),
        lambda int: bytes([255, int]),
    ],
)
def test_ids_that_are_python_objects(odd):
    frame, sound = users(), users(0)
    with pytest.raises(cs.DataError, match="30 of 200 rows"):
        cs.analyze(experiment(frame.assign(user_id=[odd(int=i) for i in frame.user_id])))
    rows = cs.analyze(experiment(sound.assign(user_id=[odd(int=i) for i in sound.user_id])))
    assert_matches_reference(rows.to_dicts(), sound)


def test_an_id_of_a_type_that_cannot_be_compared(postgres):
    query = f"select variant, x, y, to_json(user_id) as user from {postgres.load(users())}"
    with pytest.raises(cs.DataError, match="30 of 200 rows"):
        cs.analyze(experiment({"query": query}), postgres.connection)


def test_an_id_that_is_named_twice_or_in_only_some_files_is_no_obstacle(tmp_path):
    frame = users(0)
    saved(frame[:100], tmp_path / "part_1.csv")
    saved(frame[100:].drop(columns="user_id"), tmp_path / "part_2.csv")
    twice, twins = frame[["user_id", *frame]], frame.assign(USER_ID=frame.user_id)
    for source in str(tmp_path / "part_*.csv"), twice, twins, saved(twice, tmp_path / "twice.csv"):
        assert_matches_reference(cs.analyze(experiment(source)).to_dicts(), frame)


def test_an_id_that_duckdb_cannot_read_is_no_obstacle():
    objects = pl.Series([uuid.uuid4() for _ in T["y"]], dtype=pl.Object)
    wide = pa.array(T["user_id"]).cast(pa.decimal256(50))
    for frame in pl.DataFrame(T).with_columns(user_id=objects), pa.table(T | {"user_id": wide}):
        assert_row(cs.analyze(experiment(frame)).to_dicts()[0], **AS_T)
