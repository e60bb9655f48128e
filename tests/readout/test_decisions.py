"""Segments, and the columns that a decision rests on: corrections, always-valid intervals and checks."""

import logging

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import cuped_sql as cs
from cuped_sql.spec.experiment import CORRECTIONS
from tests.support import reference
from tests.support.checks import (
    AS_T,
    SPEC,
    T,
    analyze,
    assert_matches_reference,
    assert_no_result,
    assert_row,
    assert_same,
    each_route,
    experiment,
    keyed,
    shop,
    shop_table,
)

METRICS = {"y": {"covariates": ["x"]}, "orders": {"covariates": ["pre_orders"]}, "x": {}}


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_corrections_equal_statsmodels_within_each_family(engine, correction):
    spec = {"metrics": METRICS, "segments": ["platform"], "correction": correction}
    rows = analyze(engine, shop_table(engine), **spec)
    for segment in "all", "platform":
        family = [row for row in rows if row["segment"] == segment]
        assert {row["comparisons"] for row in family} == {len(family)}
        for name in "p_value", "p_value_seq":
            assert_corrected(family, name, correction)
    assert_corrected(
        [row for row in rows if row["segment_value"] == "app"], "heterogeneity_p_value", correction
    )


def assert_corrected(family, name, correction):
    expected = [row[name] for row in family]
    if correction != "none":
        expected = multipletests(expected, method=correction.replace("bh", "fdr_bh"))[1]
    assert [row[f"{name}_adj"] for row in family] == pytest.approx(expected, rel=1e-12, abs=0)


def test_the_lifts_always_valid_interval_holds_the_lifts_that_the_sequence_does_not_reject(duck):
    """With no covariates the two means are independent, so that test can be written out."""
    data = shop()
    [row, _] = analyze(duck, data, metrics={"y": {}}, planned_units=300)
    control, treated = (np.array(data["y"])[np.array(data["variant"]) == name] for name in ("control", "a"))
    critical = (row["conf_high_seq"] - row["estimate"]) / row["std_error"]
    for lift, side in (row["rel_conf_low_seq"], 1), (row["rel_conf_high_seq"], -1):
        test = stats.ttest_ind(treated, (1 + lift) * control, equal_var=False)
        assert test.statistic == pytest.approx(side * critical)


def test_alpha_and_planned_units_set_the_intervals(engine):
    spec = {"metrics": METRICS, "alpha": 0.2, "planned_units": 300}
    assert_matches_reference(analyze(engine, shop_table(engine), **spec), shop(), **spec)


def test_intervals_exclude_zero_exactly_when_their_p_value_is_below_alpha(duck):
    data = shop(3000)
    data["cell"] = [user % 40 for user in data["user_id"]]
    rows = analyze(duck, data, segments=["cell"], planned_units=100)
    for p_value, low, high in [
        ("p_value", "conf_low", "conf_high"),
        ("p_value", "rel_conf_low", "rel_conf_high"),
        ("p_value_seq", "conf_low_seq", "conf_high_seq"),
        ("p_value_seq", "rel_conf_low_seq", "rel_conf_high_seq"),
    ]:
        significant = [row[p_value] < 0.05 for row in rows]
        assert significant == [row[low] * row[high] > 0 for row in rows]
        assert 0 < sum(significant) < len(rows)
    assert all(
        row["conf_low_seq"] < row["conf_low"] < row["conf_high"] < row["conf_high_seq"] for row in rows
    )


def test_better_lower_changes_no_number(duck):
    rows = analyze(duck, T, metrics={"y": {"covariates": ["x"], "better": "lower"}})
    assert_same(rows, analyze(duck, T), ignore=["better", "verdict"])
    assert (rows[0]["verdict"], analyze(duck, T)[0]["verdict"]) == ("worse", "better")


@each_route
def test_the_sample_ratio_counts_units_before_any_metric_drops_them(engine, route):
    counts = [shop()["variant"].count(name) for name in ("control", "a", "b")]
    metrics = {"y_gaps": {"missing": "drop"}}
    rows = route(engine, shop_table(engine), metrics=metrics, allocation={"b": 25, "control": 45, "a": 30})
    for row in rows:
        assert_row(row, 1e-9, srm_p_value=stats.chisquare(counts, 480 * np.array([0.45, 0.3, 0.25])).pvalue)


