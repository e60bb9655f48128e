"""Fixtures for every test.

`engine` runs a test once on each engine named by --engines. `duck` and `postgres` give that engine alone.
So do `snowflake` and `spark`; `emulator` and `local_spark` never go to a real one.
They last the whole run, so a test makes its own tables (`load`, `new_name`) and leaves settings as they were.
"""

from contextlib import ExitStack
from functools import cache

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import tests.dbt.solved  # noqa: F401  (the macros must have dbt's names before any is loaded)
from cuped_sql.jobs import retries
from tests.support import subset
from tests.support.checks import T
from tests.support.engines import DuckDB, Postgres
from tests.support.remote_engines import Snowflake, Spark

ENGINES = {engine.name: engine for engine in (DuckDB, Postgres, Snowflake, Spark)}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--engines", default="duckdb,postgres", help=f"comma-separated, from: {', '.join(ENGINES)}"
    )
    parser.addoption("--url", help="run the conformance tests alone, in a scratch schema of this warehouse")
    parser.addoption("--everything", action="store_true", help="on Snowflake and Spark too, run every test")


def pytest_configure(config):
    if url := config.getoption("url"):
        schemes = {"postgres": "postgres", "postgresql": "postgres", "snowflake": "snowflake", "sc": "spark"}
        if (scheme := url.partition(":")[0].partition("+")[0]) not in schemes:
            raise pytest.UsageError("--url: expected a URL that starts postgresql://, snowflake:// or sc://.")
        config.option.engines = schemes[scheme]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.args_source is config.ArgsSource.TESTPATHS and (stale := subset.unmatched(items)):
        raise pytest.UsageError(f"tests/support/subset.py names tests that do not exist: {stale}")
    wanted = {item: subset.is_wanted(item, config) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
    items[:] = [item for item in items if wanted[item]]


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        names = metafunc.config.getoption("engines").split(",")
        if unknown := set(names) - set(ENGINES):
            raise pytest.UsageError(
                f"--engines: no engine {unknown.pop()}. Choose from {', '.join(ENGINES)}."
            )
        marked = [pytest.param(name, marks=pytest.mark.conformance) for name in names]
        metafunc.parametrize("engine", marked, indirect=True)


@pytest.fixture(scope="session")
def open_engine(request):
    """Opens an engine by name on first use, and closes it when the run ends."""
    with ExitStack() as stack:
        url, named = map(request.config.getoption, ["url", "engines"])
        yield cache(lambda name: stack.enter_context(ENGINES[name].open(url if name == named else None)))


@pytest.fixture
def engine(request, open_engine):
    engine = open_engine(request.param)
    with engine.watched():
        yield engine


@pytest.fixture(scope="session")
def duck(open_engine):
    return open_engine("duckdb")


@pytest.fixture(scope="session")
def postgres(open_engine):
    return open_engine("postgres")


@pytest.fixture(autouse=True)
def no_ambient_warehouse(monkeypatch):
    """A developer's own CUPED_SQL_URL must never send a test to their warehouse."""
    monkeypatch.delenv("CUPED_SQL_URL", raising=False)


@pytest.fixture
def snowflake(open_engine):
    engine = open_engine("snowflake")
    with engine.watched():
        yield engine


@pytest.fixture
def emulator(snowflake):
    yield snowflake.emulator
    snowflake.emulator.answer = None


@pytest.fixture
def spark(open_engine):
    return open_engine("spark")


@pytest.fixture
def local_spark(spark):
    return spark


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory that holds t.csv."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(T).to_csv("t.csv", index=False)
    return tmp_path


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.02)
