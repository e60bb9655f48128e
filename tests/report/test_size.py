"""A report stays of a size that can be opened, and says what it leaves out."""

from dataclasses import replace

import pandas as pd

import cuped_sql as cs
from cuped_sql import limits
from tests.support.checks import T, assert_says, experiment


def test_a_page_does_not_grow_with_the_sql():
    results = cs.analyze(experiment(pd.DataFrame(T)))
    long = "-- first line\n" + "1.5,\n" * 100_000 + "-- last line"
    page = replace(results, sql=[long] * 200).to_html()
    assert len(page) < len(results.to_html()) + 1.1 * limits.SHOWN_SQL
    assert_says(page, "-- first line", "characters are left out", "-- last line", "196 statements after")
    assert "Not shown" not in results.to_html()


def test_a_cut_does_not_bare_a_password():
    results = cs.analyze(experiment(pd.DataFrame(T)))
    before = "1,\n" * (limits.SHOWN_SQL // 30 - 10)
    query = f"{before}'postgresql://me:{'secret' * 10}@host/db'\n{before * 3}"
    assert "secret" not in replace(results, sql=[query]).to_html()


def test_past_the_limit_on_rows_the_last_metrics_are_only_counted(monkeypatch):
    metrics = {f"metric_{i}": {"value": "y", "covariates": ["x"]} for i in range(5)}
    metrics["metric_4"] |= {"role": "primary"}
    results = cs.analyze(experiment(pd.DataFrame(T), metrics=metrics))
    monkeypatch.setattr(limits, "SHOWN_ROWS", 2)
    page = results.to_html().partition("<h2>Method</h2>")[0]
    for text in page, " ".join(repr(results).split()):
        assert_says(text, "metric_4", "metric_0", "Not shown: 3 metrics (3 better)")
    assert page.count('class="card metric"') == 2
