"""A stored moments table of each version still opens. The samples are never regenerated."""

import json
from pathlib import Path

import pytest

import cuped_sql as cs
from tests.support.checks import AS_T, T, analyze, assert_row, assert_same, experiment

SAMPLES = Path(__file__).parents[2] / "fixtures/formats"

# What the samples are moments of.
DATA = T | {
    "far": [value + 1e9 for value in T["y"]],
    "gaps": [None, 2, 3, 4, 2, 3, 4, None],
    "orders": [1, 2, 1, 3, 2, 2, 4, 3],
    "device": ["app", "web"] * 4,
}
SPEC = {
    "unit": "user_id",
    "segments": ["device"],
    "metrics": {
        "far": {"covariates": ["x"]},
        "ratio": {"value": "y", "per": "orders", "covariates": ["gaps"], "winsorize": 0.9},
        "levels": {"value": "y", "covariates": [{"category": "device"}]},
    },
}


@pytest.mark.parametrize("version", [1])
def test_from_moments_opens_the_sample(duck, version):
    stored = json.loads((SAMPLES / f"moments_v{version}.json").read_text())
    rows = cs.from_moments(experiment("units", **SPEC), stored).to_dicts()
    assert_row(rows[0], **AS_T)
    assert_same(rows, analyze(duck, DATA, **SPEC))
