"""Inputs that break tools of this kind, most of them a small change to table T."""

import math

import pytest

import cuped_sql as cs
from cuped_sql.spec.experiment import SE_TYPES
from tests.support.checks import (
    AS_T,
    T,
    analyze,
    assert_finite,
    assert_matches_reference,
    assert_no_result,
    assert_row,
    assert_says,
    each_route,
    experiment,
    shop,
    through_sql,
)

X, Y = T["x"], T["y"]
UNADJUSTED = {"estimate": 4.5, "std_error": 1.707825}
THRICE = {name: values * 3 for name, values in T.items()}


def with_row(**row):
    return {name: [*values, row.get(name)] for name, values in T.items()}


def metric(**keys):
    return {"y": {"covariates": ["x"], **keys}}


@each_route
def test_t(engine, route):
    table = engine.load(T)
    [row] = route(engine, table)
    assert_row(row, **AS_T, mean_control=5.9, mean_treatment=8.6, n_control=4, n_treatment=4, status="ok")
    assert_row(row, estimate_unadjusted=4.5, std_error_unadjusted=1.707825, estimator="cuped", se_type="auto")
    assert_row(route(engine, table, estimator="unadjusted")[0], **UNADJUSTED, theta=None)
    assert_row(route(engine, table, estimator="lin")[0], estimate=2.7, std_error=0.6245)
    assert_row(route(engine, table, estimator="three_step")[0], estimate=2.25)


@pytest.mark.parametrize(("se_type", "expected"), [("hc1", 0.527939), ("hc2", 0.501885)])
def test_t_with_robust_errors(engine, se_type, expected):
    assert_row(analyze(engine, T, se_type=se_type)[0], estimate=2.7, std_error=expected)
    with pytest.raises(cs.SpecError, match=se_type):  # one query cannot give them
        through_sql(engine, T, se_type=se_type)


@each_route
@pytest.mark.parametrize("kind", ["smallint", "integer", "decimal(18,2)", "real", "double"])
def test_number_types(engine, route, kind):
    assert_row(route(engine, T, {"x": kind, "y": kind})[0], **AS_T)


@each_route
def test_reals_are_not_summed_in_single_precision(engine, route):
    data = T | {"x": [x + 16_000_000 for x in X], "y": [y + 16_000_000 for y in Y]}
    assert_row(route(engine, data, {"x": "real", "y": "real"})[0], **AS_T)


@each_route
def test_integer_products_do_not_overflow(engine, route):
    data = T | {"x": [x * 10_000 for x in X], "y": [y * 10_000 for y in Y]}
    [row] = route(engine, data, {"x": "integer", "y": "integer"})
    assert_row(row, 1e-6, estimate=27_000, std_error=5585.70)


@each_route
@pytest.mark.parametrize("offset", [1e9, 10**9, -(10**15)], ids=["double", "integer", "huge"])
@pytest.mark.parametrize("shifted", ["x", "y", "xy"])
def test_large_offsets(engine, route, shifted, offset):
    data = T | {name: [value + offset for value in T[name]] for name in shifted}
    assert_row(route(engine, data)[0], **AS_T)


@each_route
@pytest.mark.parametrize("offset", [1e4, 1e6, 1e9])
def test_a_variant_far_from_the_others(engine, route, offset):
    [row] = route(engine, T | {"y": [*Y[:4], *(y + offset for y in Y[4:])]})
    if offset < 1e6 or row["status"] == "ok":  # where sums cannot hold the digits, a status is honest
        assert_row(row, estimate=2.7 + offset, std_error=AS_T["std_error"], theta=1.8)


@each_route
@pytest.mark.parametrize("offset", [1e4, 1e6, 1e9])
@pytest.mark.parametrize("shifted", ["x", "y"])
def test_a_segment_far_from_the_others(engine, route, shifted, offset):
    data = {name: values * 2 for name, values in T.items()} | {"place": ["near"] * 8 + ["far"] * 8}
    data["user_id"] = list(range(16))
    data[shifted] = T[shifted] + [value + offset for value in T[shifted]]
    rows = {row["segment_value"]: row for row in route(engine, data, segments=["place"])}
    assert_row(rows["near"], **AS_T)
    if shifted == "x" and offset == 1e9:  # constant to nine digits there: the documented fallback
        assert_row(rows["far"], estimate=4.5, std_error=1.707825, theta=None)
        assert "x left out" in rows["far"]["notes"]
    elif offset < 1e6 or rows["far"]["status"] == "ok":
        assert_row(rows["far"], **AS_T)


