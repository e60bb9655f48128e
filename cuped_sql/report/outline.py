"""Findings grouped by metric and segment, and cut to a size that can be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from cuped_sql import limits
from cuped_sql.errors import counted
from cuped_sql.readout.table import Readout, grouped
from cuped_sql.report.health import segment_split_level
from cuped_sql.report.rounding import p_is, percentile
from cuped_sql.report.verdicts import ROLES, Finding
from cuped_sql.spec import OVERALL

FEWEST_VALUES, MOST_VALUES = 3, 30
CALLS = ("worse", "better")  # the verdicts that put a segment value first, in this order
HETEROGENEITY = {
    "no_estimate": "Too few values have an estimate to test whether the effect differs.",
    "withheld": "No verdict on whether the effect differs, because a check of the data failed.",
    "unclear": "Differences could be chance ({}).",
    "may_differ": "The effect may differ between these values ({}), but this test holds only at the end.",
    "differs": "The effect differs between these values ({}).",
}


@dataclass(frozen=True)
class Breakdown:
    """One metric's effect of one variant, across the values of one segment."""

    segment: str
    variant: str
    shown: list[Finding]
    omitted: str
    """What was left out, or nothing."""
    differs: bool
    heterogeneity: str
    split_level: float
    """The p-value below which a value's own split is marked."""

    def stands_out(self, overall: Finding) -> bool:
        """Whether it says something that the overall verdict does not."""
        calls = {each.verdict for each in self.shown if each.verdict in CALLS}
        return self.differs or bool(calls - {overall.verdict})


@dataclass(frozen=True)
class Section:
    metric: str
    overall: list[Finding]
    breakdowns: list[Breakdown]

    @property
    def role(self) -> str:
        return str(self.overall[0].row["role"])

    @property
    def percentile(self) -> str:
        quantile = self.overall[0].row["quantile"]
        return percentile(quantile) if quantile else ""

    @property
    def findings(self) -> list[Finding]:
        return self.overall + [each for part in self.breakdowns for each in part.shown]


def outline(results: Readout, budget: int, in_points: bool = False) -> list[Section]:
    """A section per metric, by role. The breakdowns share `budget` rows. `in_points` applies to rates."""
    findings = [
        Finding(results, row, notes, in_points and bool(row["is_rate"]))
        for row, notes in zip(results.rows, results.notes, strict=True)
    ]
    groups = grouped(findings, lambda each: (each.row["metric"], each.row["segment"], each.row["variant"]))
    sections = {metric: Section(metric, [], []) for metric, _, _ in groups}
    for metric, segment, variant in list(groups):
        if segment == OVERALL:
            sections[metric].overall.extend(groups.pop((metric, segment, variant)))
    limit = min(MOST_VALUES, max(FEWEST_VALUES, budget // max(1, len(groups))))
    split_level = segment_split_level(results)
    for (metric, segment, variant), group in groups.items():
        overall = next(each.verdict for each in sections[metric].overall if each.row["variant"] == variant)
        chosen = _chosen(group, limit, overall)
        breakdown = Breakdown(segment, variant, *chosen, *_heterogeneity(results, group), split_level)
        sections[metric].breakdowns.append(breakdown)
    by_role = sorted(sections.values(), key=lambda section: list(ROLES).index(section.role))
    rows_before = accumulate((len(section.findings) for section in by_role), initial=0)
    return [section for section, rows in zip(by_role, rows_before, strict=False) if rows < limits.SHOWN_ROWS]


def omitted_metrics(results: Readout, sections: Sequence[Section]) -> str:
    """What `outline` had no room for, or nothing."""
    shown = {section.metric for section in sections}
    hidden = [row for row in results.rows if row["metric"] not in shown and row["segment"] == OVERALL]
    if not hidden:
        return ""
    metrics = counted(len({row["metric"] for row in hidden}), "metric")
    tally = _tally(Counter(row["verdict"].replace("_", " ") for row in hidden))
    return f"Not shown: {metrics} ({tally}). CSV and JSON output have every row."


def _tally(verdicts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())


def _chosen(group: list[Finding], limit: int, overall: str) -> tuple[list[Finding], str]:
    """Values with a verdict, then the largest. Never by the size of the effect, which is mostly noise."""
    if len(group) <= limit:
        return sorted(group, key=_by_call), ""
    # Where even those with a verdict are too many, the ones that go against the overall verdict stay.
    ranked = sorted(group, key=lambda each: (each.verdict not in CALLS, _repeats(each, overall), -each.units))
    tally = _tally(Counter(each.verdict for each in ranked[limit:]))
    omitted = (
        f"Not shown: {counted(len(group) - limit, 'value')} ({tally}). CSV and JSON output have every row."
    )
    return sorted(ranked[:limit], key=_by_call), omitted


def _repeats(finding: Finding, overall: str) -> bool:
    return finding.verdict in CALLS and finding.verdict == overall


def _by_call(finding: Finding) -> int:
    return CALLS.index(finding.verdict) if finding.verdict in CALLS else len(CALLS)


def _heterogeneity(results: Readout, group: list[Finding]) -> tuple[bool, str]:
    """The rows of a breakdown that have an estimate all carry the same test."""
    row = next((each.row for each in group if each.row["heterogeneity_p_value_adj"] is not None), None)
    if not row:
        return False, HETEROGENEITY["no_estimate"]
    verdict, corrected = row["heterogeneity_verdict"], "" if row["correction"] == "none" else "corrected "
    evidence = corrected + p_is(row["heterogeneity_p_value_adj"], results.alpha)
    return verdict == "differs", HETEROGENEITY[verdict].format(evidence)
