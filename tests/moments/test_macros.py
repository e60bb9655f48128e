"""The macros under the moments queries, on their own."""

import pytest

from cuped_sql.moments.plan import Learnt, MetricPlan
from cuped_sql.sources.columns import Column
from cuped_sql.warehouse.render import Dialect


@pytest.mark.parametrize("most_rows", [2, 5])
def test_a_values_list_keeps_every_row_past_the_engines_limit(engine, most_rows):
    dialect = Dialect(engine.name)
    dialect.record["values_rows"] = most_rows
    rows = [(number, f"it's {number}") for number in range(5)]
    texts = [[str(number), dialect.literal(text)] for number, text in rows]
    table = dialect.values(texts, "given", ["i", "label"])
    assert table.count("(values") == (3 if most_rows == 2 else 1)
    found = engine.rows(f"select given.i, given.label from {table} order by 1")
    assert [tuple(row) for row in found] == rows


def test_a_scan_tracks_the_nulls_of_each_covariate_not_known_to_be_complete():
    y, u, v = (Column(name, name, "number") for name in "yuv")
    metric = MetricPlan("y", (y,), (u, v), (), "error", None, (), ())

    def counts(*learnt):
        [scan] = Dialect("duckdb").plan_scans([metric], *learnt)
        return [name for name in scan["metrics"][0]["sums"] if name.startswith("count_")]

    assert counts() == counts([Learnt()]) == ["count_1", "count_2", "count_3"]
    assert counts([Learnt(complete=(u,))]) == ["count_1", "count_3"]
