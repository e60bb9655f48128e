"""Turns a quantile metric into an ordinary one: whether a value lies below its own arm's quantile.

The first scan has checked the metric's columns and counted its units, which gives the strata's weights.
Then, for every segment value and group of variants at once:

1. two queries find each arm's weighted distribution, roughly and then exactly around the quantile
2. one query for each covariate finds where to cut it into indicators
3. the ordinary scan sums the indicators, from a source in which each fit is a segment value
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuped_sql.errors import DataError
from cuped_sql.moments import scan, sizes
from cuped_sql.moments.batches import Batch, batches
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured
from cuped_sql.moments.plan import Learnt, MetricPlan, Plan, Quantile
from cuped_sql.sources.columns import Column
from cuped_sql.stats import chunks
from cuped_sql.stats.distribution import Distribution
from cuped_sql.stats.moments import Array, divide
from cuped_sql.stats.quantiles import Sample, cut_levels, has_enough
from cuped_sql.stats.strata import Stratified

EXACT = (
    12  # standard errors on each side of the level, as of independent units, within which no value is binned
)
STEPS = 30  # of a distribution, roughly
MOST_CUT_THRICE = 12  # covariates: with more, each is cut once, so that the sums fit one select list


@dataclass(frozen=True)
class Indicators:
    """A metric's fits are numbered as they come in `raw`. Those with too few units have no samples."""

    level: float
    plan: Plan
    raw: Sequence[Batch]
    samples: Mapping[int, Sequence[Sample]]
    measured: Sequence[Measured]
    """The indicators' moments, each for some of the fits that have samples."""

    def batches(self, *, own_slopes: bool = False) -> Iterator[tuple[Measured, Batch, list[int]]]:
        """Each with the numbers of its fits."""
        for measured in self.measured:
            keys = measured.cells[0].keys
            for batch in batches(measured.cells, keys.variants, own_slopes=own_slopes):
                # The overall cells would add the fits together, which means nothing.
                if fits := range(max(1, batch.fits.start), batch.fits.stop):
                    yield measured, replace(batch, fits=fits), [int(keys.fits[at][1]) for at in fits]


@dataclass(frozen=True)
class _Members:
    """Which of the first scan's cells make up each fit and arm. A cell may be in several fits."""

    cell: Array
    fit: Array
    arm: Array
    weight: Array
    """Of each of the cell's units."""

    @classmethod
    def of(cls, raw: Sequence[Batch]) -> "_Members":
        parts, first = [], 0
        for batch in map(Batch.afresh, raw):
            weight = np.ones(len(batch.cells))
            if batch.shape.keys.is_stratified and isinstance(batch.moments, Stratified):
                weight = batch.moments.row_weight[batch.stratum, batch.variant]
            parts.append((batch.cells, first + batch.fit, batch.variant, weight))
            first += batch.size
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, kept: Array) -> "_Members":
        return _Members(self.cell[kept], self.fit[kept], self.arm[kept], self.weight[kept])


