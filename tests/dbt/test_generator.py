"""What scripts/generate_macros.py makes of a new rule."""

import runpy

import numpy as np
import pytest

from cuped_sql.readout import rules
from cuped_sql.warehouse.render import ROOT

GENERATOR = runpy.run_path(ROOT / "scripts/generate_macros.py")


def test_a_rule_may_set_a_constant(duck):
    row = GENERATOR["SqlColumns"]()
    row.unknown, row.label = np.nan, "a"
    [step] = GENERATOR["steps_for"]([row.unknown, row.label])
    assert duck.rows(f"select {', '.join(each.text for each in step.values())}") == [(None, "a")]


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (lambda row: np.clip(row.estimate, 0, 1), r"np\.clip, which has no SQL"),
        (lambda row: np.arctan(row.estimate), r"np\.arctan, which has no SQL"),
        (lambda row: row.unheard_of + 1, r"unheard_of.*tabulate\.py"),
        (lambda row: row.variant_index + 1, r"variant_index.*solve/results\.sql"),
    ],
)
def test_a_rule_that_dbt_cannot_run_is_named(monkeypatch, rule, says):
    read_out = rules.read_out
    monkeypatch.setattr(rules, "read_out", lambda row: (read_out(row), rule(row)))
    with pytest.raises((TypeError, NameError), match=says):
        GENERATOR["readout_macro"]()
