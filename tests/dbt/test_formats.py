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
    "early": [0, 0, 1, 1] * 2,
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


@pytest.mark.parametrize(("version", "keys"), [(1, {}), (2, {"strata": ["early"]})])
def test_from_moments_opens_the_sample(duck, version, keys):
    stored = json.loads((SAMPLES / f"moments_v{version}.json").read_text())
    rows = cs.from_moments(experiment("units", **SPEC), stored).to_dicts()
    metrics = SPEC["metrics"]
    if version == 1:  # which capped no covariates
        assert_row(rows[0], **AS_T)
        metrics = metrics | {"ratio": metrics["ratio"] | {"winsorize": {"upper": 0.9, "covariates": False}}}
    expected = analyze(duck, DATA, **SPEC | keys | {"metrics": metrics})
    assert_same(rows, expected, ignore=["notes", "note_codes"] if version == 1 else [])
