"""Sound experiments in shapes that tempt an estimator into a confident wrong answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cuped_sql as cs


def analyze(data, metric=None, **keys):
    spec = {"source": pd.DataFrame(data), "variant": "variant", "control": "c", "metrics": {"y": metric}}
    return cs.analyze(cs.Experiment.from_dict(spec | keys)).to_dicts()


def replicates(runs, control, treatment):
    """Many experiments in one table, told apart by `run`."""
    variants = np.tile(["c"] * control + ["t"] * treatment, runs)
    return {"run": np.repeat(np.arange(runs), control + treatment), "variant": variants}, len(variants)


def share_below(rows, column, level):
    return np.mean([row[column] < level for row in rows if row["segment"] != "all"])


def test_lin_does_not_guess_at_levels_that_a_variant_lacks():
    random = np.random.default_rng(1)
    data, n = replicates(200, 450, 50)
    data["level"] = np.minimum(random.zipf(1.3, n), 40)
    data["y"] = data["level"] / 4 + random.normal(size=n)
    rows = analyze(data, {"covariates": [{"category": "level"}]}, estimator="lin", segments=["run"])
    assert share_below(rows, "p_value", 0.05) < 0.09
    assert (rows[0]["estimator"], rows[1]["estimator"]) == ("lin", "cuped")
    assert "cuped stands in for lin" in rows[1]["notes"]


@pytest.mark.parametrize("cluster", [None, "store"])
def test_a_category_nested_in_the_variant_is_left_out_whole(cluster):
    random = np.random.default_rng(2)
    store, x = np.arange(600) % 12, random.normal(size=600)
    y = x + random.normal(size=12)[store] + random.normal(size=600)
    data = {"store": store, "variant": np.where(store < 6, "c", "t"), "x": x, "y": y}
    [nested] = analyze(data, {"covariates": ["x", {"category": "store"}]}, cluster=cluster)
    [plain] = analyze(data, {"covariates": ["x"]}, cluster=cluster)
    assert (nested["estimate"], nested["std_error"]) == pytest.approx((plain["estimate"], plain["std_error"]))
    assert "store left out" in nested["notes"]


def test_a_covariate_that_one_variant_lacks_is_left_out_and_fails_the_balance_test():
    random = np.random.default_rng(3)
    data, n = replicates(1, 100, 100)
    x = random.normal(size=n)
    data |= {"x": np.where(data["variant"] == "c", x, np.nan), "y": x + random.normal(size=n)}
    [row] = analyze(data, {"covariates": ["x"]})
    expected = stats.ttest_ind(data["y"][100:], data["y"][:100], equal_var=False)
    assert row["p_value"] == pytest.approx(expected.pvalue)
    assert row["balance_p_value"] < 1e-20


def test_rare_levels_on_an_uneven_split_do_not_fail_the_balance_test():
    random = np.random.default_rng(4)
    data, n = replicates(200, 450, 50)
    data |= {"level": random.choice(4, n, p=[0.5, 0.3, 0.18, 0.02]), "y": random.normal(size=n)}
    rows = analyze(data, {"covariates": [{"category": "level"}]}, segments=["run"])
    assert share_below(rows, "balance_p_value", 0.05) < 0.09


@pytest.mark.parametrize("strata", [None, ["day"]])
def test_one_odd_unit_in_a_small_variant_does_not_fail_the_balance_test_but_many_do(strata):
    random = np.random.default_rng(8)
    data, n = replicates(1, 9900, 100)
    data |= {"day": np.arange(n) % 7, "y": random.normal(size=n)}
    for odd, cause in (1, None), (20, "balance"):
        data["x"] = np.where(np.arange(n) < n - odd, random.normal(size=n), np.nan)
        [row] = analyze(data, {"covariates": ["x"]}, strata=strata)
        assert row["withheld_because"] == cause


def test_at_an_even_split_the_balance_of_a_category_is_pearsons_test():
    random = np.random.default_rng(4)
    data, n = replicates(1, 5000, 5000)
    data |= {"level": random.choice(4, n, p=[0.5, 0.3, 0.18, 0.02]), "y": random.normal(size=n)}
    rows = analyze(data, {"covariates": [{"category": "level"}]})
    table = pd.crosstab(data["variant"], data["level"])
    assert rows[0]["balance_p_value"] == pytest.approx(stats.chi2_contingency(table).pvalue, rel=1e-3)


@pytest.mark.parametrize("control", ["c", "t"])
def test_no_sales_in_a_small_variant_is_not_certainty(control):
    data, n = replicates(1, 9000, 1000)
    data["y"] = np.arange(n) < 20
    [row] = analyze(data, control=control)
    pooled = stats.ttest_ind(data["y"][:9000] * 1.0, data["y"][9000:] * 1.0)
    assert row["p_value"] == pytest.approx(pooled.pvalue, rel=1e-2)
    assert "does not vary" in row["notes"]


def test_a_few_tiny_segment_values_do_not_fake_heterogeneity():
    random = np.random.default_rng(5)
    place = np.repeat(np.arange(7), [200] * 4 + [4, 4, 6])
    metrics = {f"y{i}": random.normal(size=len(place)) for i in range(300)}
    data = {"place": place, "variant": np.tile(["c", "t"], len(place) // 2), **metrics}
    rows = analyze(data, metrics=dict.fromkeys(metrics), segments=["place"])
    assert share_below(rows, "heterogeneity_p_value", 0.05) < 0.09
    data["y"] = metrics["y0"] + 2 * (place == 0) * (data["variant"] == "t")
    assert analyze(data, segments=["place"])[1]["heterogeneity_p_value"] < 1e-4


def test_rows_are_counted_where_clusters_hold_both_variants():
    data, n = replicates(50, 18, 2)
    data["y"] = np.random.default_rng(6).normal(size=n)
    [row] = analyze(data, cluster="run", allocation={"c": 9, "t": 1})
    assert row["srm_p_value"] == pytest.approx(1)


def test_always_valid_results_never_beat_the_t_test():
    data, n = replicates(1, 2000, 2000)
    data |= {"store": np.arange(n) // 1000, "y": np.random.default_rng(7).normal(size=n) + np.arange(n) / 500}
    [row] = analyze(data, cluster="store")
    assert row["p_value_seq"] >= row["p_value"]
    assert row["conf_low_seq"] <= row["conf_low"]
