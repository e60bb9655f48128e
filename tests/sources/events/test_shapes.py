"""Windows, funnels, triggers, excluded days and automatic covariates equal what pandas gives."""

import json
from datetime import date
from functools import cache

import pandas as pd
import pytest

import cuped_sql as cs
from tests.dbt.solved import in_sql
from tests.sources.events import logs, routes, shapes
from tests.sources.events.routes import each_route
from tests.sources.events.shapes import AS_OF
from tests.support.checks import assert_row, assert_same, assert_says

FRAMES = shapes.generate()
LAYOUTS = {
    "timestamps": (("timestamp", "timestamp", "timestamptz"), "UTC"),
    "dated visits": (("timestamptz", "local", "date"), "America/New_York"),
    "dated orders": (("date", "midnight", "timestamp"), "Asia/Kolkata"),
}


@cache
def wanted_units(layout, narrowed):
    kinds, zone = LAYOUTS[layout]
    columns = shapes.columns_for(kinds) | shapes.EACH
    return shapes.units(FRAMES, kinds, zone, columns, **(shapes.WHO if narrowed else {}))


def plain(value):
    if isinstance(value, str) and value.startswith("["):  # Snowflake gives an array as JSON
        value = json.loads(value)
    if hasattr(value, "__len__") and not isinstance(value, str):
        return sorted(value) or None
    return None if pd.isna(value) else value if isinstance(value, str | date) else pytest.approx(float(value))


