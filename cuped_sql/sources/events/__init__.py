"""Raw assignment and event tables, opened as a relation with one row per unit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from uuid import uuid4

from cuped_sql.errors import WarehouseError
from cuped_sql.sources.events.binding import Raw, bind
from cuped_sql.sources.events.survey import survey
from cuped_sql.sources.relation import SAMPLE_ROWS, Relation, described
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import Dialect

LABEL = "the assignments or source.columns"


def _with_roles(relation: Relation, raw: Raw) -> Relation:
    roles = {role: raw[role]["alias"] for role in ("unit", "variant") if raw[role]}
    return replace(relation, switched="cuped_switched = 1", roles=roles)


def unopened_raw(
    dialect: Dialect, experiment: Experiment, as_of: date | None, warehouse: Warehouse | None = None
) -> Relation:
    """A select that stands on its own. No row is read for it."""
    raw = bind(experiment, dialect, warehouse, as_of)
    sql = dialect.units_source(dialect.raw_units_query(raw))
    return _with_roles(
        described(warehouse, sql, LABEL, stored=False) if warehouse else Relation(sql, LABEL), raw
    )


def expect_large_joins(warehouse: Warehouse) -> None:
    """Tell the planner so, until this transaction or savepoint ends."""
    for statement in warehouse.dialect.record["large_joins"]:
        warehouse.rows(statement)


@contextmanager
def open_raw(warehouse: Warehouse, experiment: Experiment, as_of: date | None) -> Iterator[Relation]:
    expect_large_joins(warehouse)
    raw, notes = survey(warehouse, bind(experiment, warehouse.dialect, warehouse, as_of))
    with open_units(warehouse, raw, warehouse.dialect.raw_units_query(raw), notes) as relation:
        yield relation


@contextmanager
def open_units(warehouse: Warehouse, raw: Raw, select: str, notes: list[str]) -> Iterator[Relation]:
    """The units that `select` gives. Where the engine lets a reader keep them, they are computed once."""
    dialect = warehouse.dialect
    relation = described(warehouse, dialect.units_source(select), LABEL, stored=False)
    relation = replace(_with_roles(relation, raw), notes=notes, unique=True)
    if not dialect.record["create_temporary"]:
        yield relation
        return
    name = f"cuped_units_{uuid4().hex[:8]}"
    statement = dialect.keep_units_statement(name, select)
    try:
        warehouse.rows(statement)
        sample = dialect.head_source(name, SAMPLE_ROWS)
        yield replace(relation, sql=name, stored=True, sample=sample, sent=(statement,))
    finally:
        with suppress(WarehouseError):  # the rollback that must follow a failure drops it too
            warehouse.rows(dialect.drop_units_statement(name))
