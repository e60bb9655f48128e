"""Seeded property tests: what must not change the answer, and what must never come out."""

import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuped_sql as cs
from cuped_sql.spec.experiment import SE_TYPES
from tests.support import reference
from tests.support.checks import (
    SPEC,
    analyze,
    assert_finite,
    assert_matches_reference,
    assert_no_result,
    assert_row,
    assert_same,
    experiment,
    keyed,
    shop,
    through_query,
    through_sql,
)

STATUSES = "no_control too_few_units too_few_clusters no_variance zero_denominator out_of_range"
IN_UNITS_OF_Y = "estimate std_error conf_low conf_high conf_low_seq estimate_unadjusted std_error_unadjusted"
FREE_OF_UNITS = "df p_value p_value_seq variance_reduction balance_p_value"

seeds = st.integers(0, 2**32)
routes = st.sampled_from([analyze, through_query, through_sql])
one_pass = st.sampled_from(
    [{}, {"estimator": "lin"}, {"estimator": "three_step"}, {"se_type": "classical"}, {"cluster": "store"}]
)
methods = st.tuples(routes, one_pass) | st.tuples(st.just(analyze), st.just({"se_type": "hc3"}))
MIXED = {
    "y": {"covariates": ["x_gaps", {"category": "platform"}]},
    "ratio": {"value": "y_gaps", "per": "orders", "covariates": ["x"], "missing": "drop"},
}
few = settings(max_examples=10)


def take(data, rows):
    return {name: [values[row] for row in rows] for name, values in data.items()}


def changed(data, **changes):
    return data | {
        name: [x if x is None else change(x) for x in data[name]] for name, change in changes.items()
    }


def pick(row, names, times=1):
    return {name: row[name] * times for name in names.split()}


@few
@given(seed=seeds, method=methods)
def test_row_order_changes_nothing(engine, seed, method):
    route, spec = method[0], method[1] | {"metrics": MIXED}
    data = shop(150, seed)
    shuffled = take(data, np.random.default_rng(seed).permutation(150))
    assert_same(route(engine, shuffled, **spec), route(engine, data, **spec))


@given(
    seed=seeds, method=methods, dx=st.integers(0, 13), dy=st.integers(0, 13), sign=st.sampled_from([1, -1])
)
def test_a_shift_moves_only_the_means(engine, seed, method, dx, dy, sign):
    route, spec = method[0], method[1] | {"metrics": {"y": {"covariates": ["x_gaps"]}}}
    data = changed(shop(90, seed), y=round, x_gaps=round)  # whole numbers shift exactly
    rows = route(
        engine, changed(data, x_gaps=lambda x: x + 10.0**dx, y=lambda y: y + sign * 10.0**dy), **spec
    )
    for key, row in reference.analyze(data, **SPEC | spec).items():
        wanted = pick(row, f"{IN_UNITS_OF_Y} theta df p_value")
        assert_row(keyed(rows)[key], 1e-6, **wanted, mean_control=row["mean_control"] + sign * 10.0**dy)


@given(seed=seeds, method=methods, of_x=st.integers(-100, 100), of_y=st.integers(-100, 97))
def test_a_scale_carries_through(engine, seed, method, of_x, of_y):
    route, spec = method[0], method[1] | {"metrics": {"y": {"covariates": ["x_gaps", "pre_orders"]}}}
    data, of_x, of_y = shop(90, seed), 10.0**of_x, 10.0**of_y
    rows = keyed(route(engine, changed(data, x_gaps=lambda x: x * of_x, y=lambda y: y * of_y), **spec))
    assert_finite(rows.values())
    for key, row in reference.analyze(data, **SPEC | spec).items():
        if rows[key]["status"] == "out_of_range":
            assert max(abs(math.log10(of_x)), abs(math.log10(of_y))) > 50
            continue
        wanted = pick(row, IN_UNITS_OF_Y, of_y) | pick(row, "theta", of_y / of_x)
        assert_row(rows[key], 1e-7, **wanted, **pick(row, "df p_value rel_estimate rel_conf_high"))