@dataclass(frozen=True)
class _Reader:
    measured: Measured
    cells: Cells
    quantile: Quantile
    shape: tuple[int, int]
    """The numbers of fits and of arms."""

    def effective_sizes(self, members: _Members) -> tuple[Array, Array]:
        """[fits, arms]: Kish's effective numbers of observations, and of units."""
        sums = self.cells.sums
        events = squares = sums["n"]
        if self.quantile.over_events:
            shift = self.cells.shifts[1]
            events = sums["sum_2"] + shift * sums["n"]
            squares = sums["product_2_2"] + shift * (sums["sum_2"] + events)

        def total(values: Array, power: int) -> Array:
            totals = np.zeros(self.shape)
            np.add.at(totals, (members.fit, members.arm), values[members.cell] * members.weight**power)
            return totals

        mass = total(events.round(), 1)
        return divide(mass**2, total(events, 2)), divide(mass**2, total(squares, 2))

    def values_listed(self, members: _Members) -> Array:
        """[fits]: roughly what each adds to the largest lookup, and to the distributions that come back."""
        per_arm = STEPS + 6 * len(self.quantile.columns)
        listed: Array = 10 * np.bincount(members.fit, minlength=self.shape[0]) + self.shape[1] * per_arm
        return listed

    def lookup(self, members: _Members, numbers: Mapping[str, Array], *, by_stratum: bool) -> dict[str, Any]:
        """As quantiles.sql takes it. `numbers` have an entry for each member."""
        assert self.measured.warehouse
        dialect, keys = self.measured.warehouse.dialect, self.cells.keys
        by = {"variant": keys.variant}
        if self.measured.plan.segments:
            by["segment_value"] = keys.value
        if by_stratum and keys.is_stratified:
            by |= {"stratum": keys.stratum, "period": keys.period}
        labels = list(zip(*(column[members.cell] for column in by.values()), strict=True))
        literals = {label: dialect.literal(label) for label in {label for row in labels for label in row}}
        table = np.column_stack([keys.segment[members.cell], members.fit, members.arm, *numbers.values()])
        template = "%d, %d, %d" + f", {dialect.record['number'].format('%.17e')}" * len(numbers)
        rows = {
            (*(literals[label] for label in row), template % tuple(values)): None
            for row, values in zip(labels, table.tolist(), strict=True)
        }
        sizes.check_lookup(self.cells.metric.name, len(rows), len(rows) * (len(by) + table.shape[1]))
        return {"by": list(by), "numbers": list(numbers), "rows": list(rows)}

    def distributions(
        self, at: int, members: _Members, exact: Array, *, weighted: bool
    ) -> dict[tuple[int, int], Distribution]:
        """Of the metric's column `at`, by fit and arm. `exact` [fits, arms, 2] bounds the unbinned values."""
        warehouse, metric = self.measured.warehouse, self.cells.metric
        assert warehouse
        weight = members.weight if weighted else np.ones_like(members.weight)
        low, high = exact[members.fit, members.arm].T
        numbers = {"weight": weight, "exact_from": low, "exact_to": high}
        lookup = self.lookup(members, numbers, by_stratum=weighted)
        # A column that lies far from 0 was shifted in the first scan, and needs its bins around there.
        shifts = self.cells.shifts[:1] + self.cells.shifts[len(metric.outcomes) :]
        centre = 0 if self.quantile.columns[at].kind == "array" else shifts[at]
        sql = warehouse.dialect.distribution_query(self.measured.plan, metric, lookup, at, centre)
        self.measured.sent.add(sql)
        if not (rows := warehouse.rows(sql)):
            return {}
        table = np.array(rows, float)
        table = table[np.lexsort(table[:, 2::-1].T)]
        starts = np.flatnonzero(np.diff(table[:, :2], axis=0).any(1)) + 1
        return {
            (int(each[0, 0]), int(each[0, 1])): Distribution(*each.T[2:]) for each in np.split(table, starts)
        }

    def samples(self, members: _Members, units: Array, observations: Array) -> dict[int, list[Sample]]:
        level, exact = self.quantile.level, np.zeros((*self.shape, 2))
        for place, rough in self.distributions(0, members, exact, weighted=True).items():
            margin = EXACT * np.sqrt(level * (1 - level) / units[place])
            exact[place] = rough.span(level - margin, level + margin)
        found = self.distributions(0, members, exact, weighted=True)
        fits, arms = np.unique(members.fit).tolist(), range(self.shape[1])
        if len(found) < len(fits) * len(arms):
            raise _rows_changed()
        return {
            fit: [Sample(found[fit, arm], units[fit, arm], observations[fit, arm]) for arm in arms]
            for fit in fits
        }

    def cuts(self, members: _Members) -> tuple[list[tuple[int, int]], dict[str, Array]]:
        """The covariates' indicators, as quantiles.sql names them, and the numbers [fits] they need."""
        metric, levels = self.cells.metric, cut_levels(self.quantile.level)
        if len(metric.covariates) > MOST_CUT_THRICE:
            levels = levels[1:2]
        pooled = replace(members, arm=np.zeros_like(members.arm))
        indicators = []
        numbers: dict[str, Array] = {}
        for j in range(1, len(self.quantile.columns)):
            cuts = np.zeros((len(levels), 2, self.shape[0]))
            for (fit, _), each in self.distributions(
                j, pooled, np.zeros((*self.shape, 2)), weighted=False
            ).items():
                cuts[..., fit] = [each.cut(level) for level in levels]
            for k, (cut, share) in enumerate(cuts, 1):
                indicators.append((j, k))
                numbers |= {f"cut_{j}_{k}": cut, f"share_{j}_{k}": share}
            if len(metric.outcomes) + j in self.cells.flags:
                indicators.append((j, 0))
        return indicators, numbers

    def moments(self, members: _Members, samples: Mapping[int, Sequence[Sample]]) -> Measured:
        measured, metric = self.measured, self.cells.metric
        assert measured.warehouse
        ties = np.zeros((*self.shape, 3))
        for fit, arms in samples.items():
            ties[fit] = [each.distribution.tie(self.quantile.level) for each in arms]
        indicators, cuts = self.cuts(members)
        numbers = dict(
            zip(("tied_from", "tied_to", "tied_share"), ties[members.fit, members.arm].T, strict=True)
        )
        numbers |= {name: values[members.fit] for name, values in cuts.items()}
        lookup = self.lookup(members, numbers, by_stratum=False)
        source = measured.warehouse.dialect.indicators_source(measured.plan, metric, lookup, indicators)

        names = ["below", "n_events"] if self.quantile.over_events else ["below"]
        outcomes = tuple(Column(self.quantile.columns[0].label, name, "number") for name in names)
        covariates = tuple(
            Column(self.quantile.columns[j].label, f"x{j}_{k}", "number") for j, k in indicators
        )
        share = MetricPlan(metric.name, outcomes, covariates, metric.categories, "error", None, (), ())
        plan = _plan_on(measured.plan, source, share)
        grouped = plan if self.cells.keys.by_cluster else replace(plan, cluster=None)
        learnt = {share: Learnt(complete=covariates, cubes=True)}
        cells = scan.read_cells(measured.warehouse, grouped, learnt, measured.sent)
        if cells[0].total("n") != self.cells.sums["n"][members.cell].sum():
            raise _rows_changed()
        return replace(measured, plan=plan, cells=cells)


