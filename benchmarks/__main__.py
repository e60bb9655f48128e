"""Time cuped-sql beside its peers and the engine's floor, and print a Markdown table."""

import argparse
import logging
import re
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path

from benchmarks import analyses, funnels, interfaces, raw_tables, stage, timing, workload
from tests.support.postgres import PostgresServer

SUITES = [analyses.main_job, analyses.shapes, analyses.features, raw_tables.jobs, funnels.jobs, workload.jobs]
SUITES += [interfaces.command_line, interfaces.dbt, interfaces.outputs]

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose name matches this regex")
parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
parser.add_argument("--seconds", type=float, default=6, help="repeat each job for this long")
parser.add_argument("--folder", type=Path, help="keep the generated data here, for the next run")
parser.add_argument("--postgres", metavar="URL", help="a scratch database; by default a server is started")
options = parser.parse_args()
warnings.simplefilter("ignore")
logging.disable(logging.INFO)  # a peer switches the root logger on

with ExitStack() as stack:
    folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
    url = options.postgres or stack.enter_context(PostgresServer(shared_buffers="1GB")).url
    print(timing.HEADER)
    for engine in stage.DuckDB(folder), stage.Postgres(url, folder):
        for suite in SUITES:
            for name, set_up in suite(engine, int(engine.rows_in_full * options.scale)):
                if re.search(options.pattern, title := f"{engine.name}, {name}"):
                    print(timing.row(title, set_up(), options.seconds), flush=True)
