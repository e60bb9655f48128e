"""Raw assignment and event tables, opened as a relation with one row per unit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self

from cuped_sql import clock
from cuped_sql.sources.base import Relation, Source, described, kept
from cuped_sql.sources.events import state
from cuped_sql.sources.events.binding import Raw, bind
from cuped_sql.sources.events.survey import survey, survey_for_later, survey_times
from cuped_sql.spec import RawSource
from cuped_sql.warehouse import Dialect, Warehouse, macros
from cuped_sql.warehouse.tables import ensure_table, lock_name


@dataclass(frozen=True)
class Events(Source[RawSource]):
    state_table: str | None = None
    bound: Raw | None = None
    """What `refreshed` has looked up already: the state table's name in SQL, and the columns."""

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
        _expect_large_joins(warehouse)
        bound = bind(self.experiment, dialect, warehouse, self.as_of)
        raw = survey_for_later(warehouse, bound, min(self.last_day, self._yesterday))
        return _units(dialect, warehouse, raw, dialect.raw_units_query(raw))

    def refreshed(self, warehouse: Warehouse, full: bool) -> Self:
        if not self.spec.state:
            return self
        with warehouse.reading():
            bound = bind(self.experiment, warehouse.dialect, warehouse, self.last_day)
        if not macros.can_refresh(bound):
            return replace(self, bound=bound)
        table = ensure_table(warehouse, self.spec.state, state.LAYOUT)
        with warehouse.writing(lock_name(self.spec.state, self.experiment.name)):
            _expect_large_joins(warehouse)
            state.settle(warehouse, table, self.experiment.name, survey_times(warehouse, bound), full)
        return replace(self, state_table=table, bound=bound)

    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        """Where the engine lets a reader keep the units, they are computed once."""
        dialect = warehouse.dialect
        _expect_large_joins(warehouse)
        raw, notes = survey(warehouse, self.bound or bind(self.experiment, dialect, warehouse, self.last_day))
        build = self.state_table and state.usable_build(
            warehouse, self.state_table, self.experiment.name, raw
        )
        select = dialect.refreshed_units_query(raw, build) if build else dialect.raw_units_query(raw)
        relation = replace(_units(dialect, warehouse, raw, select), notes=notes, unique=True)
        if not dialect.record["create_temporary"]:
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


def _expect_large_joins(warehouse: Warehouse) -> None:
    """Tell the planner so, until this transaction or savepoint ends."""
    for statement in warehouse.dialect.record["large_joins"]:
        warehouse.rows(statement)
