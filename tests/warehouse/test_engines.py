"""The harness itself: what a test loads is what the engine holds."""

import math
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy

from tests.support.engines import Postgres
from tests.support.postgres import PostgresServer


def test_values_come_back_as_loaded(engine):
    data = {
        "id": [1, 2],
        'a "b" %s': ["O'Brien \\ 50% :x", None],
        "ratio": [0.1 + 0.2, None],
        "flag": [True, None],
        "price": [Decimal("1.25"), 2],
        "day": [date(2026, 1, 2), None],
        "moment": [datetime(2026, 1, 2, 3, 4, 5, 999999), None],
    }
    table = engine.load(data)
    assert engine.rows(f"select * from {table} order by 1") == list(zip(*data.values(), strict=True))


def test_nan_stays_nan_among_numbers_and_is_null_among_text(engine):
    table = engine.load(pd.DataFrame({"x": [math.nan, 1.0], "word": [None, "a"]}))
    by_word = {word: x for x, word in engine.rows(f"select * from {table}")}
    assert math.isnan(by_word[None])
    assert by_word["a"] == 1


def test_a_server_of_ones_own_keeps_its_data_over_a_restart():
    with PostgresServer() as server:
        engine = Postgres(server.url, poolclass=sqlalchemy.NullPool)
        table = engine.load({"x": [7]})
        server.stop()
        with pytest.raises(sqlalchemy.exc.OperationalError):
            engine.rows("select 1")
        server.restart()
        assert engine.rows(f"select x from {table}") == [(7,)]
    assert not server.folder.exists()
