"""What the SQL macros are told: the Plan, which is what was asked, and what queries have Learnt."""

from dataclasses import dataclass

from cuped_sql.errors import SpecError
from cuped_sql.sources.base import Relation
from cuped_sql.sources.columns import Column, Resolver
from cuped_sql.spec import Experiment, Metric
from cuped_sql.warehouse import Dialect, Warehouse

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

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outcomes + self.covariates


@dataclass(frozen=True)
class Learnt:
    """What earlier queries showed of one metric's columns. Knowing nothing is always safe for a scan."""

    complete: tuple[Column, ...] = ()
    """The covariates that are taken to have no NULLs. Those of the others are tracked."""
    small_integers: tuple[Column, ...] = ()
    """The columns whose products fit in 32 bits."""
    caps: tuple[float, ...] = ()
    """Per outcome, if the metric is winsorized."""
    shifts: tuple[float, ...] = ()
    """Per outcome and covariate, what is subtracted before summing."""


@dataclass(frozen=True)
class Plan:
    """The spec's columns, as the source has them."""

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
            position = categories.setdefault(find.key(column, *place), len(categories))
            if position not in levels:
                levels.append(position)
    return MetricPlan(name, tuple(outcomes), tuple(numbers), tuple(levels), metric.missing, metric.winsorize)


def make_plan(
    experiment: Experiment, dialect: Dialect, relation: Relation, warehouse: Warehouse | None
) -> Plan:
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
