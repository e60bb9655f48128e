"""The sample-ratio test within segment values, and the notes on where a failed split lies."""

from datetime import datetime
from itertools import product

import pytest
from scipy import stats

from tests.dbt.solved import same_as_python
from tests.support.checks import analyze, assert_says

EVEN = {"control": 1, "new": 1}
SCHEDULE = [
    {"from": "2026-03-01", "weights": {"control": 4, "new": 1}},
    {"from": "2026-03-04", "weights": EVEN},
]


def arrivals(new_units):
    """Six days of 80 control units in each of three browsers, and `new_units(day, browser)` beside them."""
    rows = [
        (variant, browser, datetime(2026, 3, day, 9), unit % 7)
        for day, browser, variant in product(range(1, 7), ("chrome", "edge", "safari"), EVEN)
        for unit in range(80 if variant == "control" else new_units(day, browser))
    ]
    variant, browser, time, y = zip(*rows, strict=True)
    return {
        "variant": variant,
        "browser": browser,
        "cuped_assigned_at": time,
        "cuped_local_time": time,
        "y": y,
    }


def spec(allocation):
    return {"metrics": {"y": {}}, "segments": ["browser"], "allocation": allocation}


@pytest.mark.parametrize("allocation", [EVEN, SCHEDULE], ids=["even", "schedule"])
def test_each_value_has_its_own_test(engine, allocation):
    sizes = {"chrome": 75, "edge": 0, "safari": 60}
    data = arrivals(
        lambda day, browser: sizes[browser] if day > 3 or allocation is EVEN else sizes[browser] // 4
    )
    overall, *values = same_as_python(engine, data, **spec(allocation))
    assert overall["srm_segment_p_value"] is None
    for row, size in zip(values, sizes.values(), strict=True):
        expected = stats.chisquare([480, 6 * size]).pvalue
        if allocation is SCHEDULE:
            early, total = [240, 3 * (size // 4)], 240 + 3 * (size // 4)
            statistic = (
                stats.chisquare(early, [0.8 * total, 0.2 * total])[0] + stats.chisquare([240, 3 * size])[0]
            )
            expected = stats.chi2.sf(statistic, 2)
        assert row["srm_segment_p_value"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("new_units", "allocation", "places"),
    [
        (lambda day, browser: 40 if browser == "safari" else 80, EVEN, ['where browser is "safari"']),
        (
            lambda day, browser: 30 if day in (2, 4, 5) else 80,
            EVEN,
            ["on 2026-03-02, 2026-03-04 to 2026-03-05"],
        ),
        (lambda day, browser: 0 if day > 4 and browser == "edge" else 80, EVEN, ["2026-03-05 to", '"edge"']),
        (lambda day, browser: 50, EVEN, []),
        (lambda day, browser: 20, SCHEDULE, ["on 2026-03-04 to 2026-03-06"]),
        (lambda day, browser: 20 if day < 5 else 80, SCHEDULE, ["on 2026-03-04;"]),
    ],
    ids=["a value", "days", "both", "everywhere", "no ramp", "a late ramp"],
)
def test_a_failed_split_says_where_it_lies(duck, new_units, allocation, places):
    row = analyze(duck, arrivals(new_units), **spec(allocation))[0]
    assert row["withheld_because"] == "sample_ratio"
    assert row["note_codes"].count("split_fails") == len(places)
    assert_says(row["notes"], *places)


def test_a_split_that_passes_says_nothing(duck):
    sizes = {"chrome": 105, "edge": 80, "safari": 55}
    rows = analyze(duck, arrivals(lambda day, browser: sizes[browser]), **spec(EVEN))
    assert rows[-1]["srm_segment_p_value"] < 1e-6
    assert rows[0]["note_codes"] is None
