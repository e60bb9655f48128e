"""Prints the tables of docs/covariates.md, and exits with 1 if a figure misses its target.

python -m benchmarks.simulations.covariates [--runs 10000] [--cdnow FILE] [savings] [levels] [ratios]
"""

import argparse
import sys
from itertools import product

import pandas as pd

from benchmarks.simulations import covariates_public as public
from benchmarks.simulations.alarms import MOST_FALSE_ALARMS
from benchmarks.simulations.covariates_boosting import boosted_errors
from benchmarks.simulations.covariates_levels import Setting, rates
from benchmarks.simulations.covariates_logs import LOYAL, SHAPES, WHALES, generate
from benchmarks.simulations.covariates_tasks import TASKS, analyze_log, units_of
from benchmarks.simulations.tails import MOST_IN_A_TAIL, split_name

MOST_VARIANCE_LEFT, MOST_BEHIND_BOOSTING = 0.90, 0.02
UNITS = 50_000
METHODS = {"Default": "{}", "Boosting": "{}, boosted", "Both": "{}, both"}
PUBLIC = {"cdnow": public.cdnow, "grocery": public.grocery, "retail": public.online_retail}
LEVELS = {
    "Revenue": [Setting("Revenue", *each) for each in product((200, 2_000, 20_000), (0.5, 0.1))],
    "Revenue, winsorized": [Setting("Revenue", units, 0.1, winsorize=0.99) for units in (200, 2_000)],
    "Revenue, no strata": [Setting("Revenue", 2_000, 0.1, by_day=False)],
    **{
        task: [Setting(task, *each) for each in product((200, 2_000, 20_000), (0.5, 0.1))]
        for task in ("Revenue per order", "Cart to paid")
    },
    "Bought in 24 hours": [Setting("Bought in 24 hours", units, 0.1) for units in (200, 2_000)],
}
WITH_AN_EFFECT = {
    f"Revenue, {lift:+.0%}": [Setting("Revenue", units, 0.5, lift=lift) for units in (2_000, 20_000)]
    for lift in (0.1, 0.3)
}


def show(title, rows):
    print(f"### {title}\n\n| {' | '.join(rows[0])} |\n|---|{'--:|' * (len(rows[0]) - 1)}")
    print(*(f"| {' | '.join(row.values())} |" for row in rows), "", sep="\n", flush=True)


def variance_left(name, log, tasks):
    """A row for each task, with each method's variance as a share of plain CUPED's."""
    results = analyze_log(log, tasks)
    errors = {metric: row["std_error"] for metric, row in results.items()}
    errors |= boosted_errors(log, units_of(log, tasks), tasks)
    for task in tasks:
        shares = {
            method: (errors[key.format(task)] / errors[f"{task}, plain"]) ** 2
            for method, key in METHODS.items()
        }
        yield {
            "Log": name,
            "Metric": task,
            **shares,
            "Default, of unadjusted": 1 - results[task]["variance_reduction"],
        }


def show_savings(title, rows):
    """Gives the means over all the rows."""
    found = pd.DataFrame(rows)
    overall = found.mean(numeric_only=True)
    for key in "Log", "Metric":
        means = found.groupby(key, sort=False).mean(numeric_only=True)
        means.loc["Mean"] = overall
        show(f"{title}, by {key.lower()}", means.map("{:.3f}".format).reset_index().to_dict("records"))
    each = found.pivot_table("Default", "Metric", "Log", sort=False)
    show(f"{title}: the default", each.map("{:.2f}".format).reset_index().to_dict("records"))
    return overall


def savings(given):
    logs = ((name, generate(shape, UNITS, seed=0)) for name, shape in SHAPES.items())
    means = show_savings("Generated logs", [row for each in logs for row in variance_left(*each, TASKS)])
    show_savings("Loyal or dormant", variance_left("Loyal or dormant", generate(LOYAL, 5_000, seed=0), TASKS))
    logs = ((name, log) for name, read in PUBLIC.items() if (path := vars(given)[name]) for log in read(path))
    if rows := [row for each in logs for row in variance_left(*each, public.PURCHASE_TASKS)]:
        show_savings("Public logs", rows)
    if means.Default > MOST_VARIANCE_LEFT:
        yield f"the default leaves {means.Default:.3f} of plain CUPED's variance on generated logs"
    if means.Default - means.Boosting > MOST_BEHIND_BOOSTING:
        yield f"the default is {means.Default - means.Boosting:.3f} behind boosting on generated logs"


def show_levels(title, log, named_settings, runs):
    """Yields the misses. The variance is a share of plain CUPED's, and the standard error of the true one."""
    table, rows = units_of(log, TASKS), []
    for name, settings in named_settings.items():
        for setting in settings:
            default, plain = rates(setting, table, runs)
            label = f"{name}, {setting.units:,} units, {split_name(setting.share)}"
            cells = {
                "Setting": label,
                "Tails": "{too_low:.1%} / {too_high:.1%}".format_map(default),
                "Plain CUPED's": "{too_low:.1%} / {too_high:.1%}".format_map(plain),
                "Balance alarms": f"{default['balance_alarms']:.2%}",
                "Variance": f"{default['variance'] / plain['variance']:.2f}",
                "Standard error": f"{default['reported_over_true_error']:.2f}",
                "Reduction": "{reported_reduction:.2f} / {true_reduction:.2f}".format_map(default),
            }
            rows.append(cells)
            if not setting.lift and max(default["too_low"], default["too_high"]) > MOST_IN_A_TAIL:
                yield f"a tail is too large for {label}"
            if default["balance_alarms"] > MOST_FALSE_ALARMS:
                yield f"the balance test fails too often for {label}"
    show(title, rows)


def levels(given):
    yield from show_levels("Whales", generate(WHALES, 60_000, seed=0), LEVELS | WITH_AN_EFFECT, given.runs)


def ratios(given):
    near_1 = {"Cart to paid": [Setting("Cart to paid", units, 0.1) for units in (200, 2_000)]}
    yield from show_levels("A rate near 1", generate(LOYAL, 4_000, seed=3), near_1, given.runs)
    rare = {"Revenue per order": [Setting("Revenue per order", 200, share) for share in (0.5, 0.1)]}
    sparse = generate(SHAPES["Sparse purchases"], 20_000, seed=3)
    yield from show_levels("A handful of buyers", sparse, rare, given.runs)


PARTS = {"savings": savings, "levels": levels, "ratios": ratios}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=10_000, help="experiments for each rate")
    for name, read in PUBLIC.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=read.__doc__)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    misses = [miss for part in given.parts or PARTS for miss in PARTS[part](given)]
    for miss in misses:
        print(f"**Missed**: {miss}.")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
