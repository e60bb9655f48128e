"""The state table: per-unit totals of the settled days. docs/formats.md has its layout."""

import hashlib
import json
from dataclasses import dataclass
from datetime import date, timedelta
from uuid import uuid4

from cuped_sql.sources.events.binding import Raw
from cuped_sql.sources.events.survey import last_day
from cuped_sql.warehouse import Warehouse, macros
from cuped_sql.warehouse.tables import Layout

FORMAT_VERSION = 1
COLUMNS = {
    "format_version": "bigint",
    "experiment": "text",
    "build": "text",
    "row_kind": "text",
    "definition": "text",
    "settled_before": "date",
    "part": "bigint",
    "bucket": "bigint",
    "fingerprint": "bigint",
    "unit_number": "bigint",
    "unit_text": "text",
    "assigned_at": "timestamp",
    **{f"{period}_{slot}": "double" for slot in range(1, 9) for period in ("post", "pre")},
}
LAYOUT = Layout(("source", "state"), COLUMNS)
RECENT_DAYS = 5
"""The most days that are joined afresh. Writing every unit's totals costs more than joining a few."""


@dataclass(frozen=True)
class Build:
    """Rows that were written together and are never changed."""

    table: str
    experiment: str
    build: str
    definition: str
    settled_before: date
    format_version: int = FORMAT_VERSION


def definition(raw: Raw) -> str:
    """A digest of what totals are totals of. Assignments are not in it: each run reads them afresh."""
    events = [[each[key] for key in ("source", "where", "unit", "time")] for each in raw["events"]]
    columns = [
        [
            [column[key] for key in ("aggregate", "value", "where", "since", "until", "gives")]
            for column in each["columns"]
        ]
        for each in raw["events"]
    ]
    windows = [raw[key] for key in ("pre_days", "history_days", "exclude_days", "timezone", "first_day")]
    return hashlib.sha256(
        json.dumps([events, columns, windows, macros.id_kind(raw)], sort_keys=True).encode()
    ).hexdigest()


def usable_build(warehouse: Warehouse, table: str, experiment: str, raw: Raw) -> Build | None:
    """The latest build of these very totals that does not reach the last day."""
    for build, version, found, settled in warehouse.rows(warehouse.dialect.builds_query(table, experiment)):
        if (version, found) == (FORMAT_VERSION, definition(raw)) and settled <= last_day(raw):
            return Build(table, experiment, build, found, settled)
    return None


def settle(warehouse: Warehouse, table: str, experiment: str, raw: Raw, full: bool) -> None:
    """Store every day but the last, whose rows are the likeliest to be still arriving."""
    earlier = None if full else usable_build(warehouse, table, experiment, raw)
    if earlier and (last_day(raw) - earlier.settled_before).days < RECENT_DAYS:
        return
    dialect = warehouse.dialect
    build = Build(table, experiment, uuid4().hex[:12], definition(raw), last_day(raw))
    settled = {**raw, "as_of": str(build.settled_before - timedelta(days=1)), "carried": []}
    warehouse.rows(dialect.add_build_statement(settled, build, earlier, COLUMNS))
    warehouse.rows(dialect.remove_builds_statement(build))
    if statement := dialect.record["analyze"]:  # or the planner takes the new build for a single row
        warehouse.rows(statement.format(table))
