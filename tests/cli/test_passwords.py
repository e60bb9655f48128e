"""A connection URL that is given in the wrong place never shows its password."""

import logging
import shlex
import traceback
from pathlib import Path

import pytest

import cuped_sql as cs
from cuped_sql.errors import without_passwords
from tests.jobs.made import ON_T, command, save
from tests.support.checks import experiment
from tests.support.postgres import HOST

pytestmark = pytest.mark.usefixtures("folder")
FLAGS = "--variant variant --control control --metric y"
MARKS = ["/", "//", "://", "@", "#", "?", " ", ":", "'", '"', ".", "*", "\\", "@a b/c?d#e@"]


@pytest.fixture(params=MARKS)
def url(request):
    return f"postgresql://me:hunter{request.param}swordfish@{HOST}/shop"


def assert_masked(text):
    assert "me:***@" in text
    assert "hunter" not in text
    assert "swordfish" not in text


def assert_refused(text):
    assert "--url" in text
    assert not [part for part in ("/me:", "hunter", "swordfish") if part in text]


@pytest.mark.parametrize("line", ["{}", "schema {}", "demo --html {}"])
def test_as_a_stray_argument(line, url):
    assert_masked(command(line.format(shlex.quote(url))).output)


@pytest.mark.parametrize(
    "line",
    ["run {} -vv", "validate {}", "compile {}", "power {}", "aa {}", "init {}", f"analyze {{}} {FLAGS} -vv"],
)
def test_as_a_path_or_a_source(line, url):
    done = command(line.format(shlex.quote(url)))
    assert done.exit_code == 2
    assert_refused(done.output)


def spec_file(key, url):
    quoted = "'" + url.replace("'", "''") + "'"
    return save("specs/a.yml", f"{key.replace('_', quoted)}\n{ON_T}")


@pytest.mark.parametrize("key", ["source: t.csv\nextends: _", "_: 1"])
def test_elsewhere_in_a_spec_file(key, url):
    assert_masked(command(f"run {spec_file(key, url)} -vv").output)


@pytest.mark.parametrize(
    "source", ["_", "{table: _}", "{file: _}", "{query: _}", "{assignments: {table: _}}"]
)
def test_as_the_source_of_a_spec_file(source, url):
    assert_refused(command(f"compile {spec_file(f'source: {source}', url)}").output)


@pytest.mark.parametrize("text", ["sc://host/;token=a", "jdbc:postgresql://db/shop?password=a", "pg://me@db"])
def test_other_logins_are_refused(text):
    with pytest.raises(cs.SpecError, match="--url"):
        experiment(text)


@pytest.mark.parametrize(
    "source",
    [
        {"file": "https://me:pw@host/t.parquet"},
        {"file": "s3://bucket/a@b/t.parquet"},
        {"file": "abfss://box@account/t.parquet"},
        {"query": "select * from postgres_scan('postgresql://me@db/shop', 'public', 't')"},
    ],
)
def test_file_stores_and_queries_may_hold_a_login(source):
    [text] = source.values()
    assert text in cs.to_sql(experiment(source))


@pytest.mark.parametrize("form", [str, Path, Path("specs").joinpath], ids=["text", "path", "in a folder"])
@pytest.mark.parametrize(
    "call",
    [cs.run, cs.Experiment.from_yaml, lambda source: cs.analyze(experiment(source))],
    ids=["run", "from_yaml", "source"],
)
def test_in_python(call, form, url, caplog):
    with caplog.at_level(logging.DEBUG, "cuped_sql"), pytest.raises(cs.CupedError) as caught:
        call(form(url))
    assert_refused(
        "".join([*traceback.format_exception(caught.value, limit=0), repr(caught.value), caplog.text])
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pg://me@corp.com:a/b@db/shop", "pg://me@corp.com:***@db/shop"),
        ("pg://me:5432/x@db/shop", "pg://me:***@db/shop"),
        ("pg://me:@x@db/shop", "pg://me:***@db/shop"),
        ("pg://me:a@db and pg://you:b@db", "pg://me:***@db and pg://you:***@db"),
        ('pg://me:a@db/shop: no user "me@corp"', 'pg://me:***@db/shop: no user "me@corp"'),
        ("host=db password='a b' user=me", "host=db password=*** user=me"),
    ],
)
def test_only_the_password_is_masked(text, shown):
    assert without_passwords(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        'Cannot connect to pg://me@db:5432/shop: no user "me@corp"',
        "where page = 'https://shop:8080/cart' and email = 'me@corp'",
    ],
)
def test_a_port_is_no_password(text):
    assert without_passwords(text) == text
