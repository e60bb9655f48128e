"""Workbooks, JSON, folders, several paths, and one file or sheet per variant."""

import gzip
import json

import polars as pl
import pytest
from click.testing import CliRunner

import cuped_sql as cs
from cuped_sql.cli import main
from cuped_sql.jobs.output import spec_hash
from tests.sources.file.saved import CSV, HEADER, ROWS, rows_of, run, run_sql, save, save_book
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment

HALVES = {"control": slice(0, 4), "treatment": slice(4, 8)}
FRAME = pl.DataFrame(T)


def refused(path, options=None, **spec):
    with pytest.raises((cs.DataError, cs.SpecError)) as caught:
        run(path, options, **spec)
    return caught.value


def json_lines(**columns):
    names, *rows = rows_of(**columns)
    return "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def test_the_sheet_with_the_columns_is_found_among_others(tmp_path):
    data = [["Checkout test"], [], *rows_of(), [], ["Source: the shop"]]
    sheets = {"About": [["y", "Spend"], ["x", "Spend before"]], "Empty": [], "Data": data}
    [row] = run(save_book(tmp_path, sheets))
    assert_row(row, **AS_T, n_control=4)
    assert not row["notes"]


def test_of_two_likely_sheets_one_must_be_named(tmp_path):
    other = [["variant", "y"], ["control", 1], ["treatment", 2]]
    path = save_book(tmp_path, {"Summary": other, "2026": rows_of()})
    assert_says(refused(path), '"Summary", "2026"', "--sheet", "sheet_name")
    assert_says(refused(path, {"sheet": "2025"}), 'no sheet "2025"', '"2026"')
    assert_row(*run(path, {"sheet": 2026}), **AS_T)
    assert_says(refused(save(tmp_path, CSV), {"sheet": "a"}), "no workbook")


def test_cells_keep_their_meaning(tmp_path):
    rows = rows_of(
        variant=[False] * 4 + [True] * 4, y=[y + 0.125 for y in T["y"]], user_id=["007", *range(7, 14)]
    )
    path = save_book(tmp_path, {"a": rows}, merged=["B2:B5", "B6:B9"])
    for options in {}, {"thousands": "."}:
        [row] = run(path, options, control=False, unit="user_id")
        assert_row(row, **AS_T, variant="true", n_control=4, n_treatment=4)
        assert row["mean_control"] == pytest.approx(run(save(tmp_path, CSV))[0]["mean_control"] + 0.125)


@pytest.mark.parametrize(("cell", "word"), [("#DIV/0!", "#DIV/0!"), ("1.250", "thousands")])
def test_a_cell_that_is_no_clear_number_is_named(tmp_path, cell, word):
    assert_says(refused(save_book(tmp_path, {"a": rows_of(x=[cell, *range(7)])})), '"x"', word)


@pytest.mark.parametrize("name", ["units.xlsx", "units.csv.gz"])
def test_a_broken_file_is_named(tmp_path, name):
    assert_says(refused(save(tmp_path, b"PK\3\4", name)), "cannot read", name)


def test_a_changed_workbook_is_read_afresh(tmp_path):
    run(save_book(tmp_path, {"a": rows_of(y=range(8))}))
    assert_row(*run(save_book(tmp_path, {"a": rows_of()})), **AS_T)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("units.jsonl", json_lines()),
        ("units.ndjson.gz", gzip.compress(json_lines(y=map(str, T["y"])).encode())),
        ("units.json", json.dumps(FRAME.to_dicts(), indent=1)),
    ],
    ids=["lines", "numbers as text", "array"],
)
def test_json(tmp_path, name, content):
    for route in run, run_sql:
        assert_row(*route(save(tmp_path, content, name)), **AS_T)


def test_json_labels_stay_as_typed_and_only_text_can_be_ambiguous(tmp_path):
    path = save(tmp_path, json_lines(variant=["007"] * 4 + [7] * 4, y=[1.125] * 4 + [1, 2, 3, 4]), "a.jsonl")
    assert_row(*run(path, control="007", metrics={"y": {}}), variant="7", mean_control=1.125)
    assert_says(refused(save(tmp_path, json_lines(y=["1.125", *range(7)]), "a.jsonl")), "thousands")


def test_a_json_key_in_two_spellings_is_no_gap(tmp_path):
    path = save(tmp_path, json_lines().replace('"x"', '"X"', 1), "a.jsonl")
    assert_says(refused(path), '"X", "x"', "Spell them alike")


def test_a_table_away_from_the_left_edge_has_footers_and_totals_too(tmp_path):
    rows = [[None, *row] for row in rows_of()]
    [row] = run(save_book(tmp_path, {"a": [*rows, [None, "Source: the shop"]]}), unit="user_id")
    assert_row(row, **AS_T)
    assert not row["notes"]
    path = save_book(tmp_path, {name: [*rows, [None, "Total", None, 24, 54]] for name in HALVES})
    assert_says(refused(path, variant="sheet_name", unit="row"), "totals")