@each_route
def test_a_tiny_covariate_is_not_taken_for_a_constant(engine, route):
    [row] = route(engine, T | {"x": [x * 1e-9 for x in X], "y": [y * 1e9 for y in Y]})
    assert_row(row, 1e-9, estimate=2.7e9, theta=1.8e18)


@each_route
@pytest.mark.parametrize("name", ["x", "y"])
def test_booleans_count_as_0_and_1(engine, route, name):
    data = T | {name: [False, False, True, False, False, True, True, True]}
    assert_matches_reference(route(engine, data), data)


@each_route
def test_a_null_value_needs_a_choice(engine, route):
    table = engine.load(T | {"y": [*Y[:-1], None]})
    with pytest.raises(cs.DataError) as error:
        route(engine, table)
    assert_says(error.value, "y", "1", "NULL", "missing", "zero", "drop")
    [dropped] = route(engine, table, metrics=metric(missing="drop"))
    assert_row(dropped, estimate=2.738095, std_error=0.600591, n_treatment=3)
    [zeroed] = route(engine, table, metrics=metric(missing="zero"))
    assert_row(zeroed, estimate=1.5, std_error=3.155947, n_treatment=4)


@each_route
def test_a_null_denominator_needs_a_choice(engine, route):
    with pytest.raises(cs.DataError, match="visits"):
        route(engine, T | {"visits": [None, *X[1:]]}, metrics=metric(per="visits"))


@each_route
def test_a_null_covariate_keeps_its_unit(engine, route):
    [row] = route(engine, T | {"x": [None, *X[1:-1], None]})
    assert_row(row, n_control=4, n_treatment=4, estimate=4.5, std_error=1.680154)


@each_route
@pytest.mark.parametrize("constant", [0, 5.4, None])
def test_a_constant_covariate_is_left_out(engine, route, constant):
    [row] = route(engine, T | {"flat": [constant] * 8}, metrics=metric(covariates=["flat"]))
    assert_row(row, **UNADJUSTED, theta=None)
    assert "flat" in row["notes"]


@each_route
@pytest.mark.parametrize("second", ["x", "twice_x", "treated"])
def test_a_collinear_covariate_is_left_out(engine, route, second):
    data = T | {"twice_x": [2 * x + 1 for x in X], "treated": [0.3] * 4 + [0.7] * 4}
    [row] = route(engine, data, metrics=metric(covariates=["x", second]))
    assert_row(row, **AS_T)
    assert second in row["notes"]


@each_route
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("name", ["before", "after"])
def test_nan_and_infinity_are_errors(engine, route, name, bad):
    data = T | {"before": X, "after": Y}
    data[name] = [*data[name][:5], bad, 1, 2]
    with pytest.raises(cs.DataError, match=name):
        route(engine, data, metrics={"m": {"value": "after", "covariates": ["before"], "missing": "zero"}})


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_cap_does_not_hide_nan_or_infinity(engine, bad):
    with pytest.raises(cs.DataError, match="spend"):
        analyze(engine, T | {"spend": [*Y[:-1], bad]}, metrics={"spend": {"winsorize": 0.7}})


@each_route
@pytest.mark.parametrize("y", [100, None, 1e15])
def test_a_null_variant_is_left_out(engine, route, y):
    [row] = route(engine, with_row(user_id=9, x=3, y=y))
    assert_row(row, **AS_T, mean_control=5.9)
    assert_says(row["notes"], "1", "variant")


@each_route
def test_a_gain_on_a_negative_baseline_is_a_positive_lift(engine, route):
    [row] = route(engine, T | {"y": [y - 20 for y in Y]})
    assert_row(row, estimate=2.7, rel_estimate=0.191489)
    assert 0 < row["rel_conf_low"] < row["rel_estimate"] < row["rel_conf_high"]


@each_route
def test_there_is_no_lift_on_a_baseline_of_zero(engine, route):
    [row] = route(engine, T | {"y": [y - 5.9 for y in Y]})
    assert_row(row, estimate=2.7, status="ok", rel_estimate=None, rel_conf_low=None, rel_conf_high=None)
    assert row["notes"]


