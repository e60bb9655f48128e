"""From moments to each variant's effect against control, with its variance and its health."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cuped_sql.stats import checks, variance
from cuped_sql.stats.fit import Fit, Scores, mean_scores, pooled_mean_scores, solve, variant_mean_scores
from cuped_sql.stats.floor import Floor
from cuped_sql.stats.moments import Array, Moments
from cuped_sql.stats.variance import CLUSTERED, Sandwich, Variance

DEFAULTS = ("welch", *CLUSTERED)  # the other errors are there to equal a textbook's, flaws and all
LEAST_VARIANCE = 1e-300  # below this, doubles underflow
LEAST_DOUBT = 0.01  # from about 100 buyers on, Welch's degrees of freedom hold
MOST_DOUBT = 0.6**2  # of a denominator: three equal buyers stay under it, and two do not


@dataclass(frozen=True)
class Effects:
    """Every array is [B, V - 1], one entry for each variant but control."""

    status: Array
    mean_control: Array
    mean_treatment: Array
    estimate: Array
    variance: Array
    covariance: Array
    """Of the estimate with the control's mean."""
    control_variance: Array
    df: Array
    theta: Array
    """The first covariate's slope, in control."""
    kept: Array
    """[B, V - 1, k]: whether each covariate is in both variants' fit."""
    borrowed_variance: Array
    """Whether a variant with no variance was given the other's."""
    floor_factor: Array
    """By how much the floor multiplied the standard error."""
    shared_slopes: Array
    """Whether shared slopes took the place of lin's."""


@dataclass(frozen=True)
class Comparison:
    adjusted: Effects
    unadjusted: Effects
    balance_p_value: Array


def variances(wanted: Mapping[str, Scores], se_type: str, sandwich: Sandwich | None) -> dict[str, Variance]:
    """Asks the sandwich once, since each call may be a scan."""
    robust = {name: each for name, each in wanted.items() if variance.needs_sandwich(each.fit, se_type)}
    found = dict(zip(robust, sandwich(list(robust.values())), strict=True)) if robust and sandwich else {}
    return {
        name: found[name] if name in robust else variance.from_variants(each, se_type)
        for name, each in wanted.items()
    }


@np.errstate(all="ignore")  # what overflows or is undefined gets a status
def compare(
    moments: Moments,
    estimator: str,
    se_type: str,
    sandwich: Sandwich | None = None,
    floor: Floor | None = None,
) -> Comparison:
    found = _compare(moments, estimator, se_type, sandwich, floor)
    if estimator != "lin":
        return found
    # A variant has no slope for a level or a NULL flag that it lacks, and any guess at one biases its mean.
    lacks = (solve(moments, "cuped").kept & ~found.adjusted.kept).sum(-1) > 0
    if not lacks.any():
        return found
    shared = replace(_compare(moments, "cuped", se_type, sandwich, floor).adjusted, shared_slopes=lacks)
    mixed = {
        name: np.where(lacks.T, getattr(shared, name).T, own.T).T
        for name, own in vars(found.adjusted).items()
    }
    return replace(found, adjusted=Effects(**mixed))


def _compare(
    moments: Moments, estimator: str, se_type: str, sandwich: Sandwich | None, floor: Floor | None
) -> Comparison:
    fits, has_covariates = len(moments.n), moments.owner.size > 0
    if estimator == "three_step":
        moments = moments.pairs()
    plain = solve(moments, "unadjusted")
    wanted = {"plain": mean_scores(plain)}
    if adjusts := has_covariates and estimator != "unadjusted":
        fit = solve(moments, estimator)
        wanted["fit"] = mean_scores(fit)
        # The other errors equal those of a regression, which holds the pooled mean fixed in the effect.
        theta = fit.theta if se_type == "welch" else fit.theta[:, :1]
        slope = (theta @ fit.gradient[..., None])[..., 0]
        if se_type in CLUSTERED:
            wanted["pooled"] = pooled_mean_scores(plain, slope)
    if has_covariates and se_type in CLUSTERED:
        prediction = solve(moments, "cuped").theta[:, 0, :, 0]
        wanted["balance"] = variant_mean_scores(plain, prediction)

    found = variances(wanted, se_type, sandwich)
    borrowed = variance.borrowed(wanted["plain"], found["plain"]) if se_type in DEFAULTS else None

    def effects(name: str, own: Variance) -> Effects:
        floored = floor.extra(wanted[name], found[name], found["plain"]) if floor else None
        doubted = floor and plain.is_ratio
        doubt = variance.of_denominator(wanted[name].fit, plain) if doubted else np.zeros_like(moments.n)
        return _effects(wanted[name], own, borrowed, floored, doubt, plain, se_type, fits)

    adjusted = unadjusted = effects("plain", found["plain"])
    if adjusts:
        adjusted = effects(
            "fit", found["fit"].plus(found.get("pooled") or variance.of_pooled_mean(fit, slope))
        )
    if "balance" in found:
        own = found["balance"]
        extra = Floor(even=False).extra(wanted["balance"], own, own)
        balance = checks.prediction_balance(moments, prediction, own.plus(extra) if extra else own)
    else:
        balance = checks.balance(moments)
    return Comparison(adjusted, unadjusted, balance.reshape(fits, -1))


