"""An analysis of raw tables that joins only the recent days, and takes the rest from the state table."""

from datetime import date

from cuped_sql.analysis import analyze_relation, comparing
from cuped_sql.results import Results
from cuped_sql.sources.events import expect_large_joins, open_units, state
from cuped_sql.sources.events.binding import bind
from cuped_sql.sources.events.survey import assigned_days, last_day, survey
from cuped_sql.sources.opening import resolve_as_of
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.tables import ensure_table, lock_name

RECENT_DAYS = 5
"""The most days that are joined afresh. Writing every unit's totals costs more than joining a few."""


def analyze_refreshed(
    experiment: Experiment, warehouse: Warehouse, as_of: date | None, full: bool
) -> Results:
    """What `analyze` gives, keeping the source's `state` up to date. `full` builds that from nothing."""
    dialect, name, day = warehouse.dialect, experiment.name, resolve_as_of(comparing(experiment), as_of)
    with warehouse.reading():
        bound = bind(experiment, dialect, warehouse, day)
    table = ensure_table(warehouse, experiment.source["state"], state.COLUMNS, ("source", "state"))

    with warehouse.writing(lock_name(experiment.source["state"], name)):
        expect_large_joins(warehouse)
        raw = {**bound, "first_day": str(assigned_days(warehouse, bound).first)}
        build = None if full else state.usable_build(warehouse, table, name, raw)
        if not build or (last_day(raw) - build.settled_before).days >= RECENT_DAYS:
            state.replace_builds(warehouse, table, name, raw, build)

    with warehouse.reading():
        expect_large_joins(warehouse)
        raw, notes = survey(warehouse, bound)
        build = state.usable_build(warehouse, table, name, raw)  # another run may have replaced it by now
        select = dialect.refreshed_units_query(raw, build) if build else dialect.raw_units_query(raw)
        with open_units(warehouse, raw, select, notes) as relation:
            return analyze_relation(experiment, warehouse, relation, day)