def _rows_changed() -> DataError:
    """Where there is no snapshot."""
    return DataError(
        "source: its rows changed between the passes that a quantile takes. "
        "Run it again, or analyse a table that holds still."
    )


def _plan_on(plan: Plan, source: str, metric: MetricPlan) -> Plan:
    """The plan for the indicators, which keep the grouping keys under the aliases of rows.sql."""

    def numbered(prefix: str, columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(replace(column, sql=f"{prefix}_{number}") for number, column in enumerate(columns, 1))

    return replace(
        plan,
        source=source,
        switched=None,
        variant=Column(plan.variant.label, "arm", "integer"),
        unit=None,
        cluster=plan.cluster and replace(plan.cluster, sql="cluster_id"),
        strata=numbered("stratum", plan.strata),
        period=plan.period and replace(plan.period, sql="period_index"),
        segments=(Column("a quantile's segment values and variants", "fit", "integer"),),
        categories=numbered("level", plan.categories),
        metrics=(metric,),
    )


def read_indicators(measured: Measured, cells: Cells, groups: Sequence[Sequence[str]]) -> Indicators:
    """Each group is the arms of a fit: control and one other variant, or for planning one variant alone."""
    quantile = cells.metric.quantile
    assert quantile
    raw = [batch for group in groups for batch in batches([cells], group)]
    reader = _Reader(measured, cells, quantile, (sum(batch.size for batch in raw), len(groups[0])))
    members = _Members.of(raw)
    observations, units = reader.effective_sizes(members)
    solvable = np.flatnonzero(has_enough(observations, units, quantile.level).all(1))
    sizes.check_quantile_fits(cells.metric.name, len(solvable))
    samples: dict[int, list[Sample]] = {}
    moments = []
    for fits in chunks.within(reader.values_listed(members)[solvable], sizes.LOOKUP_TARGET):
        some = members.only(np.isin(members.fit, solvable[fits]))
        found = reader.samples(some.only(some.weight > 0), units, observations)
        moments.append(reader.moments(some, found))
        samples |= found
    return Indicators(quantile.level, measured.plan, raw, samples, moments)
