"""Cluster-robust errors from each cluster's own moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cuped_sql.stats import chunks
from cuped_sql.stats.fit import Fit, Scores
from cuped_sql.stats.moments import Array, divide, sum_by
from cuped_sql.stats.strata import SATURATED, Stratified
from cuped_sql.stats.variance import Variance, from_sums


@dataclass(frozen=True)
class Clusters:
    """C cells, one for each variant and stratum of a cluster in a fit, and the G clusters they make up."""

    grams: Callable[[Array], Array]
    """[c, P, P] for some of the cells. All of them together may be too large to hold."""
    n: Array
    """[C]: the rows."""
    variant: Array
    """[C]"""
    stratum: Array
    """[C]: from 0 to S - 1."""
    cluster: Array
    """[C]: from 0 to G - 1. The same id in two fits is two clusters."""
    fit_of: Array
    """[G], ascending."""
    se_type: str
    nesting: float = 0
    """As `from_sums` takes it."""

    def __call__(self, wanted: Sequence[Scores]) -> list[Variance]:
        return [self._cr2(each) if self.se_type == "cr2" else self._cr1(each) for each in wanted]

    @cached_property
    def _by_cluster(self) -> tuple[Array, Array]:
        """The cells in the order of their clusters [C], and where each cluster starts in that [G + 1]."""
        order = np.argsort(self.cluster, kind="stable")
        return order, np.searchsorted(self.cluster[order], np.arange(len(self.fit_of) + 1))

    def _per_cluster(self, terms: Callable[[Array], list[Array]], clusters: slice, cost: int) -> list[Array]:
        """Each of the arrays that `terms` gives for cells, added up by cluster. `cost` is that of a cell."""
        order, starts = self._by_cluster
        cells = order[starts[clusters.start] : starts[clusters.stop]]
        totals: list[Array] = []
        for some in chunks.evenly(len(cells), cost):
            cluster, found = self.cluster[cells[some]] - clusters.start, terms(cells[some])
            count, first, stop = clusters.stop - clusters.start, cluster[0], cluster[-1] + 1
            totals = totals or [np.zeros((count, *each.shape[1:])) for each in found]
            for total, each in zip(totals, found, strict=True):
                total[first:stop] += sum_by(cluster - first, each, stop - first)
        return totals

    def _per_fit(self, fit: Fit, values: Array) -> Array:
        return sum_by(self.fit_of, values, len(fit.moments.n))

    def _counts(self, fit: Fit) -> Array:
        """[B, 1 + V]: the clusters with rows, in all and by variant."""
        holds = np.zeros((len(self.fit_of), fit.moments.n.shape[1]))
        filled = self.n > 0
        holds[self.cluster[filled], self.variant[filled]] = 1
        return self._per_fit(fit, np.column_stack([holds.max(1), holds]))

    def _sums(self, fit: Fit, score: Array) -> tuple[Array, Array]:
        return self._per_fit(fit, score**2), self._per_fit(fit, score * score[:, :1])

    def _cr1(self, scores: Scores) -> Variance:
        fit = scores.fit
        weights, residuals = map(fit.moments.uncentred, (scores.weight, scores.residual))

        def terms(cells: Array) -> list[Array]:
            at = self.stratum[cells], self.variant[cells]
            return [((weights[at] @ self.grams(cells)) * residuals[at]).sum(-1)]

        targets, size = weights.shape[2:]
        [score] = self._per_cluster(terms, slice(0, len(self.fit_of)), max(targets, size) * size)
        found = from_sums(fit, "cr1", *self._sums(fit, score), self._counts(fit), self.nesting)
        return replace(found, cubes=self._per_fit(fit, score**3))

    def _cr2(self, scores: Scores) -> Variance:
        """Bell and McCaffrey (2002): a cluster's weights w become a = (I - XX')^(-1/2) w, on its rows X.

        The design is orthonormal. With X'X = U diag(h) U' and t = U'X'w, a = w + XU diag(stretch) t.
        That needs only the small matrix X'X, and never the cluster's rows.
        """
        fit, count = scores.fit, len(self.fit_of)
        weights, residuals, basis = map(fit.moments.uncentred, (scores.weight, scores.residual, fit.basis))
        constants = self._constants(fit)

        def terms(cells: Array) -> list[Array]:
            at, gram = (self.stratum[cells], self.variant[cells]), self.grams(cells)
            design = self._design(fit, constants[cells], basis[at], self.variant[cells])
            weight, residual, applied = weights[at], residuals[at], design @ gram
            of_effect = weight - weight[:, :1]
            products = [applied @ each.mT for each in (design, weight, residual)]
            return [*products, np.vecdot(weight @ gram, residual), np.vecdot(of_effect @ gram, of_effect)]

        targets, size = weights.shape[2:]
        columns = constants.shape[1] + fit.basis.shape[1] * fit.basis.shape[2]
        score, diagonal = np.empty((2, count, targets))
        p = np.empty((targets, columns, count))
        for some in chunks.evenly(count, columns**2):
            own_products, weight, residual, plain_score, length = self._per_cluster(
                terms, some, max(columns, size) ** 2
            )
            h, u = np.linalg.eigh(np.nan_to_num(own_products))
            root = np.sqrt(np.where(h < 1 - SATURATED, 1 - h, 0))[..., None]
            stretch = np.where(root > 0, divide(1, root * (1 + root)), -1)
            t, errors = u.mT @ weight, u.mT @ residual
            score[some] = plain_score + (stretch * t * errors).sum(1)
            of_effect = t - t[..., :1]
            diagonal[some] = length - (of_effect**2 * (root == 0)).sum(1)
            p[..., some] = (u @ divide(of_effect, root)).T

        df = self._cr2_df(fit, diagonal, p)
        found = Variance.of_means(*self._sums(fit, score), df, self._counts(fit)[:, 1:])
        return replace(found, cubes=self._per_fit(fit, score**3))

    def _cr2_df(self, fit: Fit, diagonal: Array, p: Array) -> Array:
        """Satterthwaite's tr(M)^2 / tr(M^2), where M = diag(a'a) - PP' and a cluster's row of P is X'a.

        M is G x G, so its squares off the diagonal are taken from P'P, which has the same norm and is
        usually the smaller. `p` is P' for each target: [T, K, G].
        """
        squares = self._per_fit(fit, diagonal**2 - np.einsum("tkg,tkg->gt", p, p) ** 2)
        if isinstance(fit.moments, Stratified):
            squares[:, -1] += self._strata_squares(fit.moments, p[-1, 0], p[-1, 1:].T)
            p = p[:, 1:]
        starts = np.searchsorted(self.fit_of, np.arange(1, len(squares)))
        for index, of_fit in enumerate(np.split(p, starts, axis=2)):
            product = of_fit @ of_fit.mT if of_fit.shape[1] <= of_fit.shape[2] else of_fit.mT @ of_fit
            squares[index] += np.vecdot(product, product).sum(1)
        return divide(self._per_fit(fit, diagonal) ** 2, squares)

    def _in_strata(self, moments: Stratified) -> tuple[Array, Array]:
        """Each cell's rows in its stratum's dummy of length 1 [C], and each cluster's length in them [G]."""
        part = divide(self.n, np.sqrt(moments.stratum_n[self.stratum, 0]))
        pairs, pair = np.unique(self.cluster * len(moments.cells) + self.stratum, return_inverse=True)
        return part, np.sqrt(np.bincount(pairs // len(moments.cells), np.bincount(pair, part) ** 2))

    def _strata_squares(self, moments: Stratified, of_strata: Array, others: Array) -> Array:
        """[B]: the squares of P'P in the strata's rows and columns, over which P's first column is spread."""
        from scipy import sparse

        part, length = self._in_strata(moments)
        entries = part * divide(of_strata, length)[self.cluster], (self.stratum, self.cluster)
        spread = sparse.csr_array(entries, (len(moments.cells), len(self.fit_of)))
        squares = (spread @ spread.T).power(2).sum(1) + 2 * ((spread @ others) ** 2).sum(1)
        return np.bincount(moments.fit_of, squares, len(moments.n))

    def _constants(self, fit: Fit) -> Array:
        """[C, n]: each cell's value in the regression's columns for variants and strata.

        One column stands for all the strata's: the part of them that is constant over the cluster.
        For a cluster within one stratum, that is exact.
        """
        moments = fit.moments
        if not isinstance(moments, Stratified):
            own: Array = np.eye(moments.n.shape[1])[self.variant] * np.sqrt(moments.leverage[self.stratum])
            return own
        level = divide(self._in_strata(moments)[1], np.bincount(self.cluster, self.n))
        return np.column_stack([level[self.cluster], moments.effect_column[self.stratum, self.variant]])

    def _design(self, fit: Fit, constants: Array, basis: Array, variant: Array) -> Array:
        """[c, K, P]: the regression's K columns on some cells' rows, orthonormal over all rows."""
        intercepts = constants[..., None] * np.eye(1, basis.shape[-1])
        if fit.shared:
            return np.concatenate([intercepts, basis], axis=1)
        slopes = [np.where(variant[:, None, None] == each, basis, 0) for each in range(fit.basis.shape[1])]
        return np.concatenate([intercepts, *slopes], axis=1)
