"""From a raw source's names to the plain data that the macros in events/ are told."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any, NotRequired, TypedDict

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, nearest, suggestion
from cuped_sql.sources.base import Relation, described
from cuped_sql.sources.columns import Resolver
from cuped_sql.sources.events.files import file_relation
from cuped_sql.sources.table import table_relation
from cuped_sql.spec import ColumnSpec, Experiment, matching
from cuped_sql.spec.automatic import AUTO
from cuped_sql.spec.metric import Use
from cuped_sql.spec.names import columns_in
from cuped_sql.spec.raw import Attributes, Log, RawSource
from cuped_sql.warehouse import Dialect, Warehouse, macros

TIMES = ("date", "timestamp", "timestamptz", "unknown")


class Raw(TypedDict):
    """The head of macros/events/units.sql describes each key."""

    unit: dict[str, str]
    variant: dict[str, str] | None
    carried: list[str]
    unplaced: list[str]
    assignments: dict[str, Any]
    attributes: dict[str, Any] | None
    events: list[dict[str, Any]]
    pre_days: int
    history_days: int
    exclude_days: Sequence[Any]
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
    kept_firsts: NotRequired[str]
    kept_totals: NotRequired[dict[str, str]]
    kept_carried: NotRequired[str]


class _TableResolver(Resolver):
    """Finds columns in one table of assignments, events or attributes."""

    def __init__(
        self,
        experiment: Experiment,
        entry: Log | Attributes,
        place: Place,
        dialect: Dialect,
        warehouse: Warehouse | None,
    ) -> None:
        def relation(warehouse: Warehouse | None) -> Relation:
            if entry.file:
                return file_relation(experiment, entry, place, dialect, warehouse)
            if entry.table:
                return table_relation(dialect, warehouse, entry.table, (*place, "table"))
            sql, label = dialect.query_source(entry.query), f"the query of {place[-1]}"
            return described(warehouse, sql, label, stored=False, place=(*place, "query"))

        self.place = place
        try:
            super().__init__(dialect, relation(warehouse), warehouse)
        except SpecError as error:  # go on with its names as typed, to find the other tables' faults too
            if entry.file:  # which is read with or without a warehouse
                raise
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

    def log(self, log: Log) -> dict[str, Any]:
        time = self.column(log.time, *self.place, "time")
        if time.kind not in TIMES:
            message = f'"{time.label}" is not a date or a timestamp. Convert it with {{sql: ...}}.'
            self.problems.append(Problem((*self.place, "time"), message))
        where = self.condition(log.where, self.place)
        zone = {"zone": log.timezone} if log.timezone else {}
        return {"source": self.relation.sql, "time": asdict(time) | zone, "where": where}

    def own_unit(self, spec: ColumnSpec) -> dict[str, str]:
        return asdict(self.column(spec, *self.place, "unit"))

    def total(self, source: RawSource, name: str) -> dict[str, Any]:
        total = source.columns[name]
        place, aggregate, value = ("source", "columns", name), total.aggregate, None
        if not total.any and total.count != "*":
            look_up = self.column if aggregate.startswith("count") else self.number
            value = asdict(look_up(getattr(total, aggregate), *place, aggregate))
        since, until = source.window(name)
        return {
            "name": name,
            "aggregate": aggregate,
            "value": value,
            "where": self.condition(total.where, place),
            "since": since,
            "until": until,
            "after": total.after,
            "finished_only": bool(until) and not source.counts_unfinished(name),
        }

    def aliased(self, spec: ColumnSpec, role: str, carried: list[str]) -> dict[str, str]:
        """The unit or the variant, with the name that it has among the units' columns."""
        column = self.column(spec, role)
        keeps_name = isinstance(spec, str) and "*" not in carried
        return {**asdict(column), "alias": column.sql if keeps_name else f"cuped_{role}"}


def _other_names(experiment: Experiment) -> tuple[list[str], set[str]]:
    """The names in use that the source does not build: those given outright, and those within SQL."""
    specs = [use.column for use in experiment.uses() if use.role not in ("unit", "variant")]
    built = {f"{prefix}{name}".lower() for name in experiment.source.columns for prefix in ("", "pre_")}
    built.update([*macros.assignment_times(), AUTO])
    named = [each for each in specs if isinstance(each, str) and each.lower() not in built]
    in_sql = {
        name.lower() for each in specs if isinstance(each, Mapping) for name in columns_in(each)
    } - built
    return list(dict.fromkeys(named)), in_sql


def _carried(
    dialect: Dialect, known: Collection[str] | None, named: list[str], in_sql: set[str]
) -> list[str]:
    """Those of them that one table has. The ones given outright come first, to break ties."""
    if known is None:
        return [*map(dialect.quote_typed, named), *(["*"] if in_sql else [])]
    found = [column for name in named for column in matching(name, known)]
    found += [column for column in known if column.lower() in in_sql]
    return list(dict.fromkeys(map(dialect.quote, found)))


