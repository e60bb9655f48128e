"""Findings grouped by metric and segment, and cut to a size that can be read."""

from collections import Counter
from dataclasses import dataclass

from cuped_sql.errors import counted
from cuped_sql.readout.table import Readout, grouped
from cuped_sql.report.rounding import p_is
from cuped_sql.report.verdicts import Finding
from cuped_sql.spec import OVERALL

FEWEST_VALUES, MOST_VALUES = 3, 30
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


@dataclass(frozen=True)
class Section:
    metric: str
    overall: list[Finding]
    breakdowns: list[Breakdown]

    @property
    def findings(self) -> list[Finding]:
        return self.overall + [each for part in self.breakdowns for each in part.shown]


def outline(results: Readout, budget: int) -> list[Section]:
    """A section per metric. The breakdowns share `budget` rows, and each keeps its largest values."""
    findings = [Finding(results, row, notes) for row, notes in zip(results.rows, results.notes, strict=True)]
    groups = grouped(findings, lambda each: (each.row["metric"], each.row["segment"], each.row["variant"]))
    sections = {metric: Section(metric, [], []) for metric, _, _ in groups}
    for metric, segment, variant in list(groups):
        if segment == OVERALL:
            sections[metric].overall.extend(groups.pop((metric, segment, variant)))
    limit = min(MOST_VALUES, max(FEWEST_VALUES, budget // max(1, len(groups))))
    for (metric, segment, variant), group in groups.items():
        breakdown = Breakdown(segment, variant, *_largest(group, limit), *_heterogeneity(results, group))
        sections[metric].breakdowns.append(breakdown)
    return list(sections.values())


def _largest(group: list[Finding], limit: int) -> tuple[list[Finding], str]:
    """Chosen by size and never by effect, which would show mostly noise."""
    if len(group) <= limit:
        return group, ""
    ranked = sorted(group, key=lambda each: -each.units)
    verdicts = Counter(each.verdict for each in ranked[limit:])
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    omitted = counted(len(group) - limit, "value with fewer units")
    return ranked[:limit], f"Not shown: {omitted} ({tally}). CSV and JSON output have every row."


def _heterogeneity(results: Readout, group: list[Finding]) -> tuple[bool, str]:
    """The rows of a breakdown that have an estimate all carry the same test."""
    row = next((each.row for each in group if each.row["heterogeneity_p_value_adj"] is not None), None)
    if not row:
        return False, HETEROGENEITY["no_estimate"]
    verdict, corrected = row["heterogeneity_verdict"], "" if row["correction"] == "none" else "corrected "
    evidence = corrected + p_is(row["heterogeneity_p_value_adj"], results.alpha)
    return verdict == "differs", HETEROGENEITY[verdict].format(evidence)
