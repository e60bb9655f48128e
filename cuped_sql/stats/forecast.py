"""How an experiment's precision will grow, from the units that each of its days has enrolled."""

import numpy as np

from cuped_sql.stats.moments import Array, divide

WEEK = 7  # days that a rate is taken over, so that each weekday counts once
CLEAR = 3  # standard errors, below which a trend is taken for chance
LEAST_COHORTS = 3


def future_enrolment(daily: Array, days: int) -> Array:
    """The units of each coming day. `daily` has those of the days so far, and NaN for a day left out.

    Frequent visitors enrol first, so the rate tends to fall. If it has, it goes on falling as a power of the
    experiment's age. A rise is not carried forward.
    """
    age, counted = np.arange(len(daily)) + 0.5, np.flatnonzero(~np.isnan(daily))
    span = min(WEEK, len(counted) // 2)
    recent, earlier = counted[len(counted) - span :], counted[len(counted) - 2 * span : len(counted) - span]
    now, before = daily[recent].sum(), daily[earlier].sum()
    if before - now <= CLEAR * np.sqrt(before + now):
        return np.full(days, daily[counted[-WEEK:]].mean())
    if now == 0:
        return np.zeros(days)
    decay = np.log(before / now) / np.log(age[recent].mean() / age[earlier].mean())
    future: Array = now / span * (age[recent].mean() / (len(daily) + np.arange(days) + 0.5)) ** decay
    return future


@np.errstate(all="ignore")
def passing_share(units: Array, relative_variance: Array) -> float:
    """The share of a unit's relative variance that longer follow-up averages away.

    Both arrays are by day of assignment, up to today. Earlier cohorts have been followed for longer, so the
    share is minus the slope of the log of their relative variance on the log of their follow-up.
    """
    follow_up = np.arange(len(units), 0, -1) - 0.5
    usable = (units > 1) & (relative_variance > 0) & np.isfinite(relative_variance)
    if usable.sum() < LEAST_COHORTS:
        return 0.0
    x, y, weight = np.log(follow_up[usable]), np.log(relative_variance[usable]), units[usable]
    x, y = x - np.average(x, weights=weight), y - np.average(y, weights=weight)
    slope = (weight * x * y).sum() / (weight * x * x).sum()
    residual_variance = (weight * (y - slope * x) ** 2).sum() / (len(x) - 2)
    error = np.sqrt(residual_variance / (weight * x * x).sum())
    return float(min(1, -slope)) if -slope > CLEAR * error else 0.0


def precision_growth(daily: Array, worth: Array, today: int, closed_share: float, passing: float) -> Array:
    """One over a lift's variance, as a multiple of today's: for today, and then for each coming day.

    `daily` has each day's units, and `worth` what one of them adds at that day's split. The first `today`
    days are over.
    """
    days = np.arange(len(daily) + 1)
    enrolled, weighted = np.append(0, daily.cumsum()), np.append(0, (daily * worth).cumsum())
    # Windows close in the order of enrolment, so the units that count trail those enrolled by a fixed time.
    closed = closed_share * enrolled[today]
    lag = today - np.interp(closed, enrolled[: today + 1], days[: today + 1]) if closed_share < 1 else 0
    counted = np.interp(days[today:] - lag, days, weighted)
    follow_up = divide(weighted.cumsum() - weighted / 2, weighted)[today:]
    variance = 1 - passing + passing * divide(follow_up[:1], follow_up)
    return divide(counted, counted[:1] * variance)
