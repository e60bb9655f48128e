"""Quantile effects from the rows, with no code shared with the package, and tables that hold arrays."""

import numpy as np
from scipy import special

ARRAY_OF = {"snowflake": "array_agg({0})", "spark": "collect_list({0})"}


def with_arrays(engine, frame, names):
    """Loads a frame whose columns `names` hold lists, and gives the table. Its `id` numbers the units."""
    table, selects, joins = engine.new_name(), ["units.*"], []
    for name in names:
        events = frame[["id", name]].explode(name).dropna().astype({name: float})
        array = ARRAY_OF.get(engine.name, "array_agg({0})").format(name)
        selects.append(f"of_{name}.{name}")
        joins.append(
            f"left join (select id, {array} as {name} from {engine.load(events)} group by id) as of_{name}"
            f" on of_{name}.id = units.id"
        )
    units = engine.load(frame.drop(columns=names))
    engine.run(f"create table {table} as select {', '.join(selects)} from {units} as units {' '.join(joins)}")
    return table


def _quantile(values, weights, levels, level):
    """Between the observations, each of which stands at the part `level` of its own weight."""
    order = np.argsort(values)
    shares = weights[order] / weights.sum()
    return np.interp(levels, shares.cumsum() - (1 - level) * shares, values[order])


def effect(frame, level, *, treatment="b", covariates=None, strata=None, cluster=None):
    """Control "a"'s quantile of y, the other's, and the standard error of their difference.

    `covariates` gives a matrix from the frame. y may hold lists of events.
    """
    frame = frame[frame.arm.isin(["a", treatment])]
    is_treated = (frame.arm == treatment).to_numpy()
    stratum = np.unique(frame[strata], return_inverse=True)[1] if strata else np.zeros(len(frame), int)
    n = np.array([np.bincount(stratum, is_treated == arm) for arm in (False, True)])
    weight = (n.prod(0) / n.sum(0))[stratum] / n[is_treated.astype(int), stratum]
    weight /= weight[is_treated].sum()
    events = [np.atleast_1d(np.asarray(each, float)) for each in frame.y]
    count = np.array([len(each) for each in events])
    values, unit = np.concatenate(events), np.repeat(np.arange(len(frame)), count)

    def quantile(rows, levels):
        return _quantile(values[rows[unit]], weight[unit][rows[unit]], levels, level)

    def within(columns):
        dummies = np.column_stack([is_treated, np.eye(stratum.max() + 1)[stratum]])
        return columns - dummies @ np.linalg.lstsq(dummies, columns)[0]

    def error(rows, residual):
        groups = np.unique(frame[cluster], return_inverse=True)[1] if cluster else np.arange(len(frame))
        return np.sqrt((np.bincount(groups, weight * residual * rows) ** 2).sum())

    arms = ~is_treated, is_treated
    threshold = np.where(is_treated, quantile(arms[1], level), quantile(arms[0], level))
    excess = np.bincount(unit, (values <= threshold[unit]) - level, len(frame))
    x = covariates(frame) if covariates else np.zeros((len(frame), 0))
    theta = np.linalg.lstsq(within(x), within(excess))[0]
    pooled = np.average(
        x, 0, weight * np.where(is_treated, *(1 / (weight[rows] ** 2).sum() for rows in arms[::-1]))
    )
    found, variance = [], 0
    for rows in arms:
        mean_count = weight[rows] @ count[rows]
        found.append(quantile(rows, level + (weight[rows] @ x[rows] - pooled) @ theta / mean_count))
        width = 1.96 * error(rows, within(excess)) / mean_count / (level * (1 - level))
        low, high = quantile(rows, special.expit(special.logit(level) + np.array([-width, width])))
        slope = (high - low) / (2 * width * level * (1 - level))
        variance += (slope * error(rows, within(excess - x @ theta)) / mean_count) ** 2
    return *found, np.sqrt(variance)
