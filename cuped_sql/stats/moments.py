"""Sums of products, and the linear algebra that has to know how far to trust them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuped_sql.stats import chunks

Array = NDArray[Any]
UNIT_ROUNDOFF = 2.0**-53  # of one addition of doubles
LEAST_ROUNDING = 1e-12  # allowed to a sum of however few rows
BLOCK = 32  # columns that `whiten` clears of the earlier ones in one matrix product


def divide(top: Any, bottom: Array) -> Array:
    """top / bottom, and 0 where bottom is not positive."""
    quotient: Array = top / np.where(bottom > 0, bottom, np.inf)
    return quotient


def rounding(rows: Array) -> Array:
    """The relative error that a sum over this many rows can hold."""
    return np.maximum(LEAST_ROUNDING, rows * UNIT_ROUNDOFF)


def sum_by(index: Array, values: Array, size: int) -> Array:
    """Add up the entries of `values` that share an index, along the first axis."""
    if (index[1:] < index[:-1]).any():
        order = np.argsort(index, kind="stable")
        index, values = index[order], values[order]
    slots, starts = np.unique(index, return_index=True)
    sums = np.zeros((size, *values.shape[1:]))
    sums[slots] = values if len(slots) == len(index) else np.add.reduceat(values, starts)
    return sums


def add_column(gram: Array, target: int, source: int, factor: Array) -> None:
    """Update sums of products [..., P, P] as if factor [...] x one column were added to another."""
    gram[..., target, :] += factor[..., None] * gram[..., source, :]
    gram[..., :, target] += factor[..., None] * gram[..., :, source]


def whiten(scatter: Array, noise: Array, allowed: Array | None = None) -> Array:
    """L [..., k, k] such that L'L inverts `scatter` [..., k, k].

    This is Gram-Schmidt, column by column. A column whose remainder is within the rounding `noise`
    [..., k] of the columns it was made from is constant or collinear. Its row of L is 0, as is that of
    a column that is not `allowed` [..., k].
    """
    whitener, size = np.zeros_like(scatter), scatter.shape[-1]
    for start in range(0, size, BLOCK):
        stop = min(start + BLOCK, size)
        before = whitener[..., :start, :stop]
        overlaps = before @ scatter[..., :stop, start:stop]
        rows, explained = -(overlaps.mT @ before), (overlaps**2).sum(-2)
        for j in range(start, stop):
            earlier = whitener[..., start:j, :stop]
            overlap = earlier @ scatter[..., :stop, j, None]
            row = rows[..., j - start, :] - (overlap.mT @ earlier)[..., 0, :]
            row[..., j] = 1
            remainder = scatter[..., j, j] - explained[..., j - start] - (overlap**2).sum((-2, -1))
            kept = remainder > (np.abs(row) * noise[..., :stop]).sum(-1) ** 2
            if allowed is not None:
                kept &= allowed[..., j]
            whitener[..., j, :stop] = divide(row, np.sqrt(np.where(kept, remainder, 0))[..., None])
    return whitener


@dataclass(frozen=True)
class Moments:
    gram: Array
    """[B, V, P, P]: the sum of v v' over each variant's rows, after a shift."""
    shift: Array
    """[B, m]: what was subtracted from the outcomes. It stays apart until variants are differenced."""
    owner: Array
    """[k]: the spec's covariate that each column comes from, be it a number, its NULL flag or a level."""
    cubes: Array | None = None
    """[B, V, m]: the sums of the shifted outcomes' cubes, if they were taken."""

    @cached_property
    def y(self) -> slice:
        return slice(1, 1 + self.shift.shape[-1])

    @cached_property
    def x(self) -> slice:
        return slice(self.y.stop, self.gram.shape[-1])

    @cached_property
    def n(self) -> Array:
        """[B, V]"""
        return self.gram[..., 0, 0]

    @property
    def effective_n(self) -> Array:
        """[B, V]: how many rows of equal weight would give as precise a mean."""
        return self.n

    @cached_property
    def centre(self) -> Array:
        """[B, V, P]: each variant's means, with 0 for the constant."""
        centre = divide(self.gram[..., 0, :], self.n[..., None])
        centre[..., 0] = 0
        return centre

    @cached_property
    def scatter(self) -> Array:
        """[B, V, P, P]: `gram` for centred rows."""
        scatter: Array = self.gram - self.gram[..., :, :1] * self.centre[..., None, :]
        scatter[..., 1:, 0] = 0
        return scatter

    # strata.py weights the next three in different ways. Without strata all rows weigh the same.
    @property
    def error_scatter(self) -> Array:
        """`scatter`, for the error of each variant's own mean."""
        return self.scatter

    @property
    def alike_scatter(self) -> Array:
        """`scatter`, for the error that the effect would have if the variants were alike."""
        return self.scatter

    @property
    def randomised_scatter(self) -> Array:
        """[B, 1, P, P]: the pooled `scatter`, for the differences that randomisation alone would give."""
        return self.pooled.scatter

    @cached_property
    def df(self) -> Array:
        """[B, V]: the rows, less what centring takes."""
        df: Array = np.maximum(self.n - 1, 0)
        return df

    @property
    def df_share(self) -> Array:
        """[B, V]: the part of `df` that unequal weights leave to `error_scatter`."""
        return np.ones_like(self.n)

    @property
    def leverage(self) -> Array:
        """[S, V]: what centring adds to each row's leverage."""
        return divide(1, self.n)

    @cached_property
    def noise(self) -> Array:
        """[B, V, P]: the square root of the rounding error in each column's sum of squares."""
        noise: Array = np.sqrt(rounding(self.n)[..., None] * np.abs(self.gram.diagonal(0, -2, -1)))
        return noise

    @cached_property
    def to_pooled_mean(self) -> Array:
        """[B, V, k]: the pooled covariate means minus each variant's."""
        return (self.pooled.centre - self.centre)[..., self.x]

    @cached_property
    def pooled(self) -> "Moments":
        """All variants as one."""
        return Moments(self.gram.sum(1, keepdims=True), self.shift, self.owner)

    def only(self, variants: Array) -> "Moments":
        """With no rows in the variants [B, V] that are false."""
        return replace(self, gram=np.where(variants[..., None, None], self.gram, 0))

    def pairs(self) -> "Moments":
        """Control with each other variant in turn, as B x (V - 1) fits of two variants."""

        def paired(sums: Array) -> Array:
            stacked = np.stack(np.broadcast_arrays(sums[:, :1], sums[:, 1:]), axis=2)
            return stacked.reshape(-1, *stacked.shape[2:])

        shift = self.shift.repeat(self.n.shape[1] - 1, axis=0)
        cubes = None if self.cubes is None else paired(self.cubes)
        return Moments(paired(self.gram), shift, self.owner, cubes)

    def pairs_in_chunks(self) -> Iterator["Moments"]:
        """`pairs`, for some of the other variants at a time."""
        for others in chunks.evenly(self.n.shape[1] - 1, 2 * self.gram[:, 0].size):
            chosen = [0, *range(1 + others.start, 1 + others.stop)]
            yield Moments(self.gram[:, chosen], self.shift, self.owner).pairs()

    def uncentred(self, combinations: Array) -> Array:
        """Linear combinations [B, V, n, P] rewritten for rows as they were summed: [S, V, n, P]."""
        plain = np.array(np.broadcast_to(combinations, (*self.n.shape, *combinations.shape[2:])))
        plain[..., 0] -= (plain @ self.centre[..., None])[..., 0]
        return plain
