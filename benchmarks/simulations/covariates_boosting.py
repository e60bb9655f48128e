"""The yardstick: cross-fitted gradient boosting on every kind of event in the same days of history."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.simulations.covariates_logs import HISTORY_DAYS
from benchmarks.simulations.covariates_tasks import TASKS, analyze_units, metric, plain_covariates

SPANS = 1 / 24, 1, 3, 7, 14, 28, HISTORY_DAYS
ONE_DAY = pd.Timedelta(days=1)


def features(log):
    """By user_id, from the events before each unit's assignment."""
    assigned_at = log.assignments.set_index("user_id").assigned_at
    events = log.events.join(assigned_at, on="user_id", how="inner")
    events["age"] = (events.assigned_at - events.happened_at) / ONE_DAY
    events = events[(events.age > 0) & (events.age <= HISTORY_DAYS)].assign(day=lambda rows: rows.age // 1)
    found = {
        "days_so_far": (pd.Timestamp(log.as_of) - assigned_at) / ONE_DAY + 1,
        "hour": assigned_at.dt.hour,
    }
    for span in SPANS:
        recent = events[events.age <= span]
        totals = recent.groupby("user_id").agg({"amount": "sum", "item": "nunique", "day": "nunique"})
        counts = recent.groupby(["user_id", "kind"]).size().unstack()
        found |= {f"{name} {span}": values for name, values in totals.join(counts).items()}
    for kind, rows in events.groupby("kind"):
        ages = rows.groupby("user_id").age
        found |= {f"latest {kind}": HISTORY_DAYS - ages.min(), f"earliest {kind}": ages.max()}
    amounts = events[events.kind == "order"].groupby("user_id").amount
    found |= {"mean order": amounts.mean(), "largest order": amounts.max()}
    return pd.DataFrame(found).reindex(assigned_at.index).fillna(0)


def _prediction(known, outcome):
    model = HistGradientBoostingRegressor(
        learning_rate=0.06,
        max_iter=100,
        max_leaf_nodes=10,
        min_samples_leaf=50,
        max_features=0.3,
        max_bins=127,
        early_stopping=False,
        random_state=0,
    )
    return cross_val_predict(model, known, outcome, cv=KFold(5, shuffle=True, random_state=0))


def boosted_errors(log, units, tasks):
    """Standard errors with the prediction as a covariate: beside plain CUPED's, since trees cannot
    extrapolate to the largest units, and beside the default's, which shows how much those leave unused.
    """
    known, predictions, metrics = features(log).loc[units.user_id].to_numpy(float), {}, {}
    for task in tasks:
        value, *per = (units[column].to_numpy(float) for column in TASKS[task])
        outcome = value - per[0] * value.sum() / per[0].sum() if per else value
        name, finished = f"prediction_{len(predictions)}", np.isfinite(outcome)
        predictions[name] = np.zeros(len(units))
        predictions[name][finished] = _prediction(known[finished], outcome[finished])
        metrics[f"{task}, boosted"] = metric(task, covariates=[name, *plain_covariates(task)])
        metrics[f"{task}, both"] = metric(task, covariates=[name, "auto"])
    return {row["metric"]: row["std_error"] for row in analyze_units(units.assign(**predictions), metrics)}
