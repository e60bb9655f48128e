"""The rules of ARCHITECTURE.md: imports point down, and drivers and SQL each have one home."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "cuped_sql"
MODULES = sorted(PACKAGE.rglob("*.py"))
ARCHITECTURE = (PACKAGE.parent / "ARCHITECTURE.md").read_text()
# The table of layers in ARCHITECTURE.md is the design, so it is read from there.
TABLE = ARCHITECTURE.partition("| Layer, from the top")[2].partition("\n\n")[0]
LAYERS = [
    "__main__",
    "__init__",
    *re.findall(r"`(\w+)(?:/|\.py)`", "".join(re.findall(r"^\|[^|]*", TABLE, re.M))),
]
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
    above = {each for each in used if LAYERS.index(each) < LAYERS.index(own)}
    assert not above
    assert own != "stats" or not used


def test_no_modules_import_each_other_in_a_circle():
    names = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in MODULES}
    names = {
        name.removesuffix(".__init__"): path
        for name, path in names.items()
        if path.parent != PACKAGE or path.stem != "__init__"
    }

    def module_of(parts):
        return ".".join(parts if ".".join(parts) in names else parts[:-1])

    graph = {name: {module_of(parts) for parts in imports(path)} - {name} for name, path in names.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_the_report_and_the_jobs_do_no_statistics():
    for path in [*PACKAGE.glob("report/*.py"), *PACKAGE.glob("jobs/*.py")]:
        assert not {"numpy", "scipy", "stats"} & {part for parts in imports(path) for part in parts}, path


def test_only_public_macros_stand_at_the_top_and_the_rest_are_marked_private():
    folder = PACKAGE.parent / "sql_templates/macros"
    for path in folder.rglob("*.sql"):
        for name in re.findall(r"{%-? (?:macro|test) (\w+)", path.read_text()):
            is_dispatched = path.parent.name == "dialects" and "__" in name
            assert name.startswith("_") != (path.parent == folder) or is_dispatched, name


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
