"""A weighted distribution, known by some of its steps, and what its tied values are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuped_sql.stats.moments import Array

NEAR = 3  # standard errors from the level, within which a tie can matter
HEAVY = 0.5  # the share, in standard errors, above which it does
LEAST_TIE = 3  # observations
SPIKE = 3  # an atom holds this many times what its neighbours do,
SPIKE_MARGIN = 5  # and this many observations more, which chance would not give
SPARSEST_GRID = 3  # steps from one value to the next, typically
GRID_TOLERANCE = 0.02  # of a step: single-precision cents are not evenly spaced


@dataclass(frozen=True)
class Distribution:
    """Each array has one entry for a step, in rising order. A step is one distinct value, or a narrow bin."""

    smallest: Array
    largest: Array
    n: Array
    share_below: Array
    share_through: Array
    """Of the values below the step or in it."""
    value_before: Array
    """The nearest value below the step, and NaN if there is none."""
    n_before: Array
    value_after: Array
    n_after: Array

    def holding(self, level: float) -> int:
        """The first step that reaches this level."""
        return min(int(np.searchsorted(self.share_through, level)), len(self.n) - 1)

    def span(self, low: float, high: float) -> tuple[float, float]:
        """Two values, between which lie the quantiles at these levels and all those between."""
        first = max(int(np.searchsorted(self.share_below, low, "right")) - 1, 0)
        return float(self.smallest[first]), float(self.largest[self.holding(high)])

    def cut(self, level: float) -> tuple[float, float]:
        """A value near this quantile that parts the values in two, if any does, and the share above it."""
        at = self.holding(level)
        if np.isnan(self.value_after[at]) and not np.isnan(self.value_before[at]):
            return float(self.value_before[at]), float(1 - self.share_below[at])
        return float(self.largest[at]), float(1 - self.share_through[at])

    def tie(self, level: float) -> tuple[float, float, float]:
        """A bound on each side of the value that holds this level, and its part that is below the level."""
        at = self.holding(level)
        low, high = self.smallest[at], self.largest[at]
        before = np.nan_to_num(self.value_before[at], nan=low - abs(low) - 1)
        after = np.nan_to_num(self.value_after[at], nan=high + abs(high) + 1)
        part = (level - self.share_below[at]) / (self.share_through[at] - self.share_below[at])
        # Between two floats that are neighbours, the midpoint may round to the upper one.
        bounds = np.minimum([(before + low) / 2, (high + after) / 2], np.nextafter([low, after], -np.inf))
        return float(bounds[0]), float(bounds[1]), float(part)

    def points(self, level: float, step: float) -> tuple[Array, Array]:
        """The levels and values of the quantile function, to be joined by straight lines.

        With a rounding `step`, each value is spread evenly over it. Without one, each observation stands at
        the part `level` of its own weight, which at that level is numpy.quantile's default.
        """
        if step:
            levels = np.concatenate([self.share_below, self.share_through])
            values = np.concatenate([self.smallest - step / 2, self.largest + step / 2])
            return np.sort(levels), np.sort(values)
        weight = (self.share_through - self.share_below) / self.n
        first, last = self.share_below + level * weight, self.share_through - (1 - level) * weight
        levels = np.concatenate([first - weight, first, last, last + weight])
        values = np.concatenate([self.value_before, self.smallest, self.largest, self.value_after])
        known = ~np.isnan(values)
        return np.sort(levels[known]), np.sort(values[known])


@dataclass(frozen=True)
class Ties:
    step: float = 0
    """What the values are rounded to, if that matters."""
    at_atom: bool = False
    """Whether one value near the quantile, such as 0 or a cap, holds far more than its neighbours."""
    at_gap: bool = False
    """Whether the values thin out sharply on one side of it, as between two modes."""

    @property
    def jumps(self) -> bool:
        """Whether the quantile function has no slope to speak of."""
        return self.at_atom or self.at_gap


def find_ties(arms: Sequence[Distribution], errors: Sequence[float], level: float) -> Ties:
    """One reading for all the arms, given the standard error of each one's share below its quantile."""
    steps = []
    for arm, error in zip(arms, errors, strict=True):
        is_near = (arm.share_through >= level - NEAR * error) & (arm.share_below <= level + NEAR * error)
        share = arm.share_through - arm.share_below
        is_heavy = (arm.smallest == arm.largest) & (arm.n >= LEAST_TIE) & (share > HEAVY * error)
        down, up = arm.smallest - arm.value_before, arm.value_after - arm.largest
        steps.append(np.array([is_heavy, arm.n, down, up, arm.n_before, arm.n_after])[:, is_near])
    found = np.concatenate(steps, axis=1)
    is_heavy, n, gaps, neighbours = found[0] > 0, found[1], found[2:4], found[4:]
    if not is_heavy.any():
        return Ties()
    if np.isnan(gaps).all():
        return Ties(at_atom=True)
    step = float(np.nanmin(gaps))
    multiples = gaps / step
    is_off_grid = np.abs(multiples - multiples.round()) > GRID_TOLERANCE * multiples
    is_grid = not is_off_grid.any() and bool(np.nanmedian(multiples) <= SPARSEST_GRID)
    # The least or the greatest value has one side only, so nothing says that it is rounded.
    adjacent = np.where(is_grid & (multiples.round() == 1), neighbours, 0)
    usual = np.where(np.isnan(gaps).any(0), 0, np.sqrt((adjacent + 1).prod(0)))
    if (is_heavy & (n > SPIKE * usual + SPIKE_MARGIN)).any():
        return Ties(at_atom=True)
    return Ties(step=step if is_grid else 0)
