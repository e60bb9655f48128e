"""hc0 to hc3 and cr1: the coefficients go to the warehouse, which sums the scores of rows or clusters."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cuped_sql.errors import DataError
from cuped_sql.moments import sizes
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.plan import Plan
from cuped_sql.moments.sent import Sent
from cuped_sql.stats import chunks
from cuped_sql.stats.fit import Scores
from cuped_sql.stats.moments import Array, add_column, sum_by
from cuped_sql.stats.variance import LEVERAGE_POWER, Variance, from_sums
from cuped_sql.warehouse import Dialect, Warehouse

SUM_TOLERANCE = 1e-7  # between two sums of the same rows, as a share of their greatest possible size

Terms = tuple[tuple[Any, int, bool], ...]
"""A linear combination as scores.sql takes it: (coefficient, column, is_flag)."""
Score = tuple[int, Terms, Terms, Terms]
"""A metric's position in the query, and a row's weight, residual and leverage."""


class _Parts(NamedTuple):
    """What a row's score is made of, on the rows as they were summed."""

    weight: Array
    """[S, A, T, P]"""
    residual: Array
    hat: Array | None
    """[S, A, P, P]: row v has the leverage v'Hv. It is None unless the error uses it."""

    @classmethod
    def of(cls, scores: Scores, with_leverage: bool) -> "_Parts":
        moments, hat = scores.fit.moments, None
        if with_leverage:
            basis = _finite(moments.uncentred(scores.fit.basis))
            hat = basis.mT @ basis
            hat[..., 0, 0] += moments.leverage
        return cls(moments.uncentred(scores.weight), moments.uncentred(scores.residual), hat)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


@dataclass
class _Query:
    """What one query sums: products of scores, over some cells of one segment column."""

    batch: Batch
    cells: Array
    metrics: range
    twin: Array
    """For each cell of the batch, the one that stands for all that differ only in other metrics' levels."""
    coefficients: dict[bytes, str] = field(default_factory=dict)
    """Those that differ between cells, each with its column's name in the lookup table."""
    scores: dict[Score, int] = field(default_factory=dict)
    pairs: dict[tuple[int, int], int] = field(default_factory=dict)

    @cached_property
    def fit(self) -> Array:
        """[C]: positions in the batch's fits."""
        return self.batch.shape.keys.fit[self.cells] - self.batch.fits.start

    def ask(self, parts: _Parts, metric: int, targets: Sequence[int]) -> list[list[int]]:
        """Per target, the positions in `pairs` of its score times itself, and times the control's."""
        leverage = () if parts.hat is None else self._leverage(parts.hat, metric)
        found = {}
        for target in dict.fromkeys([0, *targets]):
            weight = self._terms(self._on_cells(parts.weight[:, :, target], metric).T)
            residual = self._terms(self._on_cells(parts.residual[:, :, target], metric).T)
            score = metric - self.metrics.start, weight, residual, leverage
            found[target] = self.scores.setdefault(score, len(self.scores))
        return [
            [self.pairs.setdefault((found[target], found[other]), len(self.pairs)) for other in (target, 0)]
            for target in targets
        ]

    def first_pass(self, metric: int) -> Array:
        """[fits, 3]: the rows of these cells, and their outcome's sum and sum of squares."""
        sums, batch = self.batch.metrics[metric].sums, self.batch
        cells = batch.cells[np.isin(self.twin, self.cells)]
        of_cells = np.column_stack([sums[name][cells] for name in ("n", "sum_1", "product_1_1")])
        return sum_by(batch.shape.keys.fit[cells] - batch.fits.start, of_cells, len(batch.fits))

    def _place(self, metric: int) -> tuple[Array, Array, Array]:
        """[C]: the cells' positions among the batch's fits, strata and variants."""
        batch = self.batch
        stratum = batch.stratum[metric * len(batch.cells) + np.searchsorted(batch.cells, self.cells)]
        return metric * len(batch.fits) + self.fit, stratum, batch.shape.variant[self.cells]

    def _on_cells(self, combination: Array, metric: int) -> Array:
        """From [S, A, P] to [C, q], on the numbers that the warehouse has in a row."""
        shape, (fit, stratum, variant) = self.batch.shape, self._place(metric)
        summed: Array = combination[stratum, variant, : shape.summed]
        for level in shape.levels[self.cells].T:
            summed[:, 0] += combination[stratum, variant, level]
        for column, flag in shape.example.flags.items():
            summed[:, flag] += self.batch.fills[column][fit] * summed[:, column]
        return _finite(summed)

    def _leverage(self, hat: Array, metric: int) -> Terms:
        """The same for both sides of v'Hv. Each pair of columns is multiplied once."""
        shape, (fit, stratum, variant) = self.batch.shape, self._place(metric)
        summed, levels = hat[stratum, variant, : shape.summed, : shape.summed], shape.levels[self.cells].T
        for level in levels:
            with_level = hat[stratum, variant, level, : shape.summed]
            summed[:, 0] += with_level
            summed[:, :, 0] += with_level
            summed[:, 0, 0] += hat[stratum, variant, level, levels].sum(0)
        for column, flag in shape.example.flags.items():
            add_column(summed, flag, column, self.batch.fills[column][fit])
        upper = _finite(np.triu(summed) + np.triu(summed, 1))
        return self._terms([self._terms(row) for row in upper.transpose(1, 2, 0)])

    def _terms(self, coefficients: Iterable[Any]) -> Terms:
        """From the coefficient of each place in a row: its values per cell, or Terms of its own."""
        flagged = {flag: column for column, flag in self.batch.shape.example.flags.items()}
        terms = []
        for place, values in enumerate(coefficients):
            if isinstance(values, tuple):
                coefficient: Any = values
            elif (values == values[0]).all():
                coefficient = float(values[0])
            else:
                coefficient = self.coefficients.setdefault(values.tobytes(), f"k{len(self.coefficients)}")
            if coefficient:
                terms.append((coefficient, flagged.get(place, place), place in flagged))
        return tuple(terms)

    def lookups(self, dialect: Dialect) -> list[dict[str, Any]]:
        """The coefficients by fit, variant and stratum, and then by cell those that also depend on levels.

        The second is needed even if there are none, since it picks this query's cells out of their groups.
        """
        shape, keys, cells = self.batch.shape, self.batch.shape.keys, self.cells
        by = {"variant": keys.variant[cells]}
        if segment := keys.segment[cells[0]]:
            by[f"segment_{segment}"] = keys.value[cells]
        if keys.is_stratified:
            by |= {"stratum": keys.stratum[cells], "period": keys.period[cells]}
        _, first, group = np.unique(_group(self.batch, cells), return_index=True, return_inverse=True)
        shared, own = {}, {}
        for content, name in self.coefficients.items():
            values = np.frombuffer(content)
            if (values == values[first][group]).all():
                shared[name] = values[first]
            else:
                own[name] = values
        categories = shape.example.metric.categories
        levels = {f"level_{index + 1}": keys.levels[cells, index] for index in categories}
        count = len(first) * (len(by) + 2 + len(shared))
        if levels:
            count += len(cells) * (len(by) + len(levels) + len(own))
        sizes.check_lookup(shape.example.metric.name, len(cells), count)
        places = {"fit": self.fit[first], "arm": shape.variant[cells[first]]}
        found = [_lookup(dialect, {name: labels[first] for name, labels in by.items()}, places, shared)]
        return [*found, _lookup(dialect, by | levels, {}, own)] if levels else found


