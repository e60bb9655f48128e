"""How time and Python's memory grow from the usual size to ten times that. Prints a Markdown table."""

import argparse
import json
import re
import tempfile
import time
import tracemalloc
from pathlib import Path

import cuped_sql as cs
from benchmarks import sessions, stage, workload
from benchmarks.analyses import ours, spec


def units(engine, scale):
    """One file, linked many times over, stands for a larger one."""
    folder = Path(tempfile.mkdtemp(dir=engine.folder))
    for index in range(4 * scale):
        (folder / f"{index}.parquet").symlink_to(engine.file("units", 5_000_000, "parquet"))
    return ours(engine, f"{folder}/*.parquet", 10)


def metrics(engine, scale):
    return ours(engine, engine.table("widest", 200_000), 100 * scale)


def segment_values(engine, scale):
    return ours(engine, engine.table("keyed", 5_000_000), 10, segments={"sql": f"id % {1000 * scale}"})


def clusters(engine, scale):
    return ours(engine, engine.table("keyed", 5_000_000), cluster={"sql": f"id % {100_000 * scale}"})


def specs(engine, scale):
    folder = Path(tempfile.mkdtemp(dir=engine.folder))
    for index in range(20 * scale):
        keys = spec(engine.table("units", 10_000), 10, name=f"e{index}", output={"table": "results"})
        (folder / f"{index}.yml").write_text(json.dumps(keys))
    return lambda: cs.run(folder, engine.connection)


def experiments(engine, scale):
    tables = sessions.tables(engine, sessions.SHAPES[0], 5_000_000, 20 * scale)
    return workload.ours(engine.connection, workload.team(tables, 20 * scale))


def events_in_2_gb(engine, scale):
    tables = sessions.tables(engine, sessions.SHAPES[0], 10_000_000 * scale)

    def run():
        engine.rows("set memory_limit = '2GB'")
        try:
            [*_, last] = workload.ours(engine.connection, workload.team(tables))().results
            assert "cuped_stage" in "".join(last.sql)
        finally:
            engine.rows("reset memory_limit")

    return run


JOBS = {
    "20M, 200M units from Parquet; 10 metrics": units,
    "100, 1,000 metrics; 200k units": metrics,
    "1,000, 10,000 segment values; 10 metrics": segment_values,
    "100k, 1M clusters; 5M rows": clusters,
    "20, 200 specs in one run": specs,
    "20, 200 experiments; 5M events": experiments,
    "10M, 100M events in 2 GB; 20 experiments": events_in_2_gb,
}


def measure(call):
    """Seconds, and from a separate run, since tracing slows it, Python's peak in MB."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the generated data here, for the next run")
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose name matches this regex")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        engine = stage.DuckDB(options.folder or Path(scratch))
        ours(engine, engine.table("units", 10_000))()  # so that no job pays for loading the templates
        print("| Sizes | Seconds | At 10x | Python's peak, MB | At 10x |\n|---|--:|--:|--:|--:|")
        for name, job in JOBS.items():
            if not re.search(options.pattern, name):
                continue
            (small, low), (large, high) = (measure(job(engine, scale)) for scale in (1, 10))
            print(f"| {name} | {small:.2f} | {large:.2f} | {low:.1f} | {high:.1f} |", flush=True)
