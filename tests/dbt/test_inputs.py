"""Real dbt: however the units are given, the columns that the defaults rest on are found, or dbt refuses."""

import json
from datetime import date

import duckdb
import pytest
import sqlalchemy

from tests.dbt.solved import assert_equal_rows
from tests.dbt.test_design import SCHEDULE, ramp
from tests.dbt.test_project import ROOT, run_dbt
from tests.support.checks import SPEC, analyze, assert_same, assert_says
from tests.support.engines import DuckDB

EPHEMERAL = "{{ config(materialized='ephemeral') }} "
INPUTS = {
    "of_ref": "ref('ramp')",
    "of_query": "{'query': 'select * from ' ~ ref('ramp')}",
    "of_name": "ref('ramp') | string",
    "bad_ephemeral": "ref('hidden_twice')",
    "bad_query": "{'query': 'select * from ' ~ ref('hidden')}",
}
MODELS = {
    "ramp": "select * from {{ var('table') }}",
    "hidden": EPHEMERAL + "select * from {{ ref('ramp') }}",
    "hidden_twice": EPHEMERAL + "select * from {{ ref('hidden') }}",
} | {
    name: f"{{{{ cuped_sql.analyze({source}, allocation={SCHEDULE}, **{SPEC}) }}}}"
    for name, source in INPUTS.items()
}
TESTS = """
models:
  - name: ramp
    columns:
      - name: variant
        data_tests:
          - cuped_sql.no_sample_ratio_mismatch:
              name: scheduled
              config: {where: "x > 0"}
              arguments:
                allocation:
                  - {from: 2026-03-01, weights: {control: 9, new: 1}}
                  - {from: 2026-03-05 12:00:00, weights: {control: 1, new: 1}}
          - cuped_sql.no_sample_ratio_mismatch:
              {name: on_average, config: {severity: warn}, arguments: {allocation: {control: 68, new: 32}}}
          - cuped_sql.pre_period_balance:
              {name: by_day, config: {where: "x > 0"}, arguments: {control: control, covariates: [x]}}
          - cuped_sql.pre_period_balance:
              name: pooled
              config: {severity: warn}
              arguments: {control: control, covariates: [x], strata: []}
"""


@pytest.mark.parametrize("target", ["duckdb", "postgres"])
def test_every_kind_of_input(request, tmp_path, target):
    data = ramp()
    days = [each.day for each in data["cuped_assigned_at"]]
    data |= {"x": data["x"] + days, "cuped_due_y": [date(2026, 4, day) if day > 8 else None for day in days]}
    if target == "postgres":
        engine = request.getfixturevalue("postgres")
        url = sqlalchemy.make_url(engine.url)
        output = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
        output |= {"dbname": url.database, "schema": engine.new_name()}
        request.addfinalizer(lambda: engine.run(f"drop schema if exists {output['schema']} cascade"))
    else:
        output = {"path": str(tmp_path / "units.duckdb"), "schema": "main"}
        engine = DuckDB(duckdb.connect(output["path"]))
    table = engine.load(data)
    wanted = analyze(engine, table, allocation=SCHEDULE)
    if target == "postgres":
        table = f"{engine.rows('select current_schema()')[0][0]}.{table}"
    else:
        engine.connection.close()

    project = {"name": "inputs", "profile": "inputs", "vars": {"table": table}}
    files = {
        "dbt_project.yml": json.dumps(project | {"models": {"+materialized": "table"}}),
        "profiles.yml": json.dumps(
            {"inputs": {"target": "it", "outputs": {"it": output | {"type": target}}}}
        ),
        "packages.yml": json.dumps({"packages": [{"local": str(ROOT / "sql_templates")}]}),
        "models/tests.yml": TESTS,
    } | {f"models/{name}.sql": sql for name, sql in MODELS.items()}
    (tmp_path / "models").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for command in ["deps"], ["compile"]:
        done = run_dbt(tmp_path, {}, *command)
        assert done.returncode == 0, done.stdout + done.stderr
    log = run_dbt(tmp_path, {}, "build").stdout

    results = json.loads((tmp_path / "target/run_results.json").read_text())["results"]
    results = {each["unique_id"].split(".")[2]: each for each in results}
    statuses = [results[name]["status"] for name in ("scheduled", "on_average", "by_day", "pooled")]
    assert statuses == ["pass", "warn", "pass", "warn"], log
    for name in "bad_ephemeral", "bad_query":
        assert_says(results[name]["message"], "Compilation Error", "Materialize it")
    if target == "duckdb":
        engine = DuckDB(duckdb.connect(output["path"]))
        request.addfinalizer(engine.connection.close)
    rows = {name: engine.dicts(f"select * from {output['schema']}.{name}") for name in list(INPUTS)[:3]}
    assert_equal_rows(rows["of_ref"], analyze(engine, f"{output['schema']}.ramp", allocation=SCHEDULE))
    assert wanted[0]["note_codes"] == "open_windows"
    for each in rows.values():
        assert_same(each, wanted, rel=1e-6)
