"""Assignments before `start` are refused where they show that the pre-period was treated."""

from datetime import date, datetime

import numpy as np
import pytest

import cuped_sql as cs
from tests.sources.events.routes import each_surveyed_route
from tests.sources.events.test_cases import load, raw

EARLIER, NOW, AS_OF = datetime(2026, 3, 1, 12), datetime(2026, 3, 15, 12), date(2026, 3, 15)
VARIANTS = ["control", "new"] * 500
KEPT = list(enumerate(VARIANTS))
TREATED = {
    "the same variants": KEPT,
    "a twentieth of the units": KEPT[:50],
    "under other names": [(user, variant.upper()) for user, variant in KEPT],
    "only the treated were logged": KEPT[1::2],
    "all in control at first": [(user, "control") for user, _ in KEPT] + KEPT,
}
UNTREATED = {
    "a few testers": KEPT[:10],
    "randomised afresh": list(enumerate(np.random.default_rng(0).permutation(VARIANTS).tolist())),
    "all in control": [(user, "control") for user in range(600)],
    "other units": [(user + 1000, variant) for user, variant in KEPT],
}


def experiment(engine, earlier, **source):
    assigned = [(*each, EARLIER) for each in earlier] + [(*each, NOW) for each in KEPT]
    events = [(0, EARLIER, 1.0), (0, NOW, 1.0)]
    names = load(engine, "user_id variant seen", assigned), load(engine, "user_id seen amount", events)
    return raw(*names, {"start": "2026-03-15"} | source)


@each_surveyed_route
@pytest.mark.parametrize("case", TREATED)
def test_a_treated_pre_period_is_refused(engine, route, case):
    returning = len({user for user, _ in TREATED[case]})
    with pytest.raises(cs.CupedError, match=f"start: {returning} of 1000 units .* or set pre_days: 0"):
        route(engine, experiment(engine, TREATED[case]), AS_OF)


@each_surveyed_route
@pytest.mark.parametrize("case", UNTREATED)
def test_other_earlier_assignments_are_ignored(engine, route, case):
    assert list(route(engine, experiment(engine, UNTREATED[case]), AS_OF).table.variant) == VARIANTS


@each_surveyed_route
def test_with_no_pre_period_they_do_no_harm(engine, route):
    assert list(route(engine, experiment(engine, KEPT, pre_days=0), AS_OF).table.variant) == VARIANTS
