"""The `analyze` and `demo` commands: what goes to stdout and to stderr, and the exit codes."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import cuped_sql as cs
from cuped_sql.cli import main
from tests.support.checks import AS_T, T, assert_matches_reference, assert_row, assert_says, shop
from tests.support.postgres import HOST, USER, free_port

ON_T = "--variant variant --control control --metric y:x"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(T).to_csv("t.csv", index=False)
    pd.DataFrame(shop()).to_parquet("shop.parquet")


def run(line, **environment):
    """An exception that would reach a user as a traceback fails the test."""
    return CliRunner().invoke(main, shlex.split(line), env=environment, catch_exceptions=False)


def rows_of(line, **environment):
    done = run(f"{line} --format json", **environment)
    assert (done.exit_code, done.stderr) == (0, "")
    return json.loads(done.stdout, parse_constant=pytest.fail)


def test_version():
    done = run("--version")
    assert (done.exit_code, done.stdout) == (0, f"cuped-sql {cs.__version__}\n")


def test_lower_turns_one_metric_round():
    rows = [(arm, 10 + arm + index % 3, 100 + 30 * arm + index % 7) for arm in (0, 1) for index in range(200)]
    pd.DataFrame(rows, columns=["arm", "revenue", "latency"]).to_csv("slow.csv", index=False)
    line = "analyze slow.csv --variant arm --control 0 --metric revenue --metric latency"
    line += " --primary revenue --guardrail latency=5%"
    revenue, latency = rows_of(f"{line} --lower latency")
    assert_row(revenue, better="higher", verdict="better", decision="do_not_ship")
    assert_row(latency, better="lower", verdict="worse")
    assert_says(run(line).stdout, "A fall counts as the loss")
    assert_says(run(f"{line} --lower latency").stdout, "A rise counts as the loss")
    mistyped = run(f"{line} --lower speed")
    assert mistyped.exit_code == 2
    assert_says(mistyped.stderr, "--lower", "'speed' is not a --metric")


@pytest.mark.parametrize(
    ("metrics", "flags", "cause"),
    [
        ("{y: {role: primary}}", "", "it needs its mde"),
        ("{flat: {role: primary}}", "--rel-effect 0.1", "it has no answer itself (no variance)"),
        (
            "{y: {role: primary}, flat: {role: guardrail, margin: 0.1}}",
            "--rel-effect 0.1",
            "a guardrail with no answer cannot be shown to be safe: flat (no variance)",
        ),
    ],
)
def test_power_says_why_it_has_no_chance_to_ship(metrics, flags, cause):
    pd.DataFrame({"y": range(100), "flat": 1}).to_csv("past.csv", index=False)
    Path("past.yml").write_text(f"source: past.csv\nmetrics: {metrics}\n")
    assert f"is not known, as {cause}" in " ".join(run(f"power past.yml {flags}").stdout.split())


def test_the_table_is_the_default():
    done = run(f"analyze t.csv {ON_T}")
    assert done.exit_code == 0
    assert_says(done.stdout, "treatment", "2.7", "0.0068")
    assert "\x1b" not in done.stdout


def test_json_and_csv_hold_the_same_rows():
    [row] = rows_of(f"analyze t.csv {ON_T}")
    assert_row(row, **AS_T, srm_p_value=None)
    [line] = csv.DictReader(io.StringIO(run(f"analyze t.csv {ON_T} --format csv").stdout))
    assert list(line) == list(row)
    assert (float(line["std_error"]), line["srm_p_value"]) == (row["std_error"], "")


def test_a_row_with_no_result_is_null_in_json():
    rows = rows_of(f"analyze t.csv {ON_T} --segment user_id")
    assert [row["estimate"] is None for row in rows] == [False] + [True] * 8


@pytest.mark.parametrize(
    ("flags", "spec"),
    [
        (
            "--metric y:x,pre_orders --metric orders --unit user_id --estimator lin --se-type hc2",
            {"metrics": {"y": {"covariates": ["x", "pre_orders"]}, "orders": {}}}
            | {"estimator": "lin", "se_type": "hc2"},
        ),
        (
            "--metric basket=y_gaps/orders:x --missing drop --winsorize 0.9 --cluster store",
            {
                "metrics": {
                    "basket": {"value": "y_gaps", "per": "orders", "covariates": ["x"]}
                    | {"missing": "drop", "winsorize": 0.9}
                },
                "cluster": "store",
            },
        ),
        (
            "--metric y:x --category country --segment platform --correction bh",
            {"metrics": {"y": {"covariates": ["x", {"category": "country"}]}}}
            | {"segments": ["platform"], "correction": "bh"},
        ),
        (
            "--metric y:x --allocation control=50%,a=25%,b=25% --alpha 0.1 --planned-units 500",
            {"allocation": {"control": 2, "a": 1, "b": 1}, "alpha": 0.1, "planned_units": 500},
        ),
    ],
    ids=["methods", "ratio", "segments", "decisions"],
)
def test_flags_mean_what_the_spec_keys_do(flags, spec):
    rows = rows_of(f"analyze shop.parquet --variant variant --control control {flags}")
    assert_matches_reference(rows, shop(), **spec)


def test_the_url_comes_from_a_flag_or_the_environment(postgres):
    table = postgres.load(T)
    assert_row(rows_of(f"analyze {table} {ON_T}", CUPED_SQL_URL=postgres.url)[0], **AS_T)
    line = f"analyze 'select * from {table}' {ON_T} --url {postgres.url}"
    assert_row(rows_of(line, CUPED_SQL_URL="duckdb:///absent.duckdb")[0], **AS_T)


def test_logs_go_to_stderr_without_the_password(postgres):
    done = run(f"analyze {postgres.load(T)} {ON_T} --url {postgres.url} --format json -vv")
    assert_row(json.loads(done.stdout)[0], **AS_T)
    assert done.stderr
    assert postgres.server.password not in done.output


@pytest.mark.parametrize(
    ("line", "code", "parts"),
    [
        (f"shop.parquet {ON_T} --metric y_gaps", 1, ["y_gaps", "NULL", "missing"]),
        (f"t.csv {ON_T} --control contrl", 1, ["contrl", '"control"']),
        (f"t.csv {ON_T} --unit x", 1, ["unit", "cluster"]),
        (f"units {ON_T} --url duckdb:///absent.duckdb", 1, ["absent.duckdb"]),
        (f"t.csv {ON_T} --metric user:x", 2, ['Did you mean "user_id"?']),
        (f"units {ON_T}", 2, ["source", '"units"']),
        (f"absent.csv {ON_T}", 2, ["absent.csv"]),
        (f"t.csv {ON_T} --metric variant", 2, ["variant", "number"]),
        (f"t.csv {ON_T} --metric y", 2, ["--metric", "twice"]),
        (f"t.csv {ON_T} --metric x:,", 2, ["--metric", "x:,"]),
        (f"t.csv {ON_T} --alpha 5", 2, ["alpha", "5"]),
        (f"t.csv {ON_T} --se-type cr2", 2, ["cr2", "cluster"]),
        (f"t.csv {ON_T} --allocation 50/50", 2, ["--allocation", "VARIANT=WEIGHT"]),
        ("t.csv --variant variant --metric y", 2, ["--control"]),
    ],
    ids=lambda each: each.replace(ON_T, "...") if isinstance(each, str) else "",
)
def test_failures_go_to_stderr_with_an_exit_code(line, code, parts):
    done = run(f"analyze {line}")
    assert (done.exit_code, done.stdout) == (code, "")
    assert_says(done.stderr, *parts)


def test_no_connection_is_exit_code_1(postgres):
    closed = f"postgresql://me:wr0ng-pa55@{HOST}:{free_port()}/shop"
    for url in closed, postgres.server.url_for(USER, "wr0ng-pa55"):
        done = run(f"analyze units {ON_T} --url {url} -vv")
        assert done.exit_code == 1
        assert HOST in done.stderr
        assert "wr0ng-pa55" not in done.output


def test_the_installed_command_shows_no_traceback():
    command = [Path(sys.executable).with_name("cuped-sql"), "analyze", "t.csv", *ON_T.split(), "--unit", "x"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: unit")


def test_the_demo_says_which_data_is_real():
    done = run("demo")
    assert done.exit_code == 0
    assert_says(done.stdout, "Real data", "LaLonde", "Generated data", "Ship: revenue improved")


def test_the_demo_analyses_the_real_data_and_shows_cuped_at_work():
    real, generated, *_ = rows_of("demo")
    assert_row(real, estimate=1750.150921, std_error=670.255758)
    assert "generated" in generated["experiment"]
    assert generated["std_error"] < 0.7 * generated["std_error_unadjusted"]


def test_the_demos_page_shows_the_effect_by_time():
    assert run("demo --html demo.html").exit_code == 0
    assert "By time since assignment" in Path("demo.html").read_text(encoding="utf-8")


def test_repeated_ids_need_a_unit_or_cluster():
    twice = pd.concat([pd.DataFrame(T)] * 2)
    twice.to_csv("twice.csv", index=False)
    done = run(f"analyze twice.csv {ON_T}")
    assert (done.exit_code, done.stdout) == (1, "")
    assert_says(done.stderr, "user_id", "8 of 16 rows", "--cluster", "--unit")
    assert_matches_reference(rows_of(f"analyze twice.csv {ON_T} --unit row"), twice.reset_index())
