"""One experiment's part in a run: each day's results, computed or read back, and stored."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from cuped_sql import clock, limits
from cuped_sql.analysis import analyze_source, comparing
from cuped_sql.errors import CupedError, DataError, SpecError
from cuped_sql.jobs import output
from cuped_sql.jobs.history import PROMPT, RESTATE, History
from cuped_sql.jobs.outcomes import Outcome
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Spec
from cuped_sql.readout.table import COLUMNS
from cuped_sql.readout.upgrade import with_verdicts
from cuped_sql.results import Results
from cuped_sql.sources import source_of
from cuped_sql.sources.events import Events
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.tables import lock_name

log = logging.getLogger("cuped_sql")
DAY = timedelta(days=1)


@dataclass(frozen=True)
class Job:
    link: Link
    as_of: date | None
    start: date | None
    write: bool
    full_refresh: bool
    restate: bool
    fail_on: Sequence[str]
    in_memory: bool

    def outcomes(self, spec: Spec, title: str, progress: Callable[[str], object]) -> Iterator[Outcome]:
        if not (experiment := spec.experiment):
            yield Outcome(spec.label, error=spec.error)
            return
        day = None
        try:
            with spec.locating():
                days = self._days(comparing(experiment))
                history = self.link.attempt(lambda warehouse: self._history(warehouse, experiment))
                for day in days:
                    progress(f"{title}, as of {day}" if day else title)
                    try:
                        yield self._outcome(spec.label, history, day, days)
                    except DataError as error:  # a first day may be too thin, and the next one sound
                        yield Outcome(spec.label, day, error=error)
                if "srm" in self.fail_on and not experiment.allocation:
                    log.warning("%s has no allocation, so its sample ratio cannot be checked.", spec.label)
        except CupedError as error:
            yield Outcome(spec.label, day, error=error)
        except Exception as error:
            log.exception("%s met a fault in cuped-sql.", spec.label)
            self.link.close()
            yield Outcome(spec.label, day, error=CupedError(f"{error!r}. Please report this as a bug."))

    def _days(self, experiment: Experiment) -> Sequence[date | None]:
        source = source_of(experiment, self.as_of)
        last, has_times = source.last_day, isinstance(source, Events)
        # A source with no times has no zone either, and somewhere it is tomorrow already.
        today = clock.today(experiment.source.timezone) if has_times else clock.today() + DAY
        if last and last > today:
            raise SpecError(f"--as-of {last} has not come yet. Give a day up to today, or leave it out.")
        if self.start and not has_times:
            message = "it has no times, so a backfill would give every day today's numbers. Leave out --from."
            raise SpecError(message, at=("source",))
        if last is None:
            return [clock.today() - DAY if experiment.output else None]
        count = (last - (self.start or last)).days + 1
        if count < 1:
            raise SpecError(f"--from {self.start} is after the last day, {last}. Give an earlier one.")
        if count > limits.BACKFILL_DAYS:
            limit = f"more than the limit of {limits.BACKFILL_DAYS:,}"
            raise SpecError(f"--from {self.start} asks for {count:,} days, {limit}. Give a later one.")
        return [last - timedelta(back) for back in reversed(range(count))]

    def _history(self, warehouse: Warehouse, experiment: Experiment) -> History:
        """Also refuses, before any scan, an output that cannot be written."""
        if self.write and experiment.output:
            if self.in_memory:
                remedy = "Give a warehouse (--url), or --no-write."
                raise SpecError(f"a database in memory would lose the results. {remedy}", at=("output",))
            with warehouse.writing(lock_name("results", experiment.name)):
                pass  # an engine or a connection that has no transaction to give says so here
        return History(experiment, output.read(warehouse, experiment) if experiment.output else [])

    def _outcome(
        self, label: str, history: History, day: date | None, days: Sequence[date | None]
    ) -> Outcome:
        experiment, source = history.experiment, source_of(history.experiment, day)
        table = experiment.output["table"] if self.write and experiment.output else None
        final_day = day and isinstance(source, Events) and not self.restate and history.final_day(source, day)
        if final_day:
            results, table = (
                self.link.attempt(lambda warehouse: self._final(warehouse, history, final_day)),
                None,
            )
        else:
            results = self._computed(history, day, days)
        failed = "srm" in self.fail_on and results.srm_failed
        check = f"the sample-ratio test failed (p = {results.srm_p_value:.2g})" if failed else None
        return Outcome(label, results.rows[0]["as_of"], results, written=table, failed_check=check)

    def _computed(self, history: History, day: date | None, days: Sequence[date | None]) -> Results:
        experiment, source = history.experiment, source_of(history.experiment, day)
        has_times, is_guarded = isinstance(source, Events), self.write and not self.restate
        if day and is_guarded and not has_times:
            history.check_can_go_back(day)
        # A source with no times has no end either, and looking at it day after day is peeking.
        repeated_look = bool(day and not has_times and history.has_days_before(day))

        def analyze(warehouse: Warehouse) -> Results:
            from_nothing = self.full_refresh and day == days[0]
            current = source.refreshed(warehouse, from_nothing) if self.write else source
            return analyze_source(current, warehouse, repeated_look=repeated_look)

        results = self.link.attempt(analyze)
        if not (day and experiment.output):
            return results
        rows = output.stamped(results)
        if is_guarded and has_times:
            history.check_not_purged(rows)
        if self.write:
            self.link.attempt(lambda warehouse: output.write(warehouse, experiment, rows))
            history.remember(rows)
            if not has_times and clock.today() - day > PROMPT:
                log.warning(
                    "%s: the source has no times, so %s holds its rows as they are now.", experiment.name, day
                )
        return replace(results, history=history.before(rows)) if day == days[-1] else results

    def _final(self, warehouse: Warehouse, history: History, day: date) -> Results:
        experiment = history.experiment
        rows = output.read(warehouse, experiment, day)
        if rows[0]["running"] is None:
            if not any(row["metric"] in experiment.metrics for row in rows):
                raise SpecError(f"the final rows of {day} hold none of these. {RESTATE}", at=("metrics",))
            rows = with_verdicts(experiment, rows)
            if self.write:
                output.write(warehouse, experiment, rows)
        rows = [row for row in rows if row["verdict"]]
        columns = [{name: row[name] for name in COLUMNS} for row in rows]
        notes = [output.notes_of(row) for row in rows]
        return Results(experiment, columns, notes, stored=True, history=history.before(rows))
