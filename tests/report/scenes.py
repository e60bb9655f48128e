"""Experiments that a reader could be misled by."""

import datetime
from dataclasses import replace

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
        row(0.02, 0.005, 0.1, metric="bought", as_of=TODAY - datetime.timedelta(back)) for back in range(9)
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