def too_few_units(moments: Moments) -> Comparison:
    """The comparison of fits that are not to be solved."""
    shape = len(moments.n), moments.n.shape[1] - 1
    blank, never = np.full(shape, np.nan), np.zeros(shape, bool)
    no_control = (moments.n[:, :1] == 0) | ((moments.n > 0) & (moments.effective_n == 0))
    effects = Effects(
        status=np.where(no_control, "no_control", "too_few_units")[:, 1:],
        mean_control=blank,
        mean_treatment=blank,
        estimate=blank,
        variance=blank,
        covariance=blank,
        control_variance=blank,
        df=blank,
        theta=blank,
        kept=np.ones((*shape, moments.owner.size), bool),
        borrowed_variance=never,
        floor_factor=blank,
        shared_slopes=never,
    )
    return Comparison(effects, effects, blank)


@np.errstate(all="ignore")
def baseline(moments: Moments, se_type: str, sandwich: Sandwich | None) -> tuple[Array, dict[str, Array]]:
    """Control's mean [B], and the variance [B] of its estimate under "cuped" and under "unadjusted"."""
    wanted = {name: mean_scores(solve(moments, name)) for name in ("cuped", "unadjusted")}
    found = variances(wanted, se_type, sandwich)
    return wanted["unadjusted"].fit.mean[:, 0], {name: found[name].control[:, 0] for name in wanted}


def _status(scores: Scores, total: Variance, undefined: Array, thin: Array, se_type: str) -> Array:
    """[B, V]: the first fault that a variant or the control has."""
    fit, moments = scores.fit, scores.fit.moments
    no_df = fit.residual_df * moments.df_share == 0
    few_clusters = np.zeros_like(no_df) if total.clusters is None else total.clusters < 2
    both_exact = scores.exact_fit & scores.exact_fit[:, :1]
    overflowed = ~np.isfinite(fit.effect + total.effect + total.control + total.df)
    is_defined = ~(undefined | undefined[:, :1])
    faults = {
        "no_control": (moments.n[:, :1] == 0) | ((moments.n > 0) & (moments.effective_n == 0)),
        "too_few_units": no_df | no_df[:, :1] | (is_defined & (thin | thin[:, :1])),
        "too_few_clusters": few_clusters | few_clusters[:, :1],
        "zero_denominator": ~is_defined,
        "no_variance": both_exact | (total.effect < LEAST_VARIANCE) | (total.df == 0),
        "out_of_range": overflowed | (total.effect < variance.least_reliable(scores, se_type)),
    }
    return np.select(list(faults.values()), list(faults), "ok")


def _larger(borrowed: Variance | None, floored: Variance | None) -> Variance | None:
    if not (borrowed and floored):
        return borrowed or floored
    is_floored = floored.effect > borrowed.effect
    effect = np.where(is_floored, floored.effect, borrowed.effect)
    control = np.where(is_floored, floored.control, borrowed.control)
    return Variance(effect, -control, control, borrowed.df)


def _effects(
    scores: Scores,
    own: Variance,
    borrowed: Variance | None,
    floored: Variance | None,
    doubt: Array,
    plain: Fit,
    se_type: str,
    fits: int,
) -> Effects:
    fit, n = scores.fit, scores.fit.moments.n
    extra = _larger(borrowed, floored)
    total = own.plus(extra) if extra else own
    # Adjustment can move a denominator of 0 off 0, or a small one across it.
    undefined = np.sign(fit.denominator) != np.sign(plain.denominator)
    thin = ~undefined & (doubt > MOST_DOUBT)
    status = _status(scores, total, undefined, thin, se_type)
    mean = np.where(undefined | thin, np.nan, fit.mean)
    # A ratio's variance rests on the units that hold its denominator, however many others there are.
    df = total.df / np.maximum(1, total.df * (np.maximum(doubt, doubt[:, :1]) - LEAST_DOUBT))
    theta = np.where(fit.kept[:, :1, 0], fit.theta[:, :1, 0, 0], np.nan) if fit.kept.size else np.nan
    never = np.zeros(n.shape, bool)
    borrows = borrowed.effect > 0 if borrowed else never

    def treatments(values: Array) -> Array:
        """Drops control, and puts the pairs of three_step side by side."""
        others = np.broadcast_to(values, n.shape + values.shape[2:])[:, 1:]
        return others.reshape(fits, others.shape[0] * others.shape[1] // fits, *others.shape[2:])

    def if_ok(values: Array | float) -> Array:
        return treatments(np.where(status == "ok", values, np.nan))

    return Effects(
        status=treatments(status),
        mean_control=treatments(mean[:, :1]),
        mean_treatment=treatments(mean),
        estimate=if_ok(fit.effect),
        variance=if_ok(total.effect),
        covariance=if_ok(total.covariance),
        control_variance=if_ok(total.control),
        df=if_ok(df),
        theta=if_ok(theta),
        kept=treatments(fit.kept & fit.kept[:, :1]),
        borrowed_variance=treatments(borrows),
        floor_factor=if_ok(np.where(borrows, 1, np.sqrt(total.effect / own.effect))),
        shared_slopes=treatments(never),
    )
