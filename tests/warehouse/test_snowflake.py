"""What is particular to Snowflake: names, types, logins, tags, timeouts and transactions."""

import json
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import sqlalchemy

import cuped_sql as cs
from cuped_sql.errors import RejectedError, TransientError
from cuped_sql.warehouse import connect
from tests.support.checks import (
    AS_T,
    T,
    analyze,
    assert_row,
    assert_says,
    experiment,
    shop_table,
    through_sql,
)
from tests.support.emulator import failure
from tests.support.postgres import free_port


def test_three_part_names_in_any_case(snowflake):
    table = snowflake.load(T)
    [(database, schema)] = snowflake.rows("select current_database(), current_schema()")
    for name in f"{database}.{schema}.{table}".lower(), f'"{database}"."{schema}"."{table.upper()}"':
        assert_row(analyze(snowflake, name)[0], **AS_T)
        assert_row(through_sql(snowflake, name)[0], **AS_T)


def test_names_created_in_quotes(snowflake):
    table = snowflake.load(T)
    view = f"My {table}"
    snowflake.rows(f'create view "{view}" as select variant as "variant", x as "Pre", y from {table}')
    for name in f'"{view}"', view.upper():
        assert_row(analyze(snowflake, name, metrics={"y": {"covariates": ["pre"]}})[0], **AS_T)


def test_an_unknown_column_suggests_the_stored_name(snowflake):
    with pytest.raises(cs.SpecError, match='Did you mean "USER_ID"'):
        analyze(snowflake, T, unit="userid")


def test_the_kinds_of_column(snowflake):
    kinds = {
        "integer": (1, "number(38,0)"),
        "number": (Decimal("1.5"), "number(10,2)"),
        "boolean": (True, "boolean"),
        "text": ("a", "varchar"),
        "date": (date(2026, 1, 1), "date"),
        "timestamp": (datetime(2026, 1, 1), "timestamp_ntz"),
        "timestamptz": (datetime(2026, 1, 1, tzinfo=UTC), "timestamp_tz"),
        "timestamptz_local": (datetime(2026, 1, 1, tzinfo=UTC), "timestamp_ltz"),
        "number_float": (1.5, "float"),
    }
    table = snowflake.load({k: [v[0]] for k, v in kinds.items()}, {k: v[1] for k, v in kinds.items()})
    with connect(snowflake.connection) as warehouse:
        found = warehouse.columns(f"select * from {table}")
    assert found == [(name.upper(), name.partition("_")[0]) for name in kinds]


def test_long_float_ids_stay_apart_as_clusters(snowflake):
    data = {name: values * 3 for name, values in T.items()}
    data["user_id"] = [1e14 + i for i in data["user_id"]]
    assert_row(analyze(snowflake, data, cluster="user_id")[0], std_error=0.501885, df=3.497114)


def test_a_long_list_of_coefficients_is_split(snowflake):
    with connect(snowflake.connection) as warehouse:
        warehouse.dialect.record["values_rows"] = 1
        results = cs.analyze(experiment(snowflake.load(T), se_type="hc2"), warehouse)
    assert_row(results.to_dicts()[0], std_error=0.501885)
    assert results.sql[-1].count("(values") == 2


def test_a_callers_transaction_is_left_open(snowflake):
    table = snowflake.load(T)
    with snowflake.connection.connect() as connection:
        connection.exec_driver_sql(f"delete from {table} where user_id = 8")
        assert_row(cs.analyze(experiment(table), connection).to_dicts()[0], estimate=2.738095)
        with pytest.raises(cs.RunError, match="transaction"):
            cs.run(experiment(table, name="a", output={"table": snowflake.new_name()}), connection)
        connection.rollback()
    assert_row(analyze(snowflake, table)[0], **AS_T)


def test_only_selects_are_sent_inside_a_callers_transaction(snowflake, emulator):
    table = snowflake.load(T)
    with snowflake.connection.begin() as connection:
        start = len(emulator.requests)
        cs.analyze(experiment(table), connection)
        sent = [re.sub(r"--.*\n", "", each["sqlText"]) for each in emulator.requests[start:]]
    assert {sql.split()[0] for sql in sent} == {"select", "with"}


