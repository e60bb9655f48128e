"""The raw-table source as it is written in a spec. docs/raw-tables.md describes each key."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cuped_sql import limits
from cuped_sql.errors import Problem, SpecError, nearest, suggestion
from cuped_sql.spec import rules
from cuped_sql.spec.files import Files
from cuped_sql.spec.names import ColumnSpec, names_in
from cuped_sql.spec.record import REQUIRED, Record, key
from cuped_sql.spec.rules import COLUMN, TEXT, Rule, expected
from cuped_sql.spec.times import EXCLUDED_DAYS, MINUTES, WINDOW, minutes

AGGREGATES = ("sum", "count", "count_distinct", "min", "max", "any", "each")
HISTORY_DAYS = 56
OWN_NAMES = r"(?i)cuped_(assigned_|auto\d|calendar|due_|end$|local_time|phase|running|stalled_|switche|trigg)"
DAYS_IN_ORDER = (("start", "enrol_until"), ("start", "end"), ("enrol_until", "end"))


def _zone(name: str) -> str:
    if name.upper() == "UTC":
        return "UTC"
    # Engines disagree on abbreviations: CET has summer time in DuckDB and none in Postgres.
    try:
        if "/" in name and ZoneInfo(name):
            return name
    except (KeyError, ValueError, OSError):
        pass
    match = nearest(name, (zone for zone in available_timezones() if "/" in zone))
    remedy = f'Did you mean "{match}"?' if match else "Write UTC, or a place such as America/New_York."
    raise SpecError(f'"{name}" is not the name of a time zone. {remedy}')


def _true(value: object) -> bool:
    if value is not True:
        raise expected(TRUE.schema["title"], value)
    return True


def _unwrapped(given: str | Mapping[str, Any]) -> str:
    return given if isinstance(given, str) else _unwrapped(*given.values())


# A spec file applies `also` and `instead` to what it inherits. Here they hold a plain condition.
CONDITION = rules.either(
    TEXT, sql=rules.SQL, also=rules.single("also", COLUMN), instead=rules.single("instead", COLUMN)
).then(_unwrapped)
UNFINISHED = rules.choice("exclude", "include")
TRUE = Rule(_true, {"const": True, "title": "true, with any condition in where"})
ZONE = TEXT.then(_zone).with_schema(format="time-zone", title="UTC, or a place such as America/New_York")


@dataclass(frozen=True, kw_only=True)
class Log(Files):
    """A table of rows with times."""

    exactly_one_of = ("table", "query", "file")

    table: str | None = key(TEXT, "A table or view.")
    query: str | None = key(TEXT, "A select, in place of table.")
    time: ColumnSpec = key(COLUMN, "When each row happened: a date or a timestamp.", REQUIRED)
    where: str | None = key(CONDITION, "SQL that is true for the rows to use.")
    timezone: str | None = key(ZONE, "The zone of this table's times, where they have none.")


@dataclass(frozen=True, kw_only=True)
class AssignmentLog(Log):
    experiment: ColumnSpec | None = key(
        COLUMN, "Only rows where this column equals the spec's name are read."
    )


@dataclass(frozen=True, kw_only=True)
class EventLog(Log):
    unit: ColumnSpec | None = key(COLUMN, "The unit's id, if it has another name here.")
    stalls: str | None = key(
        rules.choice("withhold", "ignore"), "What to do if these events stop.", changes_estimate=False
    )


@dataclass(frozen=True, kw_only=True)
class Attributes(Files):
    """A table with one row per unit."""

    exactly_one_of = ("table", "query", "file")

    table: str | None = key(TEXT, "A table or view.")
    query: str | None = key(TEXT, "A select, in place of table.")
    unit: ColumnSpec | None = key(COLUMN, "The unit's id, if it has another name here.")
    where: str | None = key(CONDITION, "SQL that is true for the units to keep.")


@dataclass(frozen=True, kw_only=True)
class Trigger(Record):
    from_: str = key(rules.LABEL, "An entry of events.", REQUIRED, changes_estimate=False)
    where: str | None = key(CONDITION, "SQL that is true for the events that trigger a unit.")


@dataclass(frozen=True, kw_only=True)
class Total(Record):
    """An entry of `columns`: one number per unit, from its events."""

    exactly_one_of = AGGREGATES

    from_: str = key(rules.LABEL, "An entry of events.", REQUIRED, changes_estimate=False)
    sum: ColumnSpec | None = key(COLUMN, "The sum of this column.")
    count: ColumnSpec | None = key(COLUMN, '"*" counts rows; a column counts its values that are not NULL.')
    count_distinct: ColumnSpec | None = key(COLUMN, "The number of this column's distinct values.")
    min: ColumnSpec | None = key(COLUMN, "The least value of this column.")
    max: ColumnSpec | None = key(COLUMN, "The greatest value of this column.")
    any: bool | None = key(TRUE, "1 for a unit with any row, else 0.")
    each: ColumnSpec | None = key(COLUMN, "Every event's value of this column, for a quantile metric.")
    window: Mapping[str, str] | None = key(WINDOW, "When its events count, from each unit's start.")
    after: str | None = key(rules.LABEL, "Count events only from the unit's first in this other column.")
    zero_fill: bool | None = key(rules.FLAG, "On a min or max, false leaves NULL for a unit with no events.")
    where: str | None = key(CONDITION, "SQL that is true for the rows that this column uses.")
    unfinished: str | None = key(UNFINISHED, "As on the source, for this column alone.")

    @property
    def aggregate(self) -> str:
        return next(name for name in AGGREGATES if getattr(self, name) is not None)

    @property
    def is_extreme(self) -> bool:
        return self.aggregate in ("min", "max")


@dataclass(frozen=True, kw_only=True)
class RawSource(Record):
    assignments: AssignmentLog = key(
        AssignmentLog.rule(), "A row for each time that a unit was put in a variant.", REQUIRED
    )
    events: Mapping[str, EventLog] = key(
        rules.mapping_of(EventLog.rule(), limits.EVENT_TABLES), "What units did, by name.", REQUIRED
    )
    columns: Mapping[str, Total] = key(
        rules.mapping_of(Total.rule(), limits.TOTALS),
        "Totals per unit. Each gives NAME and pre_NAME.",
        REQUIRED,
    )
    attributes: Attributes | None = key(Attributes.rule(), "A table with one row per unit.")
    trigger: Trigger | None = key(Trigger.rule(), "Only units with such an event count, from the first on.")
    history_days: int | None = key(
        rules.number(-1, limits.DAYS, whole=True), "How far back the automatic covariates read."
    )
    exclude_days: Sequence[Any] = key(EXCLUDED_DAYS, "Days whose events and new units are left out.", ())
    pre_days: int = key(rules.number(-1, limits.DAYS, whole=True), "Days before each unit's assignment.", 14)
    post_days: int | None = key(rules.number(0, limits.DAYS, whole=True), "Days after it, or up to as_of.")
    unfinished: str | None = key(UNFINISHED, "Whether a unit counts before its window has closed.")
    switchers: str | None = key(rules.choice("drop", "first"), "What to do with units seen in two variants.")
    start: str | None = key(rules.DAY, "The experiment's first day. Earlier assignments are ignored.")
    enrol_until: str | None = key(rules.DAY, "The last day on which an assignment enrols a unit.")
    # A later `end` adds days, but leaves each earlier day's estimate as it was.
    end: str | None = key(rules.DAY, "The experiment's last day.", changes_estimate=False)
    timezone: str = key(ZONE, "Decides where a day ends.", "UTC")
    state: str | None = key(
        TEXT,
        "A table that keeps the events which many experiments share, reduced, between runs.",
        changes_estimate=False,
        dbt_refuses="keeping events between runs needs Python. Remove it, or use the command cuped-sql run.",
    )

    def totals_in(self, column: ColumnSpec, prefix: str = "") -> list[str]:
        """The entries of `columns` that a column spec refers to. With "pre_", their pre-period twins."""
        totals = {f"{prefix}{name}".lower(): name for name in self.columns}
        return [totals[name.lower()] for name in names_in(column) if name.lower() in totals]

    @property
    def history(self) -> int:
        """The days that the automatic covariates read. By default they take in the whole pre-period."""
        days = max(HISTORY_DAYS, self.pre_days) if self.history_days is None else self.history_days
        return days if self.pre_days else 0

    def window(self, name: str) -> tuple[int, int | None]:
        """A column's window, in minutes from the unit's start. It may have no end."""
        own = self.columns[name].window or {}
        until = minutes(own["to"]) if "to" in own else self.post_days and self.post_days * MINUTES["d"]
        return minutes(own.get("from", "0m")), until

    def counts_unfinished(self, name: str) -> bool:
        """Whether this column has a fixed window, and counts a unit before that has closed."""
        return bool(self.window(name)[1]) and (self.columns[name].unfinished or self.unfinished) == "include"

    def funnel(self, name: str) -> list[str]:
        """A column, and the steps that lead to it. It stops at one that is unknown or comes twice."""
        steps = [name]
        while (earlier := self.columns[steps[-1]].after) in self.columns and earlier not in steps:
            steps.append(str(earlier))
        return steps

    def faults_of(self, names: Iterable[str]) -> Iterator[Problem]:
        """Only the columns that an experiment reads are held to the rest of the source."""
        for name in names:
            place, total = ("source", "columns", name), self.columns[name]
            if total.from_ not in self.events:
                remedy = suggestion(total.from_, self.events)
                yield Problem((*place, "from"), f'events has no "{total.from_}". {remedy}')
            if total.after and total.after not in self.columns:
                remedy = suggestion(total.after, self.columns)
                yield Problem((*place, "after"), f'columns has no "{total.after}". {remedy}')
            elif self.columns[self.funnel(name)[-1]].after == name:
                yield Problem((*place, "after"), "the steps lead back to this column. Break the circle.")
            since, until = self.window(name)
            if until is not None and since >= until:
                end = "to" if total.window and "to" in total.window else "post_days"
                yield Problem(
                    (*place, "window"), f"it does not start before its end, {end}. Give a later to."
                )

    def _clashes(self) -> Iterator[Problem]:
        for earlier, later in DAYS_IN_ORDER:
            day, later_day = getattr(self, earlier), getattr(self, later)
            if day and later_day and day > later_day:
                yield Problem((earlier,), f"{day} is after {later}, {later_day}. Correct one of them.")
        if self.trigger and self.trigger.from_ not in self.events:
            remedy = suggestion(self.trigger.from_, self.events)
            yield Problem(("trigger", "from"), f'events has no "{self.trigger.from_}". {remedy}')
        taken: dict[str, str] = {}
        for name, total in self.columns.items():
            place = ("columns", name)
            if total.zero_fill is not None and not total.is_extreme:
                yield Problem((*place, "zero_fill"), "only a min or a max can be left NULL. Remove it.")
            if re.match(OWN_NAMES, name):
                yield Problem(place, "the units have a column of their own with such a name. Rename it.")
            if len(name.encode()) > limits.TOTAL_NAME_BYTES:
                yield Problem(place, f"this name is longer than {limits.TOTAL_NAME_BYTES} bytes. Shorten it.")
            for given in name, f"pre_{name}":
                if (other := taken.setdefault(given.lower(), name)) != name:
                    yield Problem(place, f'"{other}" also gives a column "{given}". Rename one of them.')
                    break