def _check_names(source: RawSource, named: list[str], tables: list[_TableResolver], uses: list[Use]) -> None:
    """Here a misspelt name can be compared with every column, those that are not read included."""
    if any(table.relation.columns is None for table in tables):
        return
    known = [name for table in tables for name in table.relation.columns or ()]
    choices = [*source.columns, *known, *(f"pre_{name}" for name in source.columns)]
    places = ", ".join(["the assignments", "the attributes"][: len(tables)])
    for use in uses:
        if use.column in named and not matching(str(use.column), known):
            remedy = suggestion(str(use.column), choices)
            message = f'no column "{use.column}" in {places} or source.columns. {remedy}'
            tables[0].problems.append(Problem(use.place, message))


def _events(
    experiment: Experiment, dialect: Dialect, warehouse: Warehouse | None
) -> Iterator[tuple[_TableResolver, dict[str, Any]]]:
    """The entries that the experiment reads, with the columns that it reads."""
    source: RawSource = experiment.source
    read, unfilled = experiment.totals_read(), experiment.unfilled_totals()
    for name, log in source.events.items():
        totals = [total for total in read if source.columns[total].from_ == name]
        trigger = source.trigger if source.trigger and source.trigger.from_ == name else None
        if not (totals or trigger):
            continue
        find = _TableResolver(experiment, log, ("source", "events", name), dialect, warehouse)
        columns = [
            find.total(source, total) | {"gives": sorted(read[total]), "stays_null": total in unfilled}
            for total in totals
        ]
        if trigger:
            columns.append(macros.trigger_column(find.condition(trigger.where, ("source", "trigger"))))
        unit = find.own_unit(log.unit or experiment.unit or "")
        yield find, find.log(log) | {"name": name, "unit": unit, "columns": columns, "stalls": log.stalls}


def bind(experiment: Experiment, dialect: Dialect, warehouse: Warehouse | None, as_of: date | None) -> Raw:
    """With no warehouse, names are taken as they are typed and every kind is unknown."""
    source: RawSource = experiment.source
    assert experiment.unit
    first = _TableResolver(experiment, source.assignments, ("source", "assignments"), dialect, warehouse)
    known, variant_spec = first.relation.columns, experiment.variant
    if isinstance(variant_spec, str) and known is not None and not nearest(variant_spec, known):
        variant_spec = None  # planning runs before the column exists, and an analysis will ask for it
    named, in_sql = _other_names(experiment)
    carried, tables, unplaced = _carried(dialect, known, named, in_sql), [first], []
    unit = first.aliased(experiment.unit, "unit", carried)
    variant = first.aliased(variant_spec, "variant", carried) if variant_spec else None
    carried = [name for name in carried if name not in {each["alias"] for each in (unit, variant) if each}]
    assignments = first.log(source.assignments)
    if column := source.assignments.experiment:
        found = first.column(column, *first.place, "experiment")
        assignments["where"] = dialect.of_experiment(assignments["where"], asdict(found), experiment.name)

    attributes = None
    lacking = [name for name in named if not matching(name, known or ())]
    lacking_in_sql = in_sql - {name.lower() for name in known or ()}
    if (entry := source.attributes) and (entry.where or lacking or lacking_in_sql):
        tables.append(find := _TableResolver(experiment, entry, ("source", "attributes"), dialect, warehouse))
        attributes = {
            "source": find.relation.sql,
            "unit": find.own_unit(entry.unit or experiment.unit),
            "where": find.condition(entry.where, find.place),
            "carried": _carried(dialect, find.relation.columns, lacking, lacking_in_sql),
        }
        if known is None:
            unplaced, carried, attributes["carried"] = carried, [], []
        elif not (entry.where or attributes["carried"]):
            attributes = None
    _check_names(source, named, tables, list(experiment.uses()))

    events = list(_events(experiment, dialect, warehouse))
    if problems := [
        problem for find in (*tables, *(find for find, _ in events)) for problem in find.problems
    ]:
        raise SpecError(*problems)
    return Raw(
        unit=unit,
        variant=variant,
        carried=carried,
        unplaced=unplaced,
        assignments=assignments,
        attributes=attributes,
        events=[entry for _, entry in events],
        pre_days=source.pre_days,
        history_days=source.history,
        exclude_days=source.exclude_days,
        timezone=source.timezone,
        start=source.start,
        enrol_until=source.enrol_until,
        switchers=source.switchers,
        as_of=as_of.isoformat() if as_of else None,
        end=source.end,
    )