def _group(batch: Batch, cells: Array) -> Array:
    """A number for each fit, variant and stratum."""
    keys = batch.shape.keys
    places = keys.fit[cells], keys.variant_index[cells], keys.stratum_index[cells]
    return np.ravel_multi_index(places, (len(keys.fits), len(keys.variants), len(keys.strata)))


def _lookup(
    dialect: Dialect, by: Mapping[str, Array], places: Mapping[str, Array], coefficients: Mapping[str, Array]
) -> dict[str, Any]:
    """As scores.sql takes it. A row has its labels, and then as one text its places and coefficients."""
    literals = {label: dialect.literal(label) for labels in by.values() for label in set(labels)}
    columns = [[literals[label] for label in labels] for labels in by.values()]
    formats = ["%d"] * len(places) + [dialect.record["number"].format("%.17e")] * len(coefficients)
    if template := ", ".join(formats):
        numbers = np.column_stack([*places.values(), *coefficients.values()])
        columns.append([template % tuple(row) for row in numbers.tolist()])
    rows = list(zip(*columns, strict=True))
    return {"by": list(by), "places": list(places), "coefficients": list(coefficients), "rows": rows}


@dataclass(frozen=True)
class SecondPass:
    warehouse: Warehouse
    plan: Plan
    se_type: str
    batch: Batch
    sent: Sent
    nesting: float

    def __call__(self, wanted: Sequence[Scores]) -> list[Variance]:
        batch, variants = self.batch, len(self.batch.shape.variants)
        own, cross = products = np.zeros((2, len(wanted), batch.size, variants))
        clusters = np.zeros((batch.size, 1 + variants))
        parts = [_Parts.of(each, self.se_type in LEVERAGE_POWER) for each in wanted]
        for query, targets in self._queries(len(wanted)):
            asked = [
                (index, metric, target, pairs)
                for index, each in enumerate(parts)
                for metric, own_targets in targets.items()
                for target, pairs in zip(own_targets, query.ask(each, metric, own_targets), strict=True)
            ]
            counted = sorted({target for own_targets in targets.values() for target in own_targets})
            fit, sums, totals = self._run(query, counted)
            for index, metric, target, pairs in asked:
                products[:, index, metric * len(batch.fits) + fit, target] += sums[:, pairs].T
            for metric, of_metric in zip(query.metrics, totals, strict=True):
                self._confirm(query, metric, fit, of_metric[:, :2])
                if self.plan.cluster:
                    at = metric * len(batch.fits) + fit[:, None]
                    clusters[at, 0] = of_metric[:, 2:3]
                    clusters[at, 1 + np.array(counted)] = of_metric[:, 3:]
        return [
            from_sums(wanted[i].fit, self.se_type, own[i], cross[i], clusters, self.nesting)
            for i in range(len(own))
        ]

    def _queries(self, scores: int) -> Iterator[tuple[_Query, dict[int, list[int]]]]:
        """Each with as many metrics and their target variants as are sure to fit the engine's select list."""
        batch, shape = self.batch, self.batch.shape
        pairs = list(product(range(len(batch.metrics)), range(len(shape.variants))))
        places = np.column_stack([_group(batch, batch.cells), shape.levels[batch.cells]])
        _, chosen, place = np.unique(places, axis=0, return_index=True, return_inverse=True)
        distinct = batch.cells[chosen]
        twin = distinct[place]
        columns_per_target = 2 * scores * (2 * shape.summed + 3) + shape.summed**2
        for segment in np.unique(shape.keys.segment[distinct]):
            cells = distinct[shape.keys.segment[distinct] == segment]
            labels, per_target, per_metric = self._values_listed(cells, scores)
            step = self.warehouse.dialect.record["max_columns"] // columns_per_target
            if self.plan.cluster:
                step = min(
                    step, sizes.LOOKUP_TARGET // int(np.bincount(shape.keys.fit[cells], per_target).max())
                )
            step = max(1, step)
            for first in range(0, len(pairs), step):
                some = pairs[first : first + step]
                metrics = range(some[0][0], some[-1][0] + 1)
                targets = {metric: [target for of, target in some if of == metric] for metric in metrics}
                cost = labels + len(some) * per_target + len(metrics) * per_metric
                for part in self._parts(cells, cost):
                    yield _Query(batch, part, metrics, twin), targets

    def _values_listed(self, cells: Array, scores: int) -> tuple[int, Array, Array]:
        """Roughly what each cell adds to the lookups: its labels, and [C] for each target and each metric.

        A group's first cell brings all the coefficients. Levels change only those of the constant.
        """
        summed, categories = self.batch.shape.summed, self.batch.shape.levels.shape[1]
        is_first = np.diff(_group(self.batch, cells), prepend=-1) > 0
        per_target = np.where(is_first, 2 * summed, 2) * scores
        per_metric = np.where(is_first, summed * (summed + 1) // 2, summed)
        return 4 + categories, per_target, per_metric if self.se_type in LEVERAGE_POWER else 0 * per_metric

    def _parts(self, cells: Array, cost: Array) -> list[Array]:
        """The cells of each query. Rows' scores add up across queries, but clusters span a fit's cells."""
        if not self.plan.cluster:
            return [cells[some] for some in chunks.within(cost, sizes.LOOKUP_TARGET)]
        _, first = np.unique(self.batch.shape.keys.fit[cells], return_index=True)
        runs = chunks.within(np.add.reduceat(cost, first), sizes.LOOKUP_TARGET)
        return np.split(cells, [first[fits.start] for fits in runs[1:]])

    def _run(self, query: _Query, variants: list[int]) -> tuple[Array, Array, list[Array]]:
        """The fits [F] that came back, their sums [F, pairs], and each metric's totals [F, ...]."""
        dialect = self.warehouse.dialect
        chosen = [self.batch.metrics[metric] for metric in query.metrics]
        learnt = [replace(cells.learnt, complete=cells.complete) for cells in chosen]
        [scan] = dialect.plan_scans([cells.metric for cells in chosen], learnt)
        power = LEVERAGE_POWER.get(self.se_type)
        lookups, scores, pairs = query.lookups(dialect), list(query.scores), list(query.pairs)
        fits = len(np.unique(query.fit))
        sql = dialect.scores_query(self.plan, scan, lookups, fits, scores, pairs, variants, power)
        self.sent.add(sql)
        rows = np.array([[value or 0 for value in row] for row in self.warehouse.rows(sql)], float)
        totals_per_metric = 3 + len(variants) if self.plan.cluster else 2
        rows = rows.reshape(-1, 1 + len(pairs) + len(chosen) * totals_per_metric)
        fit, sums, totals = np.split(rows, [1, 1 + len(pairs)], axis=1)
        return fit[:, 0].astype(np.intp), sums, np.split(totals, len(chosen), axis=1)

    def _confirm(self, query: _Query, metric: int, fit: Array, totals: Array) -> None:
        """Where there is no snapshot, the rows may have changed since the coefficients were fitted."""
        seen = np.zeros((len(self.batch.fits), 2))
        seen[fit] = totals
        rows, total, squares = query.first_pass(metric).T
        slack = SUM_TOLERANCE * np.sqrt(rows) * np.sqrt(np.abs(squares))
        if (seen[:, 0] != rows).any() or (np.abs(seen[:, 1] - total) > slack).any():
            raise DataError(
                f"source: its rows changed between the two passes that {self.se_type} takes. "
                f"Run it again, or analyse a table that holds still."
            )
