"""What a moments query gives back: sums per cell, where a cell is one combination of the grouping keys."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cuped_sql.moments.plan import Learnt, MetricPlan
from cuped_sql.sources.columns import Column
from cuped_sql.spec.names import MISSING_VALUE, OVERALL
from cuped_sql.stats.moments import Array, add_column

NEVER = 99991231  # the day on which a window closes that ends after the experiment
KEY_COLUMNS = 8  # that Keys reads, besides one for each category


def natural(label: str) -> tuple[bool, float, str]:
    """Sorts numbers by size, then text, then the missing value."""
    try:
        size = float(label)
    except ValueError:
        size = math.inf
    return label == MISSING_VALUE, math.inf if math.isnan(size) else size, label


def positions(labels: Iterable[Any], order: Iterable[Any]) -> Array:
    position = {label: index for index, label in enumerate(order)}
    return np.array([position[label] for label in labels], dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Keys:
    """The labels of C cells, which the metrics of one scan share. Cells with no variant are only counted."""

    unassigned: int
    switched: int
    accepts_switchers: bool
    segment: Array
    """[C]: 0 for the overall cells, else the segment column's number."""
    value: Array
    variant: Array
    levels: Array
    """[C, categories]"""
    cluster: Array
    stratum: Array
    period: Array
    rows: Array

    @classmethod
    def read(cls, table: Array) -> tuple["Keys", Array]:
        """From the columns of cells_select up to n_rows, as objects. Also says which rows it kept."""
        segment, value, variant = table[:, 0].astype(np.intp), table[:, 1], table[:, 2]
        levels, cluster, stratum, period = table[:, 3:-5], table[:, -5], table[:, -3], table[:, -2]
        switched, rows = table[:, -4].astype(float), table[:, -1].astype(float)
        assigned = np.not_equal(variant, np.array(None))
        left_out = ~assigned & (segment == 0)
        in_two = int(rows[left_out & (switched > 0)].sum())
        kept = [each[assigned] for each in (segment, value, variant, levels, cluster, stratum, period, rows)]
        return cls(int(rows[left_out].sum()) - in_two, in_two, bool((switched > 1).any()), *kept), assigned

    def _labels(self) -> Iterator[tuple[Any, ...]]:
        columns = self.segment, self.value, self.variant, self.cluster, self.stratum, self.period, self.rows
        return zip(*(each.tolist() for each in (*columns, *self.levels.T)), strict=True)

    def places_in(self, other: "Keys") -> Array | None:
        """[C]: where each cell is among the other's, if those are the same cells with the same counts."""
        place = {labels: index for index, labels in enumerate(other._labels())}
        found = [place.pop(labels, -1) for labels in self._labels()]
        left_out = (self.unassigned, self.switched) == (other.unassigned, other.switched)
        is_same = left_out and len(found) == len(other.rows) and -1 not in found
        return np.array(found, np.intp) if is_same else None

    @cached_property
    def overall(self) -> Array:
        overall: Array = self.segment == 0
        return overall

    @property
    def by_cluster(self) -> bool:
        return self.cluster[0] is not None

    @cached_property
    def variants(self) -> list[str]:
        return sorted(set(self.variant), key=natural)

    @cached_property
    def fits(self) -> list[tuple[int, str]]:
        """Each (segment, value) that gets a fit, overall first."""
        pairs = set(zip(self.segment.tolist(), self.value, strict=True))
        return sorted(pairs, key=lambda pair: (pair[0], natural(pair[1])))

    @cached_property
    def fit(self) -> Array:
        """[C]: positions in `fits`."""
        return positions(zip(self.segment.tolist(), self.value, strict=True), self.fits)

    @cached_property
    def strata(self) -> list[tuple[str, str]]:
        """Each (period, stratum), in order."""
        pairs = set(zip(self.period, self.stratum, strict=True))
        return sorted(pairs, key=lambda pair: (int(pair[0]), natural(pair[1])))

    @cached_property
    def is_stratified(self) -> bool:
        return self.strata != [("0", OVERALL)]

    @cached_property
    def stratum_index(self) -> Array:
        """[C]: positions in `strata`."""
        return positions(zip(self.period, self.stratum, strict=True), self.strata)

    @cached_property
    def variant_index(self) -> Array:
        """[C]: positions in `variants`."""
        return positions(self.variant, self.variants)

    @cached_property
    def counts(self) -> Array:
        """[strata, variants]: the rows of the whole experiment."""
        counts, overall = np.zeros((len(self.strata), len(self.variants))), self.overall
        np.add.at(counts, (self.stratum_index[overall], self.variant_index[overall]), self.rows[overall])
        return counts

    @cached_property
    def ranked_levels(self) -> list[Array]:
        """Per category [C]: each cell's level, numbered from the rarest. The commonest is the baseline."""
        levels = [positions(labels, sorted(set(labels))) for labels in self.levels.T]
        return [np.argsort(np.argsort(np.bincount(each, self.rows), kind="stable"))[each] for each in levels]