@each_route
@pytest.mark.parametrize("flat", [[0] * 8, [0.1] * 8, [1e9 + 0.1] * 8, [0.1 * x + 0.7 for x in X]], ids=str)
def test_a_metric_with_no_noise_gets_a_status(engine, route, flat):
    bad, good = route(engine, T | {"flat": flat}, metrics={"flat": {"covariates": ["x"]}} | metric())
    assert_no_result(bad, "no_variance")
    assert_row(bad, n_control=4, n_treatment=4)
    assert_row(good, **AS_T, p_value_adj=AS_T["p_value"])


@each_route
def test_a_variant_with_one_row_gets_a_status(engine, route):
    rows = {row["variant"]: row for row in route(engine, with_row(user_id=9, variant="lone", x=3, y=40))}
    assert_no_result(rows["lone"], "too_few_units")
    assert_row(rows["lone"], n_control=4, n_treatment=1)
    assert_row(rows["treatment"], **AS_T)


@each_route
def test_a_denominator_of_zero_gets_a_status(engine, route):
    [row] = route(engine, T | {"orders": [0, 0, 0, 0, 1, 2, 1, 3]}, metrics={"y": {"per": "orders"}})
    assert_no_result(row, "zero_denominator")


@each_route
def test_no_rows(engine, route):
    with pytest.raises(cs.DataError, match=r"(?i)no (rows|units)"):
        route(engine, {name: [] for name in T}, {"variant": "text"})


@each_route
def test_one_variant_only(engine, route):
    with pytest.raises(cs.DataError, match='"control"'):
        route(engine, T | {"variant": ["control"] * 8})


@each_route
def test_a_misspelt_control_lists_the_variants(engine, route):
    with pytest.raises(cs.DataError) as error:
        route(engine, T, control="contrl")
    assert_says(error.value, "contrl", '"control"', '"treatment"')


@each_route
def test_repeated_units_are_refused(engine, route):
    assert_row(route(engine, T, unit="user_id")[0], **AS_T)
    with pytest.raises(cs.DataError) as error:
        route(engine, THRICE | {"user_id": [f"user-{i}" for i in THRICE["user_id"]]}, unit="user_id")
    assert_says(error.value, "user_id", "cluster")
    assert any(count in str(error.value) for count in ("8", "16", "24"))
    assert route is through_sql or "user-" in str(error.value)


@each_route
def test_a_unit_in_two_variants_is_refused(engine, route):
    with pytest.raises(cs.DataError, match="user_id"):
        route(engine, T | {"user_id": [1, 2, 3, 4, 5, 6, 7, 1]}, unit="user_id")


@each_route
@pytest.mark.parametrize("key", ["unit", "cluster"])
def test_a_null_unit_or_cluster_is_an_error(engine, route, key):
    with pytest.raises(cs.DataError, match=r"user_id.*NULL|NULL.*user_id"):
        route(engine, T | {"user_id": [None, *T["user_id"][1:]]}, **{key: "user_id"})


@each_route
def test_repeated_units_as_clusters(engine, route):
    table = engine.load(THRICE)
    [cr2] = route(engine, table, cluster="user_id")
    assert_row(cr2, estimate=2.7, se_type="cr2", std_error=0.501885, df=3.497114)
    [cr1] = route(engine, table, cluster="user_id", se_type="cr1")
    assert_row(cr1, estimate=2.7, se_type="cr1", std_error=0.466954, df=7)


@pytest.mark.parametrize("se_type", ["cr1", "cr2"])
@pytest.mark.parametrize("stores", ["aaaabbbb", "aaaabcde"])
def test_one_cluster_for_a_whole_variant_gets_a_status(engine, se_type, stores):
    [row] = analyze(engine, T | {"store": list(stores)}, cluster="store", se_type=se_type)
    assert_no_result(row, "too_few_clusters")


@each_route
@pytest.mark.parametrize(
    "name", ["PreRev", "order", "a b", 'x"y', "n" * 63, "50% :x", "{{ x }}", "a.b", "é\n--"]
)
def test_odd_column_names(engine, route, name):
    data = {"variant": T["variant"], "Y": Y, name: X}
    assert_row(
        route(engine, data, metrics={name: {"value": "Y", "covariates": [name]}})[0], **AS_T, metric=name
    )


