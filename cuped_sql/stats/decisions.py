"""P-values and intervals, from estimates and their variances. NaN passes through the formulas."""

import numpy as np
from scipy import special

from cuped_sql.stats.moments import Array

# With no planned size, the sequence is always read at this multiple of the size where it is tightest. At 5%
# that is a constant 3.24 standard errors, which holds for a thousand daily looks.
OPEN_ENDED_PROGRESS = 10.0
SPENDING_RATE, LEAST_FINAL_SHARE = 0.4, 0.45  # see final_share


def two_sided(statistic: Array, df: Array) -> Array:
    p_value: Array = 2 * special.stdtr(df, -np.abs(statistic))
    return p_value


def critical(df: Array, alpha: float) -> Array:
    value: Array = -special.stdtrit(df, alpha / 2)
    return value


def fieller(ratio: Array, margin: Array, control_margin: Array, correlation: Array) -> tuple[Array, Array]:
    """The interval of `ratio`, an estimate over the control's mean (Fieller 1954).

    The margins are the half-widths of those two intervals, as shares of that mean. The interval is NaN
    where the mean cannot be told from 0.
    """
    room = np.where(control_margin < 1, 1 - control_margin**2, np.nan)
    cross = correlation * margin * control_margin
    discriminant = (ratio * control_margin) ** 2 - 2 * ratio * cross + margin**2
    discriminant = discriminant - (margin * control_margin) ** 2 * (1 - correlation**2)
    half_width = np.sqrt(np.maximum(discriminant, 0))
    return (ratio - cross - half_width) / room, (ratio - cross + half_width) / room


def mixture_information(units: Array, planned_units: Array | float, alpha: Array) -> Array:
    """n rho^2 of the asymptotic confidence sequence (Waudby-Smith et al. 2024), tuned to `planned_units`."""
    information: Array = units * (np.log(1 - 2 * np.log(alpha)) - 2 * np.log(alpha)) / planned_units
    return information


def always_valid(statistic: Array, information: Array, alpha: Array) -> tuple[Array, Array]:
    """That sequence's p-value, and its half-width in standard errors."""
    stretch = 2 * (information + 1) / information
    p_value = np.minimum(np.sqrt(information + 1) * np.exp(-(statistic**2) / stretch), 1)
    return p_value, np.sqrt(stretch * np.log(np.sqrt(information + 1) / alpha))


def final_share(progress: Array) -> Array:
    """The share of alpha that daily looks at that sequence leave for a final test.

    `progress` is the final size over the one that the sequence is tuned to. The formula lies below the exact
    share for up to 120 looks, which tests/stats/test_looks.py finds by numerical integration.
    """
    share: Array = np.maximum(1 / np.sqrt(1 + SPENDING_RATE * progress), LEAST_FINAL_SHARE)
    return share


def stricter_critical(critical: Array, alpha: Array, level: Array) -> Array:
    """From the critical t at `alpha`, that at a somewhat smaller `level`, with no quantile function.

    It is one Newton step on the log of the normal tail. That is concave, so the step errs on the wide side.
    """
    mills_ratio = alpha * (np.pi / 2) ** 0.5 * np.exp(np.minimum(critical**2 / 2, 50))
    stricter: Array = critical + np.log(alpha / level) * mills_ratio
    return stricter


def ratio_variance(ratio: Array, error: Array, control_error: Array, correlation: Array) -> Array:
    """The delta method. The errors are shares of the control's mean, as for `fieller`."""
    variance: Array = (
        error**2 - 2 * ratio * correlation * error * control_error + (ratio * control_error) ** 2
    )
    return variance


def posterior(estimate: Array, variance: Array, prior_mean: Array, prior_sd: Array) -> tuple[Array, Array]:
    """The mean and standard deviation, under a normal prior."""
    variance = np.maximum(variance, 0)
    weight = prior_sd**2 / (prior_sd**2 + variance)
    return prior_mean + weight * (estimate - prior_mean), np.sqrt(weight * variance)


def adjust(p: Array, correction: str) -> Array:
    """Correct one family of p-values for multiplicity (Holm 1979; Benjamini and Hochberg 1995)."""
    size, order = len(p), np.argsort(p)
    rising, rank = p[order], np.arange(1, size + 1)
    if correction == "bonferroni":
        rising = rising * size
    elif correction == "holm":
        rising = np.maximum.accumulate(rising * (size + 1 - rank))
    elif correction == "bh":
        rising = np.minimum.accumulate((rising * size / rank)[::-1])[::-1]
    adjusted = np.empty(size)
    adjusted[order] = np.minimum(rising, 1)
    return adjusted
