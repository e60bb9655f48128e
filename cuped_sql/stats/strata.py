"""Moments within strata: the regression with a dummy per stratum, which centring absorbs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cuped_sql.stats.moments import Array, Moments, divide, sum_by

SATURATED = 1e-9  # this close to 1, a leverage is 1


@dataclass(frozen=True, kw_only=True)
class Stratified(Moments):
    """Of control and one other variant, or of one group alone.

    A row is centred on its fit by stratum and variant. By Frisch-Waugh-Lovell, the sums of such rows
    give the same slopes and effect as the dummies would. `gram` stays the plain sum over the strata.
    """

    cells: Array
    """[S, V, P, P]: the sums of each stratum's variants."""
    fit_of: Array
    """[S], ascending."""

    def _per_fit(self, values: Array) -> Array:
        return sum_by(self.fit_of, values, len(self.gram))

    @cached_property
    def _cell_n(self) -> Array:
        return self.cells[..., 0, 0]

    @cached_property
    def stratum_n(self) -> Array:
        """[S, 1]"""
        stratum_n: Array = self._cell_n.sum(1, keepdims=True)
        return stratum_n

    @cached_property
    def _shares(self) -> Array:
        return divide(self._cell_n, self.stratum_n)

    @cached_property
    def _information(self) -> Array:
        """[S, 1]: n0 n1 / (n0 + n1), which is 0 where a variant is absent. For one group, its rows."""
        information: Array = self.stratum_n * self._shares.prod(1, keepdims=True)
        return information

    @cached_property
    def _weight(self) -> Array:
        """[S, 1]: each stratum's share of its fit's means."""
        return divide(self._information, self._per_fit(self._information)[self.fit_of])

    @cached_property
    def row_weight(self) -> Array:
        """[S, V]: each row's share of its variant's mean."""
        return divide(self._weight, self._cell_n)

    @cached_property
    def _treated(self) -> Array:
        """[S, V]: the variant's dummy, less its mean in the stratum."""
        dummy = np.arange(self.n.shape[1])
        treated: Array = dummy - (self._shares @ dummy)[:, None]
        return treated

    @cached_property
    def effect_column(self) -> Array:
        """[S, V]: the same, scaled to length 1 over a fit's rows."""
        return divide(self._treated, np.sqrt(self._per_fit(self._information))[self.fit_of])

    @cached_property
    def leverage(self) -> Array:
        leverage: Array = divide(1, self.stratum_n) + self.effect_column**2
        return leverage

    @cached_property
    def effective_n(self) -> Array:
        return divide(1, self._per_fit(self.row_weight * self._weight))

    @cached_property
    def centre(self) -> Array:
        centre = self._per_fit(self.row_weight[..., None] * self.cells[..., 0, :])
        centre[..., 0] = 0
        return centre

    @cached_property
    def _fitted(self) -> Array:
        """[S, V, P]: what a cell's rows are centred on. It is 1 for the constant."""
        stratum_mean = divide(self.cells[..., 0, :].sum(1, keepdims=True), self.stratum_n[..., None])
        difference = self.centre[:, -1:] - self.centre[:, :1]
        fitted: Array = stratum_mean + self._treated[..., None] * difference[self.fit_of]
        return fitted

    @cached_property
    def _cell_scatter(self) -> Array:
        """[S, V, P, P]: about `_fitted`, with 0 for the constant."""
        sums, fitted = self.cells[..., 0, :], self._fitted
        left_over = sums - self._cell_n[..., None] * fitted
        scatter: Array = self.cells - sums[..., None] * fitted[..., None, :]
        scatter -= fitted[..., None] * left_over[..., None, :]
        return scatter

    @cached_property
    def _cell_df(self) -> Array:
        return np.where(self.leverage < 1 - SATURATED, self._cell_n * (1 - self.leverage), 0)

    def _scatter(self, weight: Array) -> Array:
        """The cells' scatter, added up with weights [S, V]."""
        scatter = self._per_fit(weight[..., None, None] * self._cell_scatter)
        scatter[..., 0, 0] = self.effective_n
        return scatter

    @cached_property
    def scatter(self) -> Array:
        return self._scatter(np.ones_like(self._cell_n))

    @cached_property
    def df(self) -> Array:
        return self._per_fit(self._cell_df)

    @cached_property
    def _error_weight(self) -> Array:
        """[S, V]: the squares of the rows' weights, scaled to a mean of 1 over a variant's `df`."""
        squares = self.row_weight**2
        scaled: Array = squares * divide(self.df, self._per_fit(squares * self._cell_df))[self.fit_of]
        return scaled

    @cached_property
    def error_scatter(self) -> Array:
        return self._scatter(self._error_weight)

    @cached_property
    def df_share(self) -> Array:
        """Kish's (1965) effective sample size, as a share."""
        return divide(self.df, self._per_fit(self._error_weight**2 * self._cell_df))

    @cached_property
    def alike_scatter(self) -> Array:
        weight = divide(self._weight, self.stratum_n)
        weighted_df = self._per_fit(weight * self._cell_df).sum(1, keepdims=True)
        return self._scatter(weight * divide(self.df.sum(1, keepdims=True), weighted_df)[self.fit_of])

    @cached_property
    def randomised_scatter(self) -> Array:
        """As in the Cochran-Mantel-Haenszel test."""
        return self.pooled._scatter(
            divide(self._weight, self.stratum_n - 1) * (self.pooled.n - 1)[self.fit_of]
        )

    @cached_property
    def to_pooled_mean(self) -> Array:
        shares = divide(self.effective_n, self.effective_n.sum(1, keepdims=True))
        distance: Array = shares[:, None] @ self.centre - self.centre
        return distance[..., self.x]

    @cached_property
    def pooled(self) -> "Stratified":
        gram, cells = self.gram.sum(1, keepdims=True), self.cells.sum(1, keepdims=True)
        return replace(self, gram=gram, cells=cells, cubes=None)

    def only(self, variants: Array) -> "Stratified":
        kept = variants[..., None, None]
        return replace(
            self, gram=np.where(kept, self.gram, 0), cells=np.where(kept[self.fit_of], self.cells, 0)
        )

    def pairs(self) -> "Stratified":
        return self

    def pairs_in_chunks(self) -> Iterator["Stratified"]:
        yield self

    def uncentred(self, combinations: Array) -> Array:
        """The constant stands for a row's weight, as a multiple of 1 / `effective_n`."""
        plain = np.broadcast_to(combinations, (*self.n.shape, *combinations.shape[2:]))[self.fit_of]
        plain[..., 0] *= (self.row_weight * self.effective_n[self.fit_of])[..., None]
        plain[..., 0] -= (plain[..., 1:] @ self._fitted[..., 1:, None])[..., 0]
        return plain
