"""What a CSV file's values mean: numbers, gaps, labels, and columns in expressions."""

import json

import duckdb
import pandas as pd
import pytest
from click.testing import CliRunner

import cuped_sql as cs
from cuped_sql.cli import main
from cuped_sql.cli.analyze import analyze
from cuped_sql.spec.files import FILE_OPTIONS
from tests.sources.file.saved import CSV, HEADER, ROWS, arms, from_sql, run, run_sql, save, text
from tests.support.checks import AS_T, T, assert_row, assert_same, assert_says, experiment


def refused(path, options=None, **spec):
    with pytest.raises(cs.DataError) as caught:
        run(path, options, **spec)
    return str(caught.value)


@pytest.mark.parametrize(
    ("gap", "options"),
    [
        ("", {}),
        ("NA", {}),
        (" NULL", {}),
        ("N/A", {}),
        ("<NA>", {}),
        ("(null)", {}),
        ("-999", {"gaps": -999}),
    ],
)
def test_a_gap_is_null_in_numbers_and_variants(tmp_path, gap, options):
    path = save(tmp_path, text(x=[gap, 2, 3, 4, 2, 3, 4, gap]) + f"9,{gap},1,1\n")
    [row] = run(path, options)
    assert_row(row, estimate=4.5, std_error=1.680154)
    assert "1 row with a NULL variant" in row["notes"]


@pytest.mark.parametrize(
    ("value", "remedy"), [("1200.50 €", "currency"), ("12%", "% sign"), ("nan", "--gap")]
)
def test_a_value_that_is_nearly_a_number_has_a_remedy(tmp_path, value, remedy):
    assert_says(refused(save(tmp_path, text(y=[value, *range(7)]))), '"y"', remedy)


def test_na_is_a_value_in_a_segment_unless_listed(tmp_path):
    path = save(tmp_path, text(region=["NA", "NA", "NULL", ""] * 2))
    assert {row["segment_value"] for row in run(path, segments=["region"])} == {"all", "NA", "(missing)"}
    listed = run(path, {"gaps": ["NA", "NULL"]}, segments=["region"])
    assert {row["segment_value"] for row in listed} == {"all", "(missing)"}


def test_na_is_no_cluster(tmp_path):
    assert '"user_id" is NULL' in refused(save(tmp_path, text(user_id=["NA", *range(7)])), cluster="user_id")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("NaN", ['"NaN"', "finite", "--gap"]),
        ("-inf", ['"-inf"', "finite"]),
        ("NA", ["NULL on 1 of 8"]),
        ("12,5", ['"12,5"', "decimal comma", 'decimal: ","']),
        ("1,250", ['"1,250"', 'decimal: ","', "--thousands"]),
        ("1.250", ['"1.250"', 'decimal: "."', 'thousands: "."']),
        ("1,250.5", ['"1,250.5"', "--thousands"]),
        ("1 250", ['"1 250"', "--thousands"]),
        ("$12", ['"$12"', "currency"]),
    ],
)
def test_an_unclear_number_is_named(tmp_path, value, words):
    assert_says(refused(save(tmp_path, text(";", y=[*T["y"][:7], value]))), '"y"', *words)


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        ("{}000,50", {"decimal": ","}),
        ("{},000.5", {"thousands": ","}),
        ("{}.000,5", {"thousands": "."}),
        ("{}\u202f000,5", {"thousands": "space", "decimal": ","}),
        ("{}'000.5", {"thousands": "'"}),
        ("{}000.500", {}),
    ],
)
def test_decimal_marks_and_separators(tmp_path, spell, options):
    path = save(tmp_path, text(";", y=map(spell.format, T["y"])))
    assert_row(*run(path, options), estimate=2700, mean_control=5900.5)


@pytest.mark.parametrize(
    ("spell", "options", "mean"),
    [
        ("${},250.00", {"symbols": "$", "thousands": ","}, 5250),
        ("-${}.50", {"symbols": ["$", "%"]}, -5.5),
        ("{}.250,00\xa0€", {"symbols": "€", "thousands": "."}, 5250),
        ("USD {}", {"symbols": "USD"}, 5),
        ("{}%", {"symbols": "%"}, 0.05),
    ],
)
@pytest.mark.parametrize("value", ["y", {"sql": "y + 0"}], ids=["column", "expression"])
def test_a_listed_symbol_is_read(tmp_path, spell, options, mean, value):
    path = save(tmp_path, text(";", y=map(spell.format, T["y"])))
    assert_row(*run(path, options, metrics={"y": {"value": value}}), mean_control=mean)


