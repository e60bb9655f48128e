"""The cases. Each limit has one that is just under it and finishes, and one far over that is refused."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.stress.jobs import day, events, spec_files, units


class Case(NamedTuple):
    run: Callable[[], str]
    outcome: str
    says: str = ""
    """Words that tell this refusal from any other."""


def finishes(job, *args, **sizes):
    return Case(partial(job, *args, **sizes), "finished")


def refused(says, job, *args, **sizes):
    return Case(partial(job, *args, **sizes), "refused", says)


def aliases(metrics):
    """Metrics that each repeat one expression of 10,000 characters."""
    first = f"  first: &long {{value: {{sql: '{'y + ' * 2500}y'}}}}"
    return "\n".join([first, *(f"  m{index}: *long" for index in range(metrics))])


def every_other_day(count):
    return {"exclude_days": [day(2 * index - 50) for index in range(count)]}


def spans_of(days):
    return dict.fromkeys(["pre_days", "post_days", "history_days"], days) | {"unfinished": "include"}


SUM, EACH = {"sum": "amount"}, {"each": "amount"}
WINDOWS = [SUM | {"window": {"to": f"{hours}h"}} for hours in range(1, 101)]
FUNNEL = [{"any": True}, *({"any": True, "after": f"t{step}"} for step in range(19))]

ALONE = {
    "variants: 100": finishes(units, variants=100, page=True),
    "variants: 1M": refused("distinct values", units, 2_000_000, variants=1_000_000),
    "metrics: 5,000": finishes(units, 2_000, metrics=5_000, page=True),
    "metrics: 100,000": refused("5,000", units, metrics=100_000),
    "covariates: 25, with gaps": finishes(units, covariates=25, gaps=True),
    "covariates: 250": refused("25", units, covariates=250),
    "levels: 250": finishes(units, levels=[250]),
    "levels: 100,000": refused("distinct values", units, 500_000, levels=[100_000]),
    "segments: 20": finishes(units, 200_000, segments=[10] * 20),
    "segments: 200": refused("20", units, segments=[10] * 200),
    "segment values: 20,000": finishes(units, 400_000, segments=[20_000], page=True),
    "segment values: 1M": refused("distinct values", units, 2_000_000, segments=[1_000_000]),
    "strata columns: 10": finishes(units, 200_000, strata=[3] * 10),
    "strata columns: 100": refused("10", units, strata=[2] * 100),
    "groups: 490,000": finishes(units, 3_000_000, strata=[245_000]),
    "groups: 3M": refused("groups", units, 3_000_000, strata=[100_000_000]),
    "clusters: 10,000, cr2": finishes(units, 200_000, clusters=10_000),
    "clusters: 1M, cr1 stands in": finishes(units, 3_000_000, clusters=1_000_000),
    "splits: 100,000": finishes(units, splits=100_000),
    "splits: 10M": refused("splits", units, splits=10_000_000),
    "spec file: 1 MB": finishes(spec_files, "# a comment\n" * 83_000),
    "spec file: 12 MB": refused("bytes", spec_files, "# a comment\n" * 1_000_000),
    "spec nesting: 10,000": refused("nested", spec_files, "  z: " + "[" * 10_000 + "]" * 10_000),
    "spec aliases: 4.8M characters": finishes(spec_files, aliases(470)),
    "spec aliases: 50M characters": refused("aliases", spec_files, aliases(4_900)),
    "spec files: 50": finishes(spec_files, files=50),
    "spec files: 1,000": refused("files", spec_files, files=1_000),
}
RAW = {
    "raw: 100 tables": finishes(events, [SUM] * 100, tables=100),
    "raw: 1,000 tables": refused("100", events, [SUM], tables=1_000),
    "raw: 500 columns, automatic covariates": finishes(
        events, [SUM | {"where": f"amount > {index}"} for index in range(500)]
    ),
    "raw: 5,000 columns": refused("500", events, [SUM] * 5_000),
    "raw: 100 windows": finishes(events, WINDOWS),
    "raw: a funnel of 20 steps": finishes(events, FUNNEL),
    "raw: each, 5M events": finishes(events, [EACH], users=100_000, per_user=50),
    "raw: 100 excluded days": finishes(events, [SUM], days=150, source=every_other_day(100)),
    "raw: 10,000 excluded days": refused("100", events, [SUM], source=every_other_day(10_000)),
    "raw: spans of 36,499 days": finishes(events, [SUM], source=spans_of(36_499)),
    "raw: spans of 1M days": refused("36", events, [SUM], source=spans_of(1_000_000)),
    "raw: 100 periods, 100 variants": finishes(
        events, [SUM], users=100_000, per_user=5, days=100, periods=100, variants=100
    ),
    "raw: 1,000 periods": refused("100", events, [SUM], periods=1_000),
    "raw: 1,000 values of a segment with sql, 10 columns": finishes(
        events, WINDOWS[:10], users=100_000, per_user=5, segment_values=1_000
    ),
    "raw: 20,000 values, 100 periods, 20 variants": refused(
        "periods", events, [SUM], users=200_000, days=100, periods=100, variants=20, segment_values=20_000
    ),
    "raw: a backfill of 2,000 days": refused("1,000", events, [SUM], backfill=2_000),
}
TOGETHER = {
    "coefficients: 4 categories of 250": finishes(units, levels=[250] * 4),
    "coefficients: 12 categories of 250": finishes(units, levels=[250] * 12),
    "coefficients: 17 categories of 250": finishes(units, levels=[250] * 17),
    "coefficients: 25 categories of 250": refused("coefficients", units, covariates=0, levels=[250] * 25),
    "coefficients: 600, 100 variants, lin": finishes(
        units, 100_000, variants=100, levels=[200] * 3, estimator="lin"
    ),
    "coefficients: 2,500, 100 variants": refused("coefficients", units, variants=100, levels=[250] * 10),
    "strata: 450, 250 levels": finishes(units, 100_000, strata=[450], levels=[250]),
    "strata: 20,000, 250 levels": refused("strata", units, 100_000, strata=[20_000], levels=[250]),
    "cr2: 10,000 clusters, 85 levels": finishes(units, 40_000, clusters=10_000, levels=[85]),
    "cr2: 10,000 clusters, 115 levels": finishes(units, 40_000, clusters=10_000, levels=[115]),
    "cr2: 10,000 clusters, 250 levels": refused("cr1", units, 40_000, clusters=10_000, levels=[250]),
    "cr2: 8 clusters, 2,500 coefficients": finishes(units, clusters=8, levels=[250] * 10),
    "cr2: 8 clusters, 4,000 coefficients": refused("cube", units, clusters=8, levels=[250] * 16),
    "lin, hc3: 1,750 coefficients, 1,200 rows": finishes(
        units, 1_200, levels=[250] * 7, estimator="lin", se_type="hc3"
    ),
    "lin, hc3: 4,250 coefficients, 3,000 rows": refused(
        "only 3,000 rows", units, 3_000, levels=[250] * 17, estimator="lin", se_type="hc3"
    ),
    "hc3: 20 covariates, 2 categories, 10 values": finishes(
        units, covariates=20, levels=[10] * 2, segments=[10], se_type="hc3", page=True
    ),
    "hc3: 20 covariates, 5 categories, 10 values": finishes(
        units, covariates=20, levels=[10] * 5, segments=[10], se_type="hc3", page=True
    ),
    "hc3: 20,000 values, 3 covariates": finishes(
        units, 400_000, covariates=3, segments=[20_000], se_type="hc3"
    ),
    "cr1: 111,000 combinations of levels": finishes(units, 280_000, clusters=50_000, levels=[250, 250]),
    "cr1: 450,000 combinations of levels": refused(
        "combinations", units, 460_000, clusters=50_000, levels=[250] * 3
    ),
    "sums: 1,100 of one metric, 31,000 groups": finishes(
        units, 200_000, covariates=23, gaps=True, levels=[124] * 2
    ),
    "sums: 1,000 of one metric, 400,000 groups": refused(
        "sums", units, 400_000, covariates=22, gaps=True, levels=[250] * 3
    ),
    "sums: 490 metrics, 100,000 groups": finishes(units, 300_000, metrics=490, strata=[50_000]),
    "sums: 5,000 metrics, 100,000 groups": refused("sums", units, 300_000, metrics=5_000, strata=[50_000]),
    "sums: the same from a query": refused(
        "sums", units, 100_000, metrics=5_000, strata=[50_000], query=True
    ),
    "results: 10,000 values, 10 metrics": finishes(units, 200_000, metrics=10, segments=[10_000]),
    "results: 20,000 values, 49 metrics": finishes(units, 200_000, metrics=49, segments=[20_000], page=True),
    "results: 20,000 values, 5,000 metrics": refused(
        "rows", units, 200_000, metrics=5_000, segments=[20_000]
    ),
    "results: 40,000 rows, stored": finishes(
        units, 200_000, metrics=2, segments=[20_000], name="stress", output={"table": "results"}
    ),
    "results: 100 variants, 300 metrics": finishes(units, variants=100, metrics=300, page=True),
    "quantile: 100 variants, 100 strata": finishes(units, 200_000, quantile=0.5, variants=100, strata=[100]),
    "quantile: 20,000 values": finishes(units, 1_000_000, quantile=0.5, segments=[20_000]),
    "quantile: 2,000 values, 100 variants": refused(
        "quantile", units, 4_000_000, quantile=0.5, covariates=0, variants=100, segments=[2_000]
    ),
    "quantile: 50,000 strata": finishes(units, 600_000, quantile=0.5, strata=[49_900]),
    "quantile: 240,000 strata": refused("strata", units, 2_000_000, quantile=0.5, strata=[240_000]),
    "splits: 20, 380 levels": finishes(units, splits=20, levels=[190] * 2),
    "splits: 2,000, 2,500 levels": refused("A/A", units, splits=2_000, levels=[250] * 10),
}
SLOW = {
    "slow raw: a backfill of 1,000 days": finishes(events, [SUM], users=200, backfill=1_000),
    "slow sums: 4 metrics of 1,100, 22,000 groups": finishes(
        units, 200_000, metrics=4, covariates=23, gaps=True, levels=[105] * 2
    ),
    "slow strata: 10,000, 25 covariates with gaps": finishes(
        units, 100_000, strata=[10_000], covariates=25, gaps=True
    ),
    "slow strata: 190,000, 100 variants": finishes(units, 480_000, strata=[190_000], variants=100),
    "slow cr2: 10,000 clusters, 100 variants": finishes(units, 40_000, clusters=10_000, variants=100),
    "slow splits: 100,000, 3 metrics": finishes(units, splits=100_000, metrics=3),
    "slow coefficients: 4,250, hc3": finishes(units, levels=[250] * 17, se_type="hc3"),
    "slow coefficients: 600, 100 variants, three_step": finishes(
        units, 100_000, variants=100, levels=[200] * 3, estimator="three_step"
    ),
    "slow quantile: 490 values, 100 variants": finishes(
        units, 4_000_000, quantile=0.5, covariates=0, variants=100, segments=[490]
    ),
}
CASES = ALONE | RAW | TOGETHER | SLOW
