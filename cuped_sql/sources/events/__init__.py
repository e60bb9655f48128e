"""Raw assignment and event tables, opened as a relation with one row per unit."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta

from cuped_sql import clock
from cuped_sql.sources.base import Relation, Source, described, kept
from cuped_sql.sources.events.binding import Raw, bind
from cuped_sql.sources.events.survey import Survey, Surveyor, first_day, survey_for_later
from cuped_sql.spec import RawSource
from cuped_sql.warehouse import Dialect, Warehouse, macros

log = logging.getLogger("cuped_sql")
WARNINGS = ("no_events", "events_start_late", "events_end_early", "no_matching_ids", "empty_where")


@dataclass(frozen=True)
class Events(Source[RawSource]):
    prepared: Callable[[], Survey] | None = None
    """Gives the survey, inside a block of stage.py or days.py that has done part of the work."""
    warns: bool = True

    @property
    def last_day(self) -> date:
        """By default yesterday, or `end` once that is past."""
        return self.as_of or self.data_day

    @property
    def running(self) -> bool:
        return self.data_day < self.end

    @property
    def _yesterday(self) -> date:
        return clock.today(self.spec.timezone) - timedelta(days=1)

    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        raw = bind(self.experiment, dialect, warehouse, self.as_of)
        return _units(dialect, warehouse, raw, dialect.raw_units_query(raw))

    def checked_relation(self, warehouse: Warehouse) -> Relation:
        dialect = warehouse.dialect
        expect_large_joins(warehouse)
        bound = bind(self.experiment, dialect, warehouse, self.as_of)
        raw = survey_for_later(warehouse, bound, min(self.last_day, self._yesterday))
        return _units(dialect, warehouse, raw, dialect.raw_units_query(raw))

    def bound(self, warehouse: Warehouse) -> Raw:
        with warehouse.remembering_columns():
            return bind(self.experiment, warehouse.dialect, warehouse, self.last_day)

    def first_day(self, warehouse: Warehouse) -> date:
        """That of the first assignment."""
        raw, _ = Surveyor(warehouse.dialect, warehouse.rows).assignments(self.bound(warehouse))
        return first_day(raw)

    def survey(self, warehouse: Warehouse) -> Survey:
        if self.prepared:
            return self.prepared()
        expect_large_joins(warehouse)
        return Surveyor(warehouse.dialect, warehouse.rows).survey(self.bound(warehouse))

    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        """Where the engine lets a reader keep the units, they are computed once."""
        dialect, survey = warehouse.dialect, self.survey(warehouse)
        for note in survey.notes:
            if self.warns and note.code in WARNINGS:
                log.warning("%s", note)
        select = dialect.raw_units_query(survey.raw)
        relation = replace(
            _units(dialect, warehouse, survey.raw, select),
            notes=survey.notes,
            unique=True,
            complete=macros.complete_covariates(survey.raw),
        )
        if not dialect.record["create_temporary"] or survey.has_every_total:
            yield relation
            return
        with kept(warehouse, relation, lambda name: dialect.keep_units_statement(name, select)) as units:
            yield units


def _units(dialect: Dialect, warehouse: Warehouse | None, raw: Raw, select: str) -> Relation:
    relation = described(
        warehouse, dialect.query_source(select), "the assignments or source.columns", stored=False
    )
    roles = {"unit": raw["unit"]["alias"]} | ({"variant": raw["variant"]["alias"]} if raw["variant"] else {})
    markers = () if warehouse else ("cuped_switched", *macros.assignment_times(), *dialect.marker_names(raw))
    return replace(relation, markers=markers, roles=roles)


def expect_large_joins(warehouse: Warehouse) -> None:
    """Tell the planner so, until this transaction or savepoint ends."""
    if statements := warehouse.dialect.record["large_joins"]:
        warehouse.rows("; ".join(statements))
