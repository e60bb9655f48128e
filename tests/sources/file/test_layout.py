"""A file's shape: delimiters, titles, empty rows, the header, compression and patterns."""

import gzip
import logging

import duckdb
import polars as pl
import pytest

import cuped_sql as cs
from tests.sources.file.saved import CSV, HEADER, ROWS, from_sql, run, run_sql, save, text
from tests.support.checks import AS_T, T, assert_row, assert_says, experiment

BODY = "".join(ROWS)
FORMS = {
    "bom": "\ufeff" + CSV,
    "bom before a quoted name in use": '\ufeff"y",x,variant\n'
    + "".join(f"{y},{x},{v}\n" for _, v, x, y in zip(*T.values(), strict=True)),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.rstrip(),
    "semicolons": text(";", note=["a, b, c, d, e, f"] * 8),
    "tabs": text("\t"),
    "pipes": text("|"),
    "title": "Checkout test, March\n\n" + CSV,
    "padded title": "Checkout test;;;\r\n;;;\r\nExported;2026;;\r\n" + text(";").replace("\n", "\r\n"),
    "title that names a column": "variant\n" + CSV,
    "title of two lines": '"Checkout\ntest",,,\n' + CSV,
    "excel hint": "sep=;\n" + text(";"),
    "empty rows": "\n" + HEADER + "\n,,,\n" + BODY + " , , ,\n,,,\n\n",
    "short empty rows": HEADER + "  \n" + BODY + ",\n\t\n",
    "short empty rows far down": CSV + ",,,\n" * 300 + "  \n,\n",
    "header case and spaces": " User_ID , VARIANT,X\xa0,  Y \n" + BODY,
    "spaces around values": CSV.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "quoted newline": text(note=['"one,\n""two"""'] * 8),
    "apostrophes": text(note=["'tis", "dogs'"] * 4),
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "unused name twice": text(a=[1] * 8, b=[2] * 8).replace("a,b", "a,a"),
    "names that differ in case": text(Y=[0] * 8),
    "hash at a line's start": text(user_id=["#1", 2, "#3", 4, 5, 6, 7, "# 8"]),
    "psql's footer": CSV + "(8 rows)\n",
    "sqlcmd's footer": text("\t") + "\n(8 rows affected)\n",
    "a text with commas on two lines": text(note=['"Thanks\ngood, fast, cheap, new, mine"'] * 8),
    "a space after one variant": CSV.replace("control", "control ", 1),
    "mixed line endings": CSV.replace("\n", "\r\n", 3),
    "mixed line endings with cr": CSV.replace("\n", "\r", 2).replace("\n", "\r\n", 2),
    "crlf with lf in the header": CSV.replace("\n", "\r\n").replace("user_id", '"user\nid"'),
    "a sentence as footer": CSV + "8 rows exported\n",
    "several footers": CSV + "\nExported on March 1, 2026\nSource: the shop,,,\n# end\n",
    "a footer and a quoted newline": text(note=['"one\ntwo"'] * 8) + "  \n(8 rows)\n",
    "a padded footer": CSV + '"Source: the shop, Paris",,,\n,,,\n',
    "an inch mark": text(note=['27" wide', *"abcdefg"]),
    "a trailing delimiter far down": HEADER + "\n" * 300 + BODY.replace("\n", ",\n"),
    "spaces around quotes and a footer": text(variant=[f' "{v}" ' for v in T["variant"]]) + "(8 rows)\n",
    "a long value and a footer": text(note=["a" * 200_000, *"abcdefg"]) + "(8 rows)\n",
    "wide empty rows": CSV + ",,,,,,\n",
    "header repeated": HEADER + "".join(ROWS[:4]) + HEADER + "".join(ROWS[4:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_result(tmp_path, form):
    [row] = run(save(tmp_path, FORMS[form]))
    assert_row(row, **AS_T, variant="treatment", n_control=4, n_treatment=4)
    assert not row["notes"]


@pytest.mark.parametrize(
    "form",
    [
        "padded title",
        "empty rows",
        "short empty rows",
        "header case and spaces",
        "header repeated",
        "all quoted",
        "cr",
        "no last newline",
        "an inch mark",
        "quoted newline",
        "several footers",
    ],
)
def test_to_sql_reads_the_same_forms(tmp_path, form):
    assert_row(*run_sql(save(tmp_path, FORMS[form]), unit="user_id"), **AS_T)


@pytest.mark.parametrize("name", ["units.csv.gz", "UNITS.TSV.GZ"])
def test_gzip(tmp_path, name):
    assert_row(*run(save(tmp_path, gzip.compress(FORMS["padded title"].encode()), name)), **AS_T)


def test_windows_1252_is_not_sent_back_to_latin_1(tmp_path):
    with pytest.raises(cs.DataError, match="cp1252"):
        run(save(tmp_path, text(note=["5 €"] * 8).encode("cp1252")), {"encoding": "latin-1"})


def test_an_archive_is_named_as_one(tmp_path):
    with pytest.raises(cs.SpecError, match="Unpack it"):
        run(save(tmp_path, b"PK\x03\x04", "units.csv.zip"))


def test_a_row_with_an_id_alone_is_counted(tmp_path):
    [row] = run(save(tmp_path, CSV + "9,,,\n"))
    assert "1 row with a NULL variant" in row["notes"]


LATIN = text(city=["Zürich"] * 8).encode("latin-1")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["is empty"]),
        ("\n \n", ["is empty"]),
        (HEADER, ["no rows"]),
        (CSV + "Confidential\n", ["too few fields", "Confidential", "footer"]),
        (HEADER + "Source: the shop\n" + BODY, ["too few fields", "Source: the shop"]),
        (CSV + "Mary Jane Smith,control\n", ["too few fields", "Mary Jane Smith,control"]),
        (HEADER + "0,control\n" + BODY, ["Line: 2\n0,control", "too few fields"]),
        (HEADER + " \n" + BODY + '"9,control,1,1\n' + BODY, ["unterminated quote"]),
        (
            HEADER + "0,control,1,2,5\n" + BODY,
            ["Line: 2\n0,control,1,2,5", "too many", "Quote a value"],
        ),
        (HEADER + " \n0,control,1\n" + BODY, ["too few fields", "control"]),
        (CSV.replace("3,control", '3,"control'), ["Line: 4", "unterminated quote"]),
        ('"Checkout" test\n' + CSV + '9,"control",1,1\n', ["header"]),
        (BODY + HEADER + BODY, ["row 1", "looks like data", "skip: 8"]),
        (HEADER.replace("user_id", "y") + BODY, ['"y" more than once', "1 and 4"]),
        (HEADER.replace("y", "yy") + BODY, ['no column "y"', '"yy"']),
        (BODY, ['no column "variant"']),
        ('"Checkout\n' + CSV, ['no column "variant"', "close any quote"]),
        (text(":"), ["user_id:variant:x:y", "--delimiter"]),
        (HEADER + "".join(f"r,{row}" for row in ROWS), ["Line: 2", "too many fields"]),
        (LATIN, ["not utf-8", "Line: 2", "--encoding"]),
        ((CSV + BODY * 2_000).encode() + b"9,\xfc,1,1\n", ["not utf-8", "Line: 16010", "--encoding"]),
        ("Title\n" + CSV + "9\n", ["Line: 11\n9", "too few fields"]),
        (CSV + '"9",control\r\n', ["Line: 10\n9,control"]),
        (CSV.encode("utf-16"), ["not utf-8", "utf-16"]),
    ],
    ids=lambda each: each[0] if isinstance(each, list) else "",
)
def test_a_fault_is_named(tmp_path, content, words):
    with pytest.raises((cs.DataError, cs.SpecError)) as caught:
        run(save(tmp_path, content))
    assert_says(caught.value, *words)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LATIN, {"encoding": "latin-1"}),
        (text("\t").encode("utf-16"), {"encoding": "UTF-16"}),
        (("\ufeff" + CSV).encode("utf-16-be"), {"encoding": "utf-16"}),
        (text(note=["“5 €”"] * 8).encode("cp1252"), {"encoding": "Windows-1252"}),
        (text(note=["ソ表"] * 8).encode("shift_jis"), {"encoding": "shift_jis"}),
        (text(":"), {"delimiter": ":"}),
        (BODY + HEADER + BODY, {"skip": 8}),
    ],
    ids=["latin-1", "utf-16", "big-endian", "cp1252", "shift_jis", "delimiter", "skip"],
)
def test_the_option_named_settles_it(tmp_path, content, options):
    assert_row(*run(save(tmp_path, content), options), **AS_T)