@pytest.mark.parametrize("route", [analyze, through_query])
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e160, 1e300])
def test_past_what_a_double_can_square_there_is_no_wrong_number(engine, route, scale):
    data = shop(30)
    try:
        rows = keyed(route(engine, changed(data, y=lambda y: y * scale)))
    except cs.CupedError as error:
        rows = str(error)
    if isinstance(rows, str):
        assert any(word in rows for word in ("large", "small", "overflow", "underflow", "range"))
        return
    for key, row in reference.analyze(data, **SPEC).items():
        if rows[key]["status"] == "ok":
            assert_row(rows[key], 1e-7, **pick(row, "estimate std_error", scale))
        else:
            assert_no_result(rows[key], "out_of_range", "no_variance")


@few
@given(seed=seeds, spec=one_pass, cuts=st.lists(st.integers(0, 200), min_size=1, max_size=3))
def test_moments_of_disjoint_units_merge(engine, seed, spec, cuts):
    spec = spec | {"metrics": MIXED, "segments": [] if spec else ["platform"]}
    data = shop(200, seed)
    data = take(data, np.argsort(data["y"]))  # so that the parts have unlike means
    moments = []
    for rows in np.split(np.arange(200), sorted(cuts)):
        if len(rows):
            part = experiment(engine.load(take(data, rows)), **spec)
            moments += engine.rows(cs.to_sql(part, dialect=engine.name))
    assert_matches_reference(cs.from_moments(part, moments).to_dicts(), data, **spec)


texts = st.text(st.sampled_from("aZ_9 '\"`\\%:;$?{}()[]-*/.,#\n\té名😀"), min_size=1, max_size=12).filter(
    str.strip
)


@given(method=methods, names=st.lists(texts, min_size=9, max_size=9, unique_by=str.lower))
def test_any_text_stays_text(engine, method, names):
    variant, y, x, kind, segment, control, treatment, one, other = names
    base = shop(80)
    data = {
        variant: [control if each == "control" else treatment for each in base["variant"]],
        y: base["y"],
        x: base["x_gaps"],
        kind: [one if each == "de" else other for each in base["country"]],
        segment: [one if each == "app" else other for each in base["platform"]],
        "store": base["store"],
    }
    metrics = {y: {"covariates": [x, {"category": kind}]}}
    spec = method[1] | {"variant": variant, "control": control, "metrics": metrics, "segments": [segment]}
    assert_matches_reference(method[0](engine, data, **spec), data, 1e-6, **spec)


@st.composite
def numbers(draw, n, column):
    """A column's type and its values: few distinct ones, and any share of NULLs."""
    kind = draw(st.sampled_from(["boolean", "smallint", "bigint", "decimal(18,2)", "real", "double"]))
    rng = np.random.default_rng([draw(seeds), ord(column)])
    whole = rng.integers(0, draw(st.sampled_from([1000, 1000, 3, 1])), n).tolist()
    convert = {
        "boolean": lambda x: x % 2 == 1,
        "decimal(18,2)": lambda x: Decimal(x) / 4,
        "real": lambda x: x / 8,
    }
    gone = rng.random(n) < draw(st.sampled_from([0, 0, 0.2, 0.8, 1]))
    return kind, [None if null else convert.get(kind, int)(x) for x, null in zip(whole, gone, strict=True)]