def test_the_sample_ratio_fails_below_one_in_a_thousand(duck):
    def results(control, treatment):
        data = {"variant": ["control"] * control + ["treatment"] * treatment, "y": range(control + treatment)}
        asked = experiment(duck.load(data), metrics={"y": {}}, allocation={"control": 1, "treatment": 1})
        return cs.analyze(asked, duck.connection)

    assert not results(552, 448).srm_failed  # p = 0.00101
    assert results(553, 447).srm_failed


def test_a_planned_variant_with_no_units_fails_the_sample_ratio(engine):
    rows = analyze(engine, T, allocation={"control": 1, "treatment": 1, "broken": 2})
    assert_row(rows[0], 1e-9, srm_p_value=stats.chisquare([4, 4, 0], [2, 2, 4]).pvalue)


def test_a_variant_outside_the_allocation_is_an_error(engine):
    with pytest.raises(cs.CupedError, match=r'allocation.*"b"|"b".*allocation'):
        analyze(engine, shop_table(engine), allocation={"control": 1, "a": 1})


def test_balance_of_one_covariate_is_a_z_test(engine):
    statistic = 7**0.5 * stats.pearsonr(T["x"], [0] * 4 + [1] * 4).statistic  # the permutation test's z
    assert_row(analyze(engine, T)[0], balance_p_value=2 * stats.norm.sf(statistic), srm_p_value=None)
    assert_row(analyze(engine, T, metrics={"y": {}})[0], balance_p_value=None)


def test_balance_with_clusters_is_not_fooled_by_repeated_rows(engine):
    once = analyze(engine, shop_table(engine))
    repeated = analyze(engine, {name: values * 5 for name, values in shop().items()}, cluster="user_id")
    for plain, clustered in zip(once, repeated, strict=True):
        assert clustered["balance_p_value"] == pytest.approx(plain["balance_p_value"], abs=0.01)


def test_heterogeneity_of_two_values_is_a_z_test(engine):
    rows = keyed(analyze(engine, shop_table(engine), segments=["platform"]))
    app, web = (rows["y", "platform", value, "b"] for value in ("app", "web"))
    z = abs(app["estimate"] - web["estimate"]) / np.hypot(app["std_error"], web["std_error"])
    assert_row(app, heterogeneity_p_value=2 * stats.norm.sf(z))
    assert_row(rows["y", "all", "all", "b"], heterogeneity_p_value=None)


@each_route
def test_thin_segments_get_a_status_and_stop_nothing(engine, route):
    extra = {"user_id": range(9, 14), "variant": ["treatment"] * 3 + ["control"] * 2, "x": [1, 2, 3, 4, 6]}
    extra["y"] = [3, 1, 4, 1, 5]
    data = {name: [*T[name], *extra[name]] for name in T}
    data["place"] = [None] * 8 + ["untested", "untested", "thin", "thin", "untreated"]
    rows = {row["segment_value"]: row for row in route(engine, data, segments=["place"])}
    assert_row(rows["(missing)"], **AS_T, p_value_adj=AS_T["p_value"], heterogeneity_p_value=None)
    assert_no_result(rows["untested"], "no_control")
    assert_row(rows["untested"], n_control=0, n_treatment=2)
    assert_no_result(rows["thin"], "too_few_units")
    assert_row(rows["thin"], n_control=1, mean_control=None, n_treatment=1, mean_treatment=None)
    assert rows["untested"]["mean_treatment"] is not None
    assert_no_result(rows["untreated"], "too_few_units")
    assert_same([rows["all"]], reference.analyze(data, **SPEC))


@each_route
@pytest.mark.parametrize("values", [(1, 2), (False, True), (1.5, 2.0), ("all", ""), ("x", None)], ids=str)
def test_segment_values_are_text(engine, route, values):
    data = shop(80) | {"part": list(values) * 40}
    assert_matches_reference(route(engine, data, segments=["part"]), data, segments=["part"])


@pytest.mark.parametrize("method", [{}, {"se_type": "hc1"}, {"cluster": "store"}], ids=str)
def test_the_number_of_queries_does_not_depend_on_the_segment_values(engine, caplog, method):
    def queries(values):
        table = engine.load(shop(1000) | {"part": [user % values for user in range(1000)]})
        caplog.clear()
        assert len(analyze(engine, table, segments=["part"], **method)) == 2 * (values + 1)
        return len(caplog.records)  # one record a statement

    caplog.set_level(logging.DEBUG, "cuped_sql")
    assert 0 < queries(2) == queries(40)
