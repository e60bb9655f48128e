"""Quantile metrics, against the rows, on every engine."""

import json
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cuped_sql as cs
from tests.support import quantiles


@cache
def units(n=3000):
    """x has four values, so that its indicators are known. `ramped` splits the later days more evenly."""
    random = np.random.default_rng(1)
    score, day = random.normal(size=n), random.integers(3, size=n)
    return pd.DataFrame(
        {
            "id": range(n),
            "arm": np.where(random.random(n) < 0.5, "a", "b"),
            "ramped": np.where(random.random(n) < np.array([0.2, 0.35, 0.5])[day], "b", "a"),
            "three": random.choice(list("abc"), n),
            "day": day,
            "country": random.choice(["it's", "us", None], n),
            "x": np.searchsorted([-0.67, 0, 0.67], score) * 10.0,
            "y": np.exp(3 + 0.5 * score - 0.4 * day + 0.3 * random.normal(size=n)),
        }
    )


@cache
def events(n=800):
    random = np.random.default_rng(2)
    frame, score, activity = units()[:n].copy(), random.normal(size=n), random.lognormal(1, 0.7, n)
    draws = [
        [each + random.normal(size=random.poisson(rate)) for each, rate in zip(score, activity, strict=True)]
        for _ in "yx"
    ]
    frame["y"] = [np.exp(each / 2).tolist() for each in draws[0]]
    frame["x"] = [(np.searchsorted([-0.95, 0, 0.95], each) * 1.0).tolist() for each in draws[1]]
    return frame


@cache
def units_table(engine):
    return engine.load(units())


@cache
def events_table(engine):
    return quantiles.with_arrays(engine, events(), ["y", "x"])


def experiment(source, level=0.5, metric=(), **spec):
    metrics = {"y": {"quantile": level, **dict(metric)}}
    keys = {"source": source, "variant": "arm", "control": "a", "unit": "id", "metrics": metrics}
    return cs.Experiment.from_dict(keys | spec)


def analyze(source, level=0.5, metric=(), engine=None, **spec):
    return cs.analyze(experiment(source, level, metric, **spec), engine and engine.connection).to_dicts()


def assert_agrees(row, expected):
    """The package reads the quantile function between its knots, and corrects for small samples."""
    control, treatment, error = expected
    assert row["status"] == "ok"
    assert [row["mean_control"], row["mean_treatment"]] == pytest.approx([control, treatment], abs=error / 8)
    assert row["std_error"] == pytest.approx(error, rel=0.04)


def levels_of_x(frame):
    return np.greater.outer(frame.x.to_numpy(), [0, 10, 20]) * 1.0


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_a_plain_quantile_is_numpys(engine, level):
    [row] = analyze(units_table(engine), level, engine=engine)
    expected = [np.quantile(units().y[units().arm == arm], level) for arm in "ab"]
    assert [row["mean_control"], row["mean_treatment"]] == pytest.approx(expected, rel=1e-9)
    assert_agrees(row, quantiles.effect(units(), level))
    assert (row["notes"], row["theta"]) == (None, None)
    assert row["conf_low_seq"] < row["conf_low"]
    assert row["rel_conf_low"] < row["rel_estimate"] < row["rel_conf_high"]


def test_each_segment_value_and_variant_has_its_own_quantile(engine):
    rows = analyze(units_table(engine), 0.9, engine=engine, variant="three", segments=["country", "day"])
    assert len(rows) == 2 * (1 + 3 + 3)
    frame = units().fillna({"country": "(missing)"}).astype({"day": str}).assign(all="all")
    for row in rows:
        own = frame[frame[row["segment"]] == row["segment_value"]]
        control, treatment = (own.y[own.three == arm] for arm in ("a", row["variant"]))
        assert (row["n_control"], row["n_treatment"]) == (len(control), len(treatment))
        assert row["estimate"] == pytest.approx(np.quantile(treatment, 0.9) - np.quantile(control, 0.9))


def test_cuped_within_strata(engine):
    spec = {"variant": "ramped", "strata": ["day"], "se_type": "welch"}
    [row] = analyze(units_table(engine), 0.5, {"covariates": ["x"]}, engine, **spec)
    frame = units().assign(arm=units().ramped)
    assert_agrees(row, quantiles.effect(frame, 0.5, covariates=levels_of_x, strata="day"))
    control, treatment, error = quantiles.effect(frame, 0.5, strata="day")
    assert row["estimate_unadjusted"] == pytest.approx(treatment - control, abs=error / 50)
    assert row["variance_reduction"] > 0.3
    assert row["balance_p_value"] > 0.01


