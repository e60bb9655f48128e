"""The normal equations: from moments to slopes, adjusted means, and each row's part in their error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuped_sql.stats.moments import Array, Moments, divide, rounding, whiten

LEAST_DF = 1e-6  # fewer degrees of freedom are rounding


@dataclass(frozen=True)
class Fit:
    """One intercept per variant, and slopes that are either shared (O = 1) or each variant's own (O = V)."""

    moments: Moments
    theta: Array
    """[B, O, k, m]"""
    basis: Array
    """[B, O, j, P]: an orthonormal basis of the fitted covariates; j is 0 if theta is taken as given."""
    kept: Array
    """[B, O, k]: false for a covariate that is constant or collinear."""

    @cached_property
    def shared(self) -> bool:
        return bool(self.basis.shape[1] == 1)

    @cached_property
    def is_ratio(self) -> bool:
        return bool(self.theta.shape[-1] == 2)

    @cached_property
    def shifted_means(self) -> Array:
        """[B, V, m]: the outcomes' means, adjusted to the pooled covariate means (Deng et al. 2013)."""
        adjustment = (self.moments.to_pooled_mean[..., None, :] @ self.theta)[..., 0, :]
        means: Array = self.moments.centre[..., self.moments.y] + adjustment
        return means

    @cached_property
    def outcome_means(self) -> Array:
        """[B, V, m]: the same with the shift added back, and exactly 0 where only rounding is left."""
        moments, n = self.moments, self.moments.n[..., None]
        root_mean_square = np.sqrt(divide(np.abs(moments.gram.diagonal(0, -2, -1)[..., moments.y]), n))
        means = self.shifted_means + moments.shift[:, None]
        return np.where(np.abs(means) > rounding(n) * root_mean_square, means, 0)

    @cached_property
    def denominator(self) -> Array:
        """[B, V]: a ratio's adjusted denominator, NaN where it is 0; for a plain mean, 1."""
        per = self.outcome_means[..., 1] if self.is_ratio else 1.0
        return np.where((per != 0) & (self.moments.effective_n > 0), per, np.nan)

    @cached_property
    def mean(self) -> Array:
        """[B, V]: the metric itself, a mean or a ratio of means."""
        return self.outcome_means[..., 0] / self.denominator

    @cached_property
    def gradient(self) -> Array:
        """[B, V, m]: of `mean` with respect to `outcome_means`, for the delta method."""
        of_ratio = np.stack([np.ones_like(self.mean), -self.mean], axis=-1)
        gradient = of_ratio[..., : self.theta.shape[-1]] / self.denominator[..., None]
        finite: Array = np.nan_to_num(gradient, posinf=0, neginf=0)
        return finite

    @cached_property
    def effect(self) -> Array:
        """[B, V]: `mean` minus the control's, rearranged so that the shift cancels before it is added."""
        change = ((self.shifted_means - self.shifted_means[:, :1]) * self.gradient[:, :1]).sum(-1)
        effect: Array = change * (self.denominator[:, :1] / self.denominator)
        return effect

    @cached_property
    def residual_df(self) -> Array:
        """[B, V]: each variant's rows less their leverages. Centring takes some, and slopes the rest."""
        of_slopes = ((self.basis @ self.moments.scatter) * self.basis).sum((-2, -1))
        left = self.moments.df - of_slopes
        return np.where(left > LEAST_DF, left, 0)


@dataclass(frozen=True)
class Scores:
    """Target T's error is the sum, over variants A and their rows v, of (weight . v) x (residual . v)."""

    fit: Fit
    weight: Array
    """[B, A, T, P]"""
    residual: Array
    """[B, A, T, P]"""

    @cached_property
    def weight_sums(self) -> Array:
        return _products(self.weight, self.fit.moments.scatter)

    @cached_property
    def residual_sums(self) -> Array:
        return self.sums_in(self.fit.moments.error_scatter)

    def sums_in(self, scatter: Array) -> Array:
        """The residuals' sums of products, and exactly 0 where only rounding is left."""
        sums = _products(self.residual, scatter)
        zero = (sums[0] <= self.noise) & np.isfinite(sums[0])
        return np.where([zero, zero | zero[..., :1]], 0, sums)

    @cached_property
    def exact_fit(self) -> Array:
        """[B, V]: whether all of a variant's own residuals are 0."""
        exact: Array = self.residual_sums[0].diagonal(0, 1, 2) == 0
        return exact

    @cached_property
    def noise(self) -> Array:
        """[B, A, T]: the most that rounding can have added to a residual sum of squares."""
        noise: Array = (np.abs(self.residual) @ self.fit.moments.noise[..., None])[..., 0] ** 2
        return noise


