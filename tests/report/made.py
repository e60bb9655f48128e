"""Results made from chosen numbers, which the readout then corrects and judges."""

import datetime
import random

import numpy as np
from scipy.stats import norm

import cuped_sql as cs
from cuped_sql.notes import Note
from cuped_sql.readout import rules
from cuped_sql.readout.tabulate import plain_rows

TODAY = datetime.date(2026, 3, 28)


def row(estimate=2.0, error=0.5, baseline=10.0, **given):
    """A consistent row with normal intervals. The always-valid one is 3 errors wide each way."""
    low, high = estimate - 1.96 * error, estimate + 1.96 * error
    p_value = 2 * norm.sf(abs(estimate / error))
    return {
        **failed("ok"),
        "mean_control": baseline,
        "mean_treatment": baseline + estimate,
        "estimate": estimate,
        "std_error": error,
        "p_value": p_value,
        "p_value_adj": p_value,
        "conf_low": low,
        "conf_high": high,
        "rel_estimate": estimate / abs(baseline),
        "rel_conf_low": low / abs(baseline),
        "rel_conf_high": high / abs(baseline),
        "p_value_seq": min(1, 0.05 * 2.718 ** ((9 - (estimate / error) ** 2) / 2)),
        "conf_low_seq": estimate - 3 * error,
        "conf_high_seq": estimate + 3 * error,
        "rel_conf_low_seq": (estimate - 3 * error) / abs(baseline),
        "rel_conf_high_seq": (estimate + 3 * error) / abs(baseline),
        "estimate_unadjusted": estimate + error / 2,
        "std_error_unadjusted": 2 * error,
        "variance_reduction": 0.75,
        **given,
    }


def failed(status, **given):
    key = {"metric": "revenue", "segment": "all", "segment_value": "all", "variant": "new", "control": "old"}
    counts = {"n_control": 5000, "n_treatment": 5000}
    return {
        **dict.fromkeys(cs.Results.columns),
        **key,
        **counts,
        "role": "secondary",
        "status": status,
        **given,
    }


@np.errstate(all="ignore")
def results(*rows, better="higher", spec=None, running=False, notes=(), **given):
    """`notes` go on every row, before those in its own "notes"."""
    metrics = {each["metric"]: {"better": better} for each in rows}
    base = {"source": "units", "variant": "variant", "control": rows[0]["control"], "metrics": metrics}
    experiment = cs.Experiment.from_dict(base | (spec or {}))
    columns = rules.Columns(
        **{
            name: np.array([each[name] for each in rows], float if kind is float else object)
            for name, kind in cs.Results.columns.items()
        }
    )
    vars(columns).update(better=better, running=running, correction=experiment.correction, notes=None)
    vars(columns).update(alpha=experiment.alpha, conf_level=1 - experiment.alpha, estimator="cuped")
    vars(columns).update(assigned_control=50_000, assigned_treatment=50_000, se_type="auto")
    vars(columns).update(switcher_share=0, trigger_imbalance=0, stalled_on="")
    vars(columns).update(verdict_alpha=experiment.alpha, ended=not running)
    end = experiment.source.end
    columns.planned_end = datetime.date.fromisoformat(end) if end else None
    columns.srm_p_value = np.full(len(rows), np.fmin.reduce(columns.srm_p_value))
    chosen = columns.p_value_adj
    rules.correct(columns)
    columns.p_value_adj = chosen
    rules.judge(columns)
    own_notes = [[*notes, *(each["notes"] or ())] for each in rows]
    return cs.Results(experiment, plain_rows(columns, len(rows)), own_notes, **given)


def grid(metrics, variants, values=(), days=0, **given):
    """Seeded effects for every metric, variant and value of one segment, with `days` of history."""
    draw = random.Random(1)
    rows, history = [], []
    for metric in metrics:
        size = 10 ** draw.uniform(-2, 3)
        for variant in variants:
            key = {"metric": metric, "variant": variant, "baseline": 60 * size, "as_of": TODAY}
            overall = row(draw.gauss(0, 3) * size, size, balance_p_value=draw.random(), **key)
            overall["p_value_adj"] = min(1, overall["p_value"] * len(metrics) * len(variants))
            rows.append(overall)
            for back in range(days, 0, -1):
                error = size * ((days + 1) / (days + 1 - back)) ** 0.5
                earlier = row(draw.gauss(overall["estimate"], error - size), error, **key)
                history.append(earlier | {"as_of": TODAY - datetime.timedelta(back)})
            key |= {"segment": "country", "heterogeneity_p_value": draw.random()}
            for index, value in enumerate(values):
                error = size * (2 + index % 5)
                counts = {"n_control": 20_000 - index, "n_treatment": 20_000 - index}
                rows.append(
                    row(draw.gauss(overall["estimate"], error), error, segment_value=value, **key | counts)
                )
    return results(*rows, history=history, **given)


def crowded():
    """30 metrics and 4 variants, with names that do not fit."""
    metrics = [
        f"checkout_funnel_step_{index}_completed_within_seven_days_of_first_exposure" for index in range(30)
    ]
    variants = ["One-page checkout with saved cards and express delivery", "b", "新しいチェックアウト"]
    values = ["DE", "United Kingdom of Great Britain and Northern Ireland", "(missing)"]
    spec = {"name": "checkout_redesign_for_returning_customers_on_every_platform_2026_q1"}
    return grid(metrics, variants, values, days=10, spec=spec, notes=[Note("null_variant", rows=12)])
