"""The greatest loss that a guardrail's data allow. Like rules.py, this also runs on SQL expressions."""

import numpy as np

from cuped_sql.readout.columns import Columns
from cuped_sql.spec import OVERALL
from cuped_sql.stats import decisions
from cuped_sql.stats.moments import Array

FEW_EVENTS = 300  # of a rate's rarer outcome, from which on the observed variance serves
SMALL_VARIANT = 0.5  # times control's units


def is_guardrail(row: Columns) -> Array:
    """Its segment rows are for exploring, and get the verdicts of any metric."""
    found: Array = (row.role == "guardrail") & (row.segment == OVERALL)
    return found


def worst_lifts(row: Columns) -> None:
    """The bad end of the lift's interval, at the level of the verdict and with no correction."""
    final_critical = decisions.stricter_critical(row.critical, row.alpha, row.verdict_alpha)
    row.verdict_critical = np.where(row.running, row.critical_seq, final_critical)
    row.widening = np.sqrt(1 + _variance_hidden_by_luck(row))
    low, high = decisions.fieller(
        row.rel_estimate,
        row.verdict_critical * row.rel_error * row.widening,
        row.verdict_critical * row.rel_control_error,
        row.rel_correlation / row.widening,
    )
    row.worst_lift = np.where(is_guardrail(row), np.where(row.better == "higher", low, high), np.nan)


def _variance_hidden_by_luck(row: Columns) -> Array:
    """As a share of the effect's. A variant that happens to miss its failures looks both good and precise.

    So its variance is at least what a loss of the whole margin would give it, as in a score test (Farrington
    and Manning 1990). For a rate that is known. A cost, such as latency, is taken to spread as it grows.
    """
    row.control_part = -row.control_correlation * row.control_error / row.std_error
    row.at_margin = 1 + np.where(row.better == "higher", -row.margin, row.margin)
    row.like_control = row.control_part * row.n_control / row.n_treatment
    rate = row.control_mean * row.at_margin
    row.spread_at_margin = np.maximum(rate * (1 - rate), 0)
    row.control_spread = row.control_mean * (1 - row.control_mean)
    of_rate = np.where(
        (row.control_spread > 0) & (row.borrowed_variance == 0),
        row.like_control * row.spread_at_margin / row.control_spread,
        row.spread_at_margin / row.n_treatment / row.std_error**2,
    )
    is_rare = row.is_rate & (row.n_treatment * row.spread_at_margin < FEW_EVENTS)
    is_small_cost = (row.better == "lower") & (row.n_treatment < SMALL_VARIANT * row.n_control)
    of_cost = np.where(is_small_cost & np.invert(row.is_rate), row.like_control * row.at_margin**2, 0)
    row.least_part = np.where(is_rare, of_rate, of_cost)
    hidden: Array = np.maximum(row.least_part - (1 - row.control_part), 0)
    return hidden
