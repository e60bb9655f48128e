"""From a raw source's names to the plain data that the macros in events/ are told."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from typing import Any, NotRequired, TypedDict

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, nearest
from cuped_sql.sources.base import Relation, described
from cuped_sql.sources.columns import Resolver
from cuped_sql.sources.table import table_relation
from cuped_sql.spec import ColumnSpec, Experiment, matching, names_in
from cuped_sql.spec.raw import Log, RawSource, Total
from cuped_sql.warehouse import Dialect, Warehouse, macros

TIMES = ("date", "timestamp", "timestamptz", "unknown")


class Raw(TypedDict):
    """The head of macros/events/units.sql describes each key."""

    unit: dict[str, str]
    variant: dict[str, str] | None
    carried: list[str]
    assignments: dict[str, Any]
    events: list[dict[str, Any]]
    unfilled: list[str]
    finished_only: list[str]
    pre_days: int
    post_days: int | None
    timezone: str
    start: str | None
    enrol_until: str | None
    switchers: str | None
    as_of: str | None
    end: str | None
    surveyed: NotRequired[bool]
    cuts: NotRequired[list[str]]
    stalled: NotRequired[dict[str, str]]
    first_day: NotRequired[str]


class _LogResolver(Resolver):
    """Finds columns in one table of assignments or events."""

    def __init__(self, log: Log, place: Place, dialect: Dialect, warehouse: Warehouse | None) -> None:
        def relation(warehouse: Warehouse | None) -> Relation:
            if log.table:
                return table_relation(dialect, warehouse, log.table, (*place, "table"))
            sql, label = dialect.query_source(log.query), f"the query of {place[-1]}"
            return described(warehouse, sql, label, stored=False, place=(*place, "query"))

        self.log, self.place = log, place
        try:
            super().__init__(dialect, relation(warehouse), warehouse)
        except SpecError as error:  # go on with its names as typed, to find the other tables' faults too
            super().__init__(dialect, relation(None), None)
            self.problems += error.problems

    def condition(self, where: str | None, place: Place) -> str | None:
        if where and self.warehouse:
            try:
                self.warehouse.columns(self.dialect.condition_query(self.relation.sql, where))
            except RejectedError as error:
                message = f"this does not run on {self.relation.label}: {error}"
                self.problems.append(Problem((*place, "where"), message))
        return where

    def bound(self) -> dict[str, Any]:
        time = self.column(self.log.time, *self.place, "time")
        if time.kind not in TIMES:
            message = f'"{time.label}" is not a date or a timestamp. Convert it with {{sql: ...}}.'
            self.problems.append(Problem((*self.place, "time"), message))
        where = self.condition(self.log.where, self.place)
        zone = {"zone": self.log.timezone} if self.log.timezone else {}
        return {"source": self.relation.sql, "time": asdict(time) | zone, "where": where}

    def total(self, name: str, total: Total) -> dict[str, Any]:
        place, aggregate, value = ("source", "columns", name), total.aggregate, None
        if not total.any and total.count != "*":
            look_up = self.column if aggregate.startswith("count") else self.number
            value = asdict(look_up(getattr(total, aggregate), *place, aggregate))
        return {
            "name": name,
            "aggregate": aggregate,
            "value": value,
            "where": self.condition(total.where, place),
        }

    def aliased(self, spec: ColumnSpec, role: str, carried: list[str]) -> dict[str, str]:
        """The unit or the variant, with the name that it has among the units' columns."""
        column = self.column(spec, role)
        keeps_name = isinstance(spec, str) and "*" not in carried
        return {**asdict(column), "alias": column.sql if keeps_name else f"cuped_{role}"}


def _carried(experiment: Experiment, dialect: Dialect, known: Mapping[str, Any] | None) -> list[str]:
    """The assignment columns that the analysis uses. Those it names outright come first, to break ties."""
    specs = [use.column for use in experiment.uses() if use.role not in ("unit", "variant")]
    built = {f"{prefix}{name}".lower() for name in experiment.source.columns for prefix in ("", "pre_")}
    built.update(macros.assignment_times())
    named = [each for each in specs if isinstance(each, str) and each.lower() not in built]
    in_sql = {name.lower() for each in specs if isinstance(each, Mapping) for name in names_in(each)} - built
    if known is None:
        return [*map(dialect.quote_typed, named), *(["*"] if in_sql else [])]
    found = []
    for name in named:  # a misspelt one brings its nearest column along, for the error to suggest
        found += matching(name, known) or list(filter(None, [nearest(name, known)]))
    found += [column for column in known if column.lower() in in_sql]
    return [dialect.quote(column) for column in found if column.lower() not in built]


def bind(experiment: Experiment, dialect: Dialect, warehouse: Warehouse | None, as_of: date | None) -> Raw:
    """With no warehouse, names are taken as they are typed and every kind is unknown."""
    source: RawSource = experiment.source
    assert experiment.unit
    first = _LogResolver(source.assignments, ("source", "assignments"), dialect, warehouse)
    known, variant_spec = first.relation.columns, experiment.variant
    if isinstance(variant_spec, str) and known is not None and not nearest(variant_spec, known):
        variant_spec = None  # planning runs before the column exists, and an analysis will ask for it
    carried = _carried(experiment, dialect, known)
    unit = first.aliased(experiment.unit, "unit", carried)
    variant = first.aliased(variant_spec, "variant", carried) if variant_spec else None
    aliases = {each["alias"] for each in (unit, variant) if each}
    assignments, resolvers, events = first.bound(), [first], []
    for name, log in source.events.items():
        if totals := {key: total for key, total in source.columns.items() if total.from_ == name}:
            resolvers.append(find := _LogResolver(log, ("source", "events", name), dialect, warehouse))
            own_unit = asdict(find.column(log.unit or experiment.unit, *find.place, "unit"))
            columns = [find.total(*each) for each in totals.items()]
            entry = {"name": name, "unit": own_unit, "columns": columns, "stalls": log.stalls}
            events.append(find.bound() | entry)
    if problems := [problem for find in resolvers for problem in find.problems]:
        raise SpecError(*problems)
    return Raw(
        unit=unit,
        variant=variant,
        carried=[name for name in dict.fromkeys(carried) if name not in aliases],
        assignments=assignments,
        events=events,
        unfilled=experiment.unfilled_totals(),
        finished_only=[
            name for name in source.columns if source.post_days and not source.counts_unfinished(name)
        ],
        pre_days=source.pre_days,
        post_days=source.post_days,
        timezone=source.timezone,
        start=source.start,
        enrol_until=source.enrol_until,
        switchers=source.switchers,
        as_of=as_of.isoformat() if as_of else None,
        end=source.end,
    )
