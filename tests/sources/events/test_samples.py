"""The example shop, and the stored sample of the state table."""

import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import duckdb
import pytest

import cuped_sql as cs
from tests.sources.events.test_cases import raw
from tests.support.checks import AS_T, assert_row, assert_says

ROOT = Path(__file__).parents[3]


def test_the_shop_finds_the_effect_that_it_was_generated_with(tmp_path):
    shop = shutil.copytree(
        ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("*.duckdb*")
    )
    done = subprocess.run([sys.executable, shop / "run.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert_says(done.stdout, "checkout_v2", "order_value", "seen in two variants")
    with duckdb.connect(shop / "shop.duckdb") as connection:
        table = "from analytics.experiment_results"
        assert connection.execute(f"select count(distinct as_of) {table}").fetchall() == [(7,)]
        overall = "segment = 'all' and as_of = '2026-03-28'"
        last = f"select metric, rel_conf_low, rel_conf_high {table} where {overall}"
        lifts = {metric: bounds for metric, *bounds in connection.execute(last).fetchall()}
        assert connection.execute(f"select distinct decision {table} where {overall}").fetchall() == [
            ("ship",)
        ]
    for name in "revenue", "orders", "bought_24h", "checkout_to_paid":
        assert 0 < lifts[name][0] < 0.12 < lifts[name][1], name
    for name in "order_value", "day_7", "latency_p95":
        assert lifts[name][0] < 0 < lifts[name][1], name


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["duck", "postgres"])
def test_a_state_table_of_each_format_is_taken_up(name, version, request):
    engine = request.getfixturevalue(name)
    engine.run(
        "; ".join(f"drop table if exists sample_{each}" for each in ("assignments", "orders", "state"))
    )
    for each in range(1, version + 1):
        engine.run((ROOT / f"fixtures/formats/state_v{each}.sql").read_text())
    spec = raw("sample_assignments", "sample_orders", {"state": "sample_state"})
    [results] = cs.run(spec, engine.connection, as_of=date(2026, 3, 18)).results
    assert_row(*results, **AS_T)
    assert engine.rows("select distinct format_version from sample_state") == [(2,)]
