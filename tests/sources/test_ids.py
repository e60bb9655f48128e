"""Ids that are blank, and ids that repeat where the spec names no unit."""

import pandas as pd
import pytest

import cuped_sql as cs
from tests.support.checks import AS_T, T, assert_row, each_route, experiment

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
@pytest.mark.parametrize("form", ["str", "category", "units.csv", "units.parquet"])
def test_a_blank_id_in_a_frame_or_file_is_null(tmp_path, key, form):
    frame = pd.DataFrame(T | {"user_id": BLANKS})
    source = saved(frame, tmp_path / form) if "." in form else frame.astype({"user_id": form})
    with pytest.raises(cs.DataError, match="NULL on 5 rows"):
        cs.analyze(experiment(source, **{key: "user_id"}))


@each_route
def test_an_id_with_spaces_or_signs_is_kept_as_it_is(engine, route):
    ids = ["a", " a", "\ta", "!", "-", "0", "é", "\x01"]
    assert_row(route(engine, T | {"user_id": ids}, unit="user_id")[0], **AS_T)
