"""Frames, keys and stored moments whose types could change a number without a word."""

import csv
import io
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import cuped_sql as cs
from tests.support import reference

N = 20_000
UNITS = pd.DataFrame({"variant": ["c", "t"] * (N // 2), "y": np.arange(N) % 7, "id": np.arange(N)})


def experiment(source, **keys):
    return cs.Experiment.from_dict(
        {"source": source, "variant": "variant", "control": "c", "metrics": {"y": {}}} | keys
    )


def first(source, **keys):
    return cs.analyze(experiment(source, **keys)).rows[0]


@pytest.mark.parametrize("number", [float, Decimal])
def test_python_objects_keep_their_rare_decimals(number):
    values = [number("1.49") if i % 20 == 1 else Decimal(1) if number is Decimal else 1 for i in range(N)]
    row = first(UNITS.assign(y=pd.Series(values, dtype=object)))
    assert row["mean_treatment"] == pytest.approx(1.049)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_an_exact_name_wins_over_its_twin_in_another_case(convert):
    frame = convert(UNITS.assign(Y=UNITS.y * 100)[["variant", "Y", "y"]])
    assert first(frame)["mean_control"] == pytest.approx(UNITS.y[::2].mean())
    with pytest.raises(cs.SpecError, match='"Y", "y"'):
        first(frame, metrics={"y": {}, "Y": {}})


def test_a_twin_that_duckdb_renamed_is_not_passed_over():
    query = "select ['c', 't'][range % 2 + 1] as variant, range * 100 as \"Y\", range as y from range(9)"
    with pytest.raises(cs.SpecError, match="y_1"):
        first({"query": query})


def test_bins_make_segments_and_unused_columns_may_be_anything():
    frame = UNITS.assign(band=pd.cut(UNITS.id, [-1, 99, N]), month=pd.Period("2026-01"), z=1j)
    rows = cs.analyze(experiment(frame, segments=["band"])).rows
    assert {row["segment_value"]: row["n_control"] for row in rows[1:]} == {
        "(-1, 99]": 50,
        "(99, 20000]": 9950,
    }


def test_nan_in_a_key_is_null_and_minus_zero_is_zero(engine):
    data = {"arm": [0.0, 1.0] * 6 + [np.nan], "place": [0.0, 0.0, -0.0, -0.0] * 3 + [0.0], "y": [*range(13)]}
    table = engine.load(data | {"x": [i % 5 for i in range(13)]})
    keys = {"variant": "arm", "control": 0, "segments": ["place"], "metrics": {"y": {"covariates": ["x"]}}}
    rows = cs.analyze(experiment(table, se_type="hc1", **keys), engine.connection).rows
    assert [(row["segment_value"], row["variant"], row["n_control"]) for row in rows] == [
        ("all", "1", 6),
        ("0", "1", 6),
    ]
    with pytest.raises(cs.DataError, match='cluster: "arm" is NULL'):
        cs.analyze(experiment(table, variant={"sql": "1"}, control=1, cluster="arm"), engine.connection)


def stored(spec):
    connection = duckdb.connect()
    connection.register(
        "units", UNITS.assign(big=2**60 + UNITS.id // 100, place=np.where(UNITS.id % 3, "NA", "EU"))
    )
    return connection.sql(cs.to_sql(spec)).df()


def test_moments_survive_a_csv_file():
    spec = experiment("units", cluster="big", segments=["place"])
    rows = stored(spec)
    expected = [row["std_error"] for row in cs.from_moments(spec, rows)]
    text = rows.to_csv(index=False)
    for reread in csv.DictReader(io.StringIO(text)), pd.read_csv(io.StringIO(text), keep_default_na=False):
        assert [row["std_error"] for row in cs.from_moments(spec, reread)] == pytest.approx(expected)
    with pytest.raises(cs.DataError, match='"NA" read as NULL'):
        cs.from_moments(spec, pd.read_csv(io.StringIO(text)))


def test_a_cut_off_export_of_moments_is_refused():
    spec = experiment("units", cluster="big")
    with pytest.raises(cs.DataError, match="absent"):
        cs.from_moments(spec, stored(spec)[:100])


def test_a_url_in_the_wrong_place_keeps_its_password():
    url = "postgresql://ann:hunter2@127.0.0.1/shop"
    for call in lambda: cs.to_sql(experiment("units"), url), lambda: first(url):
        with pytest.raises(cs.CupedError) as error:
            call()
        assert "hunter2" not in f"{error.value} {error.value!r}"


@pytest.mark.parametrize("largest", [46_340, -46_340, 46_341, 2**31 - 1])
def test_integers_in_a_large_table_never_overflow(largest):
    """Small ones are summed as integers, and one large value anywhere must prevent that."""
    k = np.arange(600_000)
    data = {
        "variant": np.where(k % 2, "t", "c"),
        "x": k % 11,
        "y": np.where(k == 400_001, largest, k % 11 + k % 7),
    }
    connection = duckdb.connect()
    connection.register("frame", pd.DataFrame(data))
    connection.execute("create table units as select variant, x::tinyint as x, y::integer as y from frame")
    keys = {"metrics": {"y": {"covariates": ["x"]}}}
    results = cs.analyze(experiment("units", **keys), connection)
    [expected] = reference.analyze(data, variant="variant", control="c", **keys).values()
    assert results.rows[0]["std_error"] == pytest.approx(expected["std_error"], rel=1e-9)
    assert ('cast("y" as integer)' in results.sql[0]) == (abs(largest) <= 46_340)
