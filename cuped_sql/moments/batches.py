"""Arranges cells as the dense arrays that the statistics solve, many metrics and segment values at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuped_sql.moments import sizes
from cuped_sql.moments.cells import Cells, Keys, positions
from cuped_sql.stats import chunks
from cuped_sql.stats.clusters import Clusters
from cuped_sql.stats.moments import Array, Moments, add_column, divide, sum_by
from cuped_sql.stats.strata import Stratified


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
            places[:, index] = first + self.keys.ranked_levels[category]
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

    def afresh(self) -> "Batch":
        """A copy to compute on, so that a batch that is kept does not keep its arrays."""
        return Batch(self.shape, self.metrics, self.fits)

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

    @cached_property
    def _levels(self) -> Array:
        return np.tile(self.shape.levels[self.cells], (len(self.metrics), 1))

    def merged(self, slot: Array, slots: int, chosen: Array | slice = slice(None)) -> Array:
        """[slots, P, P]: the chosen cells added up by slot, with their levels as columns."""
        gram, q, slot = self._filled[0][chosen], self.shape.summed, slot[chosen]
        merged = np.zeros((slots, self.shape.size, self.shape.size))
        merged[:, :q, :q] = sum_by(slot, gram, slots)
        levels = self._levels[chosen].T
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

        def grams(wanted: Array) -> Array:
            position = np.full(len(first), -1)
            position[wanted] = np.arange(len(wanted))
            return self.merged(position[slot], len(wanted), np.flatnonzero(position[slot] >= 0))

        n = np.bincount(slot, self._filled[0][:, 0, 0])
        return Clusters(grams, n, *of_cells, clusters // len(ids), se_type, nesting)


def shapes(metrics: Sequence[Cells], variants: Sequence[str]) -> list[tuple[Shape, list[Cells]]]:
    """Each with the metrics that have it."""
    alike = defaultdict(list)
    for each in metrics:
        layout = len(each.metric.outcomes), len(each.metric.covariates), tuple(each.flags)
        alike[each.keys, layout, each.metric.categories].append(each)
    return [(Shape(group[0].keys, variants, group[0]), group) for group in alike.values()]


def batches(
    metrics: Sequence[Cells], variants: Sequence[str], *, own_slopes: bool = False
) -> Iterator[Batch]:
    """If any metric is too large to solve, it is refused before the first batch."""
    costed = [(shape, group, _cost(shape, own_slopes)) for shape, group in shapes(metrics, variants)]
    for shape, group, cost in costed:
        ranges = [range(fits.start, fits.stop) for fits in chunks.within(cost)]
        for some in chunks.evenly(len(group), int(cost.sum())):
            for fits in ranges:
                yield Batch(shape, group[some], fits)


def _cost(shape: Shape, own_slopes: bool) -> Array:
    """Per fit, roughly the numbers in its largest array."""
    variants, keys, metric = len(shape.variants), shape.keys, shape.example.metric.name
    sizes.check_coefficients(metric, variants, shape.size)
    sizes.check_rows(metric, int(np.bincount(keys.fit, keys.rows).min()), shape.size)
    cells = np.bincount(keys.fit)
    cost: Array = variants * shape.size * max(variants, shape.size) + cells * shape.summed**2
    if keys.is_stratified:
        sizes.check_strata(len(keys.strata), shape.size)
        cost += np.minimum(cells, len(keys.strata)) * variants * shape.size**2
    if not keys.by_cluster:
        return cost
    columns = variants * shape.size if own_slopes else variants + shape.size
    clusters = len(set(keys.cluster))
    if keys.is_stratified:  # a cluster has a cell in each of its strata
        clusters = int(cells.max())
    sizes.check_clusters(clusters, columns)
    in_fits, their_cells = (int(np.minimum(cells, most).sum()) for most in (clusters, clusters * variants))
    sizes.check_cluster_steps(in_fits, their_cells, columns)
    cost += np.minimum(cells, clusters) * columns**2
    return cost