@pytest.mark.parametrize(
    ("last", "words"),
    [("Total,9", "too few"), ("9,control,1,2,5", "too many"), ('9,"x', "unterminated")],
)
def test_a_ragged_row_far_down_is_named(tmp_path, last, words):
    with pytest.raises(cs.DataError) as caught:
        run(save(tmp_path, HEADER + BODY * 10_000 + last + "\n"), unit="row")
    assert_says(caught.value, "Line: 80002", last, words)


@pytest.mark.parametrize(
    ("between", "counted"),
    [
        ("\n(8000 rows)\n", False),
        ("9,,,,,,\n", True),
        ("  \n,,,,,\n", False),
        (",,,,unread,\n", True),
        ('"","","","","unread",""\n', True),
    ],
)
def test_a_long_file_keeps_every_rule(tmp_path, between, counted):
    header, *rows = text(a=["p"] * 8, b=["q"] * 8).splitlines(keepends=True)
    body = "".join(rows) * 1_000
    results = cs.analyze(experiment(save(tmp_path, header + body + between + header + body), unit="row"))
    [row] = results.to_dicts()
    assert_row(row, estimate=2.7, n_control=8_000, n_treatment=8_000)
    assert ("1 row with a NULL variant" in row["notes"]) == counted
    skips_columns = results.sql[0].count("c4") == 1  # where the columns are declared
    assert skips_columns == (between[0] in "\n9")


