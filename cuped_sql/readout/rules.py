"""From each row's estimate to its intervals, corrections and verdict.

These rules are written once. Python runs them on arrays. scripts/generate_macros.py runs them on SQL
expressions, which gives dbt the same columns, so they may use only the NumPy functions that it lists.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuped_sql.notes import Note
from cuped_sql.spec import OVERALL
from cuped_sql.stats import decisions
from cuped_sql.stats.moments import Array

SRM_THRESHOLD = 0.001
BALANCE_THRESHOLD = 0.001  # for the whole experiment, however many metrics it has
MOST_SWITCHERS = 0.01  # of the units
NOTABLE_FLOOR = 1.05  # times the standard error


class Columns(SimpleNamespace):
    """Each attribute is a column, with NaN for NULL. The methods are all that works across rows."""

    def note(self, code: str, applies: Array, **values: Array) -> None:
        for at in np.flatnonzero(applies).tolist():
            self.row_notes[at] += (Note(code, **{name: column[at] for name, column in values.items()}),)

    def count(self, p_value: Array, family: Array) -> Array:
        """How many p-values each row's family has."""
        counts: Array = np.bincount(family, np.isfinite(p_value))[family].astype(int)
        return counts

    def least(self, values: Array) -> Array:
        """Over all the rows, and NaN if none has a value."""
        return np.full(len(values), np.fmin.reduce(values))

    def corrected(self, p_value: Array, correction: str, family: Array, test: Sequence[Array] = ()) -> Array:
        """Within each family, numbered from 0. Rows that agree in every column of `test` count as one."""
        adjusted, tested = np.full(len(p_value), np.nan), np.isfinite(p_value)
        for number in set(family[tested].tolist()):
            rows = np.flatnonzero(tested & (family == number))
            if not test:
                adjusted[rows] = decisions.adjust(p_value[rows], correction)
                continue
            keys = list(zip(*(column[rows].tolist() for column in test), strict=True))
            distinct = dict(zip(keys, p_value[rows].tolist(), strict=True))
            found = decisions.adjust(np.array(list(distinct.values())), correction)
            by_key = dict(zip(distinct, found.tolist(), strict=True))
            adjusted[rows] = [by_key[key] for key in keys]
        return adjusted


def read_out(row: Columns) -> None:
    """`row` holds what the solve gives: see tabulate.py, and macros/solve/results.sql for dbt."""
    _effects(row)
    _lifts(row)
    correct(row)
    judge(row)
    _explain_withholding(row)


def _effects(row: Columns) -> None:
    is_ok = row.solved_status == "ok"
    is_waiting = ~is_ok & (row.first_due != "")
    row.status = _first_match((is_waiting, "waiting"), otherwise=row.solved_status)
    row.note("waiting", is_waiting, day=row.first_due)
    row.conf_level = 1 - row.alpha
    # The mean of one unit, or of one cluster, would give away that unit's own value.
    has_clusters_enough = row.solved_status != "too_few_clusters"
    row.mean_control = np.where(has_clusters_enough & (row.n_control > 1), row.control_mean, np.nan)
    row.mean_treatment = np.where(has_clusters_enough & (row.n_treatment > 1), row.treatment_mean, np.nan)
    row.statistic = row.estimate / row.std_error
    row.conf_low = row.estimate - row.critical * row.std_error
    row.conf_high = row.estimate + row.critical * row.std_error

    row.information = decisions.mixture_information(
        row.n_control + row.n_treatment, row.planned_units, row.alpha
    )
    p_value_seq, critical_seq = decisions.always_valid(row.statistic, row.information, row.alpha)
    # The sequence is for large samples. With a handful of units or clusters it must not beat the t-test.
    row.p_value_seq = np.maximum(p_value_seq, row.p_value)
    row.critical_seq = np.maximum(critical_seq, row.critical)
    row.conf_low_seq = row.estimate - row.critical_seq * row.std_error
    row.conf_high_seq = row.estimate + row.critical_seq * row.std_error

    row.estimate_unadjusted = np.where(is_ok, row.plain_estimate, np.nan)
    row.std_error_unadjusted = np.where(is_ok, row.plain_error, np.nan)
    row.variance_reduction = 1 - (row.std_error / row.plain_error) ** 2
    row.balance_p_value = np.where(is_ok, row.balance_tail, np.nan)
    row.heterogeneity_p_value = np.where(is_ok, row.heterogeneity_tail, np.nan)
    row.note("covariate_left_out", is_ok & (row.unused_covariates != ""), columns=row.unused_covariates)
    row.note("borrowed_variance", is_ok & (row.borrowed_variance == 1))
    row.note(
        "variance_floor", row.floor_factor > NOTABLE_FLOOR, percent=np.floor(100 * row.floor_factor - 99.5)
    )