def test_a_failed_write_is_rolled_back(snowflake):
    table = snowflake.load(T)
    autocommits = snowflake.connection.execution_options(isolation_level="AUTOCOMMIT")
    for connection in snowflake.connection, autocommits:
        with connect(connection) as warehouse:
            with pytest.raises(RejectedError), warehouse.writing("lock"):  # noqa: PT012
                warehouse.rows(f"delete from {table}")
                warehouse.rows("insert into nowhere values (1)")
            assert warehouse.rows(f"select count(*) from {table}") == [(8,)]


def test_an_analysis_runs_one_statement_under_our_tag(snowflake, emulator):
    metrics = {"y": {"covariates": ["x_gaps", {"category": "platform"}]}, "x": {"per": "orders"}}
    table, start = shop_table(snowflake), len(emulator.requests)
    analyze(snowflake, table, metrics=metrics, segments=["country"], unit="row")
    requests = [each for each in emulator.requests[start:] if table in each["sqlText"].lower()]
    [scan] = [each for each in requests if not each.get("describeOnly")]
    assert scan["sqlText"].lower().count(table) == 1
    assert scan["parameters"] == {"QUERY_TAG": "cuped-sql", "PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW"}


def test_a_sessions_own_tag_is_kept(snowflake, emulator):
    def answer(sent):
        if sent["sqlText"].startswith("show parameters"):
            text = {"type": "text", "nullable": True, "length": 99, "precision": None, "scale": None}
            rowtype = [{"name": name, **text} for name in ("key", "value")]
            data = {"rowtype": rowtype, "rowset": [["QUERY_TAG", "growth team"]], "total": 1}
            return {"success": True, "data": data}

    emulator.answer = answer
    with connect(snowflake.connection) as warehouse:
        assert warehouse.rows("select 7") == [(7,)]
        assert "QUERY_TAG" not in emulator.requests[-1]["parameters"]


def test_a_timeout_is_kept_by_the_server_and_by_us(snowflake, emulator):
    cancelled, seen = threading.Event(), {}

    def answer(sent):
        seen[sent["sqlText"]] = sent
        if "system$cancel_all_queries" in sent["sqlText"]:
            cancelled.set()
            return failure(1, "0A000", "not emulated")
        if sent["sqlText"] == "select 7" and cancelled.wait(20):
            return failure(604, "57014", "SQL execution canceled")

    emulator.answer = answer
    with connect(snowflake.url, timeout=0.5) as warehouse:
        with pytest.raises(cs.WarehouseError, match=r"cancelled after 0\.5 s"):
            warehouse.rows("select 7")
        assert warehouse.rows("select 8") == [(8,)]
    assert seen["select 7"]["parameters"]["STATEMENT_TIMEOUT_IN_SECONDS"] == 1
    assert f"select system$cancel_all_queries({len(emulator.logins)})" in seen


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (failure(904, "42000", "SQL compilation error: invalid identifier 'A'"), RejectedError),
        (failure(90105, "22000", "This session does not have a current database."), RejectedError),
        (failure(3001, "42501", "Insufficient privileges to operate on table"), cs.WarehouseError),
        (failure(606, "57P03", "No active warehouse selected in the current session."), cs.WarehouseError),
        (failure(250002, "08003", "Connection is closed"), TransientError),
        (failure(625, "57014", "The number of waiters for this lock exceeds the limit"), TransientError),
    ],
    ids=["name", "database", "privilege", "warehouse", "connection", "lock"],
)
def test_whose_fault_an_error_is(snowflake, emulator, reply, kind):
    emulator.answer = lambda sent: reply if sent["sqlText"] == "select 7" else None
    with connect(snowflake.connection) as warehouse, pytest.raises(kind) as error:
        warehouse.rows("select 7")
    assert type(error.value) is kind
    assert reply["message"] in str(error.value)


