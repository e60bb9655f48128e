"""Generate a shop's raw tables in shop.duckdb, run the daily job for its last week, and print the results."""

from pathlib import Path

import duckdb

import cuped_sql as cs

HERE = Path(__file__).parent

with duckdb.connect(HERE / "shop.duckdb") as connection:
    connection.execute((HERE / "tables.sql").read_text())
    run = cs.run(HERE / "checkout.yml", connection, start="2026-03-22", effect_by_time=True)

print(run.results[-1])
