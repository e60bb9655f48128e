"""Where things go in the plots. Positions are percentages, so a plot fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median_high
from typing import NamedTuple, Self

from cuped_sql.readout.table import Row
from cuped_sql.report.rounding import tick
from cuped_sql.report.verdicts import Finding

OUTLIER = 5  # an interval this many times the usual width runs off the plot rather than squash the others
MOST_DAYS = 40
MARGIN = 0.06


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float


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
    def ticks(self) -> list[tuple[float, str]]:
        """Up to five round values, each with its position."""
        least = (self.high - self.low) / 4
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 3, 5, 10, 20) if power * factor >= least)
        values = (
            step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        )
        return [(self.at(value), tick(value)) for value in values]


@dataclass(frozen=True)
class Timeline:
    """One effect by day, in a box of 100 by 100 with the origin at the top left."""

    scale: Scale
    first: date
    last: date
    line: str
    band: str


def adjusted(finding: Finding) -> Interval | None:
    ends = finding.interval
    return ends and Interval(ends[0], finding.row["estimate"], ends[1])


def unadjusted(finding: Finding) -> Interval | None:
    row = finding.row
    if not finding.saving or row["conf_low_unadjusted"] is None:
        return None
    return Interval(row["conf_low_unadjusted"], row["estimate_unadjusted"], row["conf_high_unadjusted"])


def both(findings: Sequence[Finding]) -> list[Interval | None]:
    return [*map(adjusted, findings), *map(unadjusted, findings)]


def forest_scale(segments: Sequence[Finding], overall: Finding) -> Scale:
    return Scale.around([*map(adjusted, segments), adjusted(overall)], clip=True)


def timeline(rows: Sequence[Row]) -> Timeline | None:
    """The band is the always-valid interval, the only one that holds on all days at once."""
    by_day = {
        row["as_of"]: Interval(row["conf_low_seq"], row["estimate"], row["conf_high_seq"])
        for row in rows
        if row["as_of"] and row["conf_low_seq"] is not None
    }
    days = sorted(by_day)
    if len(days) < 2:
        return None
    count = min(len(days), MOST_DAYS)
    days = [days[index * (len(days) - 1) // (count - 1)] for index in range(count)]
    scale = Scale.around([by_day[day] for day in days], clip=True)
    span = days[-1] - days[0]
    low, line, high = (
        [f"{100 * (day - days[0]) / span:.3g},{100 - scale.share(by_day[day][part]):.3g}" for day in days]
        for part in range(3)
    )
    return Timeline(scale, days[0], days[-1], " ".join(line), " ".join(high + low[::-1]))
