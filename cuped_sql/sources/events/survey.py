"""Runs the survey of macros/events/survey.sql, and refuses assignments that cannot be used."""

import logging
from datetime import date
from typing import Any, NoReturn

from cuped_sql.errors import DataError, counted
from cuped_sql.notes import Note
from cuped_sql.sources.events.binding import Raw
from cuped_sql.warehouse import Warehouse, macros

log = logging.getLogger("cuped_sql")
WARNINGS = ("no_events", "events_start_late", "events_end_early", "no_matching_ids", "empty_where")


def last_day(raw: Raw) -> date:
    return date.fromisoformat(min(filter(None, [raw["as_of"], raw["end"]])))


def survey_times(warehouse: Warehouse, raw: Raw) -> Raw:
    """`raw` with all that its totals depend on: its first day, and which of its times are dates."""
    return _by_table(_times_and_assignments(warehouse, raw)[0])


def survey(warehouse: Warehouse, raw: Raw) -> tuple[Raw, list[Note]]:
    """The same with its stalled feeds, and the notes for the results."""
    raw, assigned = _times_and_assignments(warehouse, raw)
    raw, found = warehouse.dialect.survey_events(raw, assigned, warehouse.rows, _refuse)
    notes = [Note(code, **values) for code, values in found]
    for note in notes:
        if note.code in WARNINGS:
            log.warning("%s", note)
    return _by_table(raw), notes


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


def _times_and_assignments(warehouse: Warehouse, raw: Raw) -> tuple[Raw, dict[str, Any]]:
    raw, assigned = warehouse.dialect.survey_times(raw, warehouse.rows, _refuse)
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
    return raw, assigned


def _by_table(raw: Raw) -> Raw:
    return {**raw, "events": macros.one_entry_per_table(raw["events"])}


def _refuse(place: str, message: str) -> NoReturn:
    raise DataError(f"source.{place}: {message}")
