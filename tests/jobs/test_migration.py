"""Results tables of format 1 gain the later columns, all at once and with every row whole."""

from dataclasses import replace
from datetime import date
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import cuped_sql as cs
from cuped_sql.jobs.output import LAYOUT
from tests.jobs import child
from tests.jobs.made import DuckFile, stored
from tests.jobs.test_output import failure
from tests.support.checks import assert_says, with_nulls
from tests.support.emulator import failure as refusal

SAMPLES = Path(__file__).parents[2] / "fixtures" / "formats"
NEXT_DAY = "2026-03-03"


def old_table(engine, sample="results_v1.sql"):
    table = engine.new_name()
    create, insert = (SAMPLES / sample).read_text().replace("experiment_results", table).split("\n);\n")
    engine.run(create[create.index("create") :].replace('"', "") + ")")
    engine.run(insert)
    return table


def job_training(engine, table):
    """The sample's own spec where the engine reads files, and else the same on a table."""
    spec = replace(cs.Experiment.from_yaml(SAMPLES / "spec_v1.yml"), output={"table": table})
    if engine.name == "duckdb":
        return spec
    return replace(spec, source=engine.load(with_nulls(pd.read_csv(spec.source.file))))


def old_columns(rows):
    return [{name: row[name] for name in LAYOUT.first_columns} for row in rows]


def check_migration(engine):
    table = old_table(engine)
    before, spec = stored(engine, table), job_training(engine, table)
    cs.run(spec, engine.connection, as_of=NEXT_DAY, write=False)
    assert stored(engine, table) == before

    [results] = cs.run(spec, engine.connection, as_of=NEXT_DAY).results
    after = stored(engine, table)
    old, new = after[: len(before)], after[len(before) :]
    assert list(after[0]) == list(LAYOUT.columns)
    assert old_columns(old) == before
    assert {row[name] for row in old for name in LAYOUT.added_columns} == {None}
    assert sorted(row["verdict"] for row in new) == sorted(row["verdict"] for row in results)
    assert results.running


def check_final_rows(engine):
    """The spec's tables do not exist, so any scan would fail."""
    table = old_table(engine, "results_raw_v1.sql")
    before = stored(engine, table)
    spec = replace(cs.Experiment.from_yaml(SAMPLES / "spec_raw_v1.yml"), output={"table": table})
    for _ in range(2):
        [results] = cs.run(spec, engine.connection).results
        assert {row["metric"]: row["verdict"] for row in results} == {
            "revenue": "better",
            "bought": "unclear",
        }
        assert [row["as_of"] for row in results.history] == [date(2026, 3, 27)] * 2
        assert_says(repr(results), "300 units as of 2026-03-28", "+18.6", "0.1.0", "--restate")
        assert "Over time" in results.to_html()
        assert old_columns(stored(engine, table)) == before
        assert [row["verdict"] for row in stored(engine, table)] == [None, None, "unclear", "better"]


@pytest.mark.parametrize("check", [check_migration, check_final_rows])
@pytest.mark.parametrize("name", ["duck", "postgres"])
def test_the_samples_of_format_1(request, name, check):
    check(request.getfixturevalue(name))


@pytest.mark.parametrize("check", [check_migration, check_final_rows])
def test_the_samples_of_format_1_on_snowflake(snowflake, check):
    check(snowflake)


def test_old_rows_stay_in_the_history_and_then_follow_their_metrics(duck):
    spec = job_training(duck, old_table(duck))
    [results] = cs.run(spec, duck.connection, as_of=NEXT_DAY).results
    assert {row["metric"]: round(row["estimate"], 1) for row in results.history} == {
        "earnings": 1643.2,
        "employed": 0.1,
        "growth": 0.4,
    }
    edited = replace(spec, metrics={**spec.metrics, "growth": {"value": "re78"}}, alpha=0.01)
    [results] = cs.run(edited, duck.connection, as_of="2026-03-04").results
    days = [(row["as_of"].day, row["metric"]) for row in results.history]
    assert days == [(2, "earnings"), (2, "employed"), (3, "earnings"), (3, "employed")]


def test_a_decimal_point_written_out_keeps_old_rows_in_the_history(duck):
    spec = job_training(duck, old_table(duck))
    spec = replace(spec, source=replace(spec.source, decimal="."))
    assert len(cs.run(spec, duck.connection, as_of=NEXT_DAY, write=False).results[0].history) == 3
    duck.run(
        f"update {spec.output['table']} set spec_hash = '7ce30ec5b6e21e72'"
    )  # what 0.1.0 gives for this spec
    assert len(cs.run(spec, duck.connection, as_of=NEXT_DAY, write=False).results[0].history) == 3


def test_old_final_rows_outlast_a_changed_spec(duck):
    table = old_table(duck, "results_raw_v1.sql")
    before, spec = stored(duck, table), cs.Experiment.from_yaml(SAMPLES / "spec_raw_v1.yml")
    spec = replace(spec, metrics={"revenue": {"better": "lower"}, "orders": {}}, output={"table": table})
    [[row]] = cs.run(spec, duck.connection).results
    assert (row["metric"], row["verdict"], row["comparisons"]) == ("revenue", "worse", 2)
    assert old_columns(stored(duck, table)) == before


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_a_kill_at_any_step_leaves_the_old_table_or_the_new(request, name, tmp_path):
    engine = DuckFile(tmp_path / "a.duckdb") if name == "duckdb" else request.getfixturevalue(name)
    table = old_table(engine)
    engine.run(f"create index {table}_days on {table} (experiment, as_of)")
    before, spec = stored(engine, table), job_training(engine, table)
    for step in count(0, 4):
        assert child.killed_at(step, "write", spec, engine.url, NEXT_DAY)
        if name == "postgres":
            engine.connection.dispose()  # its prepared select would refuse the new columns
        after = stored(engine, table)
        assert old_columns(after) == before
        if after != before:
            break
    assert step > len(LAYOUT.added_columns)  # so some kills fell between two added columns
    assert list(after[0]) == list(LAYOUT.columns)
    cs.run(spec, engine.url, as_of=NEXT_DAY)
    assert len(stored(engine, table)) == 2 * len(before)


def test_snowflake_adds_the_columns_in_one_statement(snowflake, emulator):
    table = old_table(snowflake)
    before, spec = stored(snowflake, table), job_training(snowflake, table)
    emulator.answer = lambda sent: "alter table" in sent["sqlText"] and refusal(604, "57014", "canceled")
    assert_says(failure(spec, snowflake.connection, as_of=NEXT_DAY), "left as it is")
    assert stored(snowflake, table) == before
    emulator.answer, start = None, len(emulator.requests)
    cs.run(spec, snowflake.connection, as_of=NEXT_DAY)
    assert len([sql for sql in snowflake.sent(start) if "alter table" in sql]) == 1


def test_a_role_that_does_not_own_the_table_is_given_the_statements(postgres):
    table, role = old_table(postgres), postgres.new_name()
    spec = job_training(postgres, table)
    postgres.run(
        f"create role {role} login password 'x1y2'; grant all on {table}, {spec.source.table} to {role}"
    )
    url = postgres.server.url_for(role, "x1y2")
    postgres.run(str(failure(spec, url, as_of=NEXT_DAY)).partition("have the owner run: ")[2])
    assert failure(spec, url, as_of=NEXT_DAY) is None
