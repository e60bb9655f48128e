"""SQL cannot raise. Where Python does, the rows have a status, a remedy and no numbers."""

import math

import pytest

import cuped_sql as cs
from tests.dbt.solved import in_sql
from tests.support.checks import AS_T, T, analyze, assert_no_result, assert_row, assert_says

FAULTS = {
    "no_rows": ({name: [] for name in T}, {}, "Check the filters"),
    "no_rows with variants": (T | {"variant": [None] * 8}, {"segments": ["x"]}, "Check the filters"),
    "one_variant": (T | {"variant": ["control"] * 8}, {}, "only the control"),
    "no_control": (T, {"control": "contrl"}, '"contrl"'),
    "too_many_variants": ({"variant": range(150), "x": range(150), "y": range(150)}, {"control": 7}, "100"),
    "repeated_units": ({name: T[name] * 3 for name in T}, {"unit": "user_id"}, "one row per unit"),
    "null_units": (T | {"user_id": [None, *range(7)]}, {"unit": "user_id"}, '"user_id" is NULL'),
    "unplanned_variant": (T, {"allocation": {"control": 1, "new": 1}}, '"treatment" has no weight'),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_experiment_marks_every_row(engine, fault):
    data, spec, says = FAULTS[fault]
    table = engine.load(data)
    with pytest.raises(cs.DataError):
        analyze(engine, table, **spec)
    rows = in_sql(engine, table, **spec)
    assert len(rows) == (2 if fault == "no_control" else 1)
    for row in rows:
        assert_no_result(row, fault.split()[0])
        assert_row(row, mean_control=None, mean_treatment=None, n_control=None, srm_p_value=None)
        assert_says(row["notes"], says)


def test_a_fault_of_one_metric_spares_the_others(engine):
    def last(value):
        return [*map(float, T["y"][:-1]), value]

    data = T | {"gap": last(None), "nan": last(math.nan), "inf": last(math.inf), "rare": [0] * 7 + [9]}
    faults = {
        "gap": ({"covariates": ["x"]}, "null_values", '"gap" is NULL'),
        "per_gap": ({"value": "y", "per": "gap"}, "null_values", "missing: drop"),
        "nan": ({"covariates": ["x"], "missing": "drop"}, "not_finite", '"nan" holds NaN'),
        "inf": ({"winsorize": 0.6}, "not_finite", '"inf" holds NaN'),
        "on_inf": ({"value": "y", "covariates": ["inf"]}, "not_finite", '"inf" holds NaN'),
        "rare": ({"winsorize": 0.5}, "constant_cap", "Cap less"),
    }
    metrics = {"y": {"covariates": ["x"]}} | {name: fault[0] for name, fault in faults.items()}
    rows = in_sql(engine, data, metrics=metrics, segments=["user_id"])
    assert_row(rows[0], p_value_adj=AS_T["p_value"], **AS_T)
    assert {row["metric"] for row in rows} == set(metrics)
    for row in rows:
        if row["metric"] in faults:
            _, status, says = faults[row["metric"]]
            assert_no_result(row, status)
            assert_row(row, mean_control=None, mean_treatment=None)
            assert_says(row["notes"], says)
