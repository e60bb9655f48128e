"""Which metrics are shares of units, and so read best in percent. A mean between 0 and 1 is no evidence."""

import math
from collections.abc import Sequence

from cuped_sql.readout.table import Readout, Row, grouped
from cuped_sql.spec import OVERALL, Experiment, RawSource
from cuped_sql.spec.names import ColumnSpec, matching

TOLERANCE = 1e-4


def rates(results: Readout) -> set[str]:
    overall = grouped((row for row in results.rows if row["segment"] == OVERALL), lambda row: row["metric"])
    return {name for name, rows in overall.items() if _is_rate(results, name, rows)}


def _is_rate(results: Readout, name: str, rows: Sequence[Row]) -> bool:
    metric = results.experiment.metrics.get(name)
    if metric and metric.quantile:
        return False
    # Final rows may have come from another spec than today's.
    fits_the_spec = not results.stored or all(0 <= (row["mean_control"] or 0) <= 1 for row in rows)
    if metric and fits_the_spec and all(_is_flag(results.experiment, each) for each in metric.outcomes(name)):
        return True
    return not (metric and metric.per) and _varies_as_zeros_and_ones(rows)


def _is_flag(experiment: Experiment, column: ColumnSpec) -> bool:
    if not isinstance(column, str):
        return _gives_0_or_1(column["sql"])
    totals = experiment.source.columns if isinstance(experiment.source, RawSource) else {}
    return any(totals[name].aggregate == "any" for name in matching(column, totals))


def _gives_0_or_1(sql: str) -> bool:
    """A comparison, or a case with only those two values, perhaps inside a cast."""
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        node = parse_one(sql, dialect="duckdb")
    except (SqlglotError, RecursionError):
        return False
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    if isinstance(node, exp.Case):
        values = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
        return all(value is None or value.sql() in ("0", "1", "0.0", "1.0") for value in values)
    return isinstance(node, exp.Predicate | exp.And | exp.Or | exp.Not)


def _varies_as_zeros_and_ones(rows: Sequence[Row]) -> bool:
    """Their mean fixes their variance, which other values match only by a rare accident."""
    rows = [row for row in rows if None not in (row["std_error_unadjusted"], row["mean_control"])]
    if not rows:
        return False
    units = rows[0]["n_control"] + sum(row["n_treatment"] for row in rows)
    adjustment = sum(row["n_treatment"] * (row["estimate"] - row["estimate_unadjusted"]) for row in rows)
    control = rows[0]["mean_control"] + adjustment / units
    return any(_has_error_of_shares(row, control, control + row["estimate_unadjusted"]) for row in rows)


def _has_error_of_shares(row: Row, control: float, treatment: float) -> bool:
    sides = (control, row["n_control"]), (treatment, row["n_treatment"])
    if not all(-TOLERANCE < share < 1 + TOLERANCE and count > 1 for share, count in sides):
        return False
    variance = sum(share * (1 - share) / (count - 1) for share, count in sides)
    return variance > 0 and math.isclose(math.sqrt(variance), row["std_error_unadjusted"], rel_tol=TOLERANCE)
