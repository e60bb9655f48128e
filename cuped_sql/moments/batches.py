"""Arranges cells as the dense arrays that the statistics solve, many metrics and segment values at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import DataError
from cuped_sql.moments.cells import Cells, Keys, positions
from cuped_sql.stats.clusters import Clusters
from cuped_sql.stats.moments import Array, Moments, add_column, divide, sum_by
from cuped_sql.stats.strata import Stratified

BUDGET = 4_000_000  # numbers in a batch's largest array


@dataclass(frozen=True, eq=False)
class Shape:
    """What metrics must share to be solved together: their cells, and the meaning of each place in a row.

    A row is (1, outcomes, numeric covariates, NULL flags), q numbers that the warehouse sums, and then one
    0/1 column per category level, which a cell's own labels supply.
    """

    keys: Keys
    variants: Sequence[str]
    example: Cells

    @cached_property
    def summed(self) -> int:
        return 1 + len(self.example.metric.columns) + len(self.example.flags)

    @cached_property
    def variant(self) -> Array:
        """[C]: positions in `variants`. A cell of any other variant is past the end."""
        others = [each for each in self.keys.variants if each not in self.variants]
        variant: Array = positions(self.keys.variants, [*self.variants, *others])[self.keys.variant_index]
        return variant

    @cached_property
    def levels(self) -> Array:
        """[C, categories]: the places of the columns that are 1 in each cell."""
        categories, first = self.example.metric.categories, self.summed
        places = np.zeros((len(self.variant), len(categories)), np.intp)
        for index, category in enumerate(categories):
            places[:, index] = first + self.keys.ranked_levels(category)
            first = int(places[:, index].max()) + 1
        return places

    @cached_property
    def owner(self) -> Array:
        """[k]: the covariate that each column is of, counting the numeric ones and then the categories."""
        first, numeric = 1 + len(self.example.metric.outcomes), len(self.example.metric.covariates)
        owner = np.arange(self.size) - first
        owner[list(self.example.flags.values())] = owner[list(self.example.flags)]
        owner[self.levels] = numeric + np.arange(self.levels.shape[1])
        return owner[first:]

    @cached_property
    def size(self) -> int:
        return int(self.levels.max(initial=self.summed - 1)) + 1


@dataclass(frozen=True, eq=False)
class Batch:
    """Some metrics, each over the same range of fits. The batch axis runs over fits within metrics."""

    shape: Shape
    metrics: Sequence[Cells]
    fits: range

    @cached_property
    def cells(self) -> Array:
        fit, wanted = self.shape.keys.fit, self.shape.variant < len(self.shape.variants)
        return np.flatnonzero(wanted & (fit >= self.fits.start) & (fit < self.fits.stop))

    @cached_property
    def fit(self) -> Array:
        """[metrics x cells]: where each metric's each cell belongs on the batch axis."""
        within = self.shape.keys.fit[self.cells] - self.fits.start
        return np.concatenate([within + len(self.fits) * index for index in range(len(self.metrics))])

    @cached_property
    def variant(self) -> Array:
        return np.tile(self.shape.variant[self.cells], len(self.metrics))

    @property
    def size(self) -> int:
        return len(self.metrics) * len(self.fits)

    @cached_property
    def _strata(self) -> tuple[Array, Array]:
        keys = self.shape.keys
        within = np.tile(keys.stratum_index[self.cells], len(self.metrics))
        found, stratum = np.unique(self.fit * len(keys.strata) + within, return_inverse=True)
        return found // len(keys.strata), stratum

    @property
    def stratum(self) -> Array:
        """[metrics x cells]: where each belongs among the strata of all the fits."""
        return self._strata[1] if self.shape.keys.is_stratified else self.fit

    @cached_property
    def _filled(self) -> tuple[Array, dict[int, Array]]:
        """The cells' sums with each NULL covariate at its fit's mean, and those means.

        With its flag beside it the value seldom matters. It does where a flag is left out as constant.
        """
        gram, fills = np.concatenate([metric.gram(self.cells) for metric in self.metrics]), {}
        for column, flag in self.shape.example.flags.items():
            total, n, absent = sum_by(self.fit, gram[:, 0, [column, 0, flag]], self.size).T
            fills[column] = divide(total, n - absent)
            add_column(gram, column, flag, fills[column][self.fit])
        return gram, fills

    @property
    def fills(self) -> dict[int, Array]:
        return self._filled[1]

    def merged(self, slot: Array, slots: int) -> Array:
        """[slots, P, P]: the cells added up by slot, with their levels as columns."""
        gram, q = self._filled[0], self.shape.summed
        merged = np.zeros((slots, self.shape.size, self.shape.size))
        merged[:, :q, :q] = sum_by(slot, gram, slots)
        levels = np.tile(self.shape.levels[self.cells], (len(self.metrics), 1)).T
        for level in levels:
            np.add.at(merged, (slot[:, None], level[:, None], np.arange(q)), gram[:, 0])
            for other in levels:
                np.add.at(merged, (slot, level, other), gram[:, 0, 0])
        merged[:, :q, q:] = merged[:, q:, :q].mT
        return merged

    @cached_property
    def moments(self) -> Moments:
        variants, size, owner = len(self.shape.variants), self.shape.size, self.shape.owner
        slot, slots = self.fit * variants + self.variant, self.size * variants
        shifts = np.array([each.shifts[: len(each.metric.outcomes)] for each in self.metrics])
        shift, cubes = shifts.repeat(len(self.fits), axis=0), None
        if any(each.learnt.cubes for each in self.metrics):
            cubes = sum_by(slot, self.cubes, slots).reshape(self.size, variants, -1)
        if not self.shape.keys.is_stratified:
            return Moments(self.merged(slot, slots).reshape(-1, variants, size, size), shift, owner, cubes)
        fit_of = self._strata[0]
        cells = self.merged(self.stratum * variants + self.variant, len(fit_of) * variants)
        cells = cells.reshape(-1, variants, size, size)
        return Stratified(sum_by(fit_of, cells, self.size), shift, owner, cubes, cells=cells, fit_of=fit_of)

    @property
    def cubes(self) -> Array:
        """[metrics x cells, outcomes]"""
        return np.concatenate([metric.cubes(self.cells) for metric in self.metrics])

    def clusters(self, se_type: str, nesting: float = 0) -> Clusters:
        labels = self.shape.keys.cluster[self.cells]
        ids, variants = sorted(set(labels)), len(self.shape.variants)
        within = np.tile(positions(labels, ids), len(self.metrics))
        clusters, cluster = np.unique(self.fit * len(ids) + within, return_inverse=True)
        place = (self.stratum * len(ids) + within) * variants + self.variant
        _, first, slot = np.unique(place, return_index=True, return_inverse=True)
        of_cells = self.variant[first], self.stratum[first], cluster[first]
        return Clusters(self.merged(slot, len(first)), *of_cells, clusters // len(ids), se_type, nesting)


def batches(
    metrics: Sequence[Cells], variants: Sequence[str], *, own_slopes: bool = False
) -> Iterator[Batch]:
    alike = defaultdict(list)
    for each in metrics:
        layout = len(each.metric.outcomes), len(each.metric.covariates), tuple(each.flags)
        alike[each.keys, layout, each.metric.categories].append(each)
    for group in alike.values():
        shape = Shape(group[0].keys, variants, group[0])
        cost = _cost(shape, own_slopes)
        if cost.sum() <= BUDGET:
            step = BUDGET // int(cost.sum())
            for first in range(0, len(group), step):
                yield Batch(shape, group[first : first + step], range(len(cost)))
            continue
        starts = np.unique((cost.cumsum() - cost) // BUDGET, return_index=True)[1].tolist()
        for each in group:
            for first, stop in zip(starts, [*starts[1:], len(cost)], strict=True):
                yield Batch(shape, [each], range(first, stop))


def _cost(shape: Shape, own_slopes: bool) -> Array:
    """Per fit, roughly the numbers in its largest array."""
    variants, keys = len(shape.variants), shape.keys
    cells = np.bincount(keys.fit)
    cost: Array = variants * shape.size * max(variants, shape.size) + cells * shape.summed**2
    if keys.is_stratified:
        if len(keys.strata) * shape.size**2 > limits.STRATA_NUMBERS:
            raise DataError(
                f"strata: {len(keys.strata):,} strata with {shape.size:,} coefficients are past the limit "
                f"for solving them in memory. Use wider strata, or categories with fewer levels."
            )
        cost += np.minimum(cells, len(keys.strata)) * variants * shape.size**2
    if not keys.by_cluster:
        return cost
    columns = variants * shape.size if own_slopes else variants + shape.size
    clusters = len(set(keys.cluster))
    if keys.is_stratified:  # a cluster has a cell in each of its strata
        clusters = int(cells.max())
    if clusters * columns**2 > limits.CR2_NUMBERS:
        raise DataError(
            f"se_type: {clusters:,} clusters with {columns:,} coefficients are past the limit for "
            f"solving them in memory. Use se_type: cr1 with analyze, which sums in the warehouse."
        )
    cost += np.minimum(cells, clusters) * columns**2
    return cost
