"""Bad arguments stop the compilation, and good ones give a query of a sane size."""

import re
import runpy

import pytest

import cuped_sql as cs
from cuped_sql.spec import names_in
from cuped_sql.spec.raw import RawSource
from cuped_sql.warehouse.render import ROOT, Dialect, macros
from tests.dbt.solved import compiled
from tests.support.checks import T, assert_says, experiment

EVEN = {"from": "2026-03-01", "weights": {"control": 1, "b": 1}}
SCHEDULE = [EVEN, EVEN | {"from": "2026-03-08 14:30"}]


def metric(**keys):
    return {"metrics": {"y": keys}}


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"control": None}, ["control:", "required"]),
        ({"control": ["a"]}, ["control:", "['a']"]),
        ({"segmnts": ["x"]}, ["segmnts: unknown key", "segments"]),
        ({"metrics": "y"}, ["metrics:", "a mapping"]),
        ({"metrics": {"y": ["x"]}}, ["metrics.y:", "covariates"]),
        ({"metrics": {1: {"value": "y"}, "1": {}}}, ["given twice"]),
        (metric(covariate=["x"]), ["metrics.y.covariate: unknown key", "covariates"]),
        (metric(covariates=[3]), ["metrics.y.covariates[0]", "got 3"]),
        (metric(covariates=["x"] * 26), ["limit of 25"]),
        (metric(value={"sqll": "y"}), ["metrics.y.value.sqll"]),
        (metric(value=""), ["metrics.y.value"]),
        (metric(missing="skip"), ["metrics.y.missing", "'skip'", "drop"]),
        (metric(winsorize=99), ["metrics.y.winsorize", "below 1", "99"]),
        ({"alpha": "0.05"}, ["alpha:", "'0.05'"]),
        ({"alpha": 0}, ["alpha:", "above 0"]),
        ({"planned_units": 1.5}, ["planned_units:", "whole"]),
        ({"allocation": {"control": 1}}, ["not a split"]),
        ({"allocation": {"control": 1, "b": True}}, ["allocation.b"]),
        ({"segments": ["all"]}, ["marks the overall rows"]),
        ({"segments": ["x", "x"]}, ["segments[1]", "twice"]),
        ({"segments": "variant"}, ["nothing to compare"]),
        ({"strata": ["x", "variant"]}, ["strata[1]", "nothing to compare"]),
        ({"allocation": [EVEN, EVEN]}, ["allocation[1].from", "not after 2026-03-01 00:00:00"]),
        ({"allocation": [EVEN | {"from": "2026-03-01 10:00+02:00"}]}, ["allocation[0].from", "14:30"]),
        ({"allocation": [EVEN | {"from": "2026-02-30"}]}, ["allocation[0].from"]),
        ({"allocation": [EVEN | {"weights": {"a": 0, "b": 0}}]}, ["allocation[0].weights", "all 0"]),
        ({"allocation": [EVEN | {"weights": {"a": -1, "b": 2}}]}, ["allocation[0].weights.a", "from 0"]),
        ({"allocation": [EVEN | {"weights": {"a": 1}}]}, ["not a split"]),
        ({"allocation": SCHEDULE, "strata": []}, ["strata:", "bias"]),
        ({"allocation": SCHEDULE, "cluster": "store"}, ["allocation:", "cannot test clusters"]),
        (metric(winsorize=0.01), ["metrics.y.winsorize", "from 0.5"]),
        (metric(winsorize={"nonzero": True}), ["metrics.y.winsorize", "caps nothing"]),
        (metric(winsorize={"lower": 0.5}), ["metrics.y.winsorize.lower"]),
        ({"estimator": "ols"}, ["estimator:", "cuped"]),
    ],
)
def test_what_python_refuses_is_refused(spec, says):
    with pytest.raises(cs.SpecError):
        experiment("t", **spec)
    with pytest.raises(cs.SpecError) as raised:
        compiled("duckdb", "t", **spec)
    assert_says(raised.value, *says)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"estimator": "lin"}, ["estimator: lin", "cuped_sql.moments", "from_moments"]),
        ({"estimator": "three_step"}, ["from_moments"]),
        ({"cluster": "store"}, ["cluster:", "from_moments"]),
        (metric(covariates=[{"category": "country"}]), ["metrics.y.covariates", "from_moments"]),
        ({"se_type": "hc1"}, ["se_type: hc1", "cuped_sql.analyze in Python"]),
        ({"output": {"table": "results"}}, ["the model is the output"]),
        ({"as_of": "2026-02-29"}, ["as_of:", "2026-02-29"]),
        ({"as_of": "28/03/2026"}, ["as_of:", "2026-03-28"]),
    ],
)
def test_what_sql_cannot_serve_names_the_way(spec, says):
    with pytest.raises(cs.SpecError) as raised:
        compiled("duckdb", "t", **spec)
    assert_says(raised.value, *says)


