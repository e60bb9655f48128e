"""From a spec's names to the source's columns. A Plan is all that the SQL macros are told."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from cuped_sql.errors import Place, Problem, RejectedError, SpecError, listing, suggestion
from cuped_sql.sources.relation import Relation
from cuped_sql.spec import ColumnSpec, Experiment, Metric
from cuped_sql.spec.sources import is_text_file
from cuped_sql.warehouse import Kind, Warehouse
from cuped_sql.warehouse.render import Dialect, macros

NUMERIC = ("integer", "number", "boolean", "unknown")


@dataclass(frozen=True)
class Column:
    label: str
    """As the spec spells it."""
    sql: str
    kind: Kind | Literal["small_integer"]
    """Narrow is for whole numbers so small that a product of two fits in 32 bits."""


ONE_GROUP = Column("all", "'all'", "text")


@dataclass(frozen=True)
class MetricPlan:
    name: str
    outcomes: tuple[Column, ...]
    """The value, and for a ratio its denominator."""
    covariates: tuple[Column, ...]
    categories: tuple[int, ...]
    """Positions in Plan.categories."""
    missing: str
    winsorize: float | None
    nullable: tuple[bool, ...]
    """Per covariate, whether the scan tracks its NULLs."""
    shifts: tuple[float, ...] = ()
    """Per outcome and covariate, what is subtracted before summing."""
    caps: tuple[float, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outcomes + self.covariates


@dataclass(frozen=True)
class Plan:
    source: str
    stored: bool
    switched: str | None
    variant: Column
    unit: Column | None
    cluster: Column | None
    segments: tuple[Column, ...]
    categories: tuple[Column, ...]
    metrics: tuple[MetricPlan, ...]
    doubts_spellings: bool = False
    """Whether variants that differ only in letter case or spaces are refused."""


def is_category(covariate: ColumnSpec) -> bool:
    return isinstance(covariate, Mapping) and "category" in covariate


class Resolver:
    """Finds columns in one relation, and gathers every fault for one error."""

    def __init__(self, dialect: Dialect, relation: Relation, warehouse: Warehouse | None) -> None:
        self.dialect, self.relation, self.warehouse = dialect, relation, warehouse
        self.problems: list[Problem] = []
        self._expressions: dict[str, Kind] = {}

    def column(self, spec: ColumnSpec, *place: str | int) -> Column:
        if isinstance(spec, Mapping):
            sql = macros.enclose(spec["sql"])
            return Column(spec["sql"], sql, self._kind_of(sql, place))
        if spec in self.relation.labels:
            return Column(spec, self.relation.labels[spec], "text")
        known = self.relation.columns
        if known is None:
            return Column(spec, self.dialect.quote_typed(spec), "unknown")
        matches = [spec] if spec in known else [name for name in known if name.lower() == spec.lower()]
        if matches and spec not in known and f"{spec}_1" in known:  # DuckDB's name for the later of Y and y
            matches.append(f"{spec}_1")
        if len(matches) == 1:
            return Column(spec, self.dialect.quote(matches[0]), known[matches[0]])
        remedy = f"It could be {listing(matches)}: spell one exactly." if matches else suggestion(spec, known)
        self.problems.append(Problem(place, f'no column "{spec}" in {self.relation.label}. {remedy}'))
        return Column(spec, spec, "unknown")

    def key(self, spec: ColumnSpec, *place: str | int) -> Column:
        """A column to group by. Among numbers NaN is then NULL, and -0 is 0."""
        column = self.column(spec, *place)
        if column.kind != "number":
            return column
        return replace(column, sql=self.dialect.record["number_key"].format(column.sql))

    def role(self, spec: ColumnSpec, role: str) -> Column:
        """The unit or the variant."""
        if role not in self.relation.roles:
            return self.key(spec, role)
        return Column(spec if isinstance(spec, str) else spec["sql"], self.relation.roles[role], "unknown")

    def number(self, spec: ColumnSpec, *place: str | int) -> Column:
        if isinstance(spec, str) and spec in self.relation.numbers:
            return Column(spec, self.relation.numbers[spec], "number")
        column = self.column(spec, *place)
        if column.kind not in NUMERIC:
            holds = "no numbers" if column.kind == "other" else f"{column.kind}, not numbers"
            remedy = "Convert it with {sql: ...}"
            if "covariates" in place[2:]:
                remedy += f", or use its values as levels with {{category: {column.label}}}"
            self.problems.append(Problem(place, f'"{column.label}" holds {holds}. {remedy}.'))
        return column

    def finish(self) -> None:
        if self.problems:
            raise SpecError(*self.problems)

    def _kind_of(self, sql: str, place: Place) -> Kind:
        if self.warehouse and sql not in self._expressions:
            try:
                query = self.dialect.columns_query(self.relation.sql, [sql])
                self._expressions[sql] = self.warehouse.columns(query)[0][1]
            except RejectedError as error:
                self.problems.append(Problem(place, f"{sql} does not run on {self.relation.label}: {error}"))
        return self._expressions.get(sql, "unknown")


def _metric(find: Resolver, name: str, metric: Metric, categories: dict[Column, int]) -> MetricPlan:
    place = ("metrics", name)
    outcomes = [find.number(metric.value, *place, "value") if metric.value else find.number(name, *place)]
    if metric.per:
        outcomes.append(find.number(metric.per, *place, "per"))
    numbers, levels = [], []
    for index, covariate in enumerate(metric.covariates or ()):
        if isinstance(covariate, Mapping) and is_category(covariate):
            column = find.key(covariate["category"], *place, "covariates", index, "category")
            levels.append(categories.setdefault(column, len(categories)))
        else:
            numbers.append(find.number(covariate, *place, "covariates", index))
    return MetricPlan(
        name,
        tuple(outcomes),
        tuple(numbers),
        tuple(dict.fromkeys(levels)),
        metric.missing,
        metric.winsorize,
        nullable=(True,) * len(numbers),
    )


def make_plan(
    experiment: Experiment, dialect: Dialect, relation: Relation, warehouse: Warehouse | None
) -> Plan:
    """The cautious plan, which tracks the NULLs of every covariate."""
    find = Resolver(dialect, relation, warehouse)
    categories: dict[Column, int] = {}
    plan = Plan(
        source=relation.sql,
        stored=relation.stored,
        switched=relation.switched,
        variant=find.role(experiment.variant, "variant") if experiment.variant else ONE_GROUP,
        unit=find.role(experiment.unit, "unit") if experiment.unit else None,
        cluster=find.key(experiment.cluster, "cluster") if experiment.cluster else None,
        segments=tuple(find.key(each, "segments", index) for index, each in enumerate(experiment.segments)),
        metrics=tuple(_metric(find, name, each, categories) for name, each in experiment.metrics.items()),
        categories=(),
        doubts_spellings=is_text_file(experiment.source) and "spellings" not in experiment.source,
    )
    find.finish()
    return replace(plan, categories=tuple(categories))
