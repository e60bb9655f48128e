"""A plan's checked moments, together with the means to get the sums that robust errors need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from cuped_sql import limits
from cuped_sql.errors import Problem, SpecError
from cuped_sql.moments import scan
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.plan import Plan
from cuped_sql.moments.second_pass import SecondPass
from cuped_sql.moments.stored import read_stored
from cuped_sql.sources.base import Relation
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
    warehouse: Warehouse | None = None
    sent: list[str] = field(default_factory=list)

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
            return batch.clusters(self.se_type)
        if self.warehouse:
            return SecondPass(self.warehouse, self.plan, self.se_type, batch, self.sent)
        return self._refuse

    def _refuse(self, _: object) -> NoReturn:
        remedy = "Use analyze, or se_type: welch."
        raise SpecError(Problem(("se_type",), f"{self.se_type} needs a second pass over the rows. {remedy}"))


def _affordable(se_type: str, clusters: int) -> str:
    return "cr1" if clusters > limits.CR2_CLUSTERS else se_type


def measure(warehouse: Warehouse, plan: Plan, relation: Relation, se_type: str) -> Measured:
    learnt = scan.prepare(warehouse, plan, relation)
    clusters, total = scan.count_clusters(warehouse, plan) if plan.cluster else ({}, 0)
    se_type = _affordable(se_type, total)
    sent: list[str] = []
    grouped = plan if se_type == "cr2" else replace(plan, cluster=None)  # cr1 is summed in the second pass
    cells = scan.read_cells(warehouse, grouped, learnt, sent)
    return Measured(plan, cells, se_type, clusters, total, warehouse, sent)


def from_stored(plan: Plan, rows: object, se_type: str) -> Measured:
    cells = read_stored(plan, rows)
    keys = cells[0].keys
    pairs = set(zip(keys.variant, keys.cluster, strict=True)) if plan.cluster else set()
    clusters, total = Counter(variant for variant, _ in pairs), len({cluster for _, cluster in pairs})
    return Measured(plan, cells, _affordable(se_type, total), clusters, total)