@settings(max_examples=80)
@given(
    draw=st.data(),
    n=st.sampled_from([40, 12, 6, 3]),
    route=routes,
    se_type=st.sampled_from(["welch", "classical"]),
)
def test_any_small_table_gives_the_answer_or_a_status(engine, draw, n, route, se_type):
    types, data = {}, {"variant": ["control", "treatment"] * (n // 2) + ["treatment"] * (n % 2)}
    for name in "y", "x", "z":
        types[name], data[name] = draw.draw(numbers(n, name))
    metric = {"covariates": ["x", "z"], "missing": draw.draw(st.sampled_from(["zero", "drop"]))}
    [row] = route(engine, data, types, metrics={"y": metric}, se_type=se_type)
    assert_finite([row])
    if row["status"] != "ok":
        assert_no_result(row, *STATUSES.split())
        assert n < 40 or None in data["y"] or len(set(data["y"])) == 1
        return
    with np.errstate(all="ignore"):
        [expected] = reference.analyze(data, **SPEC | {"metrics": {"y": metric}}, se_type=se_type).values()
    assert row["estimate"] == pytest.approx(expected["estimate"], abs=1e-6 * expected["std_error"])
    assert_row(row, 1e-6, **pick(expected, "n_control n_treatment std_error df"))


@settings(max_examples=60)
@given(
    draw=st.data(),
    n=st.sampled_from([30, 12, 5]),
    estimator=st.sampled_from(["cuped", "lin", "unadjusted"]),
    se_type=st.sampled_from(SE_TYPES),
    extra=st.fixed_dictionaries({}, optional={"per": st.just("z"), "winsorize": st.just(0.8)}),
)
def test_any_options_on_any_small_table_agree_between_engines(
    duck, postgres, draw, n, estimator, se_type, extra
):
    rng, types, data = np.random.default_rng(draw.draw(seeds)), {}, {}
    for name in "y", "x", "z":
        types[name], data[name] = draw.draw(numbers(n, name))
    data["variant"] = ["control", "a", *rng.choice(["control", "a", "b"], n - 2)]
    data |= {"kind": rng.choice(["p", "q", None], n), "part": rng.choice(2, n), "store": rng.choice(8, n)}
    metrics = {"y": {"covariates": ["x", {"category": "kind"}], "missing": "drop", **extra}}
    spec = {"metrics": metrics, "segments": ["part"], "estimator": estimator, "se_type": se_type}
    spec["cluster"] = "store" if se_type.startswith("cr") else None
    try:
        rows = analyze(duck, data, types | {"kind": "text"}, **spec)
    except cs.DataError:
        with pytest.raises(cs.DataError, match="winsorize"):
            analyze(postgres, data, types | {"kind": "text"}, **spec)
        return
    assert_finite(rows)
    for row in rows:
        if row["status"] != "ok":
            assert_no_result(row, *STATUSES.split())
    assert_same(analyze(postgres, data, types | {"kind": "text"}, **spec), rows, 1e-5)


def test_rare_gaps_and_a_late_offset_in_a_table_too_large_to_look_at_whole(engine):
    """A sample sees neither the NULL nor the variant 1e9 away. The padding makes it large in bytes too."""
    seed = engine.load({"i": list(range(800))})
    i, table = engine.quote("i"), engine.new_name()
    engine.rows(f"""
        create table {table} as
        select
            case when k >= 639990 then 'late' when k % 2 = 0 then 'control' else 'treatment' end as variant,
            case when k <> 400001 then k % 11 end as x,
            k % 11 + k % 7 + case when k >= 639990 then 1000000000 else 0 end as y,
            '{"-" * 50}' as padding
        from (select a.{i} * 800 + b.{i} as k from {seed} a cross join {seed} b) units
    """)
    engine.update_statistics(table)
    k = np.arange(640_000)
    data = {
        "variant": np.where(k >= 639_990, "late", np.where(k % 2, "treatment", "control")),
        "x": np.where(k == 400_001, np.nan, k % 11),
        "y": k % 11 + k % 7,
    }
    rows = keyed(analyze(engine, table))
    engine.rows(f"drop table {table}")
    for key, row in reference.analyze(data, **SPEC).items():
        if key[-1] == "treatment" or rows[key]["status"] == "ok":
            assert_row(rows[key], 1e-6, **pick(row, "n_treatment std_error theta df"))