def test_a_schedule_needs_the_time_of_assignment():
    with pytest.raises(cs.SpecError, match="time of assignment"):
        compiled("duckdb", "t", list(T), allocation=SCHEDULE)


@pytest.mark.parametrize(
    "sql", ["a + b_2", "least(a, 'b') -- c", """ "d e" / a /* b\n */ """, "log (t.a) > 0 or 'it''s' = b"]
)
def test_an_expression_reads_the_columns_that_python_finds(sql):
    columns = {"a", "b", "b_2", "c", "d e", "log", "least", "s"}
    assert columns & {*macros.names_in(sql)} == columns & {*names_in({"sql": sql})}


RAW = {
    "unit": "user_id",
    "variant": "variant",
    "assignments": {"table": "assignments", "time": "at"},
    "events": {"orders": {"table": "orders", "time": "at"}},
    "columns": {"revenue": {"from": "orders", "sum": "amount"}},
}


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"unit": None}, ["unit:", "required"]),
        ({"state": "totals"}, ["state:", "cuped-sql run"]),
        ({"assignments": {"file": "a.csv", "time": "at"}}, ["assignments.file", "seed"]),
        ({"assignments": {"time": "at"}}, ["assignments:", "table, query"]),
        ({"events": {"orders": {"table": "orders"}}}, ["events.orders.time"]),
        ({"columns": {"n": {"from": "order", "count": "*"}}}, ['no "order"', "orders"]),
        ({"columns": {"n": {"from": "orders", "count": "*", "sum": "a"}}}, ["columns.n:", "exactly one"]),
        ({"columns": {"n": {"from": "orders", "any": "amount"}}}, ["columns.n.any", "where"]),
        ({"carry": ["pre_revenue"]}, ['also gives a column "pre_revenue"']),
        ({"pre_days": -1}, ["pre_days:", "-1"]),
        ({"timezone": "CET"}, ["timezone:", "America/New_York"]),
    ],
)
def test_bad_raw_tables_are_refused(spec, says):
    with pytest.raises(cs.SpecError) as raised:
        Dialect("duckdb").read_raw(RAW | spec)
    assert_says(raised.value, *says)


@pytest.mark.parametrize(
    ("dialect", "name", "kind"),
    [
        ("postgres", "double precision", "number"),
        ("postgres", "timestamp without time zone", "timestamp"),
        ("postgres", "interval", "other"),
        ("duckdb", "TIMESTAMP WITH TIME ZONE", "timestamptz"),
        ("duckdb", "DECIMAL(18,2)", "number"),
        ("duckdb", "DECIMAL(18,2)[]", "other"),
        ("snowflake", "TIMESTAMP_NTZ", "timestamp"),
        ("snowflake", "TIMESTAMP_LTZ", "timestamptz"),
        ("spark", "timestamp", "unknown"),
    ],
)
def test_type_names(dialect, name, kind):
    assert macros.kind_of(Dialect(dialect).record, name) == kind


