"""From a raw source's names to the plain dicts that the macros in raw.sql are told."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, nearest
from cuped_sql.moments.plan import Resolver
from cuped_sql.sources.relation import Relation, find_table, table_sql
from cuped_sql.spec import ColumnSpec, Experiment
from cuped_sql.spec.raw import AGGREGATES, is_extreme, totals_in, words
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import Dialect, macros

Raw = dict[str, Any]
TIMES = ("date", "timestamp", "timestamptz", "unknown")


class _Log:
    """One table of assignments or events. Its faults gather in `problems`."""

    def __init__(
        self, entry: Mapping[str, Any], place: Place, dialect: Dialect, warehouse: Warehouse | None
    ) -> None:
        self.entry, self.place, self.dialect = entry, place, dialect
        try:
            self.find = Resolver(dialect, self._relation(warehouse), warehouse)
        except SpecError as error:
            self.find = Resolver(dialect, Relation("", ""), None)
            self.find.problems += error.problems
        self.problems = self.find.problems

    def _relation(self, warehouse: Warehouse | None) -> Relation:
        if name := self.entry.get("table"):
            place = (*self.place, "table")
            if not warehouse:
                return Relation(table_sql(self.dialect, name, place), name)
            sql, columns = find_table(warehouse, name, place)
            return Relation(sql, name, columns)
        sql = self.dialect.query_source(self.entry["query"])
        try:
            kinds = dict(warehouse.columns(self.dialect.columns_query(sql))) if warehouse else None
        except RejectedError as error:
            raise SpecError(Problem((*self.place, "query"), f"the query does not run: {error}")) from None
        return Relation(sql, f"the query of {self.place[-1]}", kinds)

    def condition(self, entry: Mapping[str, Any], place: Place) -> str | None:
        where, relation = entry.get("where"), self.find.relation
        if where and self.find.warehouse:
            try:
                self.find.warehouse.columns(self.dialect.condition_query(relation.sql, where))
            except RejectedError as error:
                self.problems.append(
                    Problem((*place, "where"), f"this does not run on {relation.label}: {error}")
                )
        return where

    def bound(self) -> Raw:
        time = self.find.column(self.entry["time"], *self.place, "time")
        if time.kind not in TIMES:
            message = f'"{time.label}" is not a date or a timestamp. Convert it with {{sql: ...}}.'
            self.problems.append(Problem((*self.place, "time"), message))
        where = self.condition(self.entry, self.place)
        return {"source": self.find.relation.sql, "time": asdict(time), "where": where}

    def total(self, name: str, entry: Mapping[str, Any]) -> Raw:
        place = ("source", "columns", name)
        aggregate = next(key for key in AGGREGATES if key in entry)
        value = None
        if aggregate != "any" and (aggregate, entry[aggregate]) != ("count", "*"):
            look_up = self.find.column if aggregate.startswith("count") else self.find.number
            value = asdict(look_up(entry[aggregate], "source", "columns", name, aggregate))
        return {"name": name, "aggregate": aggregate, "value": value, "where": self.condition(entry, place)}


def _uses(experiment: Experiment) -> Iterator[ColumnSpec]:
    """Every column spec that is looked up among the units' columns."""
    yield from experiment.segments
    if experiment.cluster:
        yield experiment.cluster
    for name, metric in experiment.metrics.items():
        yield from filter(None, [metric.value or name, metric.per, *(metric.covariates or ())])


def _carried(experiment: Experiment, dialect: Dialect, known: Mapping[str, Any] | None) -> list[str]:
    """The assignment columns that the analysis uses. Those it names outright come first, to break ties."""
    specs = [each.get("category", each) if isinstance(each, Mapping) else each for each in _uses(experiment)]
    totals = {f"{prefix}{name}".lower() for name in experiment.source["columns"] for prefix in ("", "pre_")}
    named = [each for each in specs if isinstance(each, str) and each.lower() not in totals]
    in_sql = {word.lower() for each in specs if isinstance(each, Mapping) for word in words(each)} - totals
    if known is None:
        return [*map(dialect.quote_typed, named), *(["*"] if in_sql else [])]
    # A misspelt name brings its nearest column along, for the error to suggest.
    found = [
        column for name in named for column in _alike(name, known) or filter(None, [nearest(name, known)])
    ]
    found += [column for column in known if column.lower() in in_sql]
    return [dialect.quote(column) for column in found if column.lower() not in totals]


def _alike(name: str, known: Mapping[str, Any]) -> list[str]:
    return [name] if name in known else [each for each in known if each.lower() == name.lower()]


def _assigned(experiment: Experiment, log: _Log) -> Raw:
    """What the assignments give: the unit, the variant and the carried columns."""
    known, variant = log.find.relation.columns, experiment.variant
    if isinstance(variant, str) and known is not None and not nearest(variant, known):
        variant = None  # planning runs before the column exists, and an analysis will ask for it
    carried = _carried(experiment, log.dialect, known)
    roles: Raw = {"variant": None}
    for role, spec in ("unit", experiment.unit), ("variant", variant):
        if spec:
            column = log.find.column(spec, role)
            own_name = isinstance(spec, str) and "*" not in carried
            roles[role] = {**asdict(column), "alias": column.sql if own_name else f"cuped_{role}"}
    aliases = {each["alias"] for each in roles.values() if each}
    return {**roles, "carried": [name for name in dict.fromkeys(carried) if name not in aliases]}


def _unfilled(experiment: Experiment) -> list[str]:
    """The min and max columns that keep their NULLs: on request, or for a metric that is to drop them."""
    dropping = {
        total
        for name, metric in experiment.metrics.items()
        if metric.missing == "drop"
        for spec in filter(None, [metric.value or name, metric.per])
        for total in totals_in(experiment.source, spec)
    }
    columns = experiment.source["columns"].items()
    return [
        name for name, each in columns if is_extreme(each) and not each.get("zero_fill", name not in dropping)
    ]


def bind(experiment: Experiment, dialect: Dialect, warehouse: Warehouse | None, as_of: date | None) -> Raw:
    """With no warehouse, names are taken as they are typed and every kind is unknown."""
    source = experiment.source
    logs = [_Log(source["assignments"], ("source", "assignments"), dialect, warehouse)]
    raw = {
        **{key: source.get(key) for key in ("pre_days", "post_days", "end", "timezone")},
        **_assigned(experiment, logs[0]),
        "as_of": as_of and as_of.isoformat(),
        "assignments": logs[0].bound(),
        "events": [],
        "unfilled": _unfilled(experiment),
    }
    for name, entry in source["events"].items():
        if columns := {key: each for key, each in source["columns"].items() if each["from"] == name}:
            logs.append(log := _Log(entry, ("source", "events", name), dialect, warehouse))
            unit = log.find.column(entry.get("unit", experiment.unit), "source", "events", name, "unit")
            totals = [log.total(*each) for each in columns.items()]
            raw["events"].append({**log.bound(), "name": name, "unit": asdict(unit), "columns": totals})
    if problems := [problem for log in logs for problem in log.problems]:
        raise SpecError(*problems)
    return {**raw, "events": macros.one_entry_per_table(raw["events"])}
