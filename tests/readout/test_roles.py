"""Roles, guardrails, the decision and the prior. With `engine`, dbt's SQL is held to Python too."""

from datetime import date
from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats
from statsmodels.stats.multitest import multipletests

import cuped_sql as cs
from tests.dbt.solved import assert_equal_rows, compiled, in_sql, same_as_python
from tests.support.checks import analyze, assert_row, assert_says, experiment, keyed

N = 400
PRIMARY = {"role": "primary"}


def guardrail(margin, **keys):
    return {"role": "guardrail", "margin": margin, **keys}


@cache
def units():
    """Each column has a mean of 10 and an effect's error of 0.1, so a lift of 1% is one standard error."""
    noise = np.tile(stats.zscore(np.random.default_rng(0).normal(size=N), ddof=1), 3) * 2**0.5
    arm = np.repeat([0, 1, 2], N)
    effects = {"up": [0, 0.6, 0], "flat": [0, 0, 0], "down": [0, -0.4, 0], "edge": [0, 0.2, 0]}
    data = {name: 10 + noise + np.array(each)[arm] for name, each in effects.items()}
    data |= {"zero": noise, "above_zero": noise + (arm == 1), "same": 0 * noise, "part": np.arange(3 * N) % 2}
    data["variant"] = np.array(["control", "new", "other"])[arm]
    return {name: values.tolist() for name, values in data.items()}


def two_variants():
    return {name: values[: 2 * N] for name, values in units().items()}


CASES = {
    "ship": (
        {"up": PRIMARY, "flat": guardrail(0.025), "down": {}},
        "better safe worse",
        "Ship: up improved; flat is within its 2.5% margin.",
    ),
    "a loss that is tolerated": (
        {"up": PRIMARY, "down": guardrail(0.1)},
        "better safe",
        "Ship: up improved; down is within its 10% margin.",
    ),
    "a loss that may not be": (
        {"up": PRIMARY, "down": guardrail(0.05)},
        "better worse",
        "Do not ship: down got worse, and is not shown to be within its 5% margin.",
    ),
    "lower is better": (
        {"down": PRIMARY | {"better": "lower"}, "up": guardrail(0.05, better="lower")},
        "better worse",
        "Do not ship: up got worse, and is not shown to be within its 5% margin.",
    ),
    "a worse primary": ({"up": PRIMARY, "down": PRIMARY}, "better worse", "Do not ship: down got worse."),
    "a guardrail too noisy": (
        {"up": PRIMARY, "flat": guardrail(0.01)},
        "better unclear",
        "Ended without a case for shipping: up improved; flat is not shown to be within its 1% margin.",
    ),
    "guardrails with no lift or no estimate": (
        {"up": PRIMARY, "zero": guardrail(0.5), "same": guardrail(0.5), "above_zero": guardrail(0.5)},
        "better unclear no_estimate safe",
        "Ended without a case for shipping: up improved; zero is too near zero to compare with its 50% "
        "margin; same could not be measured; above_zero is within its 50% margin.",
    ),
    "only a secondary gains": (
        {"flat": PRIMARY, "up": {}},
        "unclear better",
        "Ended without a case for shipping: flat shows no clear change.",
    ),
    "no primary": ({"up": {}, "flat": guardrail(0.1)}, "better safe", None),
}
DECISIONS = {"Ship": "ship", "Do": "do_not_ship", "Ended": "inconclusive", "": None}


@pytest.mark.parametrize(("metrics", "verdicts", "reason"), CASES.values(), ids=CASES)
def test_the_decision(engine, metrics, verdicts, reason):
    rows = same_as_python(engine, two_variants(), metrics=metrics)
    assert [row["verdict"] for row in rows] == verdicts.split()
    decision = DECISIONS[(reason or "").partition(" ")[0].rstrip(":")]
    assert {(row["decision"], row["decision_reason"]) for row in rows} == {(decision, reason)}


def test_each_variant_has_its_own_decision_and_each_role_its_own_family(engine):
    metrics = {"up": PRIMARY, "edge": PRIMARY, "flat": guardrail(0.05), "down": {}}
    spec = {"segments": ["part"], "allocation": {"control": 1, "new": 1, "other": 1}, "prior": {"sd": 0.02}}
    rows = same_as_python(engine, units(), metrics=metrics, **spec)
    assert {(row["variant"], row["decision"]) for row in rows} == {("new", "ship"), ("other", "inconclusive")}
    assert {row["segment"] for row in rows if row["verdict"] == "safe"} == {"all"}
    for role in "primary", "guardrail", "secondary":
        family = [row for row in rows if (row["role"], row["segment"]) == (role, "all")]
        expected = multipletests([row["p_value"] for row in family], method="holm")[1]
        assert [row["p_value_adj"] for row in family] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("marker", "reason"),
    [
        ("cuped_stalled_down", "Ship: up improved; flat is within its 5% margin."),
        ("cuped_stalled_flat", "Do not use these results: flat has data missing."),
        ("cuped_due_up", "Keep running: up has no result yet; flat is within its 5% margin."),
    ],
)
def test_stalled_and_waiting_metrics(engine, marker, reason):
    data = two_variants() | {
        marker: [date(2026, 3, 9)] * 2 * N,
        "cuped_running": [1] * 2 * N,
    }
    data["up"] = [None] * 2 * N if marker == "cuped_due_up" else data["up"]
    metrics = {"up": PRIMARY, "flat": guardrail(0.05), "down": {}}
    rows = same_as_python(engine, data, {"up": "double precision"}, metrics=metrics)
    assert {row["decision_reason"] for row in rows} == {reason}


