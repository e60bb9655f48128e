"""Each kind of source, and each form that moments and results take."""

import gzip

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cuped_sql as cs
from tests.support.checks import AS_T, T, analyze, assert_row, assert_same, experiment, shop, shop_table

GAPS = {"metrics": {"y": {"covariates": ["x_gaps"]}}, "segments": ["country"]}
CSV = pd.DataFrame(T).to_csv(index=False)


def only_row(source, connection=None, **spec):
    [row] = cs.analyze(experiment(source, **spec), connection)
    return row


def test_a_view_in_a_schema(engine):
    table, schema = engine.load(T), engine.new_name()
    engine.rows(f"create schema {schema}")
    engine.rows(f"create view {schema}.{engine.quote('My Units')} as select * from {table}")
    for source in f'{schema}."My Units"', {"table": f"{schema}.My Units"}, f"{schema.upper()}.my units":
        assert_row(only_row(source, engine.connection), **AS_T)


@pytest.mark.parametrize(
    "query",
    [
        "select * from {}",
        "select * from {};\n",
        "select * from {} -- a last remark",
        "with units as (select * from {}) select * from units order by 1",
        "select * from {} where 'a%b :c {{{{ d }}}}' like 'a%b :c {{%'",
    ],
)
def test_a_query(engine, query):
    asked = experiment({"query": query.format(engine.load(T))})
    assert_row(cs.analyze(asked, engine.connection).to_dicts()[0], **AS_T)
    assert_row(
        cs.from_moments(asked, engine.rows(cs.to_sql(asked, dialect=engine.name))).to_dicts()[0], **AS_T
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("units.csv", CSV.encode()),
        ("it's 100%.CSV", CSV.encode()),
        ("excel.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("semicolons.csv", CSV.replace(",", ";").encode()),
        ("blank_lines.csv", f"{CSV}\n\n".encode()),
        ("tabs.tsv", CSV.replace(",", "\t").encode()),
        ("units.csv.gz", gzip.compress(CSV.encode())),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_csv_file(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content)
    for source in path, str(path), {"file": str(path)}:
        assert_row(only_row(source), **AS_T)


@pytest.mark.parametrize(
    "labels", [("off", "on"), ("no", "yes"), ("f", "t"), ("00", "01"), ("1.0", "1.1")], ids=str
)
def test_variants_in_a_csv_file_stay_as_typed(tmp_path, labels):
    path = tmp_path / "units.csv"
    path.write_text(CSV.replace("control", labels[0]).replace("treatment", labels[1]))
    assert_row(only_row(path, control=labels[0]), **AS_T, control=labels[0], variant=labels[1])


def test_a_fraction_late_in_a_csv_file_is_not_rounded(tmp_path):
    path = tmp_path / "units.csv"
    path.write_text("variant,y\n" + "control,0\ncontrol,2\n" * 30_000 + "treatment,0.4\ntreatment,1.3\n")
    assert_row(only_row(path, metrics={"y": {}}), mean_treatment=0.85)


def test_parquet_files_by_pattern(tmp_path):
    pl.DataFrame(T)[:3].write_parquet(tmp_path / "first.parquet")
    pl.DataFrame(T)[3:].select(reversed(T)).write_parquet(tmp_path / "second.parquet")
    assert_row(only_row(f"{tmp_path}/*.parquet"), **AS_T)


@pytest.mark.parametrize("se_type", ["welch", "hc1"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_frame(duck, frame, se_type):
    rows = cs.analyze(experiment(frame(shop()), **GAPS, se_type=se_type)).to_dicts()
    assert_same(rows, analyze(duck, shop_table(duck), **GAPS, se_type=se_type))


def test_pandas_extension_types():
    frame = pd.DataFrame(T).astype({"variant": "category", "x": "Int8", "y": "Float32"})
    assert_row(only_row(frame), **AS_T)


def test_a_frame_leaves_nothing_on_the_callers_connection(duck):
    before = duck.rows("select count(*) from information_schema.tables")
    assert_row(only_row(pd.DataFrame(T), duck.connection), **AS_T)
    with pytest.raises(cs.DataError):
        only_row(pd.DataFrame(T), duck.connection, control="nobody")
    assert duck.rows("select count(*) from information_schema.tables") == before


@pytest.mark.parametrize("source", ["units.csv", pd.DataFrame(T)], ids=["file", "frame"])
def test_postgres_cannot_read_files_or_frames(postgres, source):
    with pytest.raises(cs.SpecError, match="connection"):
        only_row(source, postgres.connection)


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        lambda rows: [tuple(row.values()) for row in rows],
        lambda rows: [dict(reversed(row.items())) for row in rows],
        pd.DataFrame,
        pl.DataFrame,
        pa.Table.from_pylist,
    ],
    ids=["dicts", "iterator", "tuples", "reordered", "pandas", "polars", "arrow"],
)
def test_the_forms_that_from_moments_reads(engine, form):
    asked = experiment(shop_table(engine), **GAPS, variant="variant_gaps")
    rows = cs.from_moments(asked, form(engine.dicts(cs.to_sql(asked, dialect=engine.name)))).to_dicts()
    assert_same(rows, cs.analyze(asked, engine.connection).to_dicts())


@pytest.mark.parametrize(
    "other", [{"y": {}}, {"y": {"covariates": ["x", "user_id"]}}, {"x": {"covariates": ["y"]}}]
)
def test_moments_of_another_spec_are_refused(duck, other):
    table = duck.load(T)
    rows = duck.dicts(cs.to_sql(experiment(table), dialect="duckdb"))
    with pytest.raises(cs.CupedError, match=r"to_sql|moments|spec"):
        cs.from_moments(experiment(table, metrics=other), rows)


def test_results_convert_without_loss(duck):
    results = cs.analyze(experiment(shop_table(duck), **GAPS, name="checkout"), duck.connection)
    rows = results.to_dicts()
    assert results.to_polars().to_dicts() == rows
    assert results.to_arrow().to_pylist() == rows
    assert results.to_pandas()["estimate"].tolist() == [row["estimate"] for row in rows]
    assert {type(value) for row in rows for value in row.values()} == {str, int, float, bool, type(None)}
    assert {row["experiment"] for row in rows} == {"checkout"}


def test_the_columns_do_not_change_with_the_options(duck):
    columns = """
        experiment as_of metric segment segment_value variant control n_control n_treatment mean_control
        mean_treatment estimate std_error statistic df p_value p_value_adj conf_low conf_high rel_estimate
        rel_conf_low rel_conf_high p_value_seq conf_low_seq conf_high_seq theta estimate_unadjusted
        std_error_unadjusted variance_reduction srm_p_value balance_p_value heterogeneity_p_value estimator
        se_type conf_level status notes verdict better running p_value_seq_adj rel_conf_low_seq
        rel_conf_high_seq metric_hash note_codes correction comparisons assigned_control assigned_treatment
        conf_low_unadjusted conf_high_unadjusted balance_p_value_adj heterogeneity_p_value_adj
        heterogeneity_verdict withheld_because role decision decision_reason margin worst_lift verdict_alpha
        mde days_remaining ended planned_end first_end chance_to_win posterior_lift posterior_low
        posterior_high srm_segment_p_value quantile triggered_share is_rate
    """
    for spec in {"metrics": {"y": {}}}, GAPS | {"cluster": "store"}, {"segments": ["user_id"]}:
        assert {tuple(row) for row in analyze(duck, shop_table(duck), **spec)} == {tuple(columns.split())}
