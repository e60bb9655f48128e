"""The job: analyse each experiment, for each day, and write its results back."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

from cuped_sql import limits
from cuped_sql.analysis import analyze_source
from cuped_sql.errors import CupedError, DataError, Problem, SpecError
from cuped_sql.jobs import output
from cuped_sql.jobs.outcomes import Outcome, Run, RunError
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Given, Spec, load, refuse_rivals
from cuped_sql.results import Results
from cuped_sql.sources import as_day, source_of
from cuped_sql.spec import Experiment, rules
from cuped_sql.spec.raw import RawSource
from cuped_sql.warehouse import Warehouse, connect, in_memory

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
    fail_on: str | Sequence[str] = (),
    timeout: float | None = None,
    retries: int = 3,
    check: bool = True,
    progress: Callable[[str], object] = log.info,
) -> Run:
    """Analyse each spec, and replace its rows for the day in its `output` table. docs/jobs.md has the rules.

    `specs` are Experiments, or paths of files, folders and patterns. `start` backfills each day up to
    `as_of`. A failure stops no other spec; at the end it raises RunError, unless `check` is false.
    """
    options = OPTIONS.parse({"fail_on": fail_on, "timeout": timeout, "retries": retries})
    last, first = as_day(as_of), as_day(start)
    loaded = load(specs)
    if write:
        refuse_rivals(loaded)
    keeps = (
        each.output or getattr(each.source, "state", None) for spec in loaded if (each := spec.experiment)
    )
    writes = write and any(keeps)
    link = Link(lambda: connect(connection, writes, options.get("timeout")), options.get("retries", 0))
    job = _Job(link, last, first, write, full_refresh, options.get("fail_on", ()), not in_memory(connection))
    outcomes: list[Outcome] = []
    with closing(link):
        for number, spec in enumerate(loaded, 1):
            title = f"{spec.label} ({number} of {len(loaded)})"
            outcomes += job.outcomes(spec, title, progress)
    done = Run(outcomes)
    if check and done.failures:
        raise RunError(done)
    return done


@dataclass(frozen=True)
class _Job:
    link: Link
    as_of: date | None
    start: date | None
    write: bool
    full_refresh: bool
    fail_on: Sequence[str]
    lasting: bool
    """Whether the database outlives the run."""

    def outcomes(self, spec: Spec, title: str, progress: Callable[[str], object]) -> Iterator[Outcome]:
        if not spec.experiment:
            yield Outcome(spec.label, error=spec.error)
            return
        day = None
        try:
            with spec.locating():
                days = self._days(spec.experiment)
                for day in days:
                    progress(f"{title}, as of {day}" if day else title)
                    try:
                        yield self._one(spec.label, spec.experiment, day, day == days[0], day == days[-1])
                    except DataError as error:  # a first day may be too thin, and the next one sound
                        yield Outcome(spec.label, day, error=error)
        except CupedError as error:
            yield Outcome(spec.label, day, error=error)
        except Exception as error:
            log.exception("%s met a fault in cuped-sql.", spec.label)
            self.link.close()
            yield Outcome(spec.label, day, error=CupedError(f"{error!r}. Please report this as a bug."))

    def _days(self, experiment: Experiment) -> Sequence[date | None]:
        if self.write and experiment.output and not self.lasting:
            message = "a database in memory would lose the results. Give a warehouse (--url), or --no-write."
            raise SpecError(Problem(("output",), message))
        last = source_of(experiment, self.as_of).last_day
        if not isinstance(experiment.source, RawSource) and self.start:
            message = "it has no times, so a backfill would give every day today's numbers. Leave out --from."
            raise SpecError(Problem(("source",), message))
        if last is None:
            return [output.now().date() - timedelta(1) if experiment.output else None]
        count = (last - (self.start or last)).days + 1
        if count < 1:
            raise SpecError(f"--from {self.start} is after the last day, {last}. Give an earlier one.")
        if count > limits.BACKFILL_DAYS:
            limit = f"more than the limit of {limits.BACKFILL_DAYS:,}"
            raise SpecError(f"--from {self.start} asks for {count:,} days, {limit}. Give a later one.")
        return [last - timedelta(back) for back in reversed(range(count))]

    def _one(self, label: str, experiment: Experiment, day: date | None, first: bool, last: bool) -> Outcome:
        attempt, dated = self.link.attempt, isinstance(experiment.source, RawSource)
        table = experiment.output["table"] if self.write and experiment.output else None
        if day and table:
            attempt(lambda warehouse: output.check_replaceable(warehouse, experiment, day, dated))
        results = attempt(lambda warehouse: self._analyze(warehouse, experiment, day, first))
        if day and last and experiment.output:
            history = attempt(lambda warehouse: output.history(warehouse, experiment, day))
            # A source with no times has no end either, and looking at it day after day is peeking.
            results = replace(results, history=history, running=results.running if dated else bool(history))
        if day and table:
            attempt(lambda warehouse: output.write(warehouse, results, day))
            if not dated and output.is_late(day):
                log.warning("%s: the source has no times, so %s holds its rows as they are now.", label, day)
        failed = "srm" in self.fail_on and results.srm_failed
        check = f"the sample-ratio test failed (p = {results.srm_p_value:.2g})" if failed else None
        if "srm" in self.fail_on and not experiment.allocation and last:
            log.warning("%s has no allocation, so its sample ratio cannot be checked.", label)
        return Outcome(label, day, results, written=table, failed_check=check)

    def _analyze(
        self, warehouse: Warehouse, experiment: Experiment, day: date | None, first: bool
    ) -> Results:
        source = source_of(experiment, day)
        return analyze_source(
            source.refreshed(warehouse, self.full_refresh and first) if self.write else source, warehouse
        )
