"""hc0 to hc3 and cr1: the coefficients go to the warehouse, which sums the scores of rows or clusters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cuped_sql.errors import DataError
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.plan import Plan
from cuped_sql.stats.fit import Scores
from cuped_sql.stats.moments import Array, divide
from cuped_sql.stats.variance import LEVERAGE_POWER, Variance, from_sums
from cuped_sql.warehouse import Warehouse

Term = tuple[Any, int, bool]


@dataclass
class _Lookup:
    """The coefficients of one query, over the cells of one segment column."""

    batch: Batch
    cells: Array
    columns: dict[bytes, str] = field(default_factory=dict)

    def on_cells(self, forms: Array, metric: int) -> Array:
        """Uncentred forms [B, A, n, P] as [C, n, q], on the numbers that the warehouse has in a row."""
        batch, shape = self.batch, self.batch.shape
        fit = metric * len(batch.fits) + shape.keys.fit[self.cells] - batch.fits.start
        variant = shape.variant[self.cells]
        narrow: Array = forms[fit, variant, :, : shape.summed]
        for level in shape.levels[self.cells].T:
            narrow[..., 0] += forms[fit, variant, :, level]
        for column, flag in shape.flags.items():
            narrow[..., flag] += batch.fills[column][fit, None] * narrow[..., column]
        return np.where(np.isfinite(narrow), narrow, 0)

    def terms(self, coefficients: Iterable[Any]) -> tuple[Term, ...]:
        """A form for scores.sql, from each place's coefficients per cell, or its own form."""
        flagged = {flag: column for column, flag in self.batch.shape.flags.items()}
        terms = []
        for place, values in enumerate(coefficients):
            if isinstance(values, np.ndarray):
                constant = (values == values[0]).all()
                name = f"k{len(self.columns)}"
                values = float(values[0]) if constant else self.columns.setdefault(values.tobytes(), name)
            if values:
                terms.append((values, flagged.get(place, place), place in flagged))
        return tuple(terms)


