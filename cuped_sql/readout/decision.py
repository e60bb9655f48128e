"""From the verdicts of the primaries and guardrails to one decision for each variant, with its reason.

Like rules.py, this also runs on SQL expressions. It applies only if some metric is primary.
"""

import numpy as np

from cuped_sql.readout.columns import Columns, first_match
from cuped_sql.spec import OVERALL
from cuped_sql.stats.moments import Array

OPENINGS = {
    "invalid": "Do not use these results: ",
    "do_not_ship": "Do not ship: ",
    "ship": "Ship: ",
    "keep_running": "Keep running: ",
    "inconclusive": "Ended without a case for shipping: ",
}
FAILED_CHECKS = {
    "switchers": "too many units saw more than one variant",
    "sample_ratio": "the split between the variants is not the planned one",
    "trigger": "the variants differ in how many units reached the change",
    "balance": "the groups differed before the experiment began",
}
NO_FINAL_TEST = (
    " The end date was set or moved after results had been seen, so the stricter daily test still applies."
)


def decide(row: Columns) -> None:
    is_primary = (row.role == "primary") & (row.segment == OVERALL)
    is_guardrail = (row.role == "guardrail") & (row.segment == OVERALL)
    counts = is_primary | is_guardrail
    # Where Python would refuse the data, dbt gives a row with no counts.
    is_unsound = (row.cause != "") | np.isnan(row.n_control)
    has_gain = row.any_of_variant(is_primary & (row.verdict == "better"))
    has_risk = row.any_of_variant(is_guardrail & (row.verdict != "safe"))
    row.decision = first_match(
        (row.any_of_variant(counts & is_unsound), "invalid"),
        (row.any_of_variant(counts & (row.verdict == "worse")), "do_not_ship"),
        (has_gain & ~has_risk, "ship"),
        (row.ended, "inconclusive"),
        otherwise="keep_running",
    )

    is_named = np.where(
        row.decision == "invalid", is_unsound, (row.decision != "do_not_ship") | (row.verdict == "worse")
    )
    row.clause = np.where(counts & is_named, row.concat(row.metric, _finding(row)), "")
    opening = first_match(*((row.decision == name, text) for name, text in OPENINGS.items()), otherwise="")
    findings = first_match(
        *((row.cause == cause, text) for cause, text in FAILED_CHECKS.items()),
        otherwise=row.listed_by_variant(row.clause),
    )
    ending = first_match(((row.decision == "inconclusive") & row.running, NO_FINAL_TEST), otherwise="")
    row.decision_reason = row.concat(opening, findings, ".", ending)


def _finding(row: Columns) -> Array:
    """What follows the metric's name."""
    is_guardrail = row.role == "guardrail"
    is_worse_guardrail = is_guardrail & (row.verdict == "worse")
    # If the spec has the direction wrong, a large loss is safe. Saying which way it moved shows that.
    is_clear_gain = np.where(row.better == "higher", row.worst_lift, -row.worst_lift) > row.margin
    low = np.where(row.running, row.rel_conf_low_seq, row.rel_conf_low)
    high = np.where(row.running, row.rel_conf_high_seq, row.rel_conf_high)
    least_loss = np.where(row.better == "higher", -high, low)
    margin = row.concat("its ", row.margin_percent, "% margin")
    return first_match(
        (np.isnan(row.n_control), " has faulty data"),
        (row.cause == "stalled", " has data missing"),
        (row.status == "waiting", " has no result yet"),
        (row.status != "ok", " could not be measured"),
        ((row.verdict == "safe") & is_clear_gain & (row.better == "higher"), " rose, which counts as a gain"),
        ((row.verdict == "safe") & is_clear_gain, " fell, which counts as a gain"),
        (row.verdict == "safe", row.concat(" is within ", margin)),
        (is_worse_guardrail & (least_loss > row.margin), row.concat(" got worse, and is beyond ", margin)),
        (
            is_worse_guardrail & np.invert(row.ended),
            row.concat(" got worse, but may yet prove to be within ", margin),
        ),
        (is_worse_guardrail, row.concat(" got worse, and is not shown to be within ", margin)),
        (is_guardrail & np.isnan(row.worst_lift), row.concat(" is too near zero to compare with ", margin)),
        (is_guardrail, row.concat(" is not shown to be within ", margin)),
        (row.verdict == "better", " improved"),
        (row.verdict == "worse", " got worse"),
        otherwise=" shows no clear change",
    )
