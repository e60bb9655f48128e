"""Rates are shown in percent, and their effects in percentage points."""

import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from cuped_sql.report.rates import rates
from tests.report.made import results, row
from tests.report.scenes import RAW
from tests.report.test_verdicts import page_text


def bought(estimate):
    return page_text(results(row(estimate, 0.004, 0.1, metric="bought"), spec=RAW))


def test_a_rate_reads_in_percent_and_points():
    text = bought(0.0227)
    assert "raised bought by about 2.27 percentage points (95% interval: 1.49 to 3.05 points)." in text
    assert "Control 10.00% Variant 12.27% Effect +2.27 pp Lift +22.7%" in text
    assert "+1.49 to +3.05 pp With CUPED Without 0 2 4 percentage points" in text
    assert "0.02" not in text


def test_what_is_ruled_out_is_in_points_too():
    assert "a fall of more than 0.78 percentage points or a rise of more than 0.78 points." in bought(0)


@pytest.mark.parametrize(
    ("metric", "is_rate"),
    [
        ({"value": "BOUGHT"}, True),
        ({"value": "bought", "per": {"sql": "orders > 1"}}, True),
        ({"value": {"sql": "(orders > 1)::int"}}, True),
        ({"value": {"sql": "case when orders > 1 then 1 else 0 end"}}, True),
        ({"value": {"sql": "case when orders > 1 then 2 else 0 end"}}, False),
        ({"value": {"sql": "orders * (bought > 0)::int"}}, False),
        ({"value": {"sql": "not ( sql"}}, False),
        ({"value": "orders"}, False),
        ({"value": "orders", "per": "bought"}, False),
    ],
)
def test_the_spec_can_show_a_rate(metric, is_rate):
    made = results(row(0.02, 0.004, 0.1, metric="m"), spec=RAW | {"metrics": {"m": metric}})
    assert bool(rates(made)) == is_rate


@pytest.mark.parametrize("variants", ["ab", "abcd"])
@pytest.mark.parametrize("estimator", ["cuped", "lin", "unadjusted"])
def test_zeros_and_ones_are_told_from_other_small_means(variants, estimator):
    draw, count = np.random.default_rng(1), 20_000
    habit = draw.random(count)
    columns = {
        "converted": draw.random(count) < habit / 10,
        "orders": draw.poisson(habit / 10),
        "score": draw.random(count),
        "cents": (draw.random(count) < 0.1) * 0.99,
    }
    frame = pd.DataFrame(columns | {"habit": habit, "variant": draw.choice(list(variants), count)})
    metrics = {name: {"covariates": ["habit"]} for name in columns}
    asked = cs.Experiment(source=frame, variant="variant", control="a", metrics=metrics, estimator=estimator)
    assert rates(cs.analyze(asked)) == {"converted"}
