"""Runs the survey of macros/events/survey.sql, and refuses assignments that cannot be used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NoReturn

from cuped_sql.errors import DataError, counted
from cuped_sql.notes import Note
from cuped_sql.sources.events.binding import Raw
from cuped_sql.warehouse import Dialect, Warehouse

Assigned = dict[str, Any]
"""What _survey_assignments finds."""


@dataclass(frozen=True)
class Survey:
    raw: Raw
    """With all that the totals depend on, and its stalled feeds."""
    notes: Sequence[Note]
    has_every_total: bool = False
    """Whether the units are read from a table of days, with no event left to join."""


@dataclass(frozen=True)
class Surveyor:
    dialect: Dialect
    rows: Callable[[str], Sequence[Sequence[Any]]]
    """Runs a query. Surveys of one snapshot may share one that remembers its answers."""

    def assignments(self, raw: Raw, by_day: tuple[date, date] | None = None) -> tuple[Raw, Assigned]:
        raw, assigned = self.dialect.survey_assignments(raw, self.rows, _refuse, by_day)
        _check_assignments(raw, assigned)
        return raw, assigned

    def times(self, raw: Raw) -> Raw:
        timed: Raw = self.dialect.survey_event_times(raw, self.rows, _refuse)
        return timed

    def events(self, raw: Raw, assigned: Assigned, **options: object) -> Survey:
        raw, found = self.dialect.survey_events(raw, assigned, self.rows, _refuse, **options)
        return Survey(raw, [Note(code, **values) for code, values in found])

    def survey(self, raw: Raw) -> Survey:
        raw, assigned = self.assignments(raw)
        return self.events(self.times(raw), assigned)


def first_day(raw: Raw) -> date:
    return date.fromisoformat(raw["first_day"])


def last_day(raw: Raw) -> date:
    return date.fromisoformat(min(filter(None, [raw["as_of"], raw["end"]])))


def survey_for_later(warehouse: Warehouse, raw: Raw, day: date) -> Raw:
    """`raw` for a query that runs later, after a survey up to `day`. Stalls need that to be `as_of`."""
    so_far, assigned = warehouse.dialect.survey_times({**raw, "as_of": str(day)}, warehouse.rows, _refuse)
    if assigned["first"] is None:
        return raw
    so_far, _ = warehouse.dialect.survey_events(so_far, assigned, warehouse.rows, _refuse)
    events = [
        entry | {"time": entry["time"] | {"bucket_seconds": seen["time"].get("bucket_seconds")}}
        for entry, seen in zip(raw["events"], so_far["events"], strict=True)
    ]
    later: Raw = {**raw, "events": events, "stalled": so_far["stalled"] if raw["as_of"] == str(day) else {}}
    if "cuts" in so_far:
        later["cuts"] = so_far["cuts"]
    return later


def _check_assignments(raw: Raw, assigned: Assigned) -> None:
    placeholders = 'An empty id, or one such as "null" or "undefined", counts as NULL. '
    for column, nulls, aside in (
        (raw["unit"], assigned["no_unit"], "" if raw["unit"]["kind"] == "integer" else placeholders),
        (raw["assignments"]["time"], assigned["no_time"], ""),
    ):
        if nulls:
            fault = f'"{column["label"]}" is NULL on {counted(nulls, "row")}'
            _refuse("assignments", f"{fault}. {aside}Fill them in, or leave them out with where.")
    if assigned["first"] is None:
        rows = "no row has a variant" if assigned["no_variant"] else "there are no rows"
        filters = f"its filter ({where})" if (where := raw["assignments"]["where"]) else "its table"
        since = f" from {raw['start']}" if raw["start"] else ""
        until = min(str(last_day(raw)), raw["enrol_until"] or str(date.max))
        _refuse("assignments", f"{rows}{since} up to {until}. Check {filters}, as_of and the source's days.")


def _refuse(place: str, message: str) -> NoReturn:
    raise DataError(f"source.{place}: {message}")
