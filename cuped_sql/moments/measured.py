"""A plan's checked moments, together with the means to get the sums that robust errors need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import Problem, SpecError, within_memory
from cuped_sql.moments import scan
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.plan import Plan
from cuped_sql.moments.second_pass import SecondPass
from cuped_sql.moments.sent import Sent
from cuped_sql.moments.stored import read_stored
from cuped_sql.sources.base import Relation
from cuped_sql.spec import Experiment
from cuped_sql.stats.floor import is_even
from cuped_sql.stats.variance import Sandwich
from cuped_sql.warehouse import Warehouse


@dataclass(frozen=True)
class Measured:
    plan: Plan
    cells: Sequence[Cells]
    se_type: str
    clusters: Mapping[str, int]
    """By variant; empty without `cluster`."""
    all_clusters: int
    nesting: float
    """Where cr1 stands in for cr2: the clusters over their cells. It is 1 if each lies within a stratum."""
    warehouse: Warehouse | None = None
    sent: Sent = field(default_factory=Sent)

    @property
    def mixed_clusters(self) -> bool:
        return sum(self.clusters.values()) > self.all_clusters

    def assigned(self, variant: str) -> int:
        """How many were randomised to a variant: its clusters if each is in one variant, else its rows."""
        keys = self.cells[0].keys
        if self.plan.cluster and not self.mixed_clusters:
            return self.clusters.get(variant, 0)
        return int(keys.rows[keys.overall & (keys.variant == variant)].sum())

    def sandwich(self, batch: Batch) -> Sandwich:
        if batch.shape.keys.by_cluster:
            return batch.clusters(self.se_type, self.nesting)
        if self.warehouse:
            return SecondPass(self.warehouse, self.plan, self.se_type, batch, self.sent, self.nesting)
        return self._refuse

    def _refuse(self, _: object) -> NoReturn:
        remedy = "Use analyze, or se_type: auto."
        raise SpecError(Problem(("se_type",), f"{self.se_type} needs a second pass over the rows. {remedy}"))


def _affordable(se_type: str, total: int, cells: int) -> tuple[str, float]:
    """The error to compute, and `nesting`."""
    if se_type == "cr2" and (total > limits.CR2_CLUSTERS or cells > limits.CR2_CELLS):
        return "cr1", total / cells
    return se_type, 0


def _expects_cubes(experiment: Experiment, plan: Plan) -> bool | None:
    """Whether the floor is likely to need them, if the spec tells."""
    if plan.strata or plan.period:
        return True
    return not is_even(np.array(list(experiment.weights[0].values()))) if experiment.weights else None


@within_memory()
def measure(warehouse: Warehouse, plan: Plan, relation: Relation, experiment: Experiment) -> Measured:
    floored = experiment.se_type == "auto" and not plan.cluster
    learnt = scan.prepare(warehouse, plan, relation, floored and _expects_cubes(experiment, plan))
    clusters, total, cluster_cells = scan.count_clusters(warehouse, plan) if plan.cluster else ({}, 0, 0)
    se_type, nesting = _affordable(experiment.error_type, total, cluster_cells)
    sent = Sent()
    grouped = plan if se_type == "cr2" else replace(plan, cluster=None)  # cr1 is summed in the second pass
    groups = (
        scan.count_groups(warehouse, grouped)
        if scan.may_overflow(warehouse, grouped, relation, learnt)
        else 0
    )
    cells = scan.read_cells(warehouse, grouped, learnt, sent, floored, groups)
    return Measured(plan, cells, se_type, clusters, total, nesting, warehouse, sent)


@within_memory()
def from_stored(plan: Plan, rows: list[Any], experiment: Experiment) -> Measured:
    for metric in plan.metrics:
        if metric.quantile:
            message = "stored moments hold no quantiles. Use analyze or run, or leave this metric out."
            raise SpecError(message, at=("metrics", metric.name, "quantile"))
    cells = read_stored(plan, rows, any_strata=experiment.strata is None)
    keys = cells[0].keys
    triples = set(zip(keys.variant, keys.cluster, keys.stratum, strict=True)) if plan.cluster else set()
    clusters = Counter(variant for variant, _ in {(variant, cluster) for variant, cluster, _ in triples})
    total = len({cluster for _, cluster, _ in triples})
    se_type, nesting = _affordable(experiment.error_type, total, len(triples))
    return Measured(plan, cells, se_type, clusters, total, nesting)
