"""All that can be found wrong with a spec before a row is read."""

import glob
from collections.abc import Callable

from cuped_sql.analysis import plan_without_rows
from cuped_sql.errors import Problem, SpecError
from cuped_sql.jobs import output
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Spec
from cuped_sql.sources import source_of
from cuped_sql.sources.events import state
from cuped_sql.spec import Experiment
from cuped_sql.spec.raw import RawSource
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
        for check in (_check_columns, _check_output, _check_state) if looks else ():
            problems += _problems(link, experiment, check)
        if problems:
            raise SpecError(*problems)
    checked = "the spec and its columns" if looks else "the spec alone; a URL checks its tables too"
    return checked if experiment.variant else f"{checked}. With no variant, it serves power and aa only"


def _problems(
    link: Link, experiment: Experiment, check: Callable[[Warehouse, Experiment], object]
) -> list[Problem]:
    try:
        link.attempt(lambda warehouse: check(warehouse, experiment))
    except SpecError as error:
        return error.problems
    return []


def _check_columns(warehouse: Warehouse, experiment: Experiment) -> None:
    with warehouse.reading():
        plan_without_rows(source_of(experiment, None), warehouse.dialect, warehouse)


def _check_output(warehouse: Warehouse, experiment: Experiment) -> None:
    if experiment.output:
        our_table(warehouse, experiment.output["table"], output.LAYOUT)


def _check_state(warehouse: Warehouse, experiment: Experiment) -> None:
    if isinstance(experiment.source, RawSource) and experiment.source.state:
        our_table(warehouse, experiment.source.state, state.LAYOUT)
