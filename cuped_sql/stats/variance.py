"""Standard errors. Each is the same sandwich of scores, and differs in how it estimates the filling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuped_sql.stats.fit import Fit, Scores
from cuped_sql.stats.moments import Array, divide, rounding
from cuped_sql.stats.strata import Stratified

CLUSTERED = ("cr1", "cr2")
LEVERAGE_POWER = {"hc2": 0.5, "hc3": 1.0}
CANCELLED = 1e-13  # a difference this small beside its terms is rounding
MARGIN = 1e3  # a variance must be this many times what rounding can have hidden
TYPICAL_ERROR = 1e-9  # with the margin: the relative error of a sum of squares that rose above its rounding
BORROWING_RATIO = 2  # how many times larger a variant must be to lend its variance


@dataclass(frozen=True)
class Variance:
    """Of each variant's effect and of the control's mean. Every array is [B, V]."""

    effect: Array
    covariance: Array
    control: Array
    df: Array
    clusters: Array | None = None
    cubes: Array | None = None
    """The sum of the cubes of the clusters' parts in each mean's error, where those parts were seen."""

    @classmethod
    def of_means(cls, own: Array, cross: Array, df: Array, clusters: Array | None = None) -> "Variance":
        """From each mean's variance, and its covariance with the control's."""
        control = np.broadcast_to(own[:, :1], own.shape)
        effect = own + control - 2 * cross
        effect = np.where(effect <= CANCELLED * (own + control), 0, effect)
        return cls(effect, cross - control, control, np.broadcast_to(df, own.shape), clusters)

    def plus(self, other: "Variance") -> "Variance":
        """Add an independent source of error, and keep the degrees of freedom."""
        effect, covariance = self.effect + other.effect, self.covariance + other.covariance
        return replace(self, effect=effect, covariance=covariance, control=self.control + other.control)


Sandwich = Callable[[Sequence[Scores]], Sequence[Variance]]
"""Gives the variances that need more than each variant's moments: rows or clusters."""


def needs_sandwich(fit: Fit, se_type: str) -> bool:
    """With no slopes or strata a variant's rows have one weight and one leverage, so moments serve hc too."""
    rows_differ = fit.basis.size > 0 or isinstance(fit.moments, Stratified)
    return se_type in CLUSTERED or (se_type.startswith("hc") and rows_differ)


def from_variants(scores: Scores, se_type: str) -> Variance:
    """The sandwich with one residual variance per variant. hc1 to hc3 are MacKinnon and White's (1985)."""
    moments = scores.fit.moments
    n, nu = moments.n, scores.fit.residual_df
    df = nu.sum(1, keepdims=True).round()
    sums = scores.residual_sums
    if se_type == "classical":
        sums = scores.sums_in(moments.scatter).sum(2, keepdims=True)
    divisor = {
        "welch": nu,
        "classical": df,
        "hc0": n,
        "hc1": n * divide(df, n.sum(1, keepdims=True)),
        "hc2": nu,
        "hc3": nu * divide(nu, n),
    }[se_type]
    own, cross = scores.weight_sums * divide(sums, divisor[..., None])
    if se_type == "welch":  # Welch-Satterthwaite: df = (sum v)^2 / sum(v^2 / nu)
        parts = own + own[..., :1] - 2 * cross
        shares = divide(parts, parts.sum(1, keepdims=True))
        df = divide(1, divide(shares**2, (nu * moments.df_share)[..., None]).sum(1))
    return Variance.of_means(own.sum(1), cross.sum(1), df)


def least_reliable(scores: Scores, se_type: str) -> Array:
    """[B, V]: the smallest variance of an effect that these sums can vouch for.

    A variant far from the shift keeps few digits of its own variance, or none. That is harmless as long
    as what may be lost is tiny beside the effect's whole variance.
    """
    n = scores.fit.moments.n[..., None]
    lost = scores.noise * np.where(scores.residual_sums[0] == 0, MARGIN, TYPICAL_ERROR / rounding(n))
    if se_type == "classical":
        lost, n = lost.sum(1, keepdims=True), n.sum(1, keepdims=True)
    own = (scores.weight_sums[0] * divide(lost, n)).sum(1)
    least: Array = own + own[:, :1]
    return least


def borrowed(scores: Scores, own: Variance) -> Variance:
    """What to add where a variant with no variance has at most half the rows of the other, unadjusted.

    No sales among 20 units is weak evidence that they never buy, yet it would count as certain. This makes
    the variance the pooled one, as if the two variants were alike.
    """
    n, constant = scores.fit.moments.effective_n, scores.exact_fit
    treatment_borrows = constant & (n[:, :1] >= BORROWING_RATIO * n)
    control_borrows = constant[:, :1] & (n >= BORROWING_RATIO * n[:, :1])
    treatment = np.where(treatment_borrows, own.effect * (divide(n[:, :1], n) - 1), 0)
    control = np.where(control_borrows, own.effect * (divide(n, n[:, :1]) - 1), 0)
    return Variance(treatment + control, -control, control, np.zeros_like(n))


def of_denominator(fit: Fit, plain: Fit) -> Array:
    """[B, V]: the squared standard error of a ratio's plain denominator, over the denominator's square.

    It is about 1 / k where k units hold the denominator, and grows if adjustment brings that near 0.
    """
    moments = fit.moments
    own = divide(moments.error_scatter[..., 2, 2], moments.df * moments.effective_n)
    smaller = np.minimum(np.abs(fit.denominator), np.abs(plain.denominator))
    return np.nan_to_num(np.maximum(own, 0) / smaller / smaller, posinf=np.inf)


def from_sums(fit: Fit, se_type: str, own: Array, cross: Array, clusters: Array, nesting: float) -> Variance:
    """hc or cr1, from summed products [B, T] of scores and clusters [B, 1 + V]: in all, then by variant.

    `nesting` is how many clusters' worth of freedom each stratum takes. The textbook's cr1 has 0.
    """
    n, df = fit.moments.pooled.n, fit.residual_df.sum(1, keepdims=True).round()
    if se_type == "cr1":
        total, absorbed = clusters[:, :1], np.maximum(1, nesting * (n - fit.moments.pooled.df))
        scale = divide(total, total - absorbed) * divide(n - absorbed, df)
        return Variance.of_means(scale * own, scale * cross, total - absorbed, clusters[:, 1:])
    scale = divide(n, df) if se_type == "hc1" else np.ones_like(n)
    return Variance.of_means(scale * own, scale * cross, df)


def of_pooled_mean(fit: Fit, slope: Array) -> Variance:
    """What the means owe to the pooled covariate mean being random, given their slopes [B, T, k]."""
    pooled, x = fit.moments.pooled, fit.moments.x
    rows = fit.moments.effective_n.sum(1, keepdims=True)
    covariance = divide(pooled.scatter[:, 0, x, x], (rows * pooled.df)[..., None])
    control = np.broadcast_to(slope[:, :1], slope.shape)
    change = slope - control
    pairs = (change, change), (change, control), (control, control)
    effect, cross, own = (((left @ covariance) * right).sum(-1) for left, right in pairs)
    return Variance(effect, cross, own, np.zeros_like(own))
