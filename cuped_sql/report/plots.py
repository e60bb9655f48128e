"""Where things go in the plots. Positions are percentages, so a plot fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple, Self

from cuped_sql.report.rounding import tick
from cuped_sql.report.verdicts import Finding

OUTLIER = 5  # an interval this many times the usual width runs off the plot rather than squash the others
MOST_NARROW_TICKS = 3
MARGIN = 0.06


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float

    def times(self, factor: float) -> "Interval":
        return Interval(*(factor * value for value in self))


class Tick(NamedTuple):
    position: float
    label: str
    is_minor: bool
    """A narrow plot leaves it out."""


@dataclass(frozen=True)
class Scale:
    """An axis that always shows zero."""

    low: float
    high: float

    @classmethod
    def around(cls, intervals: Sequence[Interval | None], clip: bool = False) -> Self:
        drawn = [each for each in intervals if each]
        if clip and drawn:
            usual = median_high(each.high - each.low for each in drawn)
            drawn = [each for each in drawn if each.high - each.low <= OUTLIER * usual]
        ends = [0, *(end for each in drawn for end in each)]
        margin = MARGIN * (max(ends) - min(ends)) or 1
        return cls(min(ends) - margin, max(ends) + margin)

    def share(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)

    def at(self, value: float) -> float:
        """The position of `value`, or of the nearer edge if it is off the scale."""
        return round(min(100, max(0, self.share(value))), 1)

    def shows(self, value: float) -> bool:
        return self.low <= value <= self.high

    @property
    def ticks(self) -> list[Tick]:
        """Up to five round values."""
        least = (self.high - self.low) / 4
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 3, 5, 10, 20) if power * factor >= least)
        indexes = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        is_crowded = len(indexes) > MOST_NARROW_TICKS
        return [
            Tick(self.at(step * index), tick(step * index), is_crowded and index % 2 == 1)
            for index in indexes
        ]


def adjusted(finding: Finding) -> Interval | None:
    ends = finding.interval
    return ends and Interval(ends[0], finding.row["estimate"], ends[1]).times(finding.factor)


def unadjusted(finding: Finding) -> Interval | None:
    row = finding.row
    if not finding.saving or row["conf_low_unadjusted"] is None:
        return None
    interval = Interval(row["conf_low_unadjusted"], row["estimate_unadjusted"], row["conf_high_unadjusted"])
    return interval.times(finding.factor)


def guarded(finding: Finding) -> Interval | None:
    """A guardrail's lift in percent, out to the end that its verdict rests on."""
    row, ends = finding.row, finding.lift_interval
    if row["worst_lift"] is None or not ends:
        return None
    low, high = (row["worst_lift"], ends[1]) if row["better"] == "higher" else (ends[0], row["worst_lift"])
    return Interval(low, row["rel_estimate"], high).times(100)


def margin(finding: Finding) -> float:
    """The worst lift that is tolerated, in percent."""
    return float(finding.row["margin"]) * (-100 if finding.row["better"] == "higher" else 100)


def margin_scale(findings: Sequence[Finding]) -> Scale:
    limit = margin(findings[0])
    return Scale.around([*map(guarded, findings), Interval(limit, limit, limit)])


def both(findings: Sequence[Finding]) -> list[Interval | None]:
    return [*map(adjusted, findings), *map(unadjusted, findings)]


def forest_scale(segments: Sequence[Finding], overall: Finding) -> Scale:
    return Scale.around([*map(adjusted, segments), adjusted(overall)], clip=True)
