"""Cluster-robust errors from each cluster's own moments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuped_sql.stats.fit import Fit, Scores
from cuped_sql.stats.moments import Array, divide, sum_by
from cuped_sql.stats.variance import SATURATED, Variance, from_sums


@dataclass(frozen=True)
class Clusters:
    """C cells, one for each variant that a cluster holds in a fit, and the G clusters that they make up."""

    gram: Array
    """[C, P, P]"""
    variant: Array
    """[C]"""
    cluster: Array
    """[C]: from 0 to G - 1. The same id in two fits is two clusters."""
    fit_of: Array
    """[G], ascending."""
    se_type: str

    def __call__(self, wanted: Sequence[Scores]) -> list[Variance]:
        return [self._cr2(each) if self.se_type == "cr2" else self._cr1(each) for each in wanted]

    def _on_cells(self, fit: Fit, combinations: Array) -> Array:
        return fit.moments.uncentred(combinations)[self.fit_of[self.cluster], self.variant]

    def _per_cluster(self, values: Array) -> Array:
        return sum_by(self.cluster, values, len(self.fit_of))

    def _per_fit(self, fit: Fit, values: Array) -> Array:
        return sum_by(self.fit_of, values, len(fit.moments.n))

    def _counts(self, fit: Fit) -> Array:
        """[B, 1 + V]: the clusters with rows, in all and by variant."""
        holds = np.zeros((len(self.fit_of), fit.moments.n.shape[1]))
        holds[self.cluster, self.variant] = self.gram[:, 0, 0] > 0
        return self._per_fit(fit, np.column_stack([holds.max(1), holds]))

    def _sums(self, fit: Fit, score: Array) -> tuple[Array, Array]:
        return self._per_fit(fit, score**2), self._per_fit(fit, score * score[:, :1])

    def _cr1(self, scores: Scores) -> Variance:
        fit = scores.fit
        weighted = self._on_cells(fit, scores.weight) @ self.gram
        score = self._per_cluster((weighted * self._on_cells(fit, scores.residual)).sum(-1))
        return from_sums(fit, "cr1", *self._sums(fit, score), self._counts(fit))

    def _cr2(self, scores: Scores) -> Variance:
        """Bell and McCaffrey (2002): cluster g's weights Xc become a = (I - XX')^(-1/2) Xc, on its rows X.

        The design is orthonormal, so with X'X = U diag(h) U' this is a = XUb, where b = U'c / sqrt(1 - h).
        That needs only the small matrix X'X, and never the cluster's rows.
        """
        fit = scores.fit
        design = _design(fit)
        on_cells = self._on_cells(fit, design)
        applied = on_cells @ self.gram
        h, u = np.linalg.eigh(np.nan_to_num(self._per_cluster(applied @ on_cells.mT)))
        h = h[..., None]
        c = (design @ fit.moments.scatter @ scores.weight.mT).sum(1)
        b = divide(1, np.sqrt(np.where(h < 1 - SATURATED, 1 - h, 0))) * (u.mT @ c[self.fit_of])
        residual = u.mT @ self._per_cluster(applied @ self._on_cells(fit, scores.residual).mT)
        own, cross = self._sums(fit, (b * residual).sum(1))
        df = self._cr2_df(fit, h, u, b - b[..., :1])
        return Variance.of_means(own, cross, df, self._counts(fit)[:, 1:])

    def _cr2_df(self, fit: Fit, h: Array, u: Array, b: Array) -> Array:
        """Satterthwaite's tr(M)^2 / tr(M^2), where M = diag(a'a) - PP' and cluster g's row of P is X'a.

        M is G x G, so its squares off the diagonal are taken from the small P'P, which has the same norm.
        """
        p = (u @ (h * b)).mT
        p_squared = (p**2).sum(-1)
        diagonal = (h * b**2).sum(1) - p_squared
        squares = self._per_fit(fit, diagonal**2 - p_squared**2)
        starts = np.searchsorted(self.fit_of, np.arange(1, len(squares)))
        for index, of_fit in enumerate(np.split(p.transpose(1, 2, 0).copy(), starts, axis=2)):
            squares[index] += ((of_fit @ of_fit.mT) ** 2).sum((1, 2))
        return divide(self._per_fit(fit, diagonal) ** 2, squares)


def _design(fit: Fit) -> Array:
    """[B, A, K, P]: the regression's K columns on variant A's rows, orthonormal over all rows."""
    n = fit.moments.n
    fits, variants = n.shape
    same = np.eye(variants)
    intercepts = np.zeros((fits, variants, variants, fit.basis.shape[-1]))
    intercepts[..., 0] = same * divide(1, np.sqrt(n))[..., None]
    if fit.shared:
        slopes = [np.broadcast_to(fit.basis, (fits, variants, *fit.basis.shape[2:]))]
    else:
        slopes = [fit.basis * own[:, None, None] for own in same]
    return np.concatenate([intercepts, *slopes], axis=2)