def test_over_events(engine):
    def earlier(frame):
        pooled = np.concatenate(frame.x.tolist())
        return np.array(
            [
                [(np.array(own) > cut).sum() - len(own) * (pooled > cut).mean() for cut in (0, 1, 2)]
                for own in frame.x
            ]
        )

    [row] = analyze(events_table(engine), 0.5, {"covariates": ["x"]}, engine)
    assert_agrees(row, quantiles.effect(events(), 0.5, covariates=earlier))
    control, treatment = (np.median(np.concatenate(events().y[events().arm == arm].tolist())) for arm in "ab")
    assert row["estimate_unadjusted"] == pytest.approx(treatment - control)
    assert row["n_control"] + row["n_treatment"] == len(events())
    assert row["notes"] is None


def test_over_events_within_strata_and_segments(engine):
    rows = analyze(
        events_table(engine), 0.8, engine=engine, strata=["day"], segments=["three"], se_type="hc1"
    )
    assert_agrees(rows[0], quantiles.effect(events(), 0.8, strata="day"))
    control, treatment, error = quantiles.effect(events()[events().three == "c"], 0.8, strata="day")
    assert rows[3]["estimate"] == pytest.approx(treatment - control, abs=error / 10)


@pytest.mark.parametrize("se_type", ["cr1", "cr2"])
def test_clusters(engine, se_type):
    frame = units().sort_values(["arm", "x"]).assign(site=np.arange(3000) // 10)
    frame["arm"] = np.where(frame.site % 2, "a", "b")
    [row] = analyze(engine.load(frame), engine=engine, cluster="site", se_type=se_type)
    assert_agrees(row, quantiles.effect(frame, 0.5, cluster="site"))


@pytest.mark.parametrize(
    "spec",
    [{"estimator": each} for each in ("lin", "three_step")]
    + [{"se_type": each} for each in ("classical", "hc3")],
    ids=str,
)
def test_other_estimators_and_errors_are_served(spec):
    [usual], [row] = (analyze(units(), 0.5, {"covariates": ["x"]}, **each) for each in ({}, spec))
    assert row["std_error"] != usual["std_error"]
    assert_agrees(row, (usual["mean_control"], usual["mean_treatment"], usual["std_error"]))
    assert spec.items() <= row.items()


def test_a_quantile_beside_a_mean():
    metrics = {"p90": {"value": "y", "quantile": 0.9}, "y": {}, "x": {"quantile": 0.4}}
    rows = analyze(units(), metrics=metrics, variant="three")
    assert [row["metric"] for row in rows] == ["p90", "p90", "y", "y", "x", "x"]
    assert rows[2]["mean_control"] == pytest.approx(units().y[units().three == "a"].mean())


def test_covariates_cause_notes_only_where_they_are_the_users_own_and_odd():
    frame = units().assign(flag=units().x > 25, same=1.0, cuped_auto2_y=0.0)
    frame["cuped_auto3_y"] = frame.x.where(frame.id % 3 > 0)
    covariates = ["flag", "cuped_auto2_y", "cuped_auto3_y", {"category": "country"}]
    [row] = analyze(frame, 0.9, {"covariates": covariates})
    assert row["notes"] is None
    assert row["variance_reduction"] > 0.1
    [row] = analyze(frame, 0.9, {"covariates": ["x", "same"]})
    assert row["notes"] == "same left out of the fit as constant or collinear"


def test_values_far_from_zero_or_below_it():
    [usual] = analyze(units(), 0.9, {"covariates": ["x"]})
    for offset in 1e9, -30:
        [row] = analyze(
            units().assign(y=units().y + offset, x=units().x + offset), 0.9, {"covariates": ["x"]}
        )
        assert [row["estimate"], row["std_error"]] == pytest.approx(
            [usual["estimate"], usual["std_error"]], rel=1e-4
        )


def test_nulls_and_open_windows(engine):
    frame = units()[["id", "arm"]].assign(y=[None if i % 5 == 0 else y for i, y in enumerate(units().y)])
    table = engine.load({name: frame[name].astype(object).where(frame[name].notna(), None) for name in frame})
    with pytest.raises(cs.DataError, match="NULL on 600 of 3,000 rows"):
        analyze(table, engine=engine)
    control = frame.y[frame.arm == "a"]
    for missing, values in ("zero", control.fillna(0)), ("drop", control.dropna()):
        [row] = analyze(table, 0.7, {"missing": missing}, engine)
        assert (row["mean_control"], row["n_control"]) == (pytest.approx(values.quantile(0.7)), len(values))
    due = [date(2026, 3, 9) if i % 5 == 0 else None for i in frame.id]
    [row] = analyze(engine.load({**frame.fillna(1e6), "cuped_due_y": due}), 0.7, engine=engine)
    assert (row["mean_control"], row["note_codes"]) == (pytest.approx(control.quantile(0.7)), "open_windows")


def test_too_few_closed_windows_are_waited_for():
    frame = events().assign(cuped_due_y=[date(2026, 3, 9) if i > 5 else None for i in events().id])
    assert analyze(frame)[0]["status"] == "waiting"


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_are_refused(bad):
    values = units().y.where(units().id > 0, bad).to_numpy()
    for y in pa.array(values), pa.array(values[:, None].tolist()):
        with pytest.raises(cs.DataError, match='"y" holds NaN or infinity'):
            analyze(pa.table({"id": units().id, "arm": units().arm, "y": y}))


def test_too_few_units_give_no_values():
    few_busy_units = events()[:12].assign(y=[list(range(i, 500)) for i in range(12)])
    for frame, level in (units(), 0.999), (units()[:12], 0.5), (few_busy_units, 0.5):
        [row] = analyze(frame, level)
        assert (row["status"], row["verdict"]) == ("too_few_units", "no_estimate")
        assert row["mean_control"] is row["mean_treatment"] is row["estimate"] is None
    rows = analyze(units().assign(part=np.where(units().id < 9, "few", "many")), segments=["part"])
    assert [row["status"] for row in rows] == ["ok", "too_few_units", "ok"]
    [row] = analyze(units().assign(site=units().arm + units().day.astype(str)), cluster="site")
    assert (row["status"], row["mean_control"]) == ("too_few_clusters", None)


def test_a_constant_has_no_variance():
    assert analyze(units().assign(y=3))[0]["status"] == "no_variance"


@pytest.mark.parametrize("step", [1, 5])
def test_rounded_values_are_spread_over_their_step(engine, step):
    frame = units().assign(y=(units().y / step).round() * step)
    [row] = analyze(engine.load(frame), engine=engine)
    control = frame.y[frame.arm == "a"]
    median = control.median()
    grouped = median + step * ((0.5 - (control < median).mean()) / (control == median).mean() - 0.5)
    assert row["mean_control"] == pytest.approx(grouped)
    assert row["std_error"] == pytest.approx(quantiles.effect(units(), 0.5)[2], rel=0.3)


ATOMS = {
    "zeros": (0.5, lambda y: y.round().where(y > 40, 0), 0),
    "a cap": (0.95, lambda y: y.round().clip(upper=30), 30),
    "prices": (0.5, lambda y: pd.cut(y, [0, 8, 20, 1e9], labels=[4.99, 9.99, 49]).astype(float), 9.99),
}


@pytest.mark.parametrize("kind", ATOMS)
def test_an_atom_is_the_quantile(kind):
    level, values, atom = ATOMS[kind]
    results = cs.analyze(experiment(units().assign(y=values(units().y)), level, {"covariates": ["x"]}))
    [row] = results.rows
    assert (row["mean_control"], row["mean_treatment"], row["estimate"]) == (atom, atom, 0)
    assert (row["p_value"], row["verdict"]) == (1, "unclear")
    assert row["conf_low"] < 0 < row["conf_high"]
    assert "unclear" in str(results)


def test_a_jump_between_atoms_is_found():
    is_dear = units().id % 10 < np.where(units().arm == "a", 3, 7)
    [row] = analyze(units().assign(y=np.where(is_dear, 20, 5)))
    assert (row["estimate"], row["verdict"]) == (15, "better")
    assert row["conf_low"] > 0
    assert row["p_value"] < 0.05


def test_a_gap_between_two_modes_is_no_effect():
    is_slow = units().groupby("arm").y.rank(pct=True) > np.where(units().arm == "a", 0.951, 0.949)
    [row] = analyze(units().assign(y=units().y + 1000 * is_slow), 0.95)
    assert row["estimate"] > 900
    assert row["verdict"] == "unclear"


def test_raw_tables_with_a_schedule(engine):
    assigned_at = pd.Timestamp("2026-03-01") + pd.to_timedelta(units().day, "D")
    assignments = {"id": units().id, "arm": units().ramped, "seen": assigned_at}
    times = pd.concat([assigned_at + pd.Timedelta(hours=1), assigned_at - pd.Timedelta(days=2)])
    orders = {"id": [*units().id] * 2, "seen": times, "amount": [*units().y, *units().x]}
    source = {
        "assignments": {"table": engine.load(assignments), "time": "seen"},
        "events": {"orders": {"table": engine.load(orders), "time": "seen"}},
        "columns": {"y": {"from": "orders", "sum": "amount"}},
        "end": "2026-03-03",
    }
    schedule = [
        {"from": f"2026-03-0{day}", "weights": {"a": 100 - share, "b": share}}
        for day, share in enumerate([20, 35, 50], 1)
    ]
    asked = experiment(source, 0.5, {"covariates": ["pre_y"]}, allocation=schedule, se_type="welch")
    [row] = cs.analyze(asked, engine.connection)
    frame = units().assign(arm=units().ramped)
    assert_agrees(row, quantiles.effect(frame, 0.5, covariates=levels_of_x, strata="day"))


def test_a_text_file(tmp_path):
    units().to_csv(tmp_path / "units.csv")
    [row], [expected] = (
        analyze(source, 0.9, {"covariates": ["x"]})
        for source in ({"file": str(tmp_path / "units.csv")}, units())
    )
    assert row["conf_low"] == pytest.approx(expected["conf_low"])


def test_ties_are_noted():
    assert analyze(units().assign(y=units().y.round()))[0]["note_codes"] == "quantile_rounded"
    assert analyze(units().assign(y=units().y.clip(upper=10)))[0]["note_codes"] == "quantile_atom"


def test_arrays_in_frames_and_files(tmp_path):
    [expected] = analyze(pa.Table.from_pandas(events()))
    events().to_parquet(tmp_path / "units.parquet")
    gaps = events().assign(y=[own or None for own in events().y])
    for source in events(), gaps, pl.from_pandas(events()), {"file": str(tmp_path / "units.parquet")}:
        assert analyze(source)[0]["estimate"] == pytest.approx(expected["estimate"])


def test_only_a_quantile_takes_arrays(engine):
    for metrics in {"y": {}}, {"day": {"covariates": ["y"]}}:
        with pytest.raises(cs.SpecError, match='"y" holds arrays of events, which only a quantile'):
            analyze(events_table(engine), engine=engine, metrics=metrics)


def test_what_is_refused(duck):
    with pytest.raises(cs.SpecError, match="per: a quantile has no denominator"):
        analyze(units(), 0.5, {"per": "x"})
    with pytest.raises(cs.SpecError, match=r"winsorize: .* Remove winsorize"):
        analyze(units(), 0.5, {"winsorize": 0.99})
    with pytest.raises(cs.SpecError, match='"y" holds no numbers'):
        analyze(pa.table({"id": [1], "arm": ["a"], "y": [["fast"]]}))
    for route in cs.to_sql, lambda asked: cs.from_moments(asked, []):
        with pytest.raises(cs.SpecError, match=r"metrics\.y\.quantile: .* Use analyze or run"):
            route(experiment(units_table(duck)))


def test_a_run_stores_the_sizes_of_the_values_themselves(duck):
    output = duck.new_name()
    asked = experiment(events_table(duck), name="speed", output={"table": output})
    cs.run(asked, duck.connection)
    [[sizes, status]] = duck.rows(f"select input_sizes, status from {output}")
    values = np.concatenate(events().y.tolist())
    assert [size for _, _, size in json.loads(sizes)] == pytest.approx([values.sum(), len(values)])
    assert status == "ok"


def test_power_predicts_the_standard_error(engine):
    for table, n in (units_table(engine), len(units())), (events_table(engine), len(events())):
        asked = experiment(table, 0.5, {"covariates": ["x"]})
        [planned], [row] = cs.power(asked, engine.connection, units=n), cs.analyze(asked, engine.connection)
        assert planned["effect"] == pytest.approx(2.8 * row["std_error"], rel=0.2)
        assert planned["mean"] == pytest.approx(row["mean_control"], rel=0.05)
        assert planned["variance_reduction"] == pytest.approx(row["variance_reduction"], abs=0.1)


def test_the_aa_test(engine):
    for table in units_table(engine), events_table(engine):
        [row] = cs.aa_test(experiment(table, 0.8, {"covariates": ["x"]}), engine.connection, splits=1000)
        assert 0.025 < row["false_positive_rate"] < 0.075


def test_planning_gives_no_number_at_an_atom_or_for_too_few():
    capped, extreme = experiment(units().assign(y=units().y.clip(upper=30)), 0.95), experiment(units(), 0.999)
    assert [cs.power(each).rows[0]["status"] for each in (capped, extreme)] == [
        "no_variance",
        "too_few_units",
    ]
    assert [cs.aa_test(each, splits=10).rows[0]["status"] for each in (capped, extreme)] == ["untestable"] * 2


def test_the_aa_test_with_dropped_rows():
    frame = units().assign(y=units().y.where(units().id % 3 == 0))
    [row] = cs.aa_test(experiment(frame, 0.5, {"missing": "drop"}), splits=200)
    assert (row["units"], row["splits"]) == (frame.y[frame.arm == "a"].count(), 200)
