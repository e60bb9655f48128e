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


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "run {} -vv",
        "validate {}",
        "compile {}",
        "power {}",
        "aa {}",
        "init {}",
        "schema {}",
        "demo --html {}",
        f"analyze {{}} {FLAGS} -vv",
    ],
)
def test_as_an_argument(line, url):
    assert_masked(command(line.format(shlex.quote(url))).output)


@pytest.mark.parametrize("key", ["source: _", "source: {table: _}", "source: t.csv\nextends: _", "_: 1"])
def test_in_a_spec_file(key, url):
    quoted = "'" + url.replace("'", "''") + "'"
    path = save("specs/a.yml", f"{key.replace('_', quoted)}\n{ON_T}")
    assert_masked(command(f"run {path} -vv").output)


@pytest.mark.parametrize("form", [str, Path, Path("specs").joinpath], ids=["text", "path", "in a folder"])
@pytest.mark.parametrize(
    "call",
    [cs.run, cs.Experiment.from_yaml, lambda source: cs.analyze(experiment(source))],
    ids=["run", "from_yaml", "source"],
)
def test_in_python(call, form, url, caplog):
    with caplog.at_level(logging.DEBUG, "cuped_sql"), pytest.raises(cs.CupedError) as caught:
        call(form(url))
    assert_masked("".join([*traceback.format_exception(caught.value), repr(caught.value), caplog.text]))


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