def test_a_file_that_duckdb_alone_reads(tmp_path):
    def packed(content):
        path = tmp_path / "units.csv.zst"
        rows = duckdb.sql("select unnest(?)", params=[content.splitlines()])
        rows.write_csv(str(path), header=False, sep="|", quotechar="", compression="zstd")
        return path

    assert_row(*run(packed("Title\n" + text(note=['"one\ntwo"'] * 8) + ",,,,\n")), **AS_T, n_control=4)
    with pytest.raises(cs.DataError, match="stray quotes"):
        run(packed(text(note=['"so good', '27"', *"cccccc"])))


def test_a_variant_whose_name_is_a_sentence_is_no_footer(tmp_path):
    rows = "a,1\na,3\n" * 600 + "Arm B: new,4\nArm B: new,8\nArm B: new,\n"
    metrics = {"y": {"missing": "zero"}}
    [row] = run(save(tmp_path, "variant,y\n" + rows), control="a", metrics=metrics)
    assert_row(row, n_treatment=3, mean_treatment=4)


def test_a_wrong_encoding_is_named(tmp_path):
    with pytest.raises(cs.SpecError, match=r"source\.encoding.*cp1252"):
        experiment({"file": "units.csv", "encoding": "hex"})
    with pytest.raises(cs.DataError, match=r"units\.csv.*0xfc.*--encoding"):
        run(save(tmp_path, LATIN), {"encoding": "ascii"})


@pytest.mark.parametrize("form", ["mixed line endings", "a footer and a quoted newline"])
def test_stored_sql_names_no_temporary_copy(tmp_path, form):
    with pytest.raises(cs.SpecError, match="Save it as CSV UTF-8"):
        run_sql(save(tmp_path, FORMS[form]))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_stored_sql_reads_the_encodings_of_duckdb(tmp_path, encoding):
    path = save(tmp_path, text(city=["Zürich"] * 8).replace("\n", "\r\n").encode(encoding))
    assert_row(*run_sql(path, {"encoding": encoding.removesuffix("-le")}), **AS_T)


