"""P-values and intervals, from estimates and their variances. NaN passes through the formulas."""

import numpy as np
from scipy import special

from cuped_sql.stats.moments import Array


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


def mixture_information(units: Array, planned_units: Array, alpha: Array) -> Array:
    """n rho^2 of the asymptotic confidence sequence (Waudby-Smith et al. 2024), tuned to `planned_units`."""
    information: Array = units * (np.log(1 - 2 * np.log(alpha)) - 2 * np.log(alpha)) / planned_units
    return information


def always_valid(statistic: Array, information: Array, alpha: Array) -> tuple[Array, Array]:
    """That sequence's p-value, and its half-width in standard errors."""
    stretch = 2 * (information + 1) / information
    p_value = np.minimum(np.sqrt(information + 1) * np.exp(-(statistic**2) / stretch), 1)
    return p_value, np.sqrt(stretch * np.log(np.sqrt(information + 1) / alpha))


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
