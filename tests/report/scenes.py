"""Experiments that a reader could be misled by."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd

import cuped_sql as cs
from cuped_sql.report.entries import Entry, Failure
from tests.report.made import TODAY, grid, results, row

VARIANTS = ["blue", "green", "a much longer name than the others", "red"]
RAW = {
    "unit": "id",
    "source": {
        "assignments": {"table": "assignments", "time": "seen"},
        "events": {"orders": {"table": "orders", "time": "seen"}},
        "columns": {"bought": {"from": "orders", "any": True}, "orders": {"from": "orders", "count": "*"}},
        "end": "2026-04-10",
    },
}


def judged(made, verdict):
    """With this verdict on the first row."""
    return replace(made, rows=[made.rows[0] | {"verdict": verdict}, *made.rows[1:]])


def states(effect=0, smallest=-5):
    """Fifty states with one effect, but for the smallest."""
    rows = [row(effect)]
    for index in range(50):
        counts = dict.fromkeys(["n_control", "n_treatment"], 100 * (50 - index))
        place = {"segment": "state", "segment_value": f"S{index:02}"}
        rows.append(row(smallest if index == 49 else effect, **place, **counts))
    return results(*rows, spec={"name": "fifty states"})


def seven():
    """Those that need attention come last."""
    days = [
        row(0.02, 0.005, 0.1, metric="bought", is_rate=True, as_of=TODAY - datetime.timedelta(back))
        for back in range(9)
    ]
    buttons = grid(
        ["revenue", "orders", "visits"], VARIANTS, ["DE", "FR", "US"], days=27, spec={"name": "four buttons"}
    )
    quiet = [each | {"verdict": "unclear"} for each in buttons.rows]
    return [
        results(row(1.1, p_value_adj=0.2), row(0, metric="orders"), spec={"name": "noise"}),
        judged(replace(buttons, rows=quiet), "better"),
        results(days[0], history=days[1:], running=True, spec={"name": "checkout", **RAW}),
        states(),
        results(row(srm_p_value=0.0), spec={"name": "broken split"}),
        Entry("no table", None, [Failure(None, 'a.yml:2: source: no table or view "units".')]),
        Entry("stale", results(row(as_of=TODAY)), [Failure(TODAY + datetime.timedelta(1), "y is NULL")]),
    ]


def decided(lifts, name="decided", delay=0.0, count=2000, **spec):
    """A real analysis, with a lift in revenue for each variant. `delay` is their lift in latency."""
    draw = np.random.default_rng(2)
    frames = [
        pd.DataFrame(
            {
                "variant": variant,
                "clicks": draw.poisson(3, count),
                "latency": draw.normal(100 * (1 + delay * (variant != "old")), 20, count),
                "revenue": draw.normal(10 * (1 + lift), 3, count),
            }
        )
        for variant, lift in {"old": 0, **lifts}.items()
    ]
    metrics = {
        "clicks": {},
        "latency": {"role": "guardrail", "margin": 0.05, "better": "lower"},
        "revenue": {"role": "primary"},
    }
    base = {"name": name, "source": pd.concat(frames), "variant": "variant", "control": "old"}
    return cs.analyze(cs.Experiment.from_dict(base | {"metrics": metrics} | spec))


def decisions():
    """One experiment for each decision, and one with none. Those that need attention come last."""
    running = decided({"new": 0}, "too early")
    changes = {"decision": "keep_running", "decision_reason": "Keep running: no change.", "ended": False}
    return [
        replace(running, rows=[each | changes for each in running.rows]),
        results(row(), spec={"name": "no roles"}),
        decided({"new": 0}, "flat"),
        decided({"new": 0.1}, "winner", prior={"sd": 0.05}),
        decided({"good": 0.1, "bad": -0.1}, "mixed"),
        decided({"new": 0.1}, "broken", allocation={"old": 2, "new": 1}),
    ]