def test_the_generated_macros_are_fresh():
    files = runpy.run_path(ROOT / "scripts/generate_macros.py")["files"]()
    stale = [path.name for path, text in files.items() if path.read_text() != text]
    assert not stale, "Run: python scripts/generate_macros.py"
    assert set(files) == set((ROOT / "sql_templates/macros/generated").iterdir())


SAMPLE_VALUES = {
    "name": "other",
    "variant": "arm",
    "control": "a",
    "unit": "id",
    "allocation": {"a": 1, "b": 1},
    "metrics": {"z": {}},
    "segments": ["s"],
    "strata": ["s"],
    "cluster": "c",
    "estimator": "unadjusted",
    "se_type": "classical",
    "alpha": 0.1,
    "correction": "bh",
    "planned_units": 5,
    "output": {"table": "t"},
    "value": "z",
    "per": "z",
    "covariates": ["z"],
    "missing": "drop",
    "winsorize": 0.9,
    "better": "lower",
    "role": "primary",
    "margin": 0.1,
    "mde": 0.1,
    "quantile": 0.5,
    "prior": {"sd": 0.1},
    "pre_days": 3,
    "post_days": 3,
    "unfinished": "include",
    "switchers": "first",
    "start": "2026-03-01",
    "enrol_until": "2026-03-01",
    "end": "2026-03-01",
    "timezone": "Asia/Tokyo",
    "state": "t",
    "attributes": {"table": "users", "where": "not is_bot"},
    "trigger": {"from": "orders"},
    "history_days": 20,
    "exclude_days": ["2026-03-09"],
    "assignments": {"table": "other", "time": "at", "where": {"sql": "a > 0"}},
    "events": {"orders": {"query": "select 1", "time": "at"}},
    "columns": {"n": {"from": "orders", "any": True}},
}


def units_select(arguments):
    return Dialect("duckdb").raw_units_query(Dialect("duckdb").read_raw(arguments))


@pytest.mark.parametrize(
    ("record", "render"),
    [
        (cs.Experiment, lambda keys: compiled("duckdb", "t", **keys)),
        (cs.Metric, lambda keys: compiled("duckdb", "t", **metric(**keys))),
        (RawSource, lambda keys: units_select(RAW | {"post_days": 7} | keys)),
    ],
)
def test_every_key_is_served_or_refused_and_never_ignored(record, render):
    def without_hashes(keys):
        try:
            return re.sub("[0-9a-f]{16}", "", render(keys))
        except cs.SpecError as error:
            assert "unknown key" not in str(error)  # noqa: PT017

    for key in record.declared().keys() - {"source"}:
        assert without_hashes({key: SAMPLE_VALUES[key]}) != without_hashes({}), key


@pytest.mark.parametrize("strata", [[], ["day"]])
def test_the_solve_reads_each_step_once_and_does_not_grow_with_the_metrics(strata):
    def solve(count):
        metrics = {f"y{i}": {"covariates": [f"x{i}", "w"]} for i in range(count)}
        sql = compiled("snowflake", "t", metrics=metrics, segments=["s"], strata=strata)
        sql = sql.partition("cuped_totals as")[2]
        return re.sub(r"case metric_index( when \d+ then '\w+')+ end", "each metric's label", sql)

    assert solve(50) == solve(1)
    read = re.findall(r"(?:from|join) (cuped_\w+)", solve(1))
    assert {name for name in read if read.count(name) > 1} == {"cuped_nodes"}


def test_postgres_scans_the_input_once(postgres):
    table = postgres.load({name: values * 500 for name, values in T.items()})
    sql = Dialect("postgres").without_jit(compiled("postgres", table, segments=["x"]))
    plan = postgres.rows(f"explain (analyze, timing off) {sql}")
    read = re.findall(rf"Scan on {table}.*actual rows=(\d+)", "\n".join(line for (line,) in plan))
    assert sorted(map(int, read)) == [1000, 4000]  # the first rows choose the shifts
