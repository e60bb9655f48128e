import csv
import io
import json

import pytest

from cuped_sql.report.export import to_csv, to_json
from cuped_sql.report.text import plain
from tests.report.made import TODAY, results, row


def cells(*tables):
    return list(csv.DictReader(io.StringIO(to_csv(tables))))


def test_json_is_one_array_with_iso_dates_and_no_nan():
    text = to_json([results(row(as_of=TODAY, df=float("inf"))), results(row(theta=float("nan")))])
    first, second = json.loads(text, parse_constant=pytest.fail)
    assert (first["as_of"], first["df"], first["estimate"], second["theta"]) == ("2026-03-28", None, 2, None)
    assert json.loads(to_json([])) == []


def test_json_keeps_names_exactly_but_holds_no_control_codes():
    name = "a\x1b[2J\x9b\u202e\x7f"
    text = to_json([results(row(variant=name))])
    assert json.loads(text)[0]["variant"] == name
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+A1", "'+A1"),
        ("-2+3", "'-2+3"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("a;=1", "a;'=1"),
        ("\t=1", "\\t=1"),
        ("a\r\n=1", "a\\r\\n=1"),
        ("-5", "-5"),
        ('Zürich, "old" e-mail', 'Zürich, "old" e-mail'),
    ],
)
def test_csv_text_cannot_become_a_formula(name, written):
    assert cells(results(row(variant=name)))[0]["variant"] == written


def test_csv_numbers_keep_every_digit_under_one_header():
    first, second = cells(results(row(-1 / 3e20)), results(row()))
    assert (float(first["estimate"]), first["theta"], second["n_control"]) == (-1 / 3e20, "", "5000")


def test_plain_writes_out_control_codes_and_keeps_newlines():
    assert plain("é\x1b[0m\r\x9b\u202e\ud800\nb") == "é\\x1b[0m\\r\\x9b\\u202e\\ud800\nb"
