"""The checks on Snowflake's statements can fail, and pass those that take too long to emulate."""

import pytest

from cuped_sql.warehouse.render import Dialect
from tests.dbt.solved import described
from tests.support.checks import SPEC
from tests.support.snowflake_rules import faults, parse_errors


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ('select "y" from t', 'the lower-case name "y"'),
        ('select cast(("A" > 0) as double precision) from t', "a cast from boolean to float"),
        ('select cast("BOUGHT" as double precision) from t', "a cast from boolean to float"),
        ("select cast(a as timestamp) from t", "a cast to timestamp"),
        ("select 1 as sample", "the reserved word sample as a name"),
        ("select 1 + isnan(a) from t", "the function isnan"),
        ("select case when a in (select b from u) then 1 end from t", "an in subquery outside where"),
        ("select row_number() over () from t", "row_number with no order"),
        (
            "select * from (values (3.4e-18), (115898.73))",
            "a fixed-point constant with an exponent in VALUES",
        ),
    ],
)
def test_a_fault_is_found(sql, fault):
    assert faults(sql, booleans=['"BOUGHT"']) == [fault]


def test_text_is_not_taken_for_sql():
    assert faults("""select 'isnan(\\' "y"' as a, "isnan(y)" from t -- erf(x)""", ['"isnan(y)"']) == []


def test_the_parser_objects_to_other_dialects(emulator):
    assert parse_errors("select sum(x) filter (where y) from t")


def test_the_dbt_queries_with_every_option(emulator):
    dialect = Dialect("snowflake")
    names = "variant id country x y n cuped_switched cuped_assigned_on cuped_due_y cuped_stalled_y"
    source = described("units", names.upper().split())
    options = {"unit": "id", "segments": ["country"], "allocation": {"control": 1, "0": 1, "true": 1}}
    options["metrics"] = {"y": {"per": "n", "winsorize": 0.9, "missing": "drop", "role": "primary"}}
    options["prior"] = {"sd": 0.5}
    plain = dialect.read_sql_spec(
        source, SPEC | {"se_type": "classical", "metrics": {"y": {"covariates": ["x"]}}}
    )
    for sql in (
        dialect.results_query(*dialect.read_sql_spec(source, SPEC | options | {"correction": "bh"})),
        dialect.failed_checks_query(*plain, "srm_p_value", 0.001),
    ):
        assert faults(sql) + parse_errors(sql) == []
