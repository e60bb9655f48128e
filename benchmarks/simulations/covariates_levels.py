"""Error rates under the default covariates.

The product builds a table of units once, and samples of it are split at random many times. NumPy sums the
rows for the product's statistics, and a test holds that equal to `analyze`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.simulations.covariates_tasks import TASKS, plain_covariates
from cuped_sql.readout.rules import BALANCE_THRESHOLD
from cuped_sql.stats import decisions
from cuped_sql.stats.effects import compare
from cuped_sql.stats.floor import Floor, is_even
from cuped_sql.stats.strata import Stratified

ALPHA = 0.05
SPLITS_OF_A_SAMPLE = 100
SPLITS_WITH_AN_EFFECT = 20  # the misses come from the few samples that hold the largest whale


@dataclass(frozen=True)
class Setting:
    task: str
    units: int
    share: float
    """Of the units, those in treatment."""
    winsorize: float | None = None
    by_day: bool = True
    lift: float = 0
    """Treatment multiplies each unit's value by 1 + lift."""

    def covariates(self, is_plain):
        automatic = [f"cuped_auto{number}_{column}" for column in TASKS[self.task] for number in (1, 2, 3, 4)]
        return plain_covariates(self.task) if is_plain else automatic


def _rows(setting, sample, is_plain):
    """Each unit's row under control and under treatment. One split sets the caps for all."""
    values = sample[TASKS[setting.task] + setting.covariates(is_plain)].to_numpy(float)
    control = np.column_stack([np.ones(len(values)), values])
    treated = control.copy()
    treated[:, 1] *= 1 + setting.lift
    if not setting.winsorize:
        return control, treated
    pooled = np.where(np.arange(len(values))[:, None] < setting.share * len(values), treated, control)
    caps = np.quantile(pooled, setting.winsorize, axis=0)
    caps = np.where(caps > pooled.min(0), caps, np.inf)
    return np.minimum(control, caps), np.minimum(treated, caps)


def _cells(rows, stratum, is_member):
    """[runs, strata, P, P]: the sums of products over one variant's rows."""
    cells = []
    for here in stratum == np.arange(stratum.max() + 1)[:, None]:
        products = rows[here, :, None] * rows[here, None, :]
        cells.append(np.tensordot(is_member[:, here].astype(float), products, 1))
    return np.stack(cells, 1)


def solve(setting, sample, is_treated, is_plain=False):
    """The product's comparison for each row of `is_treated`, which is [runs, units]."""
    outcomes, covariates = TASKS[setting.task], setting.covariates(is_plain)
    control, treated = _rows(setting, sample, is_plain)
    stratum = pd.factorize(sample.cuped_assigned_on)[0] * setting.by_day
    variants = (control, ~is_treated), (treated, is_treated)

    cells = np.stack([_cells(rows, stratum, members) for rows, members in variants], 2)
    cubes = np.stack([members @ rows[:, 1 : 1 + len(outcomes)] ** 3 for rows, members in variants], 1)
    runs, strata = cells.shape[:2]
    sums = cells.sum(1), np.zeros((runs, len(outcomes))), np.arange(len(covariates)), cubes
    moments = Stratified(*sums, cells=np.concatenate(cells), fit_of=np.arange(runs).repeat(strata))
    even = np.array([[is_even(each)] for each in moments.n])
    return compare(moments, "cuped", "welch", None, Floor(even))


def _of_one_sample(setting, sample, is_treated, is_plain):
    found = solve(setting, sample, is_treated, is_plain)
    control, treated = (rows.mean(0) for rows in _rows(setting, sample, is_plain))
    is_ratio = len(TASKS[setting.task]) == 2
    truth = (treated[1] - control[1]) / (control[2] if is_ratio else 1)
    adjusted, unadjusted = found.adjusted, found.unadjusted
    columns = {
        "error": adjusted.estimate - truth,
        "variance": adjusted.variance,
        "margin": decisions.critical(adjusted.df, ALPHA) * np.sqrt(adjusted.variance),
        "unadjusted_error": unadjusted.estimate - truth,
        "unadjusted_variance": unadjusted.variance,
        "balance": found.balance_p_value,
    }
    return pd.DataFrame({name: values[:, 0] for name, values in columns.items()}).dropna(subset="error")


def _summary(samples):
    """Variances are relative to each sample's unadjusted one, or else the largest whale would decide."""
    runs = pd.concat([each.assign(scale=each.unadjusted_variance.mean()) for each in samples])
    variance = np.mean(runs.error**2 / runs.scale)
    return {
        "estimated": len(runs),
        "too_low": np.mean(runs.error < -runs.margin),
        "too_high": np.mean(runs.error > runs.margin),
        "balance_alarms": np.mean(runs.balance < BALANCE_THRESHOLD),
        "variance": variance,
        "reported_over_true_error": np.sqrt(np.mean(runs.variance / runs.scale) / variance),
        "reported_reduction": np.mean(1 - runs.variance / runs.unadjusted_variance),
        "true_reduction": 1 - variance / np.mean(runs.unadjusted_error**2 / runs.scale),
    }


@np.errstate(all="ignore")
def rates(setting, table, runs):
    """A summary under the default covariates, and one under plain CUPED on the same splits."""
    rng, default, plain = np.random.default_rng(2013), [], []
    needed = [
        *TASKS[setting.task],
        *setting.covariates(True),
        *setting.covariates(False),
        "cuped_assigned_on",
    ]
    finished = table[needed].dropna()
    splits = SPLITS_WITH_AN_EFFECT if setting.lift else SPLITS_OF_A_SAMPLE
    for _ in range(runs // splits):
        sample = finished.sample(setting.units, random_state=rng)
        is_treated = rng.random((splits, setting.units)) < setting.share
        default.append(_of_one_sample(setting, sample, is_treated, is_plain=False))
        plain.append(_of_one_sample(setting, sample, is_treated, is_plain=True))
    return _summary(default), _summary(plain)
