"""One spec in a run: its days, which of them are computed and which read back, and what becomes of each."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import takewhile
from typing import Any, Protocol, TypeVar

from cuped_sql import clock, limits
from cuped_sql.analysis import analyze_source, comparing, with_effect_by_time, with_history
from cuped_sql.errors import CupedError, DataError, SpecError, listed
from cuped_sql.jobs import output
from cuped_sql.jobs.history import PROMPT, RESTATE, History
from cuped_sql.jobs.outcomes import Outcome
from cuped_sql.jobs.specs import Spec
from cuped_sql.jobs.tables import Tables
from cuped_sql.notes import Note
from cuped_sql.readout.table import COLUMNS, Row
from cuped_sql.readout.upgrade import with_verdicts, without_single_means
from cuped_sql.results import Results
from cuped_sql.sources import source_of
from cuped_sql.sources.base import Source
from cuped_sql.sources.events import Events
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse

log = logging.getLogger("cuped_sql")
DAY = timedelta(days=1)
T = TypeVar("T")


class Attempt(Protocol):
    """Runs an action on a warehouse, perhaps more than once."""

    def __call__(self, action: Callable[[Warehouse], T], /) -> T: ...


@dataclass(frozen=True)
class Options:
    """Those of `run`."""

    as_of: date | None
    start: date | None
    write: bool
    full_refresh: bool
    restate: bool
    fail_on: Sequence[str]
    in_memory: bool
    effect_by_time: bool
    progress: Callable[[str], object]


class Task:
    """`begin` finds its days. Each `advance` gives the next an outcome, and `write` stores their rows."""

    experiment: Experiment
    history: History
    """These two are there once a day is waiting."""

    def __init__(self, spec: Spec, title: str, options: Options, tables: Tables) -> None:
        self.spec, self.title, self.options, self.tables = spec, title, options, tables
        self.days: Sequence[date | None] = []
        self.waiting: deque[date | None] = deque()
        self.outcomes: list[Outcome] = []
        self.unwritten: list[Row] = []

    def begin(self, attempt: Attempt) -> None:
        """Also refuses, before any scan, a table that cannot be written."""
        if not self.spec.experiment:
            self.outcomes.append(Outcome(self.spec.label, error=self.spec.error))
            return
        self.experiment = experiment = comparing(self.spec.experiment)
        self.days = self._days(experiment)
        if self.options.write and experiment.output and self.options.in_memory:
            remedy = "Give a warehouse (--url), or --no-write."
            raise SpecError(f"a database in memory would lose the results. {remedy}", at=("output",))
        stored = attempt(lambda warehouse: self.tables.history(warehouse, experiment, self.options.write))
        self.history = History(experiment, stored)
        self.waiting.extend(self.days)
        if "srm" in self.options.fail_on and not experiment.allocation:
            log.warning("%s has no allocation, so its sample ratio cannot be checked.", self.spec.label)
        roles = [metric.role for metric in experiment.metrics.values()]
        if "guardrail" in self.options.fail_on and "guardrail" not in roles:
            log.warning("%s has no guardrail to check.", self.spec.label)

    def fresh_days(self) -> list[date]:
        """The next days that are sure to be computed from raw tables. A later one may be read back."""
        if not (self.waiting and isinstance(source := source_of(self.experiment, None), Events)):
            return []
        days = [day for day in self.waiting if day]
        if self.options.restate or not self.experiment.output:
            return days
        until = max(source.end, days[0])
        return list(takewhile(lambda day: day <= until and not self.history.ended_day(source, day), days))

    def advance(self, attempt: Attempt, source: Source[Any] | None = None) -> None:
        """`source` is that of the next day, if some of its work is done already."""
        day = self.waiting[0]
        self.options.progress(f"{self.title}, as of {day}" if day else self.title)
        try:
            outcome = self._outcome(attempt, source or source_of(self.experiment, day), day)
        except DataError as error:  # a first day may be too thin, and the next one sound
            outcome = Outcome(self.spec.label, day, error=error)
        self.outcomes.append(outcome)
        self.waiting.popleft()

    def write(self, attempt: Attempt) -> None:
        if not (rows := self.unwritten):
            return
        # Days after the end hold the same data, so a restatement leaves them stale.
        onwards = self.options.restate and rows[-1]["as_of"] >= source_of(self.experiment, None).end
        attempt(lambda warehouse: self.tables.write(warehouse, self.experiment, rows, onwards))
        self.unwritten = []

    def fail(self, error: CupedError) -> None:
        """At the first day that is not stored. No later one is tried."""
        day = self.unwritten[0]["as_of"] if self.unwritten else next(iter(self.waiting), None)
        self.outcomes = [each for each in self.outcomes if not (day and each.as_of and each.as_of >= day)]
        self.outcomes.append(Outcome(self.spec.label, day, error=error))
        self.unwritten, self.waiting = [], deque()

    def _days(self, experiment: Experiment) -> Sequence[date | None]:
        source, start = source_of(experiment, self.options.as_of), self.options.start
        last, has_times = source.last_day, isinstance(source, Events)
        # A source with no times has no zone either, and somewhere it is tomorrow already.
        today = clock.today(experiment.source.timezone) if has_times else clock.today() + DAY
        if last and last > today:
            raise SpecError(f"--as-of {last} has not come yet. Give a day up to today, or leave it out.")
        if start and not has_times:
            message = "it has no times, so a backfill would give every day today's numbers. Leave out --from."
            raise SpecError(message, at=("source",))
        if last is None:
            return [source.data_day if experiment.output else None]
        count = (last - (start or last)).days + 1
        if count < 1:
            raise SpecError(f"--from {start} is after the last day, {last}. Give an earlier one.")
        if count > limits.BACKFILL_DAYS:
            limit = f"more than the limit of {limits.BACKFILL_DAYS:,}"
            raise SpecError(f"--from {start} asks for {count:,} days, {limit}. Give a later one.")
        return [last - timedelta(back) for back in reversed(range(count))]

    def _outcome(self, attempt: Attempt, source: Source[Any], day: date | None) -> Outcome:
        experiment, options, is_latest = self.experiment, self.options, day == self.days[-1]
        if day and not options.restate and (ended := self.history.ended_day(source, day)):
            results = self._ended(attempt, source, ended)
        else:
            results = self._computed(attempt, source, day, is_guarded=options.write and not options.restate)
        rows = output.stamped(results) if day and experiment.output and not results.stored else []
        if rows and is_latest:
            results = replace(results, history=self.history.before(rows))
        if options.effect_by_time and len(self.days) == 1 and not (results.history or results.stored):
            results = attempt(lambda warehouse: with_history(results, source, warehouse))
        table = None
        if rows and options.write and experiment.output:
            table = experiment.output["table"]
            self._keep(source, rows)
        check = self._failed_checks(results, is_latest)
        return Outcome(self.spec.label, results.rows[0]["as_of"], results, written=table, failed_check=check)

    def _failed_checks(self, results: Results, is_latest: bool) -> str | None:
        """A guardrail that was worse on an earlier day of a backfill may since have proved safe."""
        failed = []
        if "srm" in self.options.fail_on and results.srm_failed:
            failed.append(f"the sample-ratio test failed (p = {results.srm_p_value:.2g})")
        checks_guardrails = "guardrail" in self.options.fail_on and is_latest
        if checks_guardrails and any(
            row["role"] == "guardrail" and row["verdict"] == "withheld" for row in results.rows
        ):
            log.warning(
                "%s: a guardrail's verdict is withheld, so it cannot be checked.", results.experiment.name
            )
        if checks_guardrails and (rows := results.failed_guardrails):
            failed.append(
                "a guardrail is worse: " + listed([f'{row["metric"]} for "{row["variant"]}"' for row in rows])
            )
        return ", and ".join(failed) or None

    def _ended(self, attempt: Attempt, source: Source[Any], day: date) -> Results:
        """The stored rows, unless they lack late rows and the tables still hold all that they held."""
        if self.history.awaits_late_rows(source, day):
            try:
                return self._computed(attempt, source_of(self.experiment, day), day, is_guarded=True)
            except CupedError as error:
                log.warning(
                    "%s: the stored rows stand, and may lack late rows. %s", self.experiment.name, error
                )
        return attempt(lambda warehouse: self._final(warehouse, day, source.last_day or day))

    def _computed(self, attempt: Attempt, source: Source[Any], day: date | None, is_guarded: bool) -> Results:
        experiment, history = self.experiment, self.history
        if day and is_guarded and not isinstance(source, Events):
            history.check_can_go_back(day)
        earlier_looks = bool(day and history.has_earlier_looks(source, day))
        # With no end to wait for, looking day after day is peeking. A stored decision is the first such look.
        decides = any(metric.role == "primary" for metric in experiment.metrics.values())
        repeated_look = (earlier_looks or bool(decides and experiment.output)) and source.end == date.max
        stored = history.looks(day, source.end, self.options.restate) if day and experiment.output else None
        results = attempt(
            lambda warehouse: analyze_source(
                source, warehouse, repeated_look=repeated_look, earlier_looks=earlier_looks, stored=stored
            )
        )
        if day and is_guarded and experiment.output:
            history.check_nothing_lost(output.stamped(results), source.end)
        # In a backfill that goes past the end, the first day from then on is read back for the later ones.
        if self.options.effect_by_time and day in (self.days[-1], max(self.days[0] or date.min, source.end)):
            return attempt(lambda warehouse: with_effect_by_time(results, source, warehouse))
        return results

    def _keep(self, source: Source[Any], rows: list[Row]) -> None:
        self.unwritten += rows
        self.history.remember(rows)
        day = rows[0]["as_of"]
        if not isinstance(source, Events) and clock.today() - day > PROMPT:
            name = self.experiment.name
            log.warning("%s: the source has no times, so %s holds its rows as they are now.", name, day)

    def _final(self, warehouse: Warehouse, day: date, asked: date) -> Results:
        experiment, history = self.experiment, self.history
        rows = self.tables.read(warehouse, experiment, day)
        if day != asked or not history.has_this_spec(day):
            spec = "this spec" if history.has_this_spec(day) else "another spec"
            log.warning("%s: these are the final rows of %s, from %s.", experiment.name, day, spec)
        if rows[0]["running"] is None:
            if not any(row["metric"] in experiment.metrics for row in rows):
                raise SpecError(f"the final rows of {day} hold none of these. {RESTATE}", at=("metrics",))
            rows = with_verdicts(experiment, rows)
            if self.options.write and history.has_this_spec(day):
                self.tables.write(warehouse, experiment, rows)
        if hidden := ", ".join({row["metric"]: None for row in rows if not row["verdict"]}):
            log.warning("%s: stored, but not in the spec and so not shown: %s.", experiment.name, hidden)
        diagnosis = output.diagnosis_of(rows[0])
        rows = [without_single_means(row) for row in rows if row["verdict"]]
        columns = [{name: row[name] for name in COLUMNS} for row in rows]
        old_method = [Note("old_method")] if rows[0]["format_version"] == 1 else []
        for note in old_method:
            log.warning("%s: %s.", experiment.name, note)
        notes = [[*old_method, *output.notes_of(row)] for row in rows]
        return Results(experiment, columns, notes, stored=True, history=history.before(rows), **diagnosis)