@dataclass(frozen=True)
class SecondPass:
    warehouse: Warehouse
    plan: Plan
    se_type: str
    batch: Batch
    sent: list[str]

    def __call__(self, wanted: Sequence[Scores]) -> list[Variance]:
        batch, shape = self.batch, self.batch.shape
        variants = len(shape.variants)
        products = np.zeros((len(wanted), 2, batch.size, variants))
        clusters = np.zeros((batch.size, 1 + variants))
        forms = [[batch.moments.uncentred(f) for f in (s.weight, s.residual, s.fit.basis)] for s in wanted]

        # A query takes as many (metric, variant) targets as are sure to fit the engine's select list.
        targets = [(metric, t) for metric in range(len(batch.metrics)) for t in range(variants)]
        each = 2 * len(wanted) * (2 * shape.summed + 3) + shape.summed**2
        step = max(1, self.warehouse.dialect.record["max_columns"] // each)
        places = np.column_stack([shape.keys.fit, shape.variant, shape.levels])[batch.cells]
        distinct = batch.cells[np.unique(places, axis=0, return_index=True)[1]]
        for segment in np.unique(shape.keys.segment[distinct]):
            cells = distinct[shape.keys.segment[distinct] == segment]
            for first in range(0, len(targets), step):
                self._query(_Lookup(batch, cells), forms, targets[first : first + step], products, clusters)
        return [
            from_sums(s.fit, self.se_type, p[0], p[1], clusters)
            for s, p in zip(wanted, products, strict=True)
        ]

    def _score(self, lookup: _Lookup, forms: Sequence[Array], metric: int, t: int) -> tuple[Any, ...]:
        weight, residual = (
            lookup.terms(lookup.on_cells(f[:, :, t, None], metric)[:, 0].T) for f in forms[:2]
        )
        if self.se_type not in LEVERAGE_POWER:
            return weight, residual, ()
        intercept = np.zeros_like(forms[0][:, :, :1])
        intercept[..., 0, 0] = divide(1, np.sqrt(self.batch.moments.n))
        design = np.concatenate([lookup.on_cells(each, metric) for each in (intercept, forms[2])], axis=1)
        hat = design.mT @ design
        upper = np.triu(hat) + np.triu(hat, 1)
        return weight, residual, lookup.terms([lookup.terms(row) for row in upper.transpose(1, 2, 0)])

    def _query(
        self,
        lookup: _Lookup,
        forms: Sequence[Sequence[Array]],
        targets: Sequence[tuple[int, int]],
        products: Array,
        clusters: Array,
    ) -> None:
        """Fill in `products` and `clusters` for these targets and the lookup's fits."""
        batch, dialect = self.batch, self.warehouse.dialect
        metrics = sorted({metric for metric, _ in targets})
        variants = sorted({t for _, t in targets})
        scores: dict[tuple[Any, ...], int] = {}
        pairs: dict[tuple[int, int], int] = {}
        answers = []
        for kind, kind_forms in enumerate(forms):
            for metric, t in targets:
                own, control = (
                    scores.setdefault(
                        (metrics.index(metric), *self._score(lookup, kind_forms, metric, u)), len(scores)
                    )
                    for u in (t, 0)
                )
                columns = [pairs.setdefault((own, other), len(pairs)) for other in (own, control)]
                answers.append((kind, metric, t, columns))

        chosen = [batch.metrics[metric] for metric in metrics]
        first = len(chosen[0].metric.outcomes) + 1
        nullable = tuple(first + j in chosen[0].gaps for j in range(len(chosen[0].metric.covariates)))
        plan = replace(self.plan, metrics=tuple(replace(each.metric, nullable=nullable) for each in chosen))
        [scan] = dialect.plan_scans(plan)
        names = "metric", "weight", "residual", "leverage"
        described = [
            dict(zip(names, each, strict=True), power=LEVERAGE_POWER.get(self.se_type)) for each in scores
        ]
        self.sent.append(
            dialect.scores_query(plan, scan, self._table(lookup), described, list(pairs), variants)
        )
        rows = np.array([[value or 0 for value in row] for row in self.warehouse.rows(self.sent[-1])], float)
        rows = rows.reshape(-1, 1 + len(pairs) + len(metrics) * (3 + len(variants) if plan.cluster else 2))

        fit = rows[:, 0].astype(np.intp)
        for kind, metric, t, columns in answers:
            products[kind, :, metric * len(batch.fits) + fit, t] = rows[:, 1:][:, columns]
        for metric, totals in zip(
            metrics, np.split(rows[:, 1 + len(pairs) :], len(metrics), axis=1), strict=True
        ):
            self._confirm(lookup, metric, fit, totals[:, :2])
            if plan.cluster:
                at = metric * len(batch.fits) + fit
                clusters[at[:, None], [0, *(1 + t for t in variants)]] = totals[:, 2:]

    def _table(self, lookup: _Lookup) -> dict[str, Any]:
        shape, cells, literal = self.batch.shape, lookup.cells, self.warehouse.dialect.literal
        keys = shape.keys
        by = {"variant": keys.variant[cells]}
        if segment := keys.segment[cells[0]]:
            by[f"segment_{segment}"] = keys.value[cells]
        by |= {f"level_{index + 1}": keys.levels[cells, index] for index in shape.example.metric.categories}
        quoted = {label: literal(label) for labels in by.values() for label in set(labels)}
        numbers = np.array([np.frombuffer(each) for each in lookup.columns]).reshape(-1, len(cells)).T
        row_format = f", {self.warehouse.dialect.record['number'].format('%.17e')}" * len(lookup.columns)
        fit = keys.fit[cells] - self.batch.fits.start
        labels = ([quoted[label] for label in row] for row in zip(*by.values(), strict=True))
        rows = zip(
            fit, shape.variant[cells], labels, (row_format % tuple(row) for row in numbers), strict=True
        )
        return {
            "by": list(by),
            "coefficients": list(lookup.columns.values()),
            "rows": list(rows),
            "fits": len(set(fit)),
        }

    def _confirm(self, lookup: _Lookup, metric: int, fit: Array, totals: Array) -> None:
        """Where there is no snapshot, the rows may have changed since the coefficients were fitted."""
        batch = self.batch
        seen = np.zeros((len(batch.fits), 2))
        seen[fit] = totals
        fits = np.unique(batch.shape.keys.fit[lookup.cells]) - batch.fits.start
        gram = batch.moments.pooled.gram[metric * len(batch.fits) + fits, 0]
        slack = 1e-7 * np.sqrt(gram[:, 0, 0]) * np.sqrt(np.abs(gram[:, 1, 1]))
        if (seen[fits, 0] != gram[:, 0, 0]).any() or (np.abs(seen[fits, 1] - gram[:, 0, 1]) > slack).any():
            raise DataError(
                f"source: its rows changed between the two passes that {self.se_type} takes. "
                f"Run it again, or analyse a table that holds still."
            )