def _products(combinations: Array, scatter: Array) -> Array:
    """[2, B, A, T]: per variant, the sums of a combination times itself, and times the control's."""
    applied = combinations @ scatter
    return np.array([np.vecdot(applied, combinations), np.vecdot(applied, combinations[:, :, :1])])


def _within_variants(moments: Moments) -> tuple[Array, Array]:
    """The covariates' whitener [B, 1, k, k] within variants, and the columns [B, 1, k] allowed.

    A column that varies between variants and not within them is confounded with the effect. Dropping it
    alone would make the effect that of an arbitrary level or fill, so its whole covariate goes.
    """
    x = moments.x
    within, noise = moments.scatter[..., x, x].sum(1, keepdims=True), moments.pooled.noise[..., x]
    allowed = np.ones(noise.shape, bool)
    while not _kept(whitener := whiten(within, noise, allowed)).all():
        overall = whiten(moments.only(moments.n > 1).pooled.scatter[..., x, x], noise, allowed)
        confounded = _kept(overall) & ~_kept(whitener)
        if not confounded.any():
            break
        same_covariate = np.equal.outer(moments.owner, moments.owner)
        allowed &= ~(confounded @ same_covariate)
    return whitener, allowed


def _kept(whitener: Array) -> Array:
    return whitener.diagonal(0, -2, -1) > 0


def solve(moments: Moments, estimator: str) -> Fit:
    """theta = Sxx^-1 Sxy. By Frisch-Waugh-Lovell, centring within variants stands in for their intercepts."""
    x, y = moments.x, moments.y
    scatter = moments.scatter
    if estimator == "unadjusted":
        nothing = np.zeros((len(scatter), 1, x.stop - x.start, y.stop - 1))
        return Fit(moments, nothing, scatter[:, :1, :0], np.ones(nothing.shape[:-1], bool))
    whitener, allowed = _within_variants(moments)
    if estimator == "lin":  # each variant's own slopes (Lin 2013)
        whitener = whiten(scatter[..., x, x], moments.noise[..., x], allowed)
    elif estimator == "three_step":
        scatter = moments.pooled.scatter
        whitener = whiten(scatter[..., x, x], moments.pooled.noise[..., x], allowed)
    else:
        scatter = scatter.sum(1, keepdims=True)
    basis = np.zeros((*whitener.shape[:-1], x.stop))
    basis[..., x] = whitener
    theta = whitener.mT @ (whitener @ scatter[..., x, y])
    return Fit(moments, theta, basis[:, :, :0] if estimator == "three_step" else basis, _kept(whitener))


def mean_scores(fit: Fit) -> Scores:
    """For each variant's mean, with the pooled covariate means held fixed."""
    moments = fit.moments
    own_rows = np.eye(moments.n.shape[1])  # [A, T]
    rows_in_slopes = np.ones_like(own_rows) if fit.shared else own_rows
    whitened_distance = (fit.basis[..., moments.x] @ moments.to_pooled_mean[..., None])[..., 0]
    weight = whitened_distance[:, None] @ fit.basis * rows_in_slopes[..., None]
    weight[..., 0] += own_rows * divide(1, moments.effective_n)[..., None]
    residual = np.zeros_like(weight)
    residual[..., moments.y] = fit.gradient[:, None]
    residual[..., moments.x] = -fit.gradient[:, None] @ fit.theta.mT
    return Scores(fit, weight, residual)


def pooled_mean_scores(plain: Fit, slope: Array) -> Scores:
    """For the pooled mean of slope . x, given slope [B, T, k] and an unadjusted fit."""
    moments = plain.moments
    weight = np.zeros((*moments.n.shape, slope.shape[1], moments.x.stop))
    residual = np.zeros_like(weight)
    weight[..., 0] = divide(1, moments.effective_n.sum(1))[:, None, None]
    residual[..., moments.x] = slope[:, None]
    residual[..., 0] = -moments.to_pooled_mean @ slope.mT
    return Scores(plain, weight, residual)


def variant_mean_scores(plain: Fit, slope: Array) -> Scores:
    """For each variant's mean of slope . x, given slope [B, k] and an unadjusted fit."""
    weight = mean_scores(plain).weight
    residual = np.zeros_like(weight)
    residual[..., plain.moments.x] = slope[:, None, None]
    return Scores(plain, weight, residual)