def test_a_json_key_may_first_appear_far_down(tmp_path):
    lines = '{"variant": "control"}\n' * 30_000 + '{"variant": "b", "y": 1}\n{"variant": "b", "y": 4}\n'
    [row] = run(save(tmp_path, lines, "a.jsonl"), metrics={"y": {"missing": "zero"}})
    assert_row(row, n_control=30_000, estimate=2.5)


@pytest.mark.parametrize("form", ["parquet", "csv", "ndjson"])
def test_a_partitioned_folder(tmp_path, form):
    for label, at in zip(["007", "7"], HALVES.values(), strict=True):
        (folder := tmp_path / f"t/variant={label}").mkdir(parents=True)
        getattr(FRAME[at].drop("variant"), f"write_{form}")(folder / f"part-0.{form}")
    (tmp_path / "t/_temporary").mkdir()
    for name in "_SUCCESS", "variant=7/.part.crc", f"_temporary/part.{form}":
        save(tmp_path / "t", "junk", name)
    for route in run, run_sql:
        assert_row(*route(tmp_path / "t", control="007"), **AS_T, variant="7", n_control=4)


def test_a_folder_does_not_replace_a_stored_column(tmp_path):
    (tmp_path / "x=1").mkdir()
    FRAME.write_parquet(tmp_path / "x=1/a.parquet")
    assert_row(*run(tmp_path / "x=1/a.parquet"), **AS_T)


def test_a_folder_that_would_count_rows_twice_is_refused(tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet")
    assert_says(refused(tmp_path, {"gaps": -999}), "Parquet", "no gaps")
    save(tmp_path, CSV, "a.csv")
    assert_says(refused(tmp_path), "a.csv", "a.parquet", "differ in format")
    (tmp_path / "_delta_log").mkdir()
    save(tmp_path / "_delta_log", "{}", "0.json")
    assert_says(refused(tmp_path), "Delta", "Export")


def test_a_signed_url_is_parquet():
    assert "read_parquet" in cs.to_sql(experiment("https://example.com/x.parquet?sig=a.csv"))


def test_several_paths_in_python_in_yaml_and_as_arguments(tmp_path):
    a, b = (save(tmp_path, HEADER + "".join(ROWS[at]), f"{name}.csv") for name, at in HALVES.items())
    assert_row(*run([a, b, tmp_path / "c*.csv"]), **AS_T, n_control=4)
    assert_says(refused([a, tmp_path / "gone.csv"]), "no file matches", "gone.csv")
    for source in "[control.csv, treatment.csv]", "{file: [control.csv, treatment.csv]}":
        keys = "variant: variant\ncontrol: control\nmetrics: {y: {covariates: x}}"
        spec = save(tmp_path, f"source: {source}\n{keys}", "a.yml")
        assert_row(*cs.analyze(cs.Experiment.from_yaml(spec)).to_dicts(), **AS_T)
        assert "and its columns" in CliRunner().invoke(main, ["validate", str(spec)]).stdout
    flags = "--variant variant --control control --metric y:x --format json"
    assert_row(
        *json.loads(CliRunner().invoke(main, ["analyze", str(a), str(b), *flags.split()]).stdout), **AS_T
    )


def test_a_hash_knows_files_by_name_alone():
    assert spec_hash(experiment(["a/x.csv", "a/y.csv"])) == spec_hash(experiment(["b/x.csv", "b/y.csv"]))
    assert (
        spec_hash(experiment(["a/x.csv"])) == spec_hash(experiment("x.csv")) != spec_hash(experiment("y.csv"))
    )


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson"])
def test_one_file_per_variant(tmp_path, form):
    for name, at in HALVES.items():
        getattr(FRAME[at].drop("variant"), f"write_{form}")(tmp_path / f"{name}.{form}")
    assert_row(*run(tmp_path, variant="file_name"), **AS_T, variant="treatment")
    assert_says(refused(tmp_path / f"*.{form}", variant="arm"), 'no column "arm"')


def test_one_sheet_per_variant(tmp_path):
    sheets = {name: [["x", "y"], *FRAME[at].select("x", "y").rows()] for name, at in HALVES.items()}
    path = save_book(tmp_path, sheets | {"About": [["Ask Jo"]]})
    flags = "--variant sheet_name --control control --metric y:x --format json"
    for more in [], ["--sheet", "control", "--sheet", "treatment"]:
        done = CliRunner().invoke(main, ["analyze", str(path), *flags.split(), *more])
        assert_row(*json.loads(done.stdout), **AS_T, variant="treatment")
    lacking = save_book(tmp_path, sheets | {"third": [["y"], [1], [2]]})
    assert_says(refused(lacking, variant="sheet_name"), '"x"', 'sheet "third"')


@pytest.mark.parametrize(
    ("content", "word"),
    [("id,y\n1,1\n2,2\nTotal,3\n", "totals"), ('y\n1\n""\n2\n', "Write NA"), ("y\n1\n\n2\n", "Write NA")],
)
def test_a_file_per_variant_gains_and_loses_no_unit(tmp_path, content, word):
    for name in HALVES:
        save(tmp_path, content, f"{name}.csv")
    assert_says(refused(tmp_path, variant="file_name", metrics={"y": {"missing": "zero"}}), word)
