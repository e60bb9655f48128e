"""The column is_rate, from Python and from dbt's solve."""

import numpy as np
import pytest

from tests.dbt.solved import same_as_python
from tests.support.checks import analyze

RATES = {
    "converted": {"covariates": ["score"]},
    "nearly_all": {},
    "with_gaps": {"missing": "drop"},
    "of_visitors": {"value": "converted", "per": "visited"},
}
OTHERS = {
    **{name: {} for name in ("orders", "score", "cents", "never", "one_two", "signs", "huge")},
    "per_order": {"value": "converted", "per": "orders"},
    "per_visitor": {"value": "orders", "per": "visited"},
}


def units(count=600):
    draw = np.random.default_rng(1)
    converted, first = (draw.random(count) < 0.2).astype(int), np.arange(count) == 0
    columns = {
        "variant": draw.choice(["control", "treatment"], count, p=[0.8, 0.2]),
        "store": draw.choice(["a", "b", "c"], count),
        "converted": converted,
        "visited": np.maximum(converted, draw.random(count) < 0.5),
        "nearly_all": 1 - first,
        "with_gaps": np.where(draw.random(count) < 0.1, None, converted),
        "orders": draw.poisson(0.2, count),
        "score": draw.random(count),
        "cents": 0.99 * converted,
        "never": 0 * converted,
        "one_two": np.where(first, 2, converted),
        "signs": 2 * converted - 1,
        "huge": 1e100 * converted,
    }
    return {name: values.tolist() for name, values in columns.items()}


@pytest.mark.parametrize("design", [{}, {"strata": ["store"]}, {"segments": ["store"]}], ids=str)
def test_zeros_and_ones_are_told_from_other_values(engine, design):
    rows = same_as_python(engine, units(), metrics=RATES | OTHERS, **design)
    assert {(row["metric"], row["is_rate"]) for row in rows} == {
        (name, name in RATES) for name in RATES | OTHERS
    }


def test_clusters_do_not_hide_a_rate_and_a_quantile_is_none(duck):
    data = units() | {"store": [index // 5 for index in range(600)]}
    assert analyze(duck, data, metrics={"converted": {}}, cluster="store")[0]["is_rate"]
    assert not analyze(duck, data, metrics={"converted": {"quantile": 0.9}})[0]["is_rate"]


def test_a_shift_does_not_hide_a_rate(duck):
    query = "(select if(range % 2 = 0, 'control', 'b') as variant, (range > 1)::int as y from range(100000))"
    table = duck.new_name()
    duck.run(f"create table {table} as {query}")
    assert same_as_python(duck, table, metrics={"y": {}})[0]["is_rate"]
