"""The variance floor, for skewed metrics at uneven splits.

A small variant that happens to miss the large values has a low mean and a low variance at once, and Welch
calls it a loser. So its variance is moved towards the pooled one, the more so the more skew there is.
"""

from dataclasses import dataclass

import numpy as np

from cuped_sql.stats.fit import Scores
from cuped_sql.stats.moments import Array, Moments, divide
from cuped_sql.stats.variance import TYPICAL_ERROR, Variance

EVEN = 1.2  # up to this ratio of sizes, the two variants' skews all but cancel
CHANCE = 4  # standard deviations by which a segment's split may stray from an even one
FIRST_ORDER = 0.75  # this share of the way cancels the first term that skewness adds to a 2.5% tail
ONSET = 200  # how fast the share gets there, per unit of the estimate's squared skewness
SECOND_ORDER = 0.1  # the most that is added for the later terms, which matter with a handful of events
SKEW_NOISE = 12  # over the units: twice the squared skewness that a normal sample has by chance
SUSPECT = 1.3  # standard deviations by which normal residuals' variance may fall short of the pooled one


@dataclass(frozen=True)
class Floor:
    even: bool
    """Whether the experiment as a whole is split evenly."""

    def applies(self, size: Array, count: Array | None = None) -> Array:
        """[B, V], given each variant's effective units or clusters, and the `count` of them if that differs.

        A ramp from 10% to 90% ends with variants of one size. It shows as effective sizes below the counts.
        """
        count = size if count is None else count
        small, large = np.minimum(size, size[:, :1]), np.maximum(count, count[:, :1])
        by_chance = self.even & (large - small <= CHANCE * np.sqrt(large + small))
        applies: Array = (small > 0) & (large > EVEN * small) & ~by_chance
        return applies

    def extra(self, scores: Scores, own: Variance, unadjusted: Variance) -> Variance | None:
        """What to add to `own`, if anything."""
        moments = scores.fit.moments
        size, count = moments.effective_n, moments.n
        if own.clusters is not None:
            size = count = own.clusters * divide(size, count)
        if not (applies := self.applies(size, count)).any():
            return None
        control = -own.covariance
        inverse_size = _pair(divide(1, size))
        if own.clusters is None:
            weight, shared = scores.weight_sums
            weights = (weight + weight[..., :1] - 2 * shared).sum(1)
            squares = scores.sums_in(moments.alike_scatter)[0].diagonal(0, 1, 2)
            spread = divide(_pair(squares), _pair(scores.fit.residual_df))
            # A symmetric outcome can have skewed residuals: being subscribed, given last month, is churn.
            # No sum holds that skew. It shows as a shortfall, and can grow with the variance removed.
            is_suspect = own.effect < weights * spread * (1 - SUSPECT * np.sqrt(2 * inverse_size))
            shrinkage = divide(unadjusted.effect, own.effect)
            if scores.fit.is_ratio:  # a denominator does the same: paying, given a cart, is abandoning it
                of_value = moments.alike_scatter[..., 1, 1] * scores.fit.gradient[..., 0] ** 2
                shrinkage = np.maximum(shrinkage, divide(_pair(of_value), _pair(squares)))
            hidden = np.where(is_suspect, np.maximum(shrinkage - 1, 0), 0)
            seen = np.maximum(_outcome_skewness(moments) ** 2 - SKEW_NOISE / _pair(moments.n), 0)
            skewness = np.sqrt(seen + hidden)
        else:
            weights, treatment = inverse_size, own.effect - control
            squares = control * size[:, :1] * (size[:, :1] - 1) + treatment * size * (size - 1)
            spread = divide(squares, _pair(size - 1))
            cubes = np.nan if own.cubes is None else _pair(own.cubes * size**3)
            skewness = cubes / _pair(size) / spread**1.5
        skewed = np.nan_to_num(skewness**2, nan=np.inf) * inverse_size  # unknown is taken as extreme
        share = np.minimum(FIRST_ORDER, ONSET * skewed) + np.minimum(SECOND_ORDER, skewed / 2)
        shortfall = weights * spread - own.effect
        share = np.where(applies & (shortfall > TYPICAL_ERROR * own.effect), share, 0)
        of_control = share * (divide(spread, size[:, :1]) - control)
        return Variance(share * shortfall, -of_control, of_control, np.zeros_like(size))


def is_even(sizes: Array) -> bool:
    return bool(sizes.max() <= EVEN * sizes.min())


def _pair(values: Array) -> Array:
    """Each variant's value plus the control's."""
    total: Array = values + values[:, :1]
    return total


def _outcome_skewness(moments: Moments) -> Array:
    """[B, V]: within a variant and control. For a ratio, the greater size of its two columns'."""
    if moments.cubes is None:
        return np.full(moments.n.shape, np.nan)
    n, y = moments.n[..., None], moments.y
    sums, squares = moments.gram[..., 0, y], moments.gram.diagonal(0, -2, -1)[..., y]
    mean = divide(sums, n)
    second, third = (
        _pair(squares - mean * sums),
        _pair(moments.cubes - mean * (3 * squares - 2 * mean * sums)),
    )
    varies = second > _pair(moments.noise[..., y] ** 2)
    largest: Array = np.where(varies, np.abs(third) / second * np.sqrt(_pair(n) / second), 0).max(-1)
    return largest
