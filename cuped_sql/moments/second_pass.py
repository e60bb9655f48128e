"""hc0 to hc3 and cr1: the coefficients go to the warehouse, which sums the scores of rows or clusters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from cuped_sql.errors import DataError
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.plan import Plan
from cuped_sql.stats.fit import Scores
from cuped_sql.stats.moments import Array
from cuped_sql.stats.variance import LEVERAGE_POWER, Variance, from_sums
from cuped_sql.warehouse import Dialect, Warehouse

SUM_TOLERANCE = 1e-7  # between two sums of the same rows, as a share of their greatest possible size

Terms = tuple[tuple[Any, int, bool], ...]
"""A linear combination as scores.sql takes it: (coefficient, column, is_flag)."""
Score = tuple[int, Terms, Terms, Terms]
"""A metric's position in the query, and a row's weight, residual and leverage."""


@dataclass
class _Query:
    """What one query sums: products of scores, over the cells of one segment column."""

    batch: Batch
    cells: Array
    metrics: range
    with_leverage: bool
    coefficients: dict[bytes, str] = field(default_factory=dict)
    """Those that differ between cells, each with its column's name in the lookup table."""
    scores: dict[Score, int] = field(default_factory=dict)
    pairs: dict[tuple[int, int], int] = field(default_factory=dict)

    @cached_property
    def fit(self) -> Array:
        """[C]: positions in the batch's fits."""
        return self.batch.shape.keys.fit[self.cells] - self.batch.fits.start

    def ask(self, uncentred: Sequence[Array], metric: int, target: int) -> list[int]:
        """The positions in `pairs` of a target's score times itself, and times the control's."""
        own, control = self._score(uncentred, metric, target), self._score(uncentred, metric, 0)
        return [self.pairs.setdefault(pair, len(self.pairs)) for pair in [(own, own), (own, control)]]

    def _score(self, uncentred: Sequence[Array], metric: int, target: int) -> int:
        weights, residuals, basis = uncentred
        weight = self._terms(self._on_cells(weights[:, :, target, None], metric)[:, 0].T)
        residual = self._terms(self._on_cells(residuals[:, :, target, None], metric)[:, 0].T)
        leverage = self._leverage(basis, metric) if self.with_leverage else ()
        score = metric - self.metrics.start, weight, residual, leverage
        return self.scores.setdefault(score, len(self.scores))

    def _leverage(self, basis: Array, metric: int) -> Terms:
        """Row v has h = v'D'Dv for the orthonormal design D. Each pair of columns is multiplied once."""
        intercept = np.zeros((*basis.shape[:2], 1, basis.shape[-1]))
        intercept[..., 0, 0] = np.sqrt(self.batch.moments.leverage)
        design = np.concatenate([self._on_cells(intercept, metric), self._on_cells(basis, metric)], axis=1)
        hat = design.mT @ design
        upper = np.triu(hat) + np.triu(hat, 1)
        return self._terms([self._terms(row) for row in upper.transpose(1, 2, 0)])

    def _on_cells(self, combinations: Array, metric: int) -> Array:
        """From [S, A, n, P] to [C, n, q], on the numbers that the warehouse has in a row."""
        batch, shape = self.batch, self.batch.shape
        fit, variant = metric * len(batch.fits) + self.fit, shape.variant[self.cells]
        stratum = batch.stratum[metric * len(batch.cells) + np.searchsorted(batch.cells, self.cells)]
        summed: Array = combinations[stratum, variant, :, : shape.summed]
        for level in shape.levels[self.cells].T:
            summed[..., 0] += combinations[stratum, variant, :, level]
        for column, flag in shape.example.flags.items():
            summed[..., flag] += batch.fills[column][fit, None] * summed[..., column]
        return np.where(np.isfinite(summed), summed, 0)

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

    def lookup(self, dialect: Dialect) -> dict[str, Any]:
        """One row per cell: its labels, then as one text its fit, variant and coefficients."""
        shape, keys, cells = self.batch.shape, self.batch.shape.keys, self.cells
        by = {"variant": keys.variant[cells]}
        if segment := keys.segment[cells[0]]:
            by[f"segment_{segment}"] = keys.value[cells]
        by |= {f"level_{index + 1}": keys.levels[cells, index] for index in shape.example.metric.categories}
        if keys.is_stratified:
            by |= {"stratum": keys.stratum[cells], "period": keys.period[cells]}
        literals = {label: dialect.literal(label) for labels in by.values() for label in set(labels)}
        columns = [[literals[label] for label in labels] for labels in by.values()]
        numbers = np.column_stack([self.fit, shape.variant[cells], *map(np.frombuffer, self.coefficients)])
        template = "%d, %d" + f", {dialect.record['number'].format('%.17e')}" * len(self.coefficients)
        columns.append([template % tuple(row) for row in numbers.tolist()])
        return {
            "by": list(by),
            "coefficients": list(self.coefficients.values()),
            "rows": list(zip(*columns, strict=True)),
            "fits": len(set(self.fit)),
        }


