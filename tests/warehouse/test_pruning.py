"""A query that is run later, with no survey, must still be cheap."""

import cuped_sql as cs
from tests.jobs.made import raw_source
from tests.support.checks import AS_T, assert_row, experiment


def spec(engine, **source):
    return experiment(raw_source(engine) | source, unit="user_id", metrics={"y": {"covariates": ["pre_y"]}})


def test_with_a_start_events_are_read_between_constants(duck):
    started = spec(duck, start="2026-03-01")
    query = cs.to_sql(started, "duckdb", as_of="2026-03-02")
    assert_row(cs.from_moments(started, duck.rows(query), "2026-03-02").to_dicts()[0], **AS_T)
    assert "min(assigned_at)" not in cs.to_sql(started, "snowflake")
    assert "min(assigned_at)" in cs.to_sql(spec(duck), "snowflake")
