"""The specs of one run, each loaded and checked on its own so that a bad one stops no other."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cuped_sql.analysis import plan_without_rows
from cuped_sql.errors import Problem, SpecError, is_database_url, listing, without_passwords
from cuped_sql.jobs import output
from cuped_sql.jobs.retries import Link
from cuped_sql.readout.table import grouped
from cuped_sql.sources import source_of
from cuped_sql.sources.events import state
from cuped_sql.spec.experiment import SCHEMA, DefaultName, Experiment
from cuped_sql.spec.yaml_file import SpecFile
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.names import name_parts
from cuped_sql.warehouse.tables import our_table


@dataclass
class Spec:
    """Has an experiment or an error."""

    label: str
    """Its path, or else its name."""
    file: SpecFile | None = None
    experiment: Experiment | None = None
    error: SpecError | None = None

    @property
    def name(self) -> str:
        """What a reader knows it by: its name, even if the rest of it is wrong, or else its label."""
        keys = self.file.root.value if self.file else None
        name = keys["name"].value if isinstance(keys, dict) and "name" in keys else None
        return name if isinstance(name, str) and name else self.label

    def locating(self) -> AbstractContextManager[None]:
        return self.file.locating() if self.file else nullcontext()

    def fail(self, *problems: Problem) -> None:
        try:
            with self.locating():
                raise SpecError(*problems)
        except SpecError as error:
            self.experiment, self.error = None, error


Given = Experiment | Spec | str | os.PathLike[str]


def load(given: Given | Iterable[Given]) -> list[Spec]:
    """Takes experiments, files, folders and patterns. Nameless files that the others extend are left out."""
    items = [given] if isinstance(given, Experiment | Spec | str | os.PathLike) else list(given)
    specs: dict[object, Spec] = {}
    for item in items:
        if isinstance(item, Spec):
            specs[id(item)] = item
        elif isinstance(item, Experiment):
            specs[id(item)] = Spec(item.name, experiment=item)
        elif isinstance(item, str | os.PathLike):
            specs |= {Path(path).resolve(): _read(path) for path in _paths(os.fspath(item))}
        else:
            raise SpecError(f"specs: expected Experiments or paths, got {type(item).__name__}.")
    if not specs:
        raise SpecError("specs: there are none. Give at least one.")
    shared: set[object] = {path for spec in specs.values() if spec.file for path in spec.file.extended}
    return [spec for key, spec in specs.items() if key not in shared or not spec.file or spec.file.is_named]


def _paths(path: str) -> list[str]:
    if os.path.isdir(path):
        found = [str(each) for each in Path(path).iterdir() if each.suffix in (".yml", ".yaml")]
    else:
        found = [] if os.path.exists(path) else glob.glob(path, recursive=True)
    return sorted(found) or [path]


def _read(path: str) -> Spec:
    spec = Spec("a spec's path" if is_database_url(path) else without_passwords(path))
    try:
        spec.file = SpecFile(path, SCHEMA)
        spec.experiment = spec.file.parsed(Experiment.from_dict)
    except SpecError as error:
        spec.error = error
    return spec


def refuse_rivals(specs: Sequence[Spec]) -> None:
    """Fail specs that would replace each other's rows. All of them: the first may be the careless copy."""
    writers = []
    for spec in specs:
        if not (spec.experiment and spec.experiment.output):
            continue
        try:
            table = [part.lower() for part, _ in name_parts(spec.experiment.output["table"], output.PLACE)]
        except SpecError as error:
            spec.fail(*error.problems)
            continue
        if isinstance(spec.experiment.name, DefaultName):
            remedy = 'Add one; rows that were stored with no name are under "experiment".'
            message = f"rows are stored under the spec's name, and it has none. {remedy}"
            spec.fail(Problem(("output",), message))
        else:
            writers.append((spec, spec.experiment.name, table))
    for (name, _), group in grouped(writers, lambda writer: (writer[1], writer[2][-1])).items():
        for spec, _, table in group:
            rivals = [other.label for other, _, its in group if other is not spec and _may_be_one(table, its)]
            if rivals:
                message = f'{listing(rivals, 3)} would also write "{name}" to this output.'
                spec.fail(Problem(("name",), f"{message} Give each a name of its own."))


def _may_be_one(table: list[str], other: list[str]) -> bool:
    """A name with no schema may be the same table as one with."""
    return all(a == b for a, b in zip(reversed(table), reversed(other), strict=False))


def check(spec: Spec, link: Link, connected: bool) -> str:
    """Says what was checked, with no row read. Local files need no connection."""
    if not (experiment := spec.experiment):
        assert spec.error
        raise spec.error
    paths = getattr(experiment.source, "paths", ())
    looks = connected or any(glob.glob(path, recursive=True) for path in paths)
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
    for each in checks:
        try:
            with warehouse.reading():
                each()
        except SpecError as error:
            problems += error.problems
    return problems