@pytest.mark.parametrize(
    ("value", "word"), [("€12", "--symbol"), ("1$2", "--symbol"), ("$1.250", "thousands")]
)
def test_a_symbol_hides_no_other_fault(tmp_path, value, word):
    assert_says(refused(save(tmp_path, text(y=[value, *["$1"] * 7])), {"symbols": "$"}), value, word)


GROUPED = ["664", "1.681", "902", "1.040", "1.200", "998", "2.310", "1.002"]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("value", ["y", {"sql": "y + 0"}], ids=["column", "expression"])
def test_a_point_that_may_group_thousands_is_refused(tmp_path, delimiter, value):
    path = save(tmp_path, text(delimiter, y=GROUPED, version=["1.5"] * 8))
    spec = {"metrics": {"y": {"value": value}}, "segments": ["version"]}
    assert_says(refused(path, **spec), '"1.681"', 'thousands: "."', 'decimal: "."')
    assert_row(run(path, {"thousands": "."}, **spec)[0], mean_control=1071.75)
    assert_row(run(path, {"decimal": "."}, **spec)[0], mean_control=392.18025)


def test_a_point_that_may_group_thousands_is_refused_far_down(tmp_path):
    assert '"1.681"' in refused(save(tmp_path, HEADER + "".join(ROWS) * 300 + "9,control,1,1.681\n"))


def test_another_number_shows_that_the_point_is_decimal(tmp_path):
    asked = experiment(tmp_path / "units.csv", metrics={"y": {}})
    sql = cs.to_sql(asked)
    path = save(tmp_path, text(y=GROUPED))
    with pytest.raises(duckdb.Error, match="thousands separator"):
        from_sql(asked, sql)
    save(tmp_path, text(y=[*GROUPED[:7], "0.125"]))
    assert_row(*from_sql(asked, sql), mean_control=392.18025)
    assert_row(*run(path, metrics={"y": {}}), mean_control=392.18025)


@pytest.mark.parametrize("label", ["Total", " TOTAL", "Grand Total", "Summe"])
@pytest.mark.parametrize("variant", ["variant", {"sql": "variant"}], ids=["column", "expression"])
def test_a_row_of_totals_is_no_variant(tmp_path, label, variant):
    path = save(tmp_path, CSV + f",{label},24,54\n")
    assert_says(refused(path, variant=variant), label, "totals", "Remove the row")
    assert_row(*run(path, {"gaps": [label.strip()]}, variant=variant), **AS_T)


def test_a_variant_may_be_called_total(tmp_path):
    content = text(variant=arms("control", "total"))
    assert_row(*run(save(tmp_path, content), allocation={"control": 1, "total": 1}), **AS_T)
    for options in {}, {"spellings": "merge"}:
        assert_row(*run(save(tmp_path, content * 20), options, unit="row"), variant="total", n_treatment=80)


@pytest.mark.parametrize(("value", "options"), [("1.5", {"decimal": ","}), ("1,5", {"thousands": ","})])
def test_a_number_against_the_options_is_refused(tmp_path, value, options):
    assert f'"{value}"' in refused(save(tmp_path, text(";", y=[*T["y"][:7], value])), options)


@pytest.mark.parametrize("value", ["y", {"sql": "y + 0"}], ids=["column", "expression"])
def test_what_first_appears_after_100_000_integers(tmp_path, value):
    early = "variant,y\n" + "control,0\ncontrol,2\n" * 50_001 + "treatment,0.4\ntreatment,"
    metrics = {"y": {"value": value}}
    assert_row(*run(save(tmp_path, early + "1.3\n"), metrics=metrics), mean_treatment=0.85)
    assert '"y" holds "oops"' in refused(save(tmp_path, early + "oops\n"), metrics=metrics)


