"""Cluster-robust errors from each cluster's own moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuped_sql.stats.fit import Fit, Scores
from cuped_sql.stats.moments import Array, divide, sum_by
from cuped_sql.stats.strata import SATURATED, Stratified
from cuped_sql.stats.variance import Variance, from_sums


@dataclass(frozen=True)
class Clusters:
    """C cells, one for each variant and stratum of a cluster in a fit, and the G clusters they make up."""

    gram: Array
    """[C, P, P]"""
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

    def _on_cells(self, fit: Fit, combinations: Array) -> Array:
        return fit.moments.uncentred(combinations)[self.stratum, self.variant]

    def _per_cluster(self, values: Array) -> Array:
        return sum_by(self.cluster, values, len(self.fit_of))

    def _per_fit(self, fit: Fit, values: Array) -> Array:
        return sum_by(self.fit_of, values, len(fit.moments.n))

    def _counts(self, fit: Fit) -> Array:
        """[B, 1 + V]: the clusters with rows, in all and by variant."""
        holds = np.zeros((len(self.fit_of), fit.moments.n.shape[1]))
        filled = self.gram[:, 0, 0] > 0
        holds[self.cluster[filled], self.variant[filled]] = 1
        return self._per_fit(fit, np.column_stack([holds.max(1), holds]))

    def _sums(self, fit: Fit, score: Array) -> tuple[Array, Array]:
        return self._per_fit(fit, score**2), self._per_fit(fit, score * score[:, :1])

    def _cr1(self, scores: Scores) -> Variance:
        fit = scores.fit
        weighted = self._on_cells(fit, scores.weight) @ self.gram
        score = self._per_cluster((weighted * self._on_cells(fit, scores.residual)).sum(-1))
        found = from_sums(fit, "cr1", *self._sums(fit, score), self._counts(fit), self.nesting)
        return replace(found, cubes=self._per_fit(fit, score**3))

    def _cr2(self, scores: Scores) -> Variance:
        """Bell and McCaffrey (2002): a cluster's weights w become a = (I - XX')^(-1/2) w, on its rows X.

        The design is orthonormal. With X'X = U diag(h) U' and t = U'X'w, a = w + XU diag(stretch) t.
        That needs only the small matrix X'X, and never the cluster's rows.
        """
        fit = scores.fit
        design, weight = self._design(fit), self._on_cells(fit, scores.weight)
        applied, residual = design @ self.gram, self._on_cells(fit, scores.residual)
        h, u = np.linalg.eigh(np.nan_to_num(self._per_cluster(applied @ design.mT)))
        root = np.sqrt(np.where(h < 1 - SATURATED, 1 - h, 0))[..., None]
        stretch = np.where(root > 0, divide(1, root * (1 + root)), -1)
        t, errors = (u.mT @ self._per_cluster(applied @ each.mT) for each in (weight, residual))
        score = self._per_cluster(((weight @ self.gram) * residual).sum(-1)) + (stretch * t * errors).sum(1)

        of_effect, t = weight - weight[:, :1], t - t[..., :1]
        diagonal = self._per_cluster(((of_effect @ self.gram) * of_effect).sum(-1)) - (
            t**2 * (root == 0)
        ).sum(1)
        df = self._cr2_df(fit, diagonal, (u @ divide(t, root)).mT)
        found = Variance.of_means(*self._sums(fit, score), df, self._counts(fit)[:, 1:])
        return replace(found, cubes=self._per_fit(fit, score**3))

    def _cr2_df(self, fit: Fit, diagonal: Array, p: Array) -> Array:
        """Satterthwaite's tr(M)^2 / tr(M^2), where M = diag(a'a) - PP' and a cluster's row of P is X'a.

        M is G x G, so its squares off the diagonal are taken from the small P'P, which has the same norm.
        """
        squares = self._per_fit(fit, diagonal**2 - (p**2).sum(-1) ** 2)
        if isinstance(fit.moments, Stratified):
            squares[:, -1] += self._strata_squares(fit.moments, p[:, -1, 0], p[:, -1, 1:])
            p = p[..., 1:]
        starts = np.searchsorted(self.fit_of, np.arange(1, len(squares)))
        for index, of_fit in enumerate(np.split(p.transpose(1, 2, 0).copy(), starts, axis=2)):
            squares[index] += ((of_fit @ of_fit.mT) ** 2).sum((1, 2))
        return divide(self._per_fit(fit, diagonal) ** 2, squares)

    def _in_strata(self, moments: Stratified) -> tuple[Array, Array]:
        """Each cell's rows in its stratum's dummy of length 1 [C], and each cluster's length in them [G]."""
        part = divide(self.gram[:, 0, 0], np.sqrt(moments.stratum_n[self.stratum, 0]))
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

    def _design(self, fit: Fit) -> Array:
        """[C, K, P]: the regression's K columns on each cell's rows, orthonormal over all rows.

        One column stands for all the strata's: the part of them that is constant over the cluster.
        For a cluster within one stratum, that is exact.
        """
        moments, own = fit.moments, np.eye(fit.moments.n.shape[1])[self.variant]
        if isinstance(moments, Stratified):
            level = divide(self._in_strata(moments)[1], self._per_cluster(self.gram[:, 0, 0]))
            constants = np.column_stack(
                [level[self.cluster], moments.effect_column[self.stratum, self.variant]]
            )
        else:
            constants = own * np.sqrt(moments.leverage[self.stratum])
        intercepts = constants[..., None] * np.eye(1, self.gram.shape[-1])
        basis = self._on_cells(fit, fit.basis)
        slopes = [basis] if fit.shared else [basis * each[:, None, None] for each in own.T]
        return np.concatenate([intercepts, *slopes], axis=1)
