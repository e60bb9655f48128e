"""Where things go in the plots of units by day and variant, in a box of 100 by 100."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate

from cuped_sql.readout.table import Row, grouped
from cuped_sql.report.plots import Scale, Tick
from cuped_sql.report.rounding import percent
from cuped_sql.report.timeline import date_ticks

BAR = 0.86  # of a day's width


@dataclass(frozen=True)
class Chart:
    variants: list[str]
    days: dict[date, list[tuple[str, str]]]
    """Each variant's count and share."""
    scale: Scale
    counts: list[str]
    """Each variant's path in the stack of counts."""
    shares: list[str]
    dates: list[Tick]


def chart(rows: Sequence[Row]) -> Chart | None:
    if not rows:
        return None
    by_day = {
        day: [row["units"] for row in own] for day, own in grouped(rows, lambda row: row["day"]).items()
    }
    first, most = min(by_day), max(map(sum, by_day.values()))
    span = (max(by_day) - first).days
    width = 100 / (span + 1)
    lefts = [width * ((day - first).days + (1 - BAR) / 2) for day in by_day]
    heights = [[count / most for count in own] for own in by_day.values()]
    shares = [[count / sum(own) for count in own] for own in by_day.values()]
    return Chart(
        variants=list(dict.fromkeys(row["variant"] for row in rows)),
        days={
            day: [(f"{count:,}", percent(count / sum(own))) for count in own] for day, own in by_day.items()
        },
        scale=Scale(0, most),
        counts=_stacked(lefts, BAR * width, heights),
        shares=_stacked(lefts, BAR * width, shares),
        dates=[
            tick._replace(position=round(width * (tick.position * span / 100 + 0.5), 1))
            for tick in date_ticks(first, span)
        ],
    )


def _stacked(lefts: Sequence[float], width: float, heights: Sequence[Sequence[float]]) -> list[str]:
    """Control is on top, so that the other variants stand on the axis, where a change is easiest to see."""
    paths = [""] * len(heights[0])
    for left, own in zip(lefts, heights, strict=True):
        for at, top in enumerate(reversed(list(accumulate(reversed(own))))):
            paths[at] += f"M{left:.4g} {100 - 100 * top:.1f}h{width:.3g}v{100 * own[at]:.1f}h-{width:.3g}z"
    return paths
