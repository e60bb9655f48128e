"""The rules of ARCHITECTURE.md: imports point down, and drivers and SQL each have one home."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "cuped_sql"
MODULES = sorted(PACKAGE.rglob("*.py"))
LAYERS = """
    __main__ __init__ cli jobs report planning analysis readout moments results
    sources warehouse spec stats notes clock limits errors version
""".split()  # noqa: SIM905
UPWARD = {("results", "report"), ("sources", "moments"), ("warehouse", "sources")}
DRIVERS = {"duckdb", "sqlalchemy", "psycopg", "pyspark", "snowflake"}
each_module = pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (name.name.split(".") for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), name.name] for name in node.names)


@each_module
def test_imports_point_down(path):
    own = layer(path)
    used = {parts[1] for parts in imports(path) if parts[0] == "cuped_sql"} - {own}
    above = {each for each in used if LAYERS.index(each) < LAYERS.index(own) and (own, each) not in UPWARD}
    assert not above
    assert own != "stats" or not used


@each_module
def test_only_the_warehouse_touches_a_driver(path):
    assert layer(path) == "warehouse" or not DRIVERS & {parts[0] for parts in imports(path)}


@each_module
def test_python_holds_no_sql(path):
    texts = [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
    statement = re.compile(
        r"\s*(select |insert into |delete from |create table |with \w+ as )", re.IGNORECASE
    )
    assert not [text for text in texts if isinstance(text, str) and statement.match(text)]
