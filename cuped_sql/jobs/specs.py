"""The specs of one run, each loaded on its own so that a bad one stops no other."""

import glob
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from cuped_sql.errors import Problem, SpecError, is_database_url, listing, without_passwords
from cuped_sql.jobs.output import PLACE
from cuped_sql.report.outline import grouped
from cuped_sql.spec.experiment import SCHEMA, DefaultName, Experiment
from cuped_sql.spec.yaml_file import SpecFile
from cuped_sql.warehouse.names import name_parts

Given = Experiment | str | os.PathLike[str]


@dataclass
class Spec:
    """Has an experiment or an error."""

    label: str
    """Its path, or else its name."""
    file: SpecFile | None = None
    experiment: Experiment | None = None
    error: SpecError | None = None

    def locating(self) -> AbstractContextManager[None]:
        return self.file.locating() if self.file else nullcontext()


def load(given: Given | Iterable[Given]) -> list[Spec]:
    """Takes experiments, files, folders and patterns. Nameless files that the others extend are left out."""
    items = [given] if isinstance(given, Experiment | str | os.PathLike) else list(given)
    specs: dict[object, Spec] = {}
    for item in items:
        if isinstance(item, Experiment):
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
            table = [part.lower() for part, _ in name_parts(spec.experiment.output["table"], PLACE)]
        except SpecError as error:
            _fail(spec, *error.problems)
            continue
        if isinstance(spec.experiment.name, DefaultName):
            remedy = 'Add one; rows that were stored with no name are under "experiment".'
            _fail(
                spec,
                Problem(("output",), f"rows are stored under the spec's name, and it has none. {remedy}"),
            )
        else:
            writers.append((spec, spec.experiment.name, table))
    for (name, _), group in grouped(writers, lambda writer: (writer[1], writer[2][-1])).items():
        for spec, _, table in group:
            if rivals := [
                other.label for other, _, its in group if other is not spec and _may_be_one(table, its)
            ]:
                message = f'{listing(rivals, 3)} would also write "{name}" to this output.'
                _fail(spec, Problem(("name",), f"{message} Give each a name of its own."))


def _may_be_one(table: list[str], other: list[str]) -> bool:
    """A name with no schema may be the same table as one with."""
    return all(a == b for a, b in zip(reversed(table), reversed(other), strict=False))


def _fail(spec: Spec, *problems: Problem) -> None:
    try:
        with spec.locating():
            raise SpecError(*problems)
    except SpecError as error:
        spec.experiment, spec.error = None, error
