"""The ways to the units of raw tables: Python, `to_sql`'s select, and dbt's `units` rendered without dbt."""

from dataclasses import dataclass, field, replace

import pandas as pd
import pytest

from cuped_sql.sources import opened, source_of
from cuped_sql.warehouse.render import Dialect


@dataclass
class Units:
    table: pd.DataFrame
    """By unit. The columns' names are in lower case."""
    notes: list[str] = field(default_factory=list)


def _units(names, rows, notes=()):
    table = pd.DataFrame(list(rows), columns=[name.lower() for name in names])
    return Units(table.set_index(table.columns[0]).sort_index(), list(notes))


def with_every_column(experiment):
    """Python builds only what a metric reads, where dbt builds it all."""
    read = {name for metric in experiment.metrics for name in experiment.totals_behind(metric)}
    others = {
        name: {"quantile": 0.5} if total.each else {}
        for name, total in experiment.source.columns.items()
        if name not in read
    }
    return replace(experiment, metrics={**experiment.metrics, **others}).with_pre_periods()


def python(engine, experiment, as_of):
    with opened(source_of(with_every_column(experiment), as_of), engine.connection) as (warehouse, relation):
        rows = warehouse.rows(f"select * from {relation.sql}")
        return _units(relation.columns, rows, map(str, relation.notes))


def unsurveyed(engine, experiment, as_of):
    relation = source_of(with_every_column(experiment), as_of).relation(Dialect(engine.name), None)
    return _units(*engine.run(f"select * from {relation.sql}"))


def dbt_select(engine, experiment, as_of, warn=print):
    """Its inputs are plain names, so the survey has to find their types too."""
    dialect = Dialect(engine.name)
    arguments = {
        "unit": experiment.unit,
        "variant": experiment.variant,
        "as_of": as_of,
        "name": experiment.name,
    }
    raw = dialect.read_raw(experiment.source.to_dict() | arguments)
    return dialect.raw_units_query(dialect.surveyed(raw, engine.rows, warn))


def dbt(engine, experiment, as_of):
    warnings = []
    return _units(*engine.run(dbt_select(engine, experiment, as_of, warnings.append)), warnings)


each_route = pytest.mark.parametrize("route", [python, unsurveyed, dbt])
each_surveyed_route = pytest.mark.parametrize("route", [python, dbt])
