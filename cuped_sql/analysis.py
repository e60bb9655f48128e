"""The one way through: spec, plan, SQL, moments, fit, rows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import Problem, SpecError, counted
from cuped_sql.moments import guards
from cuped_sql.moments.batches import batches
from cuped_sql.moments.measured import Measured, from_stored, measure
from cuped_sql.moments.plan import Plan, make_plan
from cuped_sql.readout.tabulate import tabulate
from cuped_sql.results import Results
from cuped_sql.sources import opened, source_of
from cuped_sql.sources.base import Relation, Source
from cuped_sql.spec.experiment import Experiment, checked
from cuped_sql.stats.checks import sample_ratio
from cuped_sql.stats.effects import compare
from cuped_sql.warehouse import Warehouse, connect
from cuped_sql.warehouse.render import Dialect


def analyze(experiment: Experiment, connection: Any = None, as_of: date | str | None = None) -> Results:
    """Estimate every variant's effect on every metric. Only aggregates leave the warehouse.

    `connection` is a SQLAlchemy URL, Engine or Connection, a DuckDB connection or file, or None for
    DuckDB in memory. Nothing is written, and a caller's transaction is left as it was found.
    """
    return analyze_source(source_of(comparing(experiment), as_of), connection)


def to_sql(
    experiment: Experiment, dialect: str = "duckdb", connection: Any = None, as_of: date | str | None = None
) -> str:
    """One self-contained query, whose rows `from_moments` turns into results.

    With a `connection`, its dialect is used and the columns' names and types are looked up.
    """
    source = source_of(comparing(experiment), as_of)
    if connection is None:
        return str(Dialect(dialect).moments_query(plan_without_rows(source, Dialect(dialect), None)))
    with connect(connection) as warehouse, warehouse.reading():
        return str(warehouse.dialect.moments_query(plan_without_rows(source, warehouse.dialect, warehouse)))


def from_moments(experiment: Experiment, rows: Any, as_of: date | str | None = None) -> Results:
    """Results from the rows of `to_sql`'s query: mappings, tuples or a data frame.

    The rows of several runs may be put together if no unit is in two of them.
    """
    source = source_of(comparing(experiment), as_of)
    plan = make_plan(experiment, Dialect("duckdb"), Relation("", "the moments"), None)
    return _results(
        experiment, from_stored(plan, rows, experiment.error_type), (), source.as_of, source.running
    )


def plan_without_rows(source: Source[Any], dialect: Dialect, warehouse: Warehouse | None) -> Plan:
    return make_plan(source.experiment, dialect, source.relation(dialect, warehouse), warehouse)


def analyze_source(source: Source[Any], connection: Any) -> Results:
    experiment = comparing(source.experiment)
    with opened(source, connection) as (warehouse, relation):
        plan = make_plan(experiment, warehouse.dialect, relation, warehouse)
        measured = measure(warehouse, plan, relation, experiment.error_type)
        results = _results(
            experiment, measured, list(map(str, relation.notes)), source.last_day, source.running
        )
    return replace(results, sql=(*relation.sent, *results.sql))


def _results(
    experiment: Experiment, measured: Measured, notes: Sequence[str], as_of: date | None, running: bool
) -> Results:
    plan, keys, se_type = measured.plan, measured.cells[0].keys, measured.se_type
    variants = guards.order_variants(plan, experiment.control, keys)
    assigned = {name: measured.assigned(name) for name in variants}
    srm = None
    if experiment.allocation:
        weights = guards.match_allocation(experiment.allocation, variants)
        assigned |= {name: measured.assigned(name) for name in weights}
        srm = sample_ratio(np.array([assigned[name] for name in weights]), np.array(list(weights.values())))
    left_out = {"row with a NULL variant": keys.unassigned, "unit seen in two variants": keys.switched}
    notes = [*(f"{counted(count, what)} left out" for what, count in left_out.items() if count), *notes]
    if experiment.allocation and measured.mixed_clusters:
        notes.append("the sample-ratio test counts rows, as clusters hold several variants")
    if experiment.se_type not in (None, se_type):
        notes.append(f"cr1 stands in for cr2 above {limits.CR2_CLUSTERS:,} clusters")
    constants = {
        "experiment": experiment.name,
        "as_of": as_of,
        "control": variants[0],
        "srm_p_value": srm,
        "se_type": se_type,
        "conf_level": 1 - experiment.alpha,
    }
    solved = (
        (batch, compare(batch.moments, experiment.estimator, se_type, measured.sandwich(batch)))
        for batch in batches(measured.cells, variants, own_slopes=experiment.estimator == "lin")
    )
    rows = tabulate(experiment, plan, solved, constants, notes)
    return Results(
        experiment, rows, assigned=assigned, notes=notes, sql=tuple(measured.sent), running=running
    )


def comparing(experiment: Experiment) -> Experiment:
    if checked(experiment).variant is None:
        raise SpecError(Problem(("variant",), "an analysis needs variant and control. Add them."))
    return experiment