def test_to_sql_refuses_text_too(tmp_path):
    with pytest.raises(duckdb.Error, match='"y" holds "1,5"'):
        run_sql(save(tmp_path, text(";", y=[*T["y"][:7], "1,5"])))


def test_a_text_column_is_no_metric(tmp_path):
    with pytest.raises(cs.SpecError, match='"variant" holds text, not numbers'):
        run(save(tmp_path, CSV), metrics={"variant": {}})


def test_booleans_in_any_spelling(tmp_path):
    path = save(tmp_path, text(y=["FALSE", "no", "t", "0", "True", " Y", "off", "yes"]))
    frame = pd.DataFrame(T | {"y": [0, 0, 1, 0, 1, 1, 0, 1]})
    assert_same(run(path), cs.analyze(experiment(frame)).to_dicts())


@pytest.mark.parametrize(
    "labels", [("no", "yes"), ("F", "T"), ("7", "007"), ("1.1", "1.10"), ("null", "new")], ids=str
)
@pytest.mark.parametrize("variant", ["variant", {"sql": "variant"}], ids=["column", "expression"])
def test_variants_stay_as_typed(tmp_path, labels, variant):
    [row] = run(save(tmp_path, text(variant=arms(*labels))), variant=variant, control=labels[0])
    assert_row(row, **AS_T, control=labels[0], variant=labels[1])


def test_ids_stay_distinct(tmp_path):
    ids = ["7", "007", "7.0", "7e0", *(10**22 + i for i in range(4))]
    assert_row(*run(save(tmp_path, text(user_id=ids)), unit="user_id"), **AS_T)


def test_one_column_as_a_label_a_number_and_in_an_expression(tmp_path):
    path = save(tmp_path, text(flag=["yes", "no"] * 4))
    metrics = {"a": {"value": "flag"}, "b": {"value": {"sql": "flag::int * y"}}}
    rows = run(path, metrics=metrics, segments=["flag"])
    assert {row["segment_value"] for row in rows} == {"all", "yes", "no"}
    assert [row["mean_control"] for row in rows if row["segment"] == "all"] == [0.5, 1.75]


@pytest.mark.parametrize("twin", ["Control", "control\t"])
def test_variants_that_differ_in_case_or_spaces(tmp_path, twin):
    path = save(tmp_path, text(variant=[twin, *T["variant"][1:]]))
    assert_says(refused(path), f'"{twin}"', '"control"', "spellings: merge", "--spellings")
    assert_row(*run(path, {"spellings": "merge"}, control="CONTROL"), **AS_T, control="CONTROL")
    assert {row["variant"] for row in run(path, {"spellings": "keep"})} == {twin, "treatment"}


@pytest.mark.parametrize("twin", ["control.", "\uff43ontrol"])
def test_variants_that_look_like_one_name(tmp_path, twin):
    path = save(tmp_path, text(variant=[twin, *T["variant"][1:]]))
    assert_says(refused(path), ascii(twin), "'control'", "spellings: keep")
    assert {row["variant"] for row in run(path, {"spellings": "keep"})} == {twin, "treatment"}


def test_an_expression_takes_the_column_of_its_own_spelling(tmp_path):
    metrics = {"m": {"value": {"sql": "y + 0"}}}
    assert_row(*run(save(tmp_path, text(Y=[0] * 8)), metrics=metrics), mean_control=5)


DAYS = [1, 2, 3, 4, 9, 10, 11, 12]
ZONES = ["Z", " UTC", "-01", " -0100", " America/New_York", "+01:00", " +0100", " Europe/Berlin"]


