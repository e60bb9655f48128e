"""Takes some specs through a run on one connection, doing once what they can share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from cuped_sql.errors import CupedError, SpecError, WarehouseError
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.task import Options, Task
from cuped_sql.sources.events import Events, stage
from cuped_sql.sources.events.days import day_by_day
from cuped_sql.warehouse import Warehouse

log = logging.getLogger("cuped_sql")
T = TypeVar("T")


@dataclass(frozen=True)
class Worker:
    """A stage and a table of days only save time. Whatever they leave undone is then done day by day.

    Each lives inside one transaction, so the rows that come from it are written once that has ended.
    """

    link: Link
    options: Options

    def run(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            with self._guarded(task):
                task.begin(self.link.attempt)
        self._share([task for task in tasks if task.fresh_days()])
        for task in tasks:
            with self._guarded(task):
                task.write(self.link.attempt)
        for task in tasks:
            with self._guarded(task):
                self._finish(task)

    def _finish(self, task: Task) -> None:
        if len(task.fresh_days()) > 1:
            self._try("a table of days", partial(self._backfill_alone, task))
            task.write(self.link.attempt)
        while task.waiting:
            task.advance(self.link.attempt)
            task.write(self.link.attempt)

    def _share(self, tasks: list[Task]) -> None:
        """A spec whose query fails ends the transaction. The others then try again without it."""
        while stage.could_share([_source(task) for task in tasks], self.options.write):
            begun: list[Task] = []
            if self._try("a stage", partial(self._on_stages, tasks, begun)) or not begun:
                return
            tasks = [task for task in tasks if task not in begun]

    def _on_stages(self, tasks: Sequence[Task], begun: list[Task], warehouse: Warehouse) -> None:
        sources = {task: _source(task) for task in tasks if task.fresh_days()}
        for group in stage.groups(
            warehouse, list(sources.values()), self.options.write, self.options.full_refresh
        ):
            with stage.staged(warehouse, group, self.options.full_refresh) as staged:
                for task, source in sources.items():
                    if id(source) in staged:
                        begun.append(task)
                        self._advance(task, staged[id(source)], warehouse)

    def _backfill_alone(self, task: Task, warehouse: Warehouse) -> None:
        if task.fresh_days():
            with warehouse.staging():
                self._advance(task, _source(task), warehouse)

    def _advance(self, task: Task, source: Events, warehouse: Warehouse) -> None:
        """Through its fresh days, the last of which is the source's."""

        def at_once(action: Callable[[Warehouse], T]) -> T:
            self.link.check_wanted()
            return action(warehouse)

        fresh = task.fresh_days()
        try:
            if len(fresh) == 1:
                task.advance(at_once, source)
                return
            with day_by_day(warehouse, source, fresh[0]) as days:
                if days:
                    for day in fresh:
                        task.advance(at_once, days.on(day))
        except SpecError:
            pass  # it is told when the day is tried again, with its place in the file

    def _try(self, what: str, action: Callable[[Warehouse], None]) -> bool:
        try:
            self.link.attempt(action)
        except (WarehouseError, SpecError) as error:
            self.link.check_wanted()
            log.warning("Going on without %s, which takes longer: %s", what, str(error).partition("\n")[0])
            return False
        except Exception:
            log.exception("Going on without %s, which met a fault in cuped-sql.", what)
            self.link.close()
            return False
        return True

    @contextmanager
    def _guarded(self, task: Task) -> Iterator[None]:
        try:
            with task.spec.locating():
                yield
        except CupedError as error:
            task.fail(error)
        except Exception as error:
            log.exception("%s met a fault in cuped-sql.", task.spec.label)
            self.link.close()
            task.fail(CupedError(f"{error!r}. Please report this as a bug."))


def _source(task: Task) -> Events:
    return Events(task.experiment, task.experiment.source, task.fresh_days()[-1])
