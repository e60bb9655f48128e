"""The scheduled run: for each experiment and day, results are computed or read back, and stored."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

from cuped_sql import clock, limits
from cuped_sql.analysis import analyze_source, comparing, with_effect_by_time
from cuped_sql.errors import CupedError, DataError, SpecError, listed
from cuped_sql.jobs import output
from cuped_sql.jobs.history import PROMPT, RESTATE, History
from cuped_sql.jobs.outcomes import Outcome, Run, RunError
from cuped_sql.jobs.retries import Link
from cuped_sql.jobs.specs import Given, Spec, load, refuse_rivals
from cuped_sql.notes import Note
from cuped_sql.readout.table import COLUMNS, Row
from cuped_sql.readout.upgrade import with_verdicts, without_single_means
from cuped_sql.results import Results
from cuped_sql.sources import as_day, source_of
from cuped_sql.sources.base import Source
from cuped_sql.sources.events import Events
from cuped_sql.spec import Experiment, rules
from cuped_sql.warehouse import Warehouse, connect, in_memory
from cuped_sql.warehouse.tables import lock_name

log = logging.getLogger("cuped_sql")
DAY = timedelta(days=1)
OPTIONS = rules.record(
    {
        "fail_on": rules.list_of(rules.choice("srm", "guardrail"), 10),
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
    effect_by_time: bool = False,
    check: bool = True,
    progress: Callable[[str], object] = log.info,
) -> Run:
    """Analyse each spec, and replace its rows for the day in its `output` table. docs/jobs.md has the rules.

    `specs` are Experiments, or paths of files, folders and patterns. `start` backfills each day up to
    `as_of`. `restate` replaces final rows too. `effect_by_time` is as in `analyze`, for the last day.
    A failure stops no other spec; at the end it raises RunError, unless `check` is false.
    """
    options = OPTIONS.parse({"fail_on": fail_on, "timeout": timeout, "retries": retries})
    last, first = as_day(as_of), as_day(start)
    loaded = load(specs)
    if write:
        refuse_rivals(loaded)
    experiments = [spec.experiment for spec in loaded if spec.experiment]
    writes = write and any(each.output or getattr(each.source, "state", None) for each in experiments)
    link = Link(lambda: connect(connection, writes, options.get("timeout")), options.get("retries", 0))
    checks = options.get("fail_on", ())
    job = Job(link, last, first, write, full_refresh, restate, checks, in_memory(connection), effect_by_time)
    outcomes: list[Outcome] = []
    with closing(link):
        for number, spec in enumerate(loaded, 1):
            outcomes += job.outcomes(spec, f"{spec.label} ({number} of {len(loaded)})", progress)
    done = Run(outcomes)
    if check and done.failures:
        raise RunError(done)
    return done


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
    effect_by_time: bool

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
                if "guardrail" in self.fail_on and all(
                    each.role != "guardrail" for each in experiment.metrics.values()
                ):
                    log.warning("%s has no guardrail to check.", spec.label)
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
            return [source.data_day if experiment.output else None]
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
        if day and not self.restate and (ended := history.ended_day(source, day)):
            results = self._ended(history, source, ended, days)
        else:
            results = self._computed(history, day, days, is_guarded=self.write and not self.restate)
        if results.stored:
            table = None
        elif day and experiment.output:
            rows = self._store(history, source, results)
            results = replace(results, history=history.before(rows)) if day == days[-1] else results
        check = self._failed_checks(results, is_latest=day == days[-1])
        return Outcome(label, results.rows[0]["as_of"], results, written=table, failed_check=check)

    def _failed_checks(self, results: Results, is_latest: bool) -> str | None:
        """A guardrail that was worse on an earlier day of a backfill may since have proved safe."""
        failed = []
        if "srm" in self.fail_on and results.srm_failed:
            failed.append(f"the sample-ratio test failed (p = {results.srm_p_value:.2g})")
        checks_guardrails = "guardrail" in self.fail_on and is_latest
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

    def _ended(
        self, history: History, source: Source[Any], day: date, days: Sequence[date | None]
    ) -> Results:
        """The stored rows, unless they lack late rows and the tables still hold all that they held."""
        if history.awaits_late_rows(source, day):
            try:
                return self._computed(history, day, days, is_guarded=True)
            except CupedError as error:
                log.warning(
                    "%s: the stored rows stand, and may lack late rows. %s", history.experiment.name, error
                )
        return self.link.attempt(
            lambda warehouse: self._final(warehouse, history, day, source.last_day or day)
        )

    def _computed(
        self, history: History, day: date | None, days: Sequence[date | None], is_guarded: bool
    ) -> Results:
        experiment, source = history.experiment, source_of(history.experiment, day)
        has_times = isinstance(source, Events)
        if day and is_guarded and not has_times:
            history.check_can_go_back(day)
        earlier_looks = bool(day and history.has_earlier_looks(source, day))
        # With no end to wait for, looking day after day is peeking. A stored decision is the first such look.
        decides = any(metric.role == "primary" for metric in experiment.metrics.values())
        repeated_look = (earlier_looks or bool(decides and experiment.output)) and source.end == date.max
        stored = history.looks(day, source.end, self.restate) if day and experiment.output else None

        def analyze(warehouse: Warehouse) -> Results:
            from_nothing = self.full_refresh and day == days[0]
            current = source.refreshed(warehouse, from_nothing) if self.write else source
            return analyze_source(
                current, warehouse, repeated_look=repeated_look, earlier_looks=earlier_looks, stored=stored
            )

        results = self.link.attempt(analyze)
        if day and is_guarded and experiment.output:
            history.check_nothing_lost(output.stamped(results), source.end)
        # In a backfill that goes past the end, the first day from then on is read back for the later ones.
        if self.effect_by_time and day in (days[-1], max(days[0] or date.min, source.end)):
            return self.link.attempt(lambda warehouse: with_effect_by_time(results, source, warehouse))
        return results

    def _store(self, history: History, source: Source[Any], results: Results) -> list[Row]:
        experiment, rows, day = history.experiment, output.stamped(results), results.rows[0]["as_of"]
        if self.write:
            # Days after the end hold the same data, so a restatement leaves them stale.
            onwards = self.restate and day >= source.end
            self.link.attempt(lambda warehouse: output.write(warehouse, experiment, rows, onwards))
            history.remember(rows)
            if not isinstance(source, Events) and clock.today() - day > PROMPT:
                log.warning(
                    "%s: the source has no times, so %s holds its rows as they are now.", experiment.name, day
                )
        return rows

    def _final(self, warehouse: Warehouse, history: History, day: date, asked: date) -> Results:
        experiment = history.experiment
        rows = output.read(warehouse, experiment, day)
        if day != asked or not history.has_this_spec(day):
            spec = "this spec" if history.has_this_spec(day) else "another spec"
            log.warning("%s: these are the final rows of %s, from %s.", experiment.name, day, spec)
        if rows[0]["running"] is None:
            if not any(row["metric"] in experiment.metrics for row in rows):
                raise SpecError(f"the final rows of {day} hold none of these. {RESTATE}", at=("metrics",))
            rows = with_verdicts(experiment, rows)
            if self.write and history.has_this_spec(day):
                output.write(warehouse, experiment, rows)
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
