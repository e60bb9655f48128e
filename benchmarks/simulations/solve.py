"""Two routes from a table of data.py to result columns, with one entry a run for the last variant.

`by_analyze` is the whole product. `by_moments` sums the rows in NumPy and hands the sums to the product's
statistics, which is many times quicker. A test holds the two equal.
"""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa

import cuped_sql as cs
from benchmarks.simulations.data import one_row_each
from cuped_sql.stats import decisions
from cuped_sql.stats.clusters import Clusters
from cuped_sql.stats.effects import compare
from cuped_sql.stats.floor import Floor, is_even
from cuped_sql.stats.moments import Moments, sum_by
from cuped_sql.stats.strata import Stratified

SEED = 2013
ALPHA = 0.05
INTERVALS = {"effect": "conf_{}", "lift": "rel_conf_{}", "always-valid": "conf_{}_seq"}
COLUMNS = ["balance_p_value", *(name.format(end) for name in INTERVALS.values() for end in ("low", "high"))]


def _covariates(table):
    return [name for name in table if name.startswith("x")]


def by_analyze(table, **spec):
    """Each run is one value of a segment column."""
    metric = {"covariates": _covariates(table)} | ({"per": "per"} if "per" in table else {})
    spec |= {"source": pa.table(one_row_each(table)), "variant": "variant", "control": 0, "segments": ["run"]}
    spec |= {"metrics": {"y": metric}, "strata": ["stratum"] if "stratum" in table else None}
    spec |= {"cluster": "cluster" if "cluster" in table else None}
    last = str(table["variant"].max())
    results = cs.analyze(cs.Experiment.from_dict(spec))
    rows = [row for row in results if row["segment"] == "run" and row["variant"] == last]
    return {name: np.array([row[name] for row in rows], float) for name in COLUMNS}


def _grams(table, columns, slot, slots):
    row = [1, *(table[name] for name in columns)]
    gram = np.zeros((slots, len(row), len(row)))
    for i, j in combinations_with_replacement(range(len(row)), 2):
        gram[:, i, j] = gram[:, j, i] = np.bincount(slot, table["count"] * row[i] * row[j], slots)
    return gram


def _sums(table):
    """The moments, and the cells that `Clusters` takes if there are any."""
    outcomes = [name for name in ("y", "per") if name in table]
    columns, run, variant = outcomes + _covariates(table), table["run"], table["variant"]
    runs, variants, strata = run.max() + 1, variant.max() + 1, np.max(table.get("stratum", 0)) + 1
    stratum = run * strata + table.get("stratum", 0)
    cells = _grams(table, columns, stratum * variants + variant, runs * strata * variants)
    cells, fit_of = cells.reshape(-1, variants, *cells.shape[1:]), np.arange(runs).repeat(strata)
    cubes = [table["count"] * table[name] * table[name] ** 2 for name in outcomes]
    cubes = np.column_stack([np.bincount(run * variants + variant, each, runs * variants) for each in cubes])
    shift, owner = np.zeros((runs, len(outcomes))), np.arange(len(_covariates(table)))
    given = sum_by(fit_of, cells, runs), shift, owner, cubes.reshape(runs, variants, -1)
    moments = Stratified(*given, cells=cells, fit_of=fit_of) if "stratum" in table else Moments(*given)
    if "cluster" not in table:
        return moments, None
    number = table["cluster"].max() + 1
    _, first, slot = np.unique(stratum * number + table["cluster"], return_index=True, return_inverse=True)
    places = variant[first], stratum[first], (run * number + table["cluster"])[first]
    grams = _grams(table, columns, slot, len(first))
    return moments, (grams.__getitem__, grams[:, 0, 0], *places, np.arange(runs).repeat(number))


def _in_warehouse(clusters):
    """The warehouse sums cr1 with no cubes."""
    return lambda wanted: [replace(each, cubes=None) for each in clusters(wanted)]


@np.errstate(all="ignore")
def by_moments(table, se_type="auto", estimator="cuped", planned_units=None, segment=False, stand_in=False):
    """`segment` makes the runs segments of one experiment. `stand_in` takes cr1, as many clusters do."""
    moments, cells = _sums(table)
    error, sandwich, assigned = "welch", None, moments.n
    if cells:
        error = "cr1" if stand_in else "cr2"
        sandwich = Clusters(*cells, error, nesting=len(cells[-1]) / len(cells[1]))
        variant = np.zeros(len(sandwich.fit_of), int)
        variant[sandwich.cluster] = sandwich.variant
        assigned = sum_by(sandwich.fit_of, np.eye(2)[variant], len(moments.n))
        sandwich = _in_warehouse(sandwich) if stand_in else sandwich
    even = is_even(assigned.sum(0)) if segment else np.array([[is_even(each)] for each in assigned])
    found = compare(moments, estimator, error, sandwich, Floor(even) if se_type == "auto" else None)

    effects = found.adjusted
    estimate, size = effects.estimate, np.abs(effects.mean_control)
    error, control_error = np.sqrt(effects.variance), np.sqrt(effects.control_variance)
    critical = decisions.critical(effects.df, ALPHA)
    units = moments.n[:, :1] + moments.n[:, 1:]
    progress = units / planned_units if planned_units else decisions.OPEN_ENDED_PROGRESS
    information = decisions.mixture_information(progress, 1, ALPHA)
    critical_seq = np.maximum(decisions.always_valid(estimate / error, information, ALPHA)[1], critical)
    correlation = np.nan_to_num(np.sign(effects.mean_control) * effects.covariance / error / control_error)
    columns = [
        found.balance_p_value,
        *(estimate + sign * critical * error for sign in (-1, 1)),
        *decisions.fieller(
            estimate / size, critical * error / size, critical * control_error / size, correlation
        ),
        *(estimate + sign * critical_seq * error for sign in (-1, 1)),
    ]
    return {name: column[:, -1] for name, column in zip(COLUMNS, columns, strict=True)}


def tables(design, outcome, runs):
    """Seeded batches of about a million rows."""
    rng = np.random.default_rng(SEED)
    step = min(1_000, max(1, 10_000_000 // len(outcome(rng, design(rng, 10))["run"])))
    for done in range(0, runs, step):
        yield outcome(rng, design(rng, min(step, runs - done)))
