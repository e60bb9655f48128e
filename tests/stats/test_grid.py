"""Every option against the row-level reference, in every column of the result."""

from functools import cache

import pytest

from cuped_sql.spec.experiment import ESTIMATORS, SE_TYPES
from tests.support import reference
from tests.support.checks import SPEC, analyze, assert_same, shop, shop_table, through_query, through_sql

METHODS = [
    (estimator, se_type)
    for estimator in ESTIMATORS
    for se_type in SE_TYPES
    if estimator != "three_step" or se_type in ("auto", "welch", "classical")
]
COMPLETE = {
    "plain": {"value": "y"},
    "mean": {"value": "y", "covariates": ["x"]},
    "category": {"value": "y", "covariates": ["x", "pre_orders", {"category": "country"}]},
    "ratio": {"value": "y", "per": "orders", "covariates": ["x", "pre_orders"]},
    "capped": {"value": "y", "covariates": ["x"], "winsorize": 0.93},
    "both_tails": {
        "value": "pre_orders",
        "covariates": ["x"],
        "winsorize": {"lower": 0.2, "upper": 0.9, "nonzero": True},
    },
}
GAPS = {
    "new_users": {"value": "y", "covariates": ["x_gaps", "pre_orders_gaps", {"category": "country"}]},
    "zeroed": {"value": "y_gaps", "covariates": ["x_gaps"], "missing": "zero", "winsorize": 0.9},
    "dropped": {"value": "y_gaps", "covariates": ["x"], "missing": "drop"},
    "ratio": {
        "value": "y_gaps",
        "per": "orders_gaps",
        "covariates": ["x_gaps"],
        "missing": "drop",
        "winsorize": 0.9,
    },
}


def spec_for(estimator, se_type, gaps, segmented, stratified=False):
    return SPEC | {
        "strata": ["region"] if stratified else None,
        "estimator": estimator,
        "se_type": se_type,
        "cluster": "store" if se_type.startswith("cr") else None,
        "variant": "variant_gaps" if gaps else "variant",
        "metrics": GAPS if gaps else COMPLETE,
        "segments": ["country", "platform"] if segmented else [],
        "allocation": {"control": 2, "a": 1, "b": 1},
    }


def tolerance(estimator, se_type, gaps, segmented, stratified):
    """Within strata, the df of cr2 under lin are approximate."""
    return 0.02 if stratified and (estimator, se_type) == ("lin", "cr2") else 1e-8


@cache
def expected(*options):
    return reference.analyze(shop(), **spec_for(*options))


@pytest.mark.parametrize("segmented", [False, True], ids=["overall", "segments"])
@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize(("estimator", "se_type"), METHODS)
def test_analyze(engine, estimator, se_type, gaps, segmented):
    options = estimator, se_type, gaps, segmented
    assert_same(analyze(engine, shop_table(engine), **spec_for(*options)), expected(*options))


@pytest.mark.parametrize(("gaps", "segmented"), [(False, True), (True, False)], ids=["segments", "gaps"])
@pytest.mark.parametrize(("estimator", "se_type"), METHODS)
def test_within_strata(engine, estimator, se_type, gaps, segmented):
    options = estimator, se_type, gaps, segmented, True
    rows = analyze(engine, shop_table(engine), **spec_for(*options))
    assert_same(rows, expected(*options), tolerance(*options))


@pytest.mark.parametrize("stratified", [False, True], ids=["pooled", "strata"])
@pytest.mark.parametrize("route", [through_query, through_sql])
@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize(
    ("estimator", "se_type"),
    [("cuped", "auto"), ("lin", "classical"), ("three_step", "welch"), ("lin", "cr2")],
)
def test_the_other_routes(engine, route, estimator, se_type, gaps, stratified):
    options = estimator, se_type, gaps, True, stratified
    rows = route(engine, shop_table(engine), **spec_for(*options))
    assert_same(rows, expected(*options), tolerance(*options))
