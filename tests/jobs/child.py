"""What real processes run in the tests. A fork server imports it once, so that they start quickly."""

import multiprocessing
import os
import signal
from itertools import count

from cuped_sql.jobs import job, tables
from cuped_sql.sources.events import state
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import _files, macros

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "cuped_sql.warehouse.alchemy", "duckdb", "psycopg"])
STAGES = {"write": tables.Tables, "refresh": state}

for name in _files():
    getattr(macros, name)


def _before(stage, action):
    original = getattr(STAGES[stage], stage)
    setattr(STAGES[stage], stage, lambda *arguments: (action(), original(*arguments)))


def _die_at(step, stage, spec, url, day):
    steps, send = count(), Warehouse._run

    def take_step():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def fatal(*arguments):
        take_step()
        return send(*arguments)

    tables.STATEMENT_BYTES = 1
    _before(stage, lambda: setattr(Warehouse, "_run", fatal))
    job.run(spec, url, as_of=day)
    take_step()


def killed_at(step, stage, spec, url, day):
    """Run the job, to be killed before statement number `step` from `stage` on. False if it ended sooner."""
    process = FORKS.Process(target=_die_at, args=(step, stage, spec, url, day))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def _race(gate, answers, spec, url, days):
    if spec.output:
        _before("write", lambda: gate.wait(30))
    for day in days:
        gate.wait(30)
        [results] = job.run(spec, url, as_of=day, full_refresh=True, retries=0).results
        answers.put((day, results.to_dicts()))


def raced(spec, url, *runs):
    """A process for each list of days, all starting and writing at once. Gives each day and its rows."""
    gate, answers = FORKS.Barrier(len(runs)), FORKS.Queue()
    processes = [FORKS.Process(target=_race, args=(gate, answers, spec, url, days)) for days in runs]
    for process in processes:
        process.start()
    found = [answers.get(timeout=60) for days in runs for _ in days]
    for process in processes:
        process.join()
    return found
