"""Sample size and power, and the false-positive rate of re-randomised data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from cuped_sql.stats.decisions import always_valid, critical
from cuped_sql.stats.moments import Array

MOST_UNITS = 2**62
Z_95 = 1.96
USUAL_POWER = 0.8


@dataclass(frozen=True)
class Design:
    """A two-sided t-test of one variant against control. `units` counts those of all variants."""

    variance: float
    """Of the metric's mean, times the units that it is taken over."""
    shares: tuple[float, float]
    level: Callable[[float], float]
    """What its p-value must be below, given the units."""
    units_per_cluster: float = 1

    def power(self, effect: float, units: float) -> float:
        centre, deviation = self._critical(units)
        distance = abs(effect) / self._error(units)
        return float(special.ndtr((np.array([distance, -distance]) - centre) / deviation).sum())

    def detectable(self, units: float, power: float) -> float:
        centre, deviation = self._critical(units)
        return (centre + float(special.ndtri(power)) * deviation) * self._error(units)

    def units(self, effect: float, power: float) -> int | None:
        """The fewest units that detect `effect`; None if no number of them would."""
        least = math.ceil(2 * self.units_per_cluster / min(self.shares))
        return fewest(lambda units: self.detectable(units, power) <= abs(effect), least, MOST_UNITS)

    def normal_deviate(self, effect: float, units: float) -> float:
        """The effect, in standard errors, at which a z-test would have this t-test's power."""
        centre, deviation = self._critical(units)
        beyond = (abs(effect) / self._error(units) - centre) / deviation
        return float(_normal_critical(np.array(self.level(units)))) + beyond

    def _error(self, units: float) -> float:
        return math.sqrt(self.variance / units * sum(1 / share for share in self.shares))

    def _critical(self, units: float) -> tuple[float, float]:
        """The centre and scale of a normal approximation to the noncentral t: Abramowitz-Stegun 26.7.10."""
        sizes = [max(2.0, share * units / self.units_per_cluster) for share in self.shares]
        df = sum(1 / n for n in sizes) ** 2 / sum(1 / (n**2 * (n - 1)) for n in sizes)  # Welch-Satterthwaite
        t = float(critical(np.array(df), self.level(units)))
        return t * (1 - 1 / (4 * df)), math.sqrt(1 + t**2 / (2 * df))


def fewest(is_enough: Callable[[int], bool], least: int, most: int) -> int | None:
    """By bisection. None if even `most` is not enough."""
    if not is_enough(most):
        return None
    while least < most:
        middle = (least + most) // 2
        least, most = (least, middle) if is_enough(middle) else (middle + 1, most)
    return most


def variance_at_margin(adjusted: float, plain: float, shares: tuple[float, float], lift: float) -> float:
    """The `Design.variance` of the test that Fieller's interval excludes `lift`.

    That tests treatment - (1 + lift) * control. The error of the covariates' pooled mean, which is what
    adjustment took from the `plain` variance, cancels from it only in part.
    """
    control, treatment = shares
    residual = adjusted * ((1 + lift) ** 2 / control + 1 / treatment)
    pooled = lift**2 * max(0, plain - adjusted) / (control + treatment)
    return (residual + pooled) / (1 / control + 1 / treatment)


def corrected_level(alpha: Array | float, comparisons: Array | int, correction: str) -> Array:
    """The two-sided level that one effect must reach, if it is the only real one among its family's.

    `comparisons` is the family's metrics times the variants other than control. For a guardrail to be safe
    it is 1. Holm and Benjamini-Hochberg start at Bonferroni's level.
    """
    level: Array = alpha / np.where(correction == "none", 1, comparisons)
    return level


def chance_to_ship(
    gains: Sequence[float],
    headrooms: Sequence[float],
    alpha: float,
    correction: str,
    *,
    treatments: int = 1,
) -> float:
    """The power of the whole rule for one variant, with metrics taken as independent and samples as large.

    `gains` has each primary's true gain, and `headrooms` each guardrail's margin less its true loss. Both are
    in standard errors at the end, where the tests have the level `alpha`.
    """
    comparisons = len(gains) * treatments
    to_win = _normal_critical(corrected_level(alpha, comparisons, correction))
    # Once one primary is better, a stepwise correction is milder on the next, which may be worse.
    rest = comparisons if correction == "bonferroni" else max(1, comparisons - 1)
    to_lose = _normal_critical(corrected_level(alpha, rest, correction))
    better, worse = special.ndtr(np.array(gains) - to_win), special.ndtr(-np.array(gains) - to_lose)
    some_better_none_worse = np.prod(1 - worse) - np.prod(1 - worse - better)
    to_be_safe = _normal_critical(corrected_level(alpha, 1, correction))
    return float(some_better_none_worse * np.prod(special.ndtr(np.array(headrooms) - to_be_safe)))


def growth_to_detect(effect: Array, level: Array, power: float = USUAL_POWER) -> Array:
    """How many times its present size an experiment must be. `effect` is in present standard errors."""
    growth: Array = ((_normal_critical(level) + special.ndtri(power)) / effect) ** 2
    return growth


def growth_to_detect_while_running(
    effect: Array, level: Array, information: Array, information_grows: bool, power: float = USUAL_POWER
) -> Array:
    """The same for the always-valid test. If its boundary moves with the size, a few rounds settle it."""
    growth = np.ones_like(effect)
    for _ in range(30 if information_grows else 1):
        _, boundary = always_valid(effect, information * growth, level)
        needed = ((boundary + special.ndtri(power)) / effect) ** 2
        growth = np.sqrt(growth * needed)
    return np.asarray(needed)


def _normal_critical(level: Array) -> Array:
    value: Array = -special.ndtri(level / 2)
    return value


def random_splits(random: np.random.Generator, buckets: int, weights: Array, splits: int) -> Array:
    """[splits, buckets]: each bucket's variant, in the planned proportions."""
    variants = np.searchsorted(np.cumsum(weights / weights.sum()), (np.arange(buckets) + 0.5) / buckets)
    arms = np.tile(variants.astype(np.int8), (splits, 1))
    return random.permuted(arms, axis=1, out=arms)


def rate_interval(rate: float, tests: int) -> tuple[float, float]:
    """Wilson's (1927) 95% score interval."""
    pull = Z_95**2 / tests
    middle, half = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (middle - half) / (1 + pull)), min(1.0, (middle + half) / (1 + pull))
