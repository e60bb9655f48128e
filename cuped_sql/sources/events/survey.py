"""A cheap look at the raw tables: assignments that cannot be used, and days that the events do not cover."""

import logging
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

from cuped_sql import clock
from cuped_sql.errors import DataError, counted
from cuped_sql.notes import Note
from cuped_sql.sources.events.binding import Raw
from cuped_sql.warehouse import Warehouse

log = logging.getLogger("cuped_sql")
DAY = timedelta(days=1)


def last_day(raw: Raw) -> date:
    return date.fromisoformat(min(filter(None, [raw["as_of"], raw["end"]])))


class Assigned(NamedTuple):
    first: date
    latest: date
    without_variant: int


def assigned_days(warehouse: Warehouse, raw: Raw) -> Assigned:
    [[unassigned, no_unit, no_time, first, latest]] = warehouse.rows(warehouse.dialect.assignments_query(raw))
    for column, nulls in (raw["unit"], no_unit), (raw["assignments"]["time"], no_time):
        if nulls:
            raise DataError(
                f'source.assignments: "{column["label"]}" is NULL on {counted(nulls, "row")}. '
                f"Fill them in, or leave them out with where."
            )
    if first is None:
        rows = "no row has a variant" if unassigned else "there are no rows"
        raise DataError(f"source.assignments: {rows} up to {last_day(raw)}. Check its where, as_of and end.")
    if first.year < 1000:
        raise DataError(
            f"source.assignments: the first is dated {first}, which looks like a stand-in for no time. "
            f"Correct such rows, or leave them out with where."
        )
    return Assigned(first, latest, unassigned)


def survey(warehouse: Warehouse, raw: Raw) -> tuple[Raw, list[Note]]:
    """`raw` with its first day, and the notes for the results."""
    first, latest, unassigned = assigned_days(warehouse, raw)
    last = last_day(raw)
    notes = [Note("null_assignment", rows=int(unassigned))] if unassigned else []
    if (days := raw["post_days"]) and (last - latest).days < days:
        since = max(first, last - (days - 1) * DAY)
        notes.append(Note("unfinished_windows", day=str(since)))
    elif days:
        last = latest + (days - 1) * DAY
    for events in raw["events"]:
        for column in events["columns"]:
            if column["aggregate"] in ("min", "max") and column["name"] not in raw["unfilled"]:
                notes.append(Note("zero_filled", aggregate=column["aggregate"], column=column["name"]))
        for warning in _uncovered_days(warehouse, raw, events, first - raw["pre_days"] * DAY, last):
            log.warning("%s", warning)
            notes.append(warning)
    return {**raw, "first_day": first.isoformat()}, notes


def _uncovered_days(
    warehouse: Warehouse, raw: Raw, events: dict[str, Any], first: date, last: date
) -> Iterator[Note]:
    """One row at each end is enough to show that a table covers the days from `first` to `last`."""
    dialect, name = warehouse.dialect, events["name"]
    # A row dated 2099 proves nothing.
    future = min(max(last, clock.today()), date.max - 2 * DAY) + 2 * DAY
    starts = warehouse.rows(dialect.any_event_query(raw, events, None, first + DAY))
    lasts = warehouse.rows(dialect.any_event_query(raw, events, last, future))
    if starts and lasts:
        return
    [[earliest, latest]] = warehouse.rows(dialect.event_days_query(raw, events, future))
    if earliest is None:
        yield Note("no_events", events=name, needed=str(last))
        return
    if not starts:
        period = "pre-period" if raw["pre_days"] else "experiment"
        yield Note("events_start_late", events=name, day=str(earliest), period=period, needed=str(first))
    if not lasts:
        period = "as_of" if str(last) == raw["as_of"] else "the last day needed"
        yield Note("events_end_early", events=name, day=str(latest), period=period, needed=str(last))
