"""The job: analyse each experiment, for each day, and write its results back."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import date
from typing import Any

from cuped_sql.jobs.job import Job
from cuped_sql.jobs.outcomes import Outcome, Run, RunError
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Given, load, refuse_rivals
from cuped_sql.sources import as_day
from cuped_sql.spec import rules
from cuped_sql.warehouse import connect, in_memory

log = logging.getLogger("cuped_sql")

OPTIONS = rules.record(
    {
        "fail_on": rules.list_of(rules.choice("srm"), 10),
        "timeout": rules.number(0, 1e6),
        "retries": rules.number(-1, whole=True),
    }
)


def run(
    specs: Given | Iterable[Given],
    connection: Any = None,
    *,
    as_of: date | str | None = None,
    start: date | str | None = None,
    write: bool = True,
    full_refresh: bool = False,
    restate: bool = False,
    fail_on: str | Sequence[str] = (),
    timeout: float | None = None,
    retries: int = 3,
    check: bool = True,
    progress: Callable[[str], object] = log.info,
) -> Run:
    """Analyse each spec, and replace its rows for the day in its `output` table. docs/jobs.md has the rules.

    `specs` are Experiments, or paths of files, folders and patterns. `start` backfills each day up to
    `as_of`. `restate` replaces final rows too. A failure stops no other spec; at the end it raises
    RunError, unless `check` is false.
    """
    options = OPTIONS.parse({"fail_on": fail_on, "timeout": timeout, "retries": retries})
    last, first = as_day(as_of), as_day(start)
    loaded = load(specs)
    if write:
        refuse_rivals(loaded)
    experiments = [spec.experiment for spec in loaded if spec.experiment]
    writes = write and any(each.output or getattr(each.source, "state", None) for each in experiments)
    link = Link(lambda: connect(connection, writes, options.get("timeout")), options.get("retries", 0))
    job = Job(
        link, last, first, write, full_refresh, restate, options.get("fail_on", ()), in_memory(connection)
    )
    outcomes: list[Outcome] = []
    with closing(link):
        for number, spec in enumerate(loaded, 1):
            outcomes += job.outcomes(spec, f"{spec.label} ({number} of {len(loaded)})", progress)
    done = Run(outcomes)
    if check and done.failures:
        raise RunError(done)
    return done