@each_route
@pytest.mark.parametrize("who", ["everyone", "triggered"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_unit_equals_pandas(engine, layout, who, route):
    kinds, zone = LAYOUTS[layout]
    source = {"timezone": zone} | (shapes.WHO if who == "triggered" else {})
    columns = shapes.columns_for(kinds) | shapes.EACH
    experiment = shapes.spec(logs.load(engine, FRAMES, kinds, zone), kinds, columns, **source)
    found, wanted = route(engine, experiment, AS_OF).table, wanted_units(layout, who == "triggered")
    found = found[found.cuped_switched == 0]
    assert list(found.index) == list(wanted.index)
    for name in wanted:
        assert wanted[name].map(str).nunique() > 1 or name not in columns, name
        assert [getattr(plain(each), "expected", plain(each)) for each in found[name]] == list(
            map(plain, wanted[name])
        ), name


@pytest.mark.parametrize("narrowed", [False, True])
def test_results_equal_those_of_the_units_from_pandas(engine, narrowed):
    kinds, _ = LAYOUTS["timestamps"]
    experiment = shapes.spec(
        logs.load(engine, FRAMES, kinds), kinds, shapes.COLUMNS, **(shapes.WHO if narrowed else {})
    )
    metrics = {name: {"missing": "drop"} for name in ("revenue", "most", "paid")} | {
        "rate": {"value": "again", "per": "so_far"}
    }
    experiment = cs.Experiment.from_dict(experiment.to_dict() | {"metrics": metrics})
    table = wanted_units("timestamps", narrowed).drop(columns=["prices", "pre_prices", "cuped_auto3_prices"])
    table = table.reset_index(names="user_id").astype({"most": "Float64"})
    spelt_out = {
        name: metric
        | {
            "covariates": [
                f"cuped_auto{n}_{each}" for each in experiment.totals_behind(name) for n in (1, 2, 3, 4)
            ]
        }
        for name, metric in metrics.items()
    }
    wanted = cs.analyze(
        cs.Experiment.from_dict(experiment.to_dict() | {"source": table, "metrics": spelt_out})
    )
    assert {row["status"] for row in wanted} >= {"ok"}
    logs.assert_same(cs.analyze(experiment, engine.connection, AS_OF), wanted)
    logs.assert_same(
        cs.from_moments(experiment, engine.rows(cs.to_sql(experiment, engine.name, as_of=AS_OF))), wanted
    )
    logs.assert_same(cs.analyze(cs.Experiment.from_dict(experiment.to_dict() | {"source": table})), wanted)


def test_a_quantile_over_events(engine):
    kinds, _ = LAYOUTS["timestamps"]
    experiment = shapes.spec(logs.load(engine, FRAMES, kinds), kinds, shapes.EACH)
    keys = {"strata": [], "metrics": {"prices": {"quantile": 0.5}}}
    [row] = cs.analyze(cs.Experiment.from_dict(experiment.to_dict() | keys), engine.connection, AS_OF)
    table = wanted_units("timestamps", False).query("cuped_due_prices.isna()")
    keys = {"strata": [], "metrics": {"prices": {"quantile": 0.5, "covariates": ["history"]}}}
    frame = table[["variant", "prices"]].assign(history=table.cuped_auto3_prices).reset_index(names="user_id")
    [wanted] = cs.analyze(cs.Experiment.from_dict(experiment.to_dict() | keys | {"source": frame}))
    names = ["n_control", "mean_control", "estimate", "std_error", "estimate_unadjusted"]
    assert_row(row, rel=1e-7, status="ok", **{name: wanted[name] for name in names})
    assert row["estimate"] != row["estimate_unadjusted"]


def test_dbt_solves_the_same_definition_to_the_same_answer(engine):
    kinds, _ = LAYOUTS["timestamps"]
    experiment = shapes.spec(logs.load(engine, FRAMES, kinds), kinds, shapes.COLUMNS, **shapes.WHO)
    metrics = {"revenue": {}, "most": {"missing": "drop"}, "rate": {"value": "paid", "per": "so_far"}}
    keys = {
        "metrics": metrics,
        "strata": [],
        "segments": [{"name": "early", "sql": "cuped_assigned_on < '2026-03-09'"}],
    }
    experiment = cs.Experiment.from_dict(experiment.to_dict() | keys)
    engine.run(
        f"create table {(units := engine.new_name())} as {routes.dbt_select(engine, experiment, AS_OF)}"
    )
    rows, wanted = (
        in_sql(engine, units, unit="user_id", **keys),
        cs.analyze(experiment, engine.connection, AS_OF),
    )
    assert_same(rows, wanted.rows, rel=1e-5, ignore=["as_of", "notes", "note_codes", "metric_hash"])
    assert all(row["variance_reduction"] for row in rows if row["segment"] == "all")
    everyone = len(shapes.units(FRAMES, kinds, "UTC", {}, exclude_days=True))
    share = len(wanted_units("timestamps", True)) / everyone
    assert rows[0]["triggered_share"] == pytest.approx(share)
    for row in rows[0], wanted.rows[0]:
        assert f"met the trigger count: {100 * share:.2f}".rstrip("0") in row["notes"]
        assert "cuped_auto" not in row["notes"]


@pytest.mark.parametrize("has_funnels", [False, True])
@pytest.mark.parametrize("name", ["duck", "postgres"])
def test_a_refresh_equals_a_full_run(name, has_funnels, request):
    engine, (kinds, zone) = request.getfixturevalue(name), LAYOUTS["dated visits"]
    columns = {name: each for name, each in shapes.COLUMNS.items() if has_funnels or "after" not in each}
    source = {"timezone": zone, "state": engine.new_name(), "exclude_days": shapes.WHO["exclude_days"]}
    experiment = shapes.spec(logs.load(engine, FRAMES, kinds, zone), kinds, columns, **source)
    for day in 7, 9, 14:
        [refreshed] = cs.run(experiment, engine.connection, as_of=date(2026, 3, day)).results
        logs.assert_same(refreshed, cs.analyze(experiment, engine.connection, date(2026, 3, day)), but=())
        assert ("cuped_stage" in "".join(refreshed.sql)) != has_funnels


def test_a_funnel_of_any_length_reads_its_table_twice(duck):
    steps = {
        f"step_{n}": {
            "from": "visits",
            "any": True,
            "where": f"page != {n % 7}",
            "after": f"step_{n - 1}" if n else None,
        }
        for n in range(7)
    }
    kinds, _ = LAYOUTS["timestamps"]
    tables = logs.load(duck, FRAMES, kinds)
    experiment = shapes.spec(tables, kinds, steps)
    assert cs.analyze(experiment, duck.connection, AS_OF).sql[0].count(tables["visits"]) == 2
    steps["step_0"].pop("after")
    found, wanted = routes.python(duck, experiment, AS_OF).table, shapes.units(FRAMES, kinds, "UTC", steps)
    assert wanted.step_6.any()
    assert found.loc[wanted.index, list(steps)].eq(wanted[list(steps)]).all(axis=None)


@routes.each_surveyed_route
def test_dates_cannot_serve_a_part_of_a_day(duck, route):
    kinds, zone = LAYOUTS["dated orders"]
    experiment = shapes.spec(logs.load(duck, FRAMES, kinds, zone), kinds, shapes.COLUMNS, timezone=zone)
    with pytest.raises(cs.SpecError) as caught:
        route(duck, experiment, AS_OF)
    assert_says(str(caught.value), "columns.soon.window", '"orders" are dates', "whole days")


FAULTS = {
    "no unit": ({"window": {"to": 7}}, ["columns.y.window.to", "24h"]),
    "a fraction": ({"window": {"to": "1.5d"}}, ["columns.y.window.to", "whole"]),
    "backwards": ({"window": {"from": "8d", "to": "7d"}}, ["columns.y.window", "later to"]),
    "past post_days": ({"window": {"from": "9d"}}, ["columns.y.window", "post_days"]),
    "an unknown step": ({"after": "carts"}, ["columns.y.after", '"carts"', "cart"]),
    "a circle": ({"after": "cart"}, [".after", "Break the circle"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_columns_are_refused_by_python_and_dbt(fault):
    keys, says = FAULTS[fault]
    columns = {"y": {"from": "e", "any": True, **keys}, "cart": {"from": "e", "any": True, "after": "y"}}
    log = {"table": "t", "time": "at"}
    source = {"assignments": log, "events": {"e": log}, "columns": columns, "post_days": 9}
    roles = {"unit": "id", "variant": "arm"}
    for read in (
        lambda: cs.Experiment(source=source, metrics=["y"], control="a", **roles),
        lambda: routes.Dialect("duckdb").read_raw(source | roles),
    ):
        with pytest.raises(cs.SpecError) as caught:
            read()
        assert_says(str(caught.value), *says)
