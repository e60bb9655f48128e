"""Cuts work into pieces of a size that is safe to hold."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUDGET = 4_000_000  # numbers in a piece's largest array


def within(cost: NDArray[Any], budget: int | None = None) -> list[slice]:
    """Runs of neighbours whose costs add up to the budget at most, not counting each run's last."""
    before = cost.cumsum() - cost
    _, starts = np.unique(before // (budget or BUDGET), return_index=True)
    return [slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(cost)])]


def evenly(count: int, cost: int) -> list[slice]:
    """The same for `count` things of one cost, which need not be listed."""
    step = max(1, BUDGET // max(1, cost))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
