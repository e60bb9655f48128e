"""Where things go in the plot of an effect over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from cuped_sql.readout.table import Row
from cuped_sql.report.plots import Interval, Scale, Tick

MOST_DAYS = 40
MOST_TICKS, MOST_NARROW_TICKS = 7, 4
STEPS = (1, 2, 3, 7, 14, 28)  # days between ticks; beyond these, a number of weeks
# A planned end is drawn if it is this near the first day, or the days so far fill this much of the axis.
NEAR, LEAST_FILLED = timedelta(days=60), 0.25


@dataclass(frozen=True)
class Timeline:
    """One effect by day, in a box of 100 by 100 with the origin at the top left."""

    scale: Scale
    first: date
    last: date
    line: str
    band: str
    dates: list[Tick]
    years: str
    end_at: float | None
    """The position of the planned end, if it is on the axis."""


def timeline(rows: Sequence[Row], end: date | None = None, factor: float = 1) -> Timeline | None:
    """The band is the always-valid interval, the only one that holds on all days at once."""
    by_day = {
        row["as_of"]: Interval(row["conf_low_seq"], row["estimate"], row["conf_high_seq"]).times(factor)
        for row in rows
        if row["as_of"] and row["conf_low_seq"] is not None
    }
    days = sorted(by_day)
    if len(days) < 2:
        return None
    count = min(len(days), MOST_DAYS)
    days = [days[index * (len(days) - 1) // (count - 1)] for index in range(count)]
    first, last = days[0], days[-1]
    if end and (end < first or end - first > max(NEAR, (last - first) / LEAST_FILLED)):
        end = None
    edge = max(last, end or last)
    span = edge - first
    scale = Scale.around([by_day[day] for day in days], clip=True)
    low, line, high = (
        [f"{100 * (day - first) / span:.3g},{100 - scale.share(by_day[day][part]):.3g}" for day in days]
        for part in range(3)
    )
    return Timeline(
        scale,
        first,
        last,
        line=" ".join(line),
        band=" ".join(high + low[::-1]),
        dates=date_ticks(first, span.days),
        years=str(first.year) if first.year == edge.year else f"{first.year} to {edge.year}",
        end_at=round(100 * (end - first) / span, 1) if end else None,
    )


def date_ticks(first: date, span: int) -> list[Tick]:
    weeks = span // (7 * MOST_TICKS) + 1
    step = next((step for step in STEPS if span // step < MOST_TICKS), 7 * weeks)
    offsets = range(0, span + 1, step)
    ticks = []
    for index, offset in enumerate(offsets):
        day = first + timedelta(offset)
        is_minor = len(offsets) > MOST_NARROW_TICKS and index % 2 == 1
        ticks.append(Tick(round(100 * offset / max(1, span), 1), f"{day.day} {day:%b}", is_minor))
    return ticks