@pytest.mark.parametrize(
    ("sql", "values", "options"),
    [
        ("Z > 9", DAYS, {}),
        ('"z" > x + 5', [f" {day}.5" for day in [1, 2, 3, 4, 1, 9, 10, 11]], {}),
        ("z > 9.5", [f'"{day},1"' for day in DAYS], {"decimal": ","}),
        ("z is null", [1, 1, 1, 1, 1, "NA", "", "NULL"], {}),
        ("z = 'NA'", ["EU"] * 5 + ["NA"] * 3, {}),
        ("z = '007'", ["7"] * 5 + ["007"] * 3, {}),
        ("z = '1.10'", ["1.1"] * 5 + ["1.10"] * 3, {"text": "z"}),
        ("z % 2", [2**60] * 5 + [2**60 + 1] * 3, {}),
        ("z and y > 0", ["No"] * 5 + ["Yes"] * 3, {}),
        ("day(z) > 9", [f"2026-3-{day}" for day in DAYS], {}),
        ("hour(z) > 9", [f"2026-03-01T{day:02}:00:00" for day in DAYS], {}),
        ("z > date '2026-03-09'", [f"{day}/03/2026" for day in DAYS], {"date_format": "%d/%m/%Y"}),
        ("hour(z) > 9", [f"01/03/2026 {day}:00:00" for day in DAYS], {"date_format": "%d/%m/%Y %T"}),
        ("hour(z) > 12", ["1/3/26 9 AM"] * 5 + ["1/3/26 9 PM"] * 3, {"date_format": "%d/%m/%y %-I %p"}),
        ("z < timestamptz '2026-03-01 08:30:00Z'", [f"2026-03-01 09:00:00{zone}" for zone in ZONES], {}),
        ("month(strptime(z, '%m/%d/%Y')) > 9", [f"{day}/03/2026" for day in DAYS], {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_expression_sees_typed_columns(tmp_path, sql, values, options):
    rows = run(save(tmp_path, text(z=values)), options, metrics={"m": {"value": {"sql": sql}}})
    assert_row(*rows, mean_control=0, mean_treatment=0.75)


@pytest.mark.parametrize("sql", ["z", "z = true", "not z", "lower(z::varchar) = 'true'"])
def test_booleans_in_a_label_expression(tmp_path, sql):
    variant = {"sql": f"case when {sql} then 'b' else 'a' end"}
    [row] = run(save(tmp_path, text(z=arms("False", "True"))), variant=variant, control="a")
    assert_row(row, estimate=-2.7 if sql == "not z" else 2.7)


def test_day_and_month_order_matters_only_in_an_expression(tmp_path):
    path = save(tmp_path, text(day=["01/02/2026"] * 8))
    assert run(path, segments=["day"])[1]["segment_value"] == "01/02/2026"
    message = refused(path, segments=[{"sql": "day > '2026-01-15'"}])
    assert_says(message, '"day"', "01/02/2026", "date_format")


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("", " 02:00:00 PM"),
        (" 09:00:00", " 02:00:00 PM"),
        (" 09:00:00", " 09:00:00 CET"),
        ("T09:00:00Z", " 09:00"),
    ],
)
def test_no_part_of_a_time_is_dropped_or_made_up(tmp_path, usual, odd):
    path = save(tmp_path, text(z=[f"2026-03-01{each}" for each in [odd, *[usual] * 7]]))
    assert_says(
        refused(path, segments=[{"sql": "hour(z) > 9"}]), f'"z" holds "2026-03-01{odd}"', "date_format"
    )


def test_decimal_commas_are_not_compared_as_text(tmp_path):
    path = save(tmp_path, text(";", a=["9,5"] * 8, b=["10,5"] * 8))
    assert "decimal comma" in refused(path, segments=[{"sql": "a > b"}])


@pytest.mark.parametrize(
    "source",
    [
        {"file": "a.parquet", "decimal": ","},
        {"file": "a.csv", "decimal": ",", "thousands": ","},
        {"file": "a.csv", "delimiter": "ab"},
        {"file": "a.csv", "skip": -1},
    ],
)
def test_options_are_checked(source):
    with pytest.raises(cs.SpecError, match=rf"source\.{list(source)[-1]}"):
        experiment(source)


def test_every_option_has_a_flag_but_those_for_expressions(tmp_path):
    assert set(FILE_OPTIONS) - {each.name for each in analyze.params} == {"date_format", "text"}
    content = text("\t", y=[f"{y}.000,5" for y in T["y"]], é=[1] * 8) + "9\t?\t1\t1\t1\n"
    path = save(tmp_path, content.encode("latin-1"))
    flags = "--variant variant --control control --metric y:x --format json --delimiter tab --skip 0"
    flags += " --encoding latin-1 --decimal , --thousands . --gap ? --spellings merge"
    done = CliRunner().invoke(main, ["analyze", str(path), *flags.split()])
    assert_row(*json.loads(done.stdout), estimate=2700)