def test_a_name_matches_exactly_or_else_in_any_case(engine):
    assert_row(analyze(engine, {"Variant": T["variant"], "X": X, "Y": Y})[0], **AS_T)


def test_names_that_differ_only_in_case(postgres):
    table = postgres.load({"variant": T["variant"], "x": X, "Rev": X, "REV": Y})
    assert_row(analyze(postgres, table, metrics=metric(value="REV"))[0], **AS_T)
    with pytest.raises(cs.SpecError) as error:
        analyze(postgres, table, metrics=metric(value="rev"))
    assert_says(error.value, "Rev", "REV")


def test_a_driver_that_upper_cases_result_names(engine):
    asked = experiment(engine.load(T))
    rows = engine.dicts(cs.to_sql(asked, dialect=engine.name))
    [row] = cs.from_moments(asked, [{name.upper(): value for name, value in row.items()} for row in rows])
    assert_row(row, **AS_T)


@each_route
@pytest.mark.parametrize(
    ("stored", "control", "labels"),
    [
        (("off", "on"), "off", ("off", "on")),
        ((0, 1), 0, ("0", "1")),
        ((0, 1), "0", ("0", "1")),
        (("0", "1"), 0, ("0", "1")),
        ((0.0, 1.0), 0, ("0", "1")),
        ((False, True), False, ("false", "true")),
        ((False, True), "false", ("false", "true")),
        (("O'Brien", "50% :off"), "O'Brien", ("O'Brien", "50% :off")),
        (("a\\b", "{{ x }}"), "a\\b", ("a\\b", "{{ x }}")),
        (("{{ x }}", ""), "{{ x }}", ("{{ x }}", "")),
        (("a", "A"), "a", ("a", "A")),
    ],
    ids=str,
)
def test_variants_stay_text(engine, route, stored, control, labels):
    data = T | {"variant": [stored[0]] * 4 + [stored[1]] * 4}
    assert_row(route(engine, data, control=control)[0], **AS_T, control=labels[0], variant=labels[1])
    if route is analyze:  # the second pass writes the variants into its SQL
        assert_row(route(engine, data, control=control, se_type="hc1")[0], std_error=0.527939)


@pytest.mark.parametrize("estimator", ["cuped", "lin"])
@pytest.mark.parametrize("se_type", SE_TYPES)
def test_a_category_held_by_one_unit(engine, estimator, se_type):
    data = shop(60) | {"kind": ["rare"] + ["usual"] * 59}
    spec = {
        "metrics": metric(covariates=["x", {"category": "kind"}]),
        "estimator": estimator,
        "se_type": se_type,
    }
    spec |= {"cluster": "store"} if se_type.startswith("cr") else {}
    rows = analyze(engine, data, **spec)
    assert_finite(rows)
    assert [row["status"] for row in rows] == ["ok", "ok"]
    if estimator == "cuped":
        assert_matches_reference(rows, data, 1e-6, **spec)


@each_route
def test_a_cap_that_leaves_a_constant_is_an_error(engine, route):
    data = {"variant": ["control", "treatment"] * 50, "spend": [0] * 98 + [30, 50]}
    with pytest.raises(cs.DataError) as error:
        route(engine, data, metrics={"spend": {"winsorize": 0.95}})
    assert_says(error.value, "spend", "winsorize", "0")


@each_route
def test_a_capped_ratio_stays_a_ratio_of_the_same_units(engine, route):
    orders = [0] * 90 + [1] * 9 + [10]
    data = {"variant": ["control", "treatment"] * 50, "orders": orders, "revenue": [20 * n for n in orders]}
    [row] = route(engine, data, metrics={"revenue": {"per": "orders", "winsorize": 0.95}})
    assert_row(row, mean_control=20, mean_treatment=20)


@each_route
def test_sql_expressions(engine, route):
    y, x, variant = map(engine.quote, ["y", "x", "variant"])
    metrics = {"y": {"value": {"sql": f"{y} > 7 or {x} = 1"}, "covariates": [{"sql": f"{x} % 3"}]}}
    rows = route(engine, T, variant={"sql": f"{variant} like 't%'"}, control=False, metrics=metrics)
    data = {"variant": [False] * 4 + [True] * 4, "x": [x % 3 for x in X], "y": [1, 0, 0, 1, 0, 1, 1, 1]}
    assert_matches_reference(rows, data, control=False)