def test_a_failed_split_makes_the_decision_invalid(engine):
    [row] = same_as_python(
        engine, two_variants(), metrics={"up": PRIMARY}, allocation={"control": 2, "new": 1}
    )
    assert row["decision"] == "invalid"
    assert_says(row["decision_reason"], "Do not use these results: the split")


def test_in_dbt_so_does_faulty_data_in_a_primary(engine):
    data = two_variants()
    data["down"][0] = None
    rows = in_sql(engine, data, metrics={"up": PRIMARY, "down": PRIMARY})
    assert {row["decision_reason"] for row in rows} == {"Do not use these results: down has faulty data."}


@pytest.mark.parametrize("earlier_looks", [False, True])
def test_the_final_test_has_what_earlier_looks_left(engine, earlier_looks):
    metrics = {"edge": PRIMARY, "flat": guardrail(0.0198)}
    spec = {"metrics": metrics, "planned_units": 2 * N}
    table = engine.load(two_variants())
    edge, flat = cs.analyze(experiment(table, **spec), engine.connection, earlier_looks=earlier_looks)
    assert_equal_rows(in_sql(engine, table, earlier_looks=earlier_looks, **spec), [edge, flat])
    assert edge["p_value"] == pytest.approx(0.0458, abs=1e-4)
    assert (edge["verdict"], flat["verdict"]) == (
        ("borderline", "unclear") if earlier_looks else ("better", "safe")
    )
    # At its worst lift, a t-test of the variant against the scaled control is just at the verdict's level.
    control, treated = np.reshape(two_variants()["flat"], (2, N))
    test = stats.ttest_ind(treated, (1 + flat["worst_lift"]) * control, equal_var=False)
    assert test.pvalue == pytest.approx(0.05 / 1.4**0.5 if earlier_looks else 0.05, rel=5e-3)


@pytest.mark.parametrize(("as_of", "running"), [("2026-03-27", True), ("2026-03-28", False)])
def test_a_table_says_when_it_ends(engine, as_of, running):
    table, metrics = engine.load(two_variants()), {"edge": PRIMARY, "up": guardrail(0.1, better="lower")}
    results = cs.analyze(
        experiment({"table": table, "end": "2026-03-28"}, metrics=metrics), engine.connection, as_of
    )
    assert_equal_rows(in_sql(engine, table, metrics=metrics, end="2026-03-28", as_of=as_of), results.rows)
    assert results.decisions == {"new": "keep_running" if running else "ship"}
    assert (
        results.rows[1]["worst_lift"] == results.rows[1]["rel_conf_high_seq" if running else "rel_conf_high"]
    )


def test_a_table_of_units_can_carry_its_calendar(engine):
    markers = {"cuped_running": 1, "cuped_calendar_share": 0.25, "cuped_end": date(2026, 3, 28)}
    data = two_variants() | {name: [value] * 2 * N for name, value in markers.items()}
    [row] = same_as_python(engine, data, metrics={"edge": PRIMARY})
    [told] = analyze(engine, two_variants(), metrics={"edge": {}}, planned_units=8 * N)
    assert_row(row, decision="keep_running", planned_end=date(2026, 3, 28), conf_low_seq=told["conf_low_seq"])


@pytest.mark.parametrize(("better", "alpha"), [("higher", 0.05), ("lower", 0.001)])
def test_the_posterior_is_the_prior_times_the_likelihood(engine, better, alpha):
    spec = {"prior": {"mean": -0.01, "sd": 0.015}, "alpha": alpha}
    row, empty = same_as_python(
        engine, two_variants(), metrics={"edge": {"better": better}, "zero": {}}, **spec
    )
    error = 1.02 * np.sqrt(2 / N * (1 / 10.2**2 + 1 / 10**2))  # of a ratio of independent means

    def mass(up_to, power=0):
        def density(lift):
            return lift**power * stats.norm.pdf(lift, -0.01, 0.015) * stats.norm.pdf(0.02, lift, error)

        return integrate.quad(density, -0.2, up_to)[0]

    assert_row(row, posterior_lift=mass(0.2, 1) / mass(0.2))
    assert_row(row, chance_to_win=abs((better == "higher") - mass(0) / mass(0.2)))
    tails = [mass(row[end]) / mass(0.2) for end in ("posterior_low", "posterior_high")]
    assert tails == pytest.approx([alpha / 2, 1 - alpha / 2])
    assert empty["chance_to_win"] is None


def test_a_spec_with_no_roles_has_no_decision_and_dbt_no_steps_for_one(duck):
    [row] = keyed(analyze(duck, two_variants(), metrics={"up": {}})).values()
    assert_row(row, role="secondary", decision=None, worst_lift=None, chance_to_win=None, verdict_alpha=0.05)
    assert "cuped_decision" not in compiled("duckdb", "t")


@pytest.mark.parametrize("check", [experiment, lambda table, **spec: compiled("duckdb", table, **spec)])
@pytest.mark.parametrize(
    ("metric", "says"),
    [
        ({"role": "guardrail"}, "needs the"),
        (PRIMARY | {"margin": 0.1}, "only a guardrail"),
        (guardrail(2), "fraction"),
    ],
)
def test_clashes(check, metric, says):
    with pytest.raises(cs.SpecError, match=rf"metrics\.y\.margin.*{says}"):
        check("t", metrics={"y": metric})
