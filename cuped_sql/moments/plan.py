"""A Plan is all that the SQL macros are told: the spec's columns, as the source has them."""

from dataclasses import dataclass

from cuped_sql.errors import SpecError
from cuped_sql.sources.base import Relation
from cuped_sql.sources.columns import Column, Resolver
from cuped_sql.spec import Experiment, Metric
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import Dialect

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


def _metric(find: Resolver, name: str, metric: Metric, categories: dict[Column, int]) -> MetricPlan:
    """`categories` gathers those of all metrics, each with its position."""
    outcomes, numbers, levels = [], [], []
    for place, role, column in metric.uses(name):
        if role == "outcome":
            outcomes.append(find.number(column, *place))
        elif role == "covariate":
            numbers.append(find.number(column, *place))
        else:
            levels.append(categories.setdefault(find.key(column, *place), len(categories)))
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
        categories=tuple(categories),
        doubts_spellings=relation.doubts_spellings,
    )
    if find.problems:
        raise SpecError(*find.problems)
    return plan
