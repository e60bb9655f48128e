"""All that can be found wrong with a spec before a row is read."""

import glob
from collections.abc import Callable
from functools import partial

from cuped_sql.analysis import plan_without_rows
from cuped_sql.errors import Problem, SpecError
from cuped_sql.jobs import output
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Spec
from cuped_sql.sources import source_of
from cuped_sql.sources.events import state
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.tables import our_table


def validate(spec: Spec, link: Link, connected: bool) -> str:
    """Says what was checked. Files on this machine need no connection."""
    if not (experiment := spec.experiment):
        assert spec.error
        raise spec.error
    looks = connected or bool(glob.glob(getattr(experiment.source, "file", ""), recursive=True))
    problems = []
    if experiment.output and not experiment.variant:
        problems.append(Problem(("variant",), "a run needs variant and control. Add them."))
    with spec.locating():
        if looks:
            problems += link.attempt(lambda warehouse: _problems(warehouse, experiment))
        if problems:
            raise SpecError(*problems)
    checked = "the spec and its columns" if looks else "the spec alone; a URL checks its tables too"
    return checked if experiment.variant else f"{checked}. With no variant, it serves power and aa only"


def _problems(warehouse: Warehouse, experiment: Experiment) -> list[Problem]:
    """With its columns, and with each table that a run would write to."""
    checks: list[Callable[[], object]] = [
        lambda: plan_without_rows(source_of(experiment, None), warehouse.dialect, warehouse)
    ]
    if experiment.output:
        checks.append(partial(our_table, warehouse, experiment.output["table"], output.LAYOUT))
    if table := getattr(experiment.source, "state", None):
        checks.append(partial(our_table, warehouse, table, state.LAYOUT))
    problems = []
    for check in checks:
        try:
            with warehouse.reading():
                check()
        except SpecError as error:
            problems += error.problems
    return problems
