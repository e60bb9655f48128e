"""An experiment as of each of many days, from one pass over its events. See macros/events/days.sql."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime
from functools import cache, partial
from typing import Any

from cuped_sql.errors import DataError, SpecError
from cuped_sql.sources.events import Events, expect_large_joins
from cuped_sql.sources.events.binding import Raw
from cuped_sql.sources.events.survey import Assigned, Survey, Surveyor, first_day, last_day
from cuped_sql.sources.events.temporary import Temporaries, temporaries
from cuped_sql.warehouse import Warehouse, macros

READINGS = ("midnight", "bucket_seconds")  # what the survey adds to a time
DAY, UNASSIGNED = 3, 4  # in a row of an Assigned's by_hour


class Days:
    """Ask for the days in order: what one day's survey has settled is not asked again for the next."""

    def __init__(self, temporary: Temporaries, source: Events, bound: Raw, first: date) -> None:
        self.warehouse, self.source, self.bound = temporary.warehouse, source, bound
        dialect = self.warehouse.dialect
        self.surveyor = Surveyor(dialect, cache(self.warehouse.rows))
        raw, _ = self.surveyor.assignments(self.bound)
        self.last = last_day(raw)
        _, self.assigned = self.surveyor.assignments(self.bound, by_day=(first_day(raw), self.last))
        self.assigned["hours"] = macros.by_hour(self.assigned["by_hour"])
        if source.prepared:
            self.raw = source.prepared().raw
        else:
            timed = self.surveyor.times(raw)
            self.raw = self.surveyor.events(timed, self.assigned, counted_until=self.last).raw
        self.raw.pop("cuts", None)
        self.reads_alike = self.ids_match = False
        tables = macros.one_entry_per_table(self.raw["events"])
        self.doubts_ids = any(dialect.has_loose_ids(self.raw, table, self.surveyor.rows) for table in tables)

        self.has_every_total: bool = dialect.is_all_daily(self.raw)
        select = dialect.days_select(self.raw, min(max(first, self.assigned["first"]), self.last), self.last)
        self.table = temporary.create("days", select)
        self.raw["kept_totals"] = dialect.daily_columns(self.raw)
        if self.raw["carried"]:
            select = dialect.carried_select(self.raw, dialect.cutoff_day(self.raw))
            self.raw["kept_carried"] = temporary.create("carried", select)

    def on(self, day: date) -> Events:
        plain = replace(self.source, as_of=day, prepared=None)
        return replace(plain, prepared=partial(self._survey, plain, day))

    def _survey(self, plain: Events, day: date) -> Survey:
        """Where it finds a fault, the day's own run says what that is."""
        raw: Raw = {**self.raw, "as_of": str(day)}
        with suppress(DataError):
            if self._reads_alike(raw):
                raw["kept_firsts"] = self.warehouse.dialect.firsts_on(self.table, last_day(raw))
                assigned = _assigned_by(self.assigned, last_day(raw))
                checks_ids = self.doubts_ids or not self.ids_match
                survey = self.surveyor.events(raw, assigned, counted_until=self.last, checks_ids=checks_ids)
                self.ids_match = all(note.code != "no_matching_ids" for note in survey.notes)
                return replace(survey, has_every_total=self.has_every_total)
        return plain.survey(self.warehouse)

    def _reads_alike(self, raw: Raw) -> bool:
        """On its first days a table may have too few rows to show that its times are dates or buckets."""
        if not self.reads_alike:
            early, _ = self.surveyor.assignments({**self.bound, "as_of": raw["as_of"]})
            early["events"] = [_unsurveyed(events) for events in raw["events"]]
            self.reads_alike = _readings(self.surveyor.times(early)) == _readings(raw)
        return self.reads_alike


def _unsurveyed(events: dict[str, Any]) -> dict[str, Any]:
    return events | {"has_timestamps": False, "time": events["time"] | dict.fromkeys(READINGS)}


def _readings(raw: Raw) -> list[object]:
    times = [log["time"] for log in (raw["assignments"], *raw["events"])]
    return [time.get(key) for time in times for key in READINGS]


def _assigned_by(assigned: Assigned, day: date) -> Assigned:
    """What the survey of the assignments would find as of an earlier day."""
    rows = [row for row in assigned["by_hour"] if row[DAY] is None or row[DAY] <= day]
    return assigned | {
        "hours": _hours_until(assigned["hours"], day),
        "no_variant": sum(int(row[UNASSIGNED]) for row in rows),
        "latest": max(row[DAY] for row in rows if row[0]),
        "last": day,
    }


def _hours_until(hours: dict[str, list[Any]], day: date) -> dict[str, list[Any]]:
    """The first part of what _by_hour gives."""
    count = bisect_right(hours["starts"], day, key=datetime.date)
    return {
        "starts": hours["starts"][:count],
        "days": [at for at in hours["days"] if at < count],
        "total": hours["total"][: count + 1],
        "variants": [running[: count + 1] for running in hours["variants"]],
    }


@contextmanager
def day_by_day(warehouse: Warehouse, source: Events, first: date) -> Iterator[Days | None]:
    """The days from `first` to the source's last, inside `warehouse.staging()` or `warehouse.writing()`.

    It gives None if no total adds up, or if the last day is refused: each day must then find its own fault.
    """
    with temporaries(warehouse) as temporary:
        days = None
        with suppress(DataError, SpecError):
            bound = source.bound(warehouse)
            if warehouse.dialect.record["create_stage"] and warehouse.dialect.daily_columns(bound):
                expect_large_joins(warehouse)
                days = Days(temporary, source, bound, first)
        yield days
