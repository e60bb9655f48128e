"""What the index says of each experiment, and in what order."""

from collections import Counter
from typing import NamedTuple

from markupsafe import Markup

from cuped_sql.errors import counted
from cuped_sql.readout.table import Readout
from cuped_sql.report import health, wording
from cuped_sql.report.decisions import Decision, SegmentCall, decisions, segment_calls
from cuped_sql.report.entries import Entry
from cuped_sql.report.markup import inline, names
from cuped_sql.report.outline import CALLS
from cuped_sql.report.text import label
from cuped_sql.report.verdicts import MEANINGS
from cuped_sql.spec import OVERALL

# The states that call for attention, most pressing first.
URGENCY = (
    "failed",
    "invalid",
    "withheld",
    "do not ship",
    "ship",
    "worse",
    "inconclusive",
    "incomplete",
    "better",
)
MOST_SEGMENT_FLAGS = 3  # that name their values, for each verdict


class Flag(NamedTuple):
    state: str
    text: str


def flags(entry: Entry) -> list[Flag]:
    """Results that are out of date show no verdicts here, where they would pass for today's."""
    if entry.results is None or entry.has_failed:
        return [Flag("failed", "run failed")]
    checks = [check for check in health.checks(entry.results) if check.state == "failed"]
    found = [Flag("withheld", f"{check.name.lower()} failed") for check in checks]
    if entry.failures:
        found.append(Flag("incomplete", counted(len(entry.failures), "day") + " missing"))
    return sorted(found + _tally(entry.results) + _segments(entry.results), key=_rank)


def decided(entry: Entry) -> list[Decision]:
    """The most pressing first. Like verdicts, they are left out where they are out of date."""
    return [] if entry.results is None or entry.has_failed else sorted(decisions(entry.results), key=_rank)


def urgency(entry: Entry) -> int:
    """0 for an experiment that belongs at the top."""
    return min([*map(_rank, flags(entry)), *map(_rank, decided(entry))], default=len(URGENCY))


def _rank(flag: Flag | Decision) -> int:
    return URGENCY.index(flag.state) if flag.state in URGENCY else len(URGENCY)


def summary(entry: Entry) -> str:
    if entry.results is None:
        return "No results."
    if entry.has_failed:
        return f"Out of date: the last results are as of {entry.results.rows[0]['as_of']}."
    headline, _ = wording.warning(entry.results) or ("", "")
    return f"{health.scope(entry.results)}. {headline}".rstrip()


def _tally(results: Readout) -> list[Flag]:
    counts = Counter(row["verdict"].replace("_", " ") for row in results.rows if row["segment"] == OVERALL)
    return [Flag(verdict, f"{counts[verdict]} {verdict}") for verdict in MEANINGS if counts[verdict]]


def _segments(results: Readout) -> list[Flag]:
    found = []
    for verdict in CALLS:
        calls = sorted(segment_calls(results, verdict), key=_by_stakes)
        for call in calls[:MOST_SEGMENT_FLAGS]:
            variant, metric, segment = inline(label(call.variant)), inline(call.metric), inline(call.segment)
            found.append(
                Flag(verdict, Markup(f"{variant}: {metric} {verdict} in {segment} {names(call.values)}"))
            )
        if rest := sum(len(call.values) for call in calls[MOST_SEGMENT_FLAGS:]):
            found.append(Flag(verdict, f"{rest:,} more {verdict} in segments"))
    return found


def _by_stakes(call: SegmentCall) -> tuple[bool, bool]:
    """First the primaries and guardrails, and of those the variants that users will go on seeing."""
    return call.role == "secondary", call.decision not in ("ship", "keep_running")
