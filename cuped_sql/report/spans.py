"""The plot of a lift by time since assignment. Unlike effects, lifts compare across spans of any length."""

from typing import NamedTuple

from cuped_sql.readout.table import Readout, Row, grouped
from cuped_sql.report.plots import Interval, Scale
from cuped_sql.report.rounding import bound, number
from cuped_sql.report.verdicts import STATUSES


class Line(NamedTuple):
    label: str
    units: int
    interval: Interval | None
    lift: str
    """Or why there is none."""
    lift_range: str = ""


class Plot(NamedTuple):
    lines: list[Line]
    scale: Scale


def plots(results: Readout) -> dict[tuple[str, str], Plot]:
    """By metric and variant."""
    groups = grouped(results.effect_by_time or (), lambda row: (row["metric"], row["variant"]))
    lines = {key: [_line(row) for row in rows] for key, rows in groups.items()}
    return {
        key: Plot(own, Scale.around([line.interval for line in own], clip=True)) for key, own in lines.items()
    }


def _why_no_lift(row: Row) -> str:
    if row["status"] == "no_variance" and row["mean_control"] == 0:
        return "There is no lift, as the metric stayed at 0 on these days."
    if row["status"] == "ok":
        return "There is no lift, as the control is too close to 0 on these days."
    return STATUSES.get(row["status"], "There is no lift.")


def _line(row: Row) -> Line:
    first, last, units = row["first_day"], row["last_day"], row["n_control"] + row["n_treatment"]
    label = f"Day {first}" if first == last else f"Days {first} to {last}"
    if row["rel_conf_low"] is None:
        return Line(label, units, None, _why_no_lift(row))
    interval = Interval(row["rel_conf_low"], row["rel_estimate"], row["rel_conf_high"]).times(100)
    error = 100 * row["std_error"] / abs(row["mean_control"])
    ends = f"{bound(interval.low, error)}% to {bound(interval.high, error)}%"
    return Line(label, units, interval, f"{number(interval.estimate, error, '+')}%", ends)
