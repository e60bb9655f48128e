"""Sample size and power, and the false-positive rate of re-randomised data."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from cuped_sql.stats.decisions import critical
from cuped_sql.stats.moments import Array

MOST_UNITS = 2**62
Z_95 = 1.96


@dataclass(frozen=True)
class Design:
    """A two-sided t-test of one variant against control. `units` counts those of all variants."""

    variance: float
    """Of the metric's mean, times the units that it is taken over."""
    shares: tuple[float, float]
    alpha: float
    units_per_cluster: float = 1

    def power(self, effect: float, units: float) -> float:
        centre, deviation = self._critical(units)
        distance = abs(effect) / self._error(units)
        return float(special.ndtr((np.array([distance, -distance]) - centre) / deviation).sum())

    def detectable(self, units: float, power: float) -> float:
        centre, deviation = self._critical(units)
        return (centre + float(special.ndtri(power)) * deviation) * self._error(units)

    def units(self, effect: float, power: float) -> int | None:
        """The fewest units that detect `effect`, by bisection; None if no number of them would."""
        low, high = math.ceil(2 * self.units_per_cluster / min(self.shares)), MOST_UNITS
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.detectable(middle, power) <= abs(effect) else (middle + 1, high)
        return low if low < MOST_UNITS else None

    def _error(self, units: float) -> float:
        return math.sqrt(self.variance / units * sum(1 / share for share in self.shares))

    def _critical(self, units: float) -> tuple[float, float]:
        """The centre and scale of a normal approximation to the noncentral t: Abramowitz-Stegun 26.7.10."""
        sizes = [max(2.0, share * units / self.units_per_cluster) for share in self.shares]
        df = sum(1 / n for n in sizes) ** 2 / sum(1 / (n**2 * (n - 1)) for n in sizes)  # Welch-Satterthwaite
        t = float(critical(np.array(df), self.alpha))
        return t * (1 - 1 / (4 * df)), math.sqrt(1 + t**2 / (2 * df))


def random_splits(random: np.random.Generator, buckets: int, weights: Array, splits: int) -> Array:
    """[splits, buckets]: each bucket's variant, in the planned proportions."""
    variants = np.searchsorted(np.cumsum(weights / weights.sum()), (np.arange(buckets) + 0.5) / buckets)
    return random.permuted(np.tile(variants, (splits, 1)), axis=1)


def rate_interval(rate: float, tests: int) -> tuple[float, float]:
    """Wilson's (1927) 95% score interval."""
    pull = Z_95**2 / tests
    middle, half = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, (middle - half) / (1 + pull)), min(1.0, (middle + half) / (1 + pull))