@pytest.mark.parametrize(
    ("more", "words"),
    [("9,control,1,1\n", "too few"), ('9,control,1,1,"so\n10,control,1,1,27"\n', "new line")],
)
def test_stored_sql_fails_on_a_row_that_breaks_later(tmp_path, more, words):
    if words == "new line" and duckdb.__version__.startswith("1."):
        pytest.skip("DuckDB 1 lets a padded value span lines")
    asked = experiment(save(tmp_path, text(note="abcdefgh")))
    sql = cs.to_sql(asked)
    save(tmp_path, text(note="abcdefgh") + more)
    with pytest.raises(duckdb.Error, match=words):
        from_sql(asked, sql)


def test_csv_files_may_differ_in_layout_and_types(tmp_path):
    save(tmp_path, HEADER + "".join(ROWS[:2]), "a.csv")
    save(tmp_path, HEADER + "".join(ROWS[2:4]), "[d].csv")
    save(tmp_path, "Title\nY;X;Variant\n7.0;2;treatment\n8;3;treatment\n", "c.csv")
    save(tmp_path, "variant,y,x\ntreatment,11,4.0\ntreatment,12,5e0\n", "d.csv")
    save(tmp_path, HEADER, "e.csv")
    save(tmp_path, "", "empty.csv")
    assert_row(*run(tmp_path / "*.csv"), **AS_T)
    save(tmp_path, "variant,y\ntreatment,1\n", "f.csv")
    with pytest.raises(cs.SpecError, match=r'"x" is in other files but not in .*f\.csv'):
        run(tmp_path / "*.csv")


def test_parquet_files_may_differ_in_order_and_types(tmp_path):
    pl.DataFrame(T)[:4].write_parquet(tmp_path / "a.parquet")
    later = pl.DataFrame(T)[4:].select(reversed(T)).with_columns(pl.col("y") + 0.25)
    later.write_parquet(tmp_path / "b.parquet")
    assert_row(*run(tmp_path / "*.parquet"), estimate=2.95)
    for other, words in (later.drop("x"), '"x" is in'), (later.cast({"x": pl.Float32}), "4-byte"):
        other.write_parquet(tmp_path / "b.parquet")
        with pytest.raises(cs.SpecError, match=words):
            run(tmp_path / "*.parquet")


def test_a_folder_name_is_not_a_column_of_a_csv_file(tmp_path):
    (folder := tmp_path / "c1=7").mkdir()
    assert_row(*run(save(folder, CSV, "O'Brien [1].csv")), **AS_T)


@pytest.mark.parametrize(
    ("before", "after"),
    [(CSV, CSV.replace("x,y", "y,x")), ("Title\n\n" + CSV, CSV)],
    ids=["columns swapped", "title gone"],
)
def test_stored_sql_fails_on_a_file_whose_layout_changed(tmp_path, before, after):
    asked = experiment(save(tmp_path, before))
    sql = cs.to_sql(asked)
    save(tmp_path, after)
    with pytest.raises(duckdb.Error, match="cuped-sql: "):
        from_sql(asked, sql)


def test_sql_can_be_written_before_its_file(tmp_path):
    asked = experiment(tmp_path / "units.csv")
    sql = cs.to_sql(asked)
    save(tmp_path, text(";", user_id=["#1", *range(7)]) + ";;;\n")
    [row] = from_sql(asked, sql)
    assert_row(row, **AS_T)
    assert not row["notes"]