def _lifts(row: Columns) -> None:
    size = np.abs(row.control_mean)
    baseline = np.where(row.critical * row.control_error < size, size, np.nan)
    row.rel_estimate = row.estimate / baseline
    row.rel_error = row.std_error / baseline
    row.rel_control_error = row.control_error / baseline
    row.rel_correlation = np.sign(row.control_mean) * row.control_correlation

    def interval(critical: Array) -> tuple[Array, Array]:
        margin, control_margin = critical * row.rel_error, critical * row.rel_control_error
        return decisions.fieller(row.rel_estimate, margin, control_margin, row.rel_correlation)

    row.rel_conf_low, row.rel_conf_high = interval(row.critical)
    row.rel_conf_low_seq, row.rel_conf_high_seq = interval(row.critical_seq)
    row.note("no_lift", (row.status == "ok") & np.isnan(row.rel_estimate))


def correct(row: Columns) -> None:
    """The overall rows are one family of comparisons, and the segment rows another."""
    is_overall = row.segment == OVERALL
    row.family = np.where(is_overall, 0, 1)
    row.comparisons = row.count(row.p_value, row.family)
    row.p_value_adj = row.corrected(row.p_value, row.correction, row.family)
    row.p_value_seq_adj = row.corrected(row.p_value_seq, row.correction, row.family)
    row.heterogeneity_p_value_adj = row.corrected(
        row.heterogeneity_p_value, row.correction, row.family, test=[row.metric, row.segment, row.variant]
    )
    # Metrics that share their covariates repeat one balance test, which shows in its first digits.
    row.overall_balance = np.where(is_overall, row.balance_p_value, np.nan)
    row.balance_digits = np.floor(1e5 * np.log(row.balance_p_value + 1e-300))
    row.balance_p_value_adj = row.corrected(
        row.overall_balance, "bonferroni", row.family, test=[row.variant, row.balance_digits]
    )


def judge(row: Columns) -> None:
    low = np.where(row.running, row.conf_low_seq, row.conf_low)
    high = np.where(row.running, row.conf_high_seq, row.conf_high)
    p_value = np.where(row.running, row.p_value_seq_adj, row.p_value_adj)
    row.worst_balance = row.least(row.balance_p_value_adj)
    row.cause = _first_match(
        (row.switcher_share > MOST_SWITCHERS, "switchers"),
        (row.srm_p_value < SRM_THRESHOLD, "sample_ratio"),
        (row.worst_balance < BALANCE_THRESHOLD, "balance"),
        (row.stalled_on != "", "stalled"),
        otherwise="",
    )
    row.withheld_because = _first_match((row.cause == "", None), otherwise=row.cause)
    is_withheld = row.cause != ""
    row.verdict = _first_match(
        (row.status != "ok", "no_estimate"),
        (is_withheld, "withheld"),
        (~((low > 0) | (high < 0)), "unclear"),
        (p_value >= row.alpha, "borderline"),
        ((low > 0) == (row.better == "higher"), "better"),
        otherwise="worse",
    )
    row.heterogeneity_verdict = _first_match(
        (row.segment == OVERALL, None),
        (np.isnan(row.heterogeneity_p_value_adj), "no_estimate"),
        (is_withheld, "withheld"),
        (row.heterogeneity_p_value_adj >= row.alpha, "unclear"),
        (row.running, "may_differ"),  # the test holds for one look only
        otherwise="differs",
    )
    # For comparison, as many of its own standard errors wide as the interval that the verdict rests on.
    margin = (high - row.estimate) / row.std_error * row.std_error_unadjusted
    row.conf_low_unadjusted = row.estimate_unadjusted - margin
    row.conf_high_unadjusted = row.estimate_unadjusted + margin


def _explain_withholding(row: Columns) -> None:
    for cause in "switchers", "sample_ratio", "balance":
        row.note(f"withheld_{cause}", row.cause == cause)
    row.note("withheld_stalled", row.stalled_on != "", day=row.stalled_on)


def _first_match(*cases: tuple[Array, str | None], otherwise: Any) -> Array:
    labels: Array = np.array(otherwise, object) if isinstance(otherwise, str) else otherwise
    for condition, label in reversed(cases):
        labels = np.where(condition, np.array(label, object), labels)
    return labels
