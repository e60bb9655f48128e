"""A guardrail that has lost exactly its margin is seldom safe, also where its failures are few."""

import numpy as np
import pytest
from scipy import stats

from tests.dbt.solved import in_sql, same_as_python
from tests.support.checks import analyze

PRIMARY = {"y": {"role": "primary"}}


def with_failures(control, treated):
    """Each is (units, failures). The primary surely gains."""
    variant = np.repeat(["control", "new"], [control[0], treated[0]])
    succeeded = np.concatenate([np.arange(units) >= failures for units, failures in (control, treated)])
    return {
        "variant": variant,
        "ok": 1 * succeeded,
        "y": 5 * (variant == "new") + np.arange(len(variant)) % 3,
    }


def guarding(**keys):
    return PRIMARY | {"ok": {"role": "guardrail", **keys}}


@pytest.mark.parametrize("failures", [0, 1])
def test_a_rare_failure_is_held_to_the_score_test(engine, failures):
    data, rate = with_failures((2700, 13), (300, failures)), 0.99 * (1 - 13 / 2700)
    row = same_as_python(engine, data, metrics=guarding(margin=0.01))[1]
    deviate = (1 - failures / 300 - rate) / (rate * (1 - rate) / 300 + 0.99**2 * 13 / 2700**2) ** 0.5
    assert (row["verdict"] == "safe") == (deviate > 1.96) == (failures == 0)


def test_by_enumeration_it_is_seldom_safe_at_its_margin(duck):
    chance = 0
    for control, treated in np.ndindex(28, 4):
        row = analyze(duck, with_failures((2700, control), (300, treated)), metrics=guarding(margin=0.01))[1]
        if row["verdict"] == "safe":
            chance += stats.binom.pmf(control, 2700, 0.005) * stats.binom.pmf(treated, 300, 1 - 0.995 * 0.99)
    assert 0 < chance < 0.03


def test_a_small_variant_is_not_taken_to_have_less_spread_in_a_cost(engine):
    cost = np.concatenate([np.tile([5.0, 15.0], 450), np.tile([10.9, 11.1], 25)])
    data = with_failures((900, 0), (50, 0)) | {"ok": cost}
    row = same_as_python(engine, data, metrics=guarding(margin=0.2, better="lower"), se_type="welch")[1]
    assert row["rel_conf_high"] < 0.2 < row["worst_lift"]
    assert row["decision"] != "ship"


@pytest.mark.parametrize(
    ("loss", "keys", "says"),
    [
        (0.3, {}, "ok got worse, and is beyond its 5% margin"),
        (0.05, {"running": True}, "ok got worse, but may yet prove to be within its 5% margin"),
        (-0.3, {}, "ok rose, which counts as a gain"),
    ],
)
def test_the_reason_says_how_a_guardrail_stands_to_its_margin(engine, loss, keys, says):
    data = with_failures((400, 0), (400, 0))
    data["ok"] = np.where(data["variant"] == "new", 10 - 10 * loss, 10) + np.arange(800) % 2 - 0.5
    assert says in in_sql(engine, data, metrics=guarding(margin=0.05), **keys)[0]["decision_reason"]


def test_in_dbt_an_end_to_come_outranks_a_table_that_has_ended(duck):
    data = with_failures((400, 9), (400, 9)) | {"cuped_running": [0] * 800}
    [row] = in_sql(duck, data, metrics=PRIMARY, end="2062-03-14")
    assert (row["running"], row["ended"]) == (True, False)