@dataclass(frozen=True)
class SecondPass:
    warehouse: Warehouse
    plan: Plan
    se_type: str
    batch: Batch
    sent: list[str]
    nesting: float

    def __call__(self, wanted: Sequence[Scores]) -> list[Variance]:
        batch, variants = self.batch, len(self.batch.shape.variants)
        own, cross = products = np.zeros((2, len(wanted), batch.size, variants))
        clusters = np.zeros((batch.size, 1 + variants))
        uncentred = [
            [batch.moments.uncentred(part) for part in (each.weight, each.residual, each.fit.basis)]
            for each in wanted
        ]
        for query, targets in self._queries(len(wanted)):
            asked = {
                (index, metric, target): query.ask(each, metric, target)
                for index, each in enumerate(uncentred)
                for metric, target in targets
            }
            counted = sorted({target for _, target in targets})
            fit, sums, totals = self._run(query, counted)
            for (index, metric, target), pairs in asked.items():
                products[:, index, metric * len(batch.fits) + fit, target] = sums[:, pairs].T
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

    def _queries(self, scores: int) -> Iterator[tuple[_Query, list[tuple[int, int]]]]:
        """Each with as many (metric, variant) targets as are sure to fit the engine's select list."""
        batch, shape = self.batch, self.batch.shape
        targets = list(product(range(len(batch.metrics)), range(len(shape.variants))))
        columns_per_target = 2 * scores * (2 * shape.summed + 3) + shape.summed**2
        step = max(1, self.warehouse.dialect.record["max_columns"] // columns_per_target)
        places = np.column_stack([shape.keys.fit, shape.variant, shape.keys.stratum_index, shape.levels])[
            batch.cells
        ]
        distinct = batch.cells[np.unique(places, axis=0, return_index=True)[1]]
        for segment in np.unique(shape.keys.segment[distinct]):
            cells = distinct[shape.keys.segment[distinct] == segment]
            for first in range(0, len(targets), step):
                some = targets[first : first + step]
                metrics = range(some[0][0], some[-1][0] + 1)
                yield _Query(batch, cells, metrics, self.se_type in LEVERAGE_POWER), some

    def _run(self, query: _Query, variants: list[int]) -> tuple[Array, Array, list[Array]]:
        """The fits [F] that came back, their sums [F, pairs], and each metric's totals [F, ...]."""
        dialect = self.warehouse.dialect
        chosen = [self.batch.metrics[metric] for metric in query.metrics]
        learnt = [replace(cells.learnt, complete=cells.complete) for cells in chosen]
        [scan] = dialect.plan_scans([cells.metric for cells in chosen], learnt)
        power = LEVERAGE_POWER.get(self.se_type)
        lookup, scores, pairs = query.lookup(dialect), list(query.scores), list(query.pairs)
        self.sent.append(dialect.scores_query(self.plan, scan, lookup, scores, pairs, variants, power))
        rows = np.array([[value or 0 for value in row] for row in self.warehouse.rows(self.sent[-1])], float)
        totals_per_metric = 3 + len(variants) if self.plan.cluster else 2
        rows = rows.reshape(-1, 1 + len(pairs) + len(chosen) * totals_per_metric)
        fit, sums, totals = np.split(rows, [1, 1 + len(pairs)], axis=1)
        return fit[:, 0].astype(np.intp), sums, np.split(totals, len(chosen), axis=1)

    def _confirm(self, query: _Query, metric: int, fit: Array, totals: Array) -> None:
        """Where there is no snapshot, the rows may have changed since the coefficients were fitted."""
        seen = np.zeros((len(self.batch.fits), 2))
        seen[fit] = totals
        fits = np.unique(query.fit)
        rows, total = seen[fits].T
        gram = self.batch.moments.pooled.gram[metric * len(self.batch.fits) + fits, 0]
        slack = SUM_TOLERANCE * np.sqrt(gram[:, 0, 0]) * np.sqrt(np.abs(gram[:, 1, 1]))
        if (rows != gram[:, 0, 0]).any() or (np.abs(total - gram[:, 0, 1]) > slack).any():
            raise DataError(
                f"source: its rows changed between the two passes that {self.se_type} takes. "
                f"Run it again, or analyse a table that holds still."
            )