def test_a_clean_file_is_read_in_full_once(tmp_path, caplog):
    with caplog.at_level(logging.DEBUG, "cuped_sql"):
        results = cs.analyze(experiment(save(tmp_path, CSV), unit="row"))
    [scan] = results.sql
    assert scan.count("read_csv") == scan.count("auto_detect = false") == 1
    queries = [line for line in caplog.messages if not line.endswith(("begin", "progress_bar = false"))]
    assert len(queries) == 4  # the path, the layout, the head, the scan


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("column", ["user_id", "note"], ids=["first", "last"])
@pytest.mark.parametrize("between", [0, 3])
def test_stray_quotes_do_not_swallow_rows(tmp_path, delimiter, ending, column, between):
    notes = ["a", '"so good', *"b" * between, 'a screen of 27"', *"c" * (5 - between)]
    path = save(tmp_path, text(delimiter, **{column: notes}).replace("\n", ending))
    with pytest.raises(cs.DataError, match=r"(?s)stray quotes.*so good.*Remove them"):
        run(path)


@pytest.mark.parametrize("own", ["a", "b"])
@pytest.mark.parametrize("swallowed", ["a", "b"])
@pytest.mark.parametrize("variant", ["v", {"sql": "upper(v)"}])
def test_stray_quotes_are_found_between_any_two_variants(tmp_path, own, swallowed, variant):
    path = save(tmp_path, f'v,y,note\na,1,\nb,2,\n{own},3,"so\n{swallowed},4,27"\na,5,\nb,7,\n')
    control = "a" if variant == "v" else "A"
    with pytest.raises(cs.DataError, match="stray quotes"):
        cs.analyze(cs.Experiment(source=path, variant=variant, control=control, metrics={"y": {}}))


@pytest.mark.parametrize("value", ["y", {"sql": "y * 1"}])
@pytest.mark.parametrize(
    ("header", "rest"),
    [(",note", ',"Rated:\nspeed, 4, ok"'), (",note", ',"Hi\nSmith,,Jo\nfoo,1,2"'), ("", ",")],
    ids=["a comment like a row", "two such lines", "a trailing delimiter"],
)
def test_rows_that_only_look_broken_are_read(tmp_path, header, rest, value):
    rows = "".join(f"{v},{y}{rest}\n" for v, y in zip("aaabbb", [1, 2, 3, 4, 6, 8], strict=True))
    path = save(tmp_path, f"v,y{header}\n{rows}")
    [row] = cs.analyze(cs.Experiment(source=path, variant="v", control="a", metrics={"m": {"value": value}}))
    assert (row["n_control"], row["n_treatment"], row["estimate"]) == (3, 3, pytest.approx(6 - 2))


def test_sql_written_before_its_file_refuses_stray_quotes(tmp_path):
    asked = experiment(tmp_path / "units.tsv")
    sql = cs.to_sql(asked)
    save(tmp_path, text("\t", note=["a", '"so good', "b", 'a screen of 27"', *"cccc"]), "units.tsv")
    with pytest.raises(duckdb.Error, match="stray quotes"):
        from_sql(asked, sql)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("named", "asked", "other"),
    [
        ("data[1]", "data[1]", "data1"),
        ("data?", "data?", "data1"),
        ("run[1]/data", "run[1]/*", "run1/data"),
        ("data?", "d*[?]", "data1"),
    ],
)
def test_a_path_that_exists_is_no_pattern(tmp_path, suffix, named, asked, other):
    for name, frame in (named, pl.DataFrame(T)), (other, pl.DataFrame(T).with_columns(y=pl.col("x") ** 2)):
        path = tmp_path / f"{name}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        getattr(frame, f"write_{suffix}")(path)
    for route in run, run_sql:
        assert_row(*route(tmp_path / f"{asked}.{suffix}"), **AS_T, n_control=4)


def test_parquet_named_for_its_codec(tmp_path):
    pl.DataFrame(T).write_parquet(tmp_path / "units.parquet.gzip", compression="gzip")
    assert_row(*run(tmp_path / "units.parquet.gzip"), **AS_T)


def test_a_fault_names_its_file_among_those_of_a_pattern(tmp_path):
    save(tmp_path, CSV, "a.csv")
    save(tmp_path, CSV + "9,control\n", "b.csv")
    with pytest.raises(cs.DataError, match=r"b\.csv, a row has too few fields.*\nLine: 10\n9,control"):
        run(tmp_path / "*.csv")
