"""An engine's SQL is one file in dialects/."""

import shutil
import subprocess
import sys

import pytest

import cuped_sql as cs
from cuped_sql.warehouse.render import ROOT, Dialect


@pytest.mark.parametrize("name", ["oracle", "default", "base"])
def test_an_unknown_dialect_is_given_the_choices(name):
    with pytest.raises(
        cs.SpecError, match=f'"{name}". Choose from databricks, duckdb, postgres, snowflake, spark.'
    ):
        Dialect(name)


def test_a_new_file_is_a_new_dialect(tmp_path):
    for folder in "cuped_sql", "sql_templates":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "sql_templates/macros/dialects/tilde.sql").write_text(
        "{% macro tilde__cuped_dialect(base) %}{% do return({'name': 'tilde', 'quote': '~'}) %}{% endmacro %}"
    )
    script = "from cuped_sql.warehouse.render import Dialect; print(Dialect('tilde').quote('y'))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "~y~\n"


def test_databricks_is_spark_without_its_setting():
    spark, databricks = Dialect("spark").record, Dialect("databricks").record
    assert {key for key in spark if spark[key] != databricks[key]} == {"name", "before_solve"}
    assert databricks["before_solve"] is None
