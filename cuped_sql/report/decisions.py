"""Each variant's decision, and what a metric says towards it. The terminal and the page share these words."""

from typing import NamedTuple

from cuped_sql.errors import counted
from cuped_sql.readout.table import Readout
from cuped_sql.report.rounding import percent, share
from cuped_sql.report.verdicts import Finding

# By what needs attention first.
MEANINGS = {
    "invalid": "a check of the data failed, so these results decide nothing",
    "do not ship": "a primary metric or a guardrail got worse",
    "ship": "a primary metric improved, and every guardrail is safe",
    "inconclusive": "the experiment ended with a case neither for shipping nor against",
    "keep running": "it is too early to say",
}
SURE = 0.99


class Decision(NamedTuple):
    variant: str
    state: str
    """One of the keys of MEANINGS."""
    reason: str


def decisions(results: Readout) -> list[Decision]:
    rows = {row["variant"]: row for row in results.rows if row["decision"]}
    return [
        Decision(name, row["decision"].replace("_", " "), row["decision_reason"])
        for name, row in rows.items()
    ]


def against_margin(finding: Finding) -> str:
    """For a guardrail: its margin, and how near to that the lift may be."""
    row = finding.row
    if not (row["margin"] and finding.is_usable):
        return ""
    margin = (
        f"The margin allows a {'fall' if row['better'] == 'higher' else 'rise'} of {share(row['margin'])}"
    )
    if row["worst_lift"] is None:
        return f"{margin}, but the control is too near zero to compare with it."
    return f"{margin}. At worst, the lift is {finding.worst_lift}."


def time_needed(finding: Finding) -> str:
    """Beside a verdict that is already in, it would read as a reason to wait."""
    row = finding.row
    if (days := row["days_remaining"]) is None or finding.verdict in ("better", "worse", "safe"):
        return ""
    if not days:
        return f"There are now enough units to detect a lift of {share(row['mde'])}."
    needed = f"About {counted(days, 'day more')} to detect a lift of {share(row['mde'])}"
    is_late = row["as_of"] and row["planned_end"] and days > (row["planned_end"] - row["as_of"]).days
    return needed + (", which is past the planned end." if is_late else ".")


def chance_to_win(finding: Finding) -> str:
    chance = finding.row["chance_to_win"]
    if chance is None or not finding.is_usable:
        return ""
    return ">99%" if chance > SURE else "<1%" if chance < 1 - SURE else percent(chance)


def with_prior(finding: Finding) -> str:
    if not (chance := chance_to_win(finding)):
        return ""
    return f"Chance to win: {chance}. Shrunk lift: {finding.shrunk_lift}."
