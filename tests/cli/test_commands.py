"""The commands that take spec files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import cuped_sql as cs
from cuped_sql.cli import main
from tests.jobs.made import DAY, ON_T, DuckFile, command, raw_source, save, stored
from tests.support.checks import AS_T, T, assert_row, assert_says
from tests.support.postgres import HOST, USER, free_port

pytestmark = pytest.mark.usefixtures("folder", "short_waits")
GOOD = f"source: t.csv\n{ON_T}"
OUTPUT = "output: {table: results}\n"
WRITES = f"{OUTPUT}name: a\n"


@pytest.fixture
def shop(folder):
    return DuckFile(folder / "shop.duckdb")


def rows_of(line):
    done = command(f"{line} --format json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail)


def test_init_writes_a_spec_that_every_command_takes():
    assert command("init").exit_code == 0
    assert Path("cuped-sql.schema.json").read_text() == command("schema").stdout
    assert "$schema=cuped-sql.schema.json" in Path("experiment.yml").read_text()
    for name in "validate", "compile", "run", "power", "aa --splits 50":
        assert command(f"{name} experiment.yml").exit_code == 0
    assert {row["status"] for row in rows_of("run experiment.yml")} == {"ok"}


def test_init_overwrites_nothing():
    save("experiment.yml", "mine")
    assert command("init").exit_code == 2
    assert Path("experiment.yml").read_text() == "mine"


def test_power_and_aa_pass_their_options_on():
    spec = cs.Experiment.from_yaml(save("a.yml", GOOD))
    assert (
        rows_of("power a.yml --rel-effect 0.1 --power 0.9") == cs.power(spec, rel_effect=0.1, power=0.9).rows
    )
    assert rows_of("power a.yml --effect 1 --units 30") == cs.power(spec, effect=1, units=30).rows
    assert rows_of("aa a.yml --splits 40 --seed 3") == cs.aa_test(spec, splits=40, seed=3).rows


def test_compile_prints_a_query_that_runs(postgres):
    spec = cs.Experiment.from_yaml(save("a.yml", f"source: {postgres.load(T)}\n{ON_T}"))
    for options in "--dialect postgres", f"--url {postgres.url}":
        assert_row(*cs.from_moments(spec, postgres.rows(command(f"compile a.yml {options}").stdout)), **AS_T)
    done = command("compile a.yml --dialect oracle")
    assert done.exit_code == 2
    assert_says(done.stderr, "oracle", "duckdb, postgres")


def test_validate_places_unknown_columns_and_a_foreign_output(postgres):
    table = postgres.load(T)
    save("a.yml", f"source: {table}\n{ON_T}  z: {{value: yy}}\noutput: {{table: {table}}}\nname: a")
    assert command("validate a.yml").exit_code == 0
    done = command(f"validate a.yml --url {postgres.url}")
    assert done.exit_code == 2
    assert_says(done.stderr, 'a.yml:6: metrics.z.value: no column "yy"', "a.yml:7: output.table")


def test_validate_refuses_a_state_table_that_is_not_ours(shop):
    source = raw_source(shop)
    source["state"] = source["assignments"]["table"]
    save("a.yml", f"source: {json.dumps(source)}\nunit: user_id\n{ON_T.replace('[x]', '[pre_y]')}")
    done = command(f"validate a.yml --url {shop.url}")
    assert done.exit_code == 2
    assert_says(done.stderr, "a.yml:1: source.state", "not a table that cuped-sql made")


def test_where_may_be_marked_as_sql(shop):
    source = raw_source(shop)
    source["assignments"]["where"] = {"sql": "user_id < 8"}
    source["columns"]["y"]["where"] = {"sql": "amount <> 1 or user_id = 1"}
    save("a.yml", f"source: {json.dumps(source)}\nunit: user_id\n{ON_T.replace('[x]', '[pre_y]')}")
    assert_row(*rows_of(f"run a.yml --url {shop.url}"), estimate=2.738095)


@pytest.mark.parametrize("line", ["run a.yml", "validate a.yml", "compile", "aa a.yml", "run a.yml --as-of"])
def test_a_url_in_the_wrong_place_keeps_its_password(line):
    save("a.yml", GOOD)
    done = command(f"{line} postgresql://me:hunter2@{HOST}/shop")
    assert done.exit_code == 2
    assert ("me:***@" if line in ("aa a.yml", "run a.yml --as-of") else "--url") in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_validate_reads_no_rows_and_makes_no_table(shop):
    source = raw_source(shop)
    for log in source["assignments"], source["events"]["orders"]:
        shop.run(f"create view v{log['table']} as from {log['table']} where error('read ' || user_id)")
        log["table"] = f"v{log['table']}"
    save("raw.yml", f"source: {json.dumps(source)}\nunit: user_id\n{ON_T.replace('[x]', '[pre_y]')}{WRITES}")
    save(
        "view.yml",
        f"source: {source['assignments']['table']}\n{ON_T.replace('y: {covariates: [x]}', 'user_id:')}",
    )
    before = Path(shop.path).read_bytes()
    assert command(f"validate raw.yml view.yml --url {shop.url}").exit_code == 0
    assert Path(shop.path).read_bytes() == before
    assert "read " in command(f"run view.yml --url {shop.url}").stderr


def test_one_failure_stops_no_other_and_the_summary_names_it(shop):
    save("a.yml", f"name: a\n{GOOD.replace('control: control', 'control: contrl')}{OUTPUT}")
    save("b.yml", f"name: b\n{GOOD}{OUTPUT}")
    save("c.yml", f"name: c\n{GOOD}  yy:\n{OUTPUT}")
    save("d.yml", "metrics: [")
    done = command(f"run a.yml c.yml d.yml gone.yml b.yml --url {shop.url} --as-of {DAY} --format json")
    assert done.exit_code == 2
    assert [row["experiment"] for row in json.loads(done.stdout) + stored(shop, "results")] == ["b", "b"]
    assert_says(done.stderr, "c.yml:7: metrics.yy", "failed  a.yml", "failed  d.yml", "failed  gone.yml")
    assert done.stderr.endswith(f"ok      b.yml as of {DAY}: 1 row written to results\n1 ok, 4 failed.\n")
    assert command("run a.yml b.yml", CUPED_SQL_URL=shop.url).exit_code == 1


def test_python_raises_once_the_others_have_run():
    with pytest.raises(cs.RunError, match=r"gone\.yml: cannot read") as caught:
        cs.run(["gone.yml", save("a.yml", GOOD)])
    assert_row(*caught.value.run.results[0], **AS_T)


def test_fail_on_srm_still_stores_the_rows(shop):
    save("a.yml", f"{GOOD}allocation: {{control: 999, treatment: 1}}\n{WRITES}")
    done = command(f"run a.yml --url {shop.url} --fail-on srm")
    assert done.exit_code == 3
    assert "sample-ratio test failed" in done.stderr
    assert len(stored(shop, "results")) == 1
    assert command(f"run a.yml --url {shop.url}").exit_code == 0
    done = command(f"run {save('b.yml', GOOD)} --fail-on srm")
    assert (done.exit_code, "no allocation" in done.stderr) == (0, True)


def test_specs_that_would_overwrite_each_other_both_fail(shop):
    save("a.yml", GOOD + WRITES)
    save("b.yml", GOOD + "output: {table: main.RESULTS}\nname: a")
    for name in "run", "validate":
        done = command(f"{name} a.yml b.yml --url {shop.url}")
        assert done.exit_code == 2
        assert_says(done.stderr, '"b.yml" would also write', '"a.yml" would also write')
    assert shop.rows("show tables") == []
    assert len(rows_of(f"run a.yml ./a.yml --url {shop.url}")) == 1


def test_results_are_not_written_where_they_would_be_lost():
    save("a.yml", GOOD + WRITES)
    assert_says(command("run a.yml").stderr, "a.yml:6: output", "--url", "--no-write")
    assert command("run a.yml --url duckdb:///typo.duckdb").exit_code == 1
    assert not Path("typo.duckdb").exists()
    assert_row(*rows_of("run a.yml --no-write"), **AS_T)


def test_a_missing_schema_is_named(shop):
    save("a.yml", GOOD + WRITES.replace("results", "nowhere.results"))
    done = command(f"run a.yml --url {shop.url}")
    assert done.exit_code == 2
    assert_says(done.stderr, "a.yml:6: output.table", "Does its schema exist?")


def test_the_report_shows_stored_history_and_the_log_each_query(shop):
    save(
        "a.yml",
        f"source: {json.dumps(raw_source(shop))}\nunit: user_id\n{ON_T.replace('x]', 'pre_y]')}{WRITES}",
    )
    line = f"run a.yml --url {shop.url} --as-of 2026-03-03"
    assert [row["as_of"] for row in rows_of(f"{line} --from {DAY}")] == [DAY, "2026-03-03"]
    assert " s  insert 1 row" in command(f"{line} --html a.html -v").stderr
    assert DAY in Path("a.html").read_text()


def test_an_unreachable_warehouse_is_waited_for_once_and_its_password_kept():
    paths = " ".join(save(f"{name}.yml", f"source: units\n{ON_T}") for name in "abc")
    done = command(f"run {paths} --retries 2 --url postgresql://{USER}:hunter22@{HOST}:{free_port()}/db -vv")
    assert done.exit_code == 1
    assert (done.stderr.count("Trying again"), done.stderr.count("Error:")) == (2, 1)
    assert done.stderr.endswith("0 ok, 3 failed.\n")
    assert "hunter22" not in done.output


def test_a_wrong_login_and_a_failing_query_are_not_retried(postgres):
    save("a.yml", f"source: {postgres.load(T)}\n{ON_T}  z: {{value: {{sql: y / (x - 1)}}}}")
    for url, says in (postgres.server.url_for(USER, "wrong"), "authentication"), (postgres.url, "by zero"):
        done = command(f"run a.yml --url {url}")
        assert (done.exit_code, says in done.stderr, "Trying again" in done.stderr) == (1, True, False)


def test_200_specs_that_share_one_file(shop):
    save("specs/shared.yml", f"source: {shop.load(T)}\n{ON_T}{OUTPUT}")
    for n in range(1, 201):
        save(f"specs/{n}.yml", f"extends: shared.yml\nname: {n}\nmetrics: {{y: {{value: {{sql: y * {n}}}}}}}")
    assert len(rows_of(f"run 'specs/*.yml' --url {shop.url}")) == 200
    estimates = {int(row["experiment"]): row["estimate"] for row in stored(shop, "results")}
    assert estimates == pytest.approx({n: 2.7 * n for n in range(1, 201)})


def imported_by(line):
    """Every module that the program has loaded when it ends."""
    report = "atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    script = f"import atexit, sys; {report}; from cuped_sql.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "click" in done.stderr.split()
    return set(done.stderr.split())


@pytest.mark.parametrize("line", ["--version", "--help", "schema", *(f"{name} -h" for name in main.commands)])
def test_help_loads_no_numerics_and_no_driver(line):
    assert not imported_by(line) & {"scipy", "numpy", "duckdb", "sqlalchemy", "psycopg", "sqlglot"}


def test_analyze_loads_only_what_it_needs():
    loaded = imported_by("analyze t.csv --variant variant --control control --metric y:x")
    assert not loaded & {"ruamel.yaml", "tenacity", "sqlalchemy", "cuped_sql.jobs", "cuped_sql.planning"}