@dataclass(frozen=True, eq=False)
class Cells:
    """One metric's sums, under the names that metric_sums gives them in sums.sql."""

    metric: MetricPlan
    learnt: Learnt
    keys: Keys
    sums: Mapping[str, Array]

    @cached_property
    def _totals(self) -> dict[str, float]:
        overall = np.flatnonzero(self.keys.overall)
        with np.errstate(all="ignore"):
            return {name: float(sums[overall].sum()) for name, sums in self.sums.items()}

    def total(self, name: str) -> float:
        """0 for a sum that the metric has no use for."""
        return self._totals.get(name, 0)

    def nulls(self, column: int) -> int:
        """The kept rows on which a column, numbered from 1, is NULL."""
        name = f"count_{column}"
        return round(self.total("n") - self.total(name)) if name in self.sums else 0

    @cached_property
    def flags(self) -> dict[int, int]:
        """From each covariate that has NULLs to its flag, by their places in a row of `gram`."""
        size = len(self.metric.columns)
        with_nulls = [j for j in range(len(self.metric.outcomes) + 1, size + 1) if self.nulls(j)]
        return {j: place for place, j in enumerate(with_nulls, size + 1)}

    @property
    def complete(self) -> tuple[Column, ...]:
        """The covariates that turned out to have no NULLs."""
        numbered = enumerate(self.metric.covariates, len(self.metric.outcomes) + 1)
        return tuple(column for j, column in numbered if j not in self.flags)

    @cached_property
    def shifts(self) -> tuple[float, ...]:
        return self.learnt.shifts or (0.0,) * len(self.metric.columns)

    def first_day(self, name: str) -> Array:
        """[fits]: the earliest of a sum that holds a day, as text. It is empty where there is none."""
        first = np.full(len(self.keys.fits), float(NEVER))
        if name not in self.sums or not self.sums[name].any():
            return np.full(len(first), "", object)
        np.minimum.at(first, self.keys.fit, np.where(self.sums[name] > 0, self.sums[name], NEVER))
        days = first.astype(int).tolist()
        return np.array(
            [f"{n // 10000}-{n // 100 % 100:02}-{n % 100:02}" * (n < NEVER) for n in days], object
        )

    def cubes(self, cells: Array) -> Array:
        """[C, outcomes], under the common shift, and NaN if they were not summed."""
        cubes = np.full((len(cells), len(self.metric.outcomes)), np.nan)
        for i in range(1, 1 + cubes.shape[1]) if self.learnt.cubes else ():
            cube, square, total, n = (
                self.sums[name] for name in (f"cube_{i}", f"product_{i}_{i}", f"sum_{i}", "n")
            )
            extra = self.sums.get(f"shift_{i}", self.shifts[i - 1]) - self.shifts[i - 1]
            cubes[:, i - 1] = (cube + extra * (3 * square + extra * (3 * total + extra * n)))[cells]
        return cubes

    def gram(self, cells: Array) -> Array:
        """[C, q, q] for the row (1, columns with 0 for NULL, `flags`)."""
        size, sums, flag = len(self.metric.columns), self.sums, self.flags
        entries = {(0, 0): sums["n"]}
        for i in range(1, size + 1):
            entries[0, i] = sums[f"sum_{i}"]
            entries |= {(i, j): sums[f"product_{i}_{j}"] for j in range(i, size + 1)}
            entries |= {(i, flag[j]): sums[f"gap_sum_{i}_{j}"] for j in flag if j != i}
        for i in flag:
            entries[0, flag[i]] = entries[flag[i], flag[i]] = sums["n"] - sums[f"count_{i}"]
            entries |= {(flag[i], flag[j]): sums[f"gap_count_{i}_{j}"] for j in flag if i < j}
        gram = np.zeros((len(cells), size + 1 + len(flag), size + 1 + len(flag)))
        for (i, j), values in entries.items():
            gram[:, i, j] = gram[:, j, i] = values[cells]

        # Cells from separate runs each come with their own shift.
        for i, common in enumerate(self.shifts, 1):
            if f"shift_{i}" in sums:
                extra = sums[f"shift_{i}"][cells] - common
                add_column(gram, i, 0, extra)
                if i in flag:
                    add_column(gram, i, flag[i], -extra)
        return gram
