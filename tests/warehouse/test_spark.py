"""What is particular to Spark: its plan, its settings, and its two kinds of session."""

import re
import socket
from contextlib import contextmanager

import numpy as np
import pytest

import cuped_sql as cs
from cuped_sql.errors import TransientError
from cuped_sql.warehouse import connect
from tests.support.checks import (
    AS_T,
    T,
    analyze,
    assert_matches_reference,
    assert_row,
    assert_says,
    experiment,
    through_sql,
)
from tests.support.emulator import HOST


@contextmanager
def setting(spark, name, value):
    before = spark.connection.conf.get(name)
    spark.connection.conf.set(name, value)
    try:
        yield
    finally:
        spark.connection.conf.set(name, before)


def wide(rows, metrics):
    rng = np.random.default_rng(rows)
    data = {f"{side}{i}": rng.normal(i, 1, rows) for side in "xy" for i in range(metrics)}
    data["variant"] = ["control", "treatment"] * (rows // 2)
    return data, {f"y{i}": {"covariates": [f"x{i}"]} for i in range(metrics)}


def test_ten_metrics_take_one_scan_that_is_summed_before_the_shuffle(local_spark, caplog):
    data, metrics = wide(600, 10)
    with caplog.at_level("DEBUG", "cuped_sql"):
        results = cs.analyze(experiment(local_spark.load(data), metrics=metrics), local_spark.connection)
    assert_matches_reference(results.to_dicts(), data, metrics=metrics)
    assert len([line for line in caplog.messages if "limit 0" not in line]) == 1

    [sql] = results.sql
    with setting(local_spark, "spark.sql.adaptive.enabled", "false"):  # which hides the plan's nodes
        frame = local_spark.connection.sql(sql)
        frame.collect()
    nodes, node = [], frame._jdf.queryExecution().executedPlan()
    while node:
        assert node.children().size() <= 1
        nodes.append(node)
        node = node.children().headOption().getOrElse(None) if node.children().size() else None
    names = [each.nodeName().strip() for each in nodes]
    assert names[-1].startswith("Scan parquet")
    assert names.count("Exchange") == 1
    shuffle = names.index("Exchange")
    assert names[shuffle + 1].startswith("WholeStageCodegen")
    assert re.match(r"HashAggregate.*partial_", nodes[shuffle + 2].simpleString(5))
    # One row for each variant in each of the three partitions, whatever their size.
    assert nodes[shuffle].metrics().apply("shuffleRecordsWritten").value() == 2 * 3


def test_more_sums_than_whole_stage_codegen_takes(spark):
    data, metrics = wide(30, 16)
    assert int(spark.connection.conf.get("spark.sql.codegen.maxFields")) < 16 * 8
    assert_matches_reference(analyze(spark, data, metrics=metrics), data, metrics=metrics)


def test_variables_are_not_filled_in(spark):
    labels = "${spark.sql.ansi.enabled}", "${env:HOME}\\${x}'"
    table = spark.load(T | {"variant": [labels[0]] * 4 + [labels[1]] * 4})
    spec = {"control": labels[0], "metrics": {"${cuped.lines}": {"value": "y", "covariates": ["x"]}}}
    spark.connection.conf.set("cuped.lines", "a comment\nends here")
    assert_row(analyze(spark, table, **spec, se_type="hc1")[0], std_error=0.527939, variant=labels[1])
    assert_row(through_sql(spark, table, **spec)[0], **AS_T, metric="${cuped.lines}")


def test_a_name_that_holds_a_variable_is_refused():
    with pytest.raises(cs.SpecError, match=r"y\$\{z\}.*Rename"):
        cs.to_sql(experiment("units", metrics={"y${z}": {}}), "spark")


def test_with_ansi_mode_off(spark):
    data = T | {"x": [x > 2 for x in T["x"]], "y": [y * 100_000 for y in T["y"]]}
    table = spark.load(data, {"y": "integer"})
    with setting(spark, "spark.sql.ansi.enabled", "false"):
        assert_matches_reference(analyze(spark, table), data)


def test_a_temporary_view(spark):
    view = spark.new_name()
    spark.connection.table(spark.load(T)).createTempView(view)
    assert_row(analyze(spark, view)[0], **AS_T)


def test_a_failed_job_gives_its_cause_without_a_stack(spark):
    with pytest.raises(cs.WarehouseError) as error:
        analyze(spark, T, metrics={"y": {"value": {"sql": "cast(variant as double)"}}})
    assert_says(error.value, "CAST_INVALID_INPUT")
    assert len(str(error.value)) < 600


def test_writing_is_refused_with_the_reason(spark):
    output = spark.new_name()
    with pytest.raises(cs.RunError, match="transactions"):
        cs.run(experiment(spark.load(T), name="t", output={"table": output}), spark.connection)
    assert not spark.connection.catalog.tableExists(output)


def test_an_older_pyspark_is_refused_by_name(spark, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "3.5.2")
    with pytest.raises(cs.WarehouseError, match=r"PySpark 3\.5\.2.*4\.0 or later"):
        cs.analyze(experiment("units"), spark.connection)


def test_spark_connect(local_spark):
    table = local_spark.load(T)
    assert_row(cs.analyze(experiment(table), local_spark.url).to_dicts()[0], **AS_T)
    with type(local_spark).open(local_spark.url) as remote:
        assert_row(analyze(remote, T)[0], **AS_T)
        with pytest.raises(cs.SpecError, match="revnue") as error:
            analyze(remote, f"default.{table}", metrics={"y": {"value": {"sql": "revnue * 2"}}})
        assert len(str(error.value)) < 600
        assert remote.connection.getTags() == set()
    assert local_spark.rows("show schemas") == [("default",)]


def test_a_timeout_cancels_the_job(local_spark):
    for connection in local_spark.connection, local_spark.url:
        with connect(connection, timeout=1) as warehouse:
            with pytest.raises(cs.WarehouseError, match="cancelled after 1 s"):
                warehouse.rows("select max(sin(id)) from range(1000000000000)")
            warehouse.timeout = None
            assert warehouse.rows("select count(*) from range(5)") == [(5,)]


@pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")
def test_a_server_that_is_not_there(local_spark):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        url = f"sc://{HOST}:{closed.getsockname()[1]}/;user_id=hidden"
        with pytest.raises(TransientError) as error:
            cs.analyze(experiment("units"), url)
    assert "hidden" not in str(error.value)
    assert "refused" in str(error.value)