def test_the_command_line_logs_in_with_a_key_pair(snowflake, emulator, tmp_path):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, profile = tmp_path / "key.p8", tmp_path / "connections.toml"
    key.write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"open sesame"),
        )
    )
    login = {"private_key_file": str(key), "private_key_file_pwd": "open sesame", "password": None}
    profile.write_text(emulator.profile(authenticator="SNOWFLAKE_JWT", **login))
    profile.chmod(0o600)
    environment = {**os.environ, "SNOWFLAKE_HOME": str(tmp_path)}
    del environment["SNOWFLAKE_CONNECTIONS"]
    options = f"--variant variant --control control --metric y:x --format json --url {snowflake.url}"
    command = [sys.executable, "-m", "cuped_sql", "analyze", snowflake.load(T), *options.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_row(json.loads(done.stdout)[0], **AS_T)
    assert emulator.logins[-1]["AUTHENTICATOR"] == "SNOWFLAKE_JWT"
    assert emulator.logins[-1]["TOKEN"]


@pytest.mark.parametrize(
    ("query", "changes", "says"),
    [
        ({"connection_name": "emulater"}, {}, ["emulater", "emulator"]),
        ({}, {"private_key_file": "absent.p8", "password": None}, ["absent.p8"]),
        ({"private_key_file": "key.p8"}, {}, ["private_key_file"]),
    ],
    ids=["name", "key file", "key in the URL"],
)
def test_a_login_that_cannot_work(snowflake, emulator, monkeypatch, query, changes, says):
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", emulator.profile(**changes))
    url = sqlalchemy.make_url(snowflake.url).update_query_dict(
        query | {"private_key_file_pwd": "open sesame"}
    )
    with pytest.raises(cs.CupedError) as error:
        cs.analyze(experiment("units"), url)
    assert_says(error.value, *says)
    assert "sesame" not in str(error.value)
    assert not isinstance(error.value, TransientError)


def test_a_server_that_is_not_there_is_worth_a_retry(snowflake, emulator, monkeypatch):
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", emulator.profile(port=free_port(), login_timeout=1))
    with pytest.raises(TransientError, match="Cannot connect"):
        cs.analyze(experiment("units"), snowflake.url)


@pytest.mark.parametrize(
    ("name", "is_retried"),
    [
        ("OperationalError", True),
        ("ServiceUnavailableError", True),
        ("BadGatewayError", True),
        ("DatabaseError", False),
        ("ForbiddenError", False),
        ("NonRetryableTlsError", False),
    ],
)
def test_a_failed_login_is_sorted_by_its_class(snowflake, emulator, monkeypatch, name, is_retried):
    from snowflake import connector

    def refuse(**_):
        raise getattr(connector.errors, name)(msg="No login", errno=250001, sqlstate="08001")

    monkeypatch.setattr(connector, "connect", refuse)
    with pytest.raises(cs.WarehouseError, match="Cannot connect") as error:
        cs.analyze(experiment("units"), snowflake.url)
    assert isinstance(error.value, TransientError) == is_retried


def test_a_first_run_lists_no_tables_and_a_mistyped_name_outlasts_a_long_list(snowflake, emulator):
    too_long = failure(90030, "22000", "Information schema query returned too much data.")
    spec = experiment(snowflake.load(T), name="a", output={"table": snowflake.new_name()})
    start = len(emulator.requests)
    cs.run(spec, snowflake.connection)
    assert not [sql for sql in snowflake.sent(start) if "information_schema" in sql]
    emulator.answer = lambda sent: "information_schema" in sent["sqlText"] and too_long
    with pytest.raises(cs.SpecError, match='cannot read "untis"'):
        cs.analyze(experiment("untis"), snowflake.connection)


def test_a_scratch_schema_is_removed_with_all_that_was_made(snowflake, emulator):
    def schemas():
        return {row["name"] for row in snowflake.dicts("show schemas")}

    before = schemas()
    with type(snowflake).open("snowflake://?connection_name=emulator") as account:
        assert_row(analyze(account, T)[0], **AS_T)
        account.rows(f"create schema {account.new_name()}")
        assert len(schemas() - before) == 2
    assert schemas() == before
