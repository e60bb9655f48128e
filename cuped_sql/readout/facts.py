"""The notes and sizes that follow from the moments alone."""

import math
from collections.abc import Sequence

import numpy as np

from cuped_sql import limits
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note
from cuped_sql.spec import Experiment
from cuped_sql.spec.automatic import history_label, is_automatic
from cuped_sql.stats.distribution import Ties

RATE_TOLERANCE = 1e-9  # as in macros/solve/health.sql
CHANCE_TOTALS = 3  # how many root sums of squares the total of a column centred on 0 may reach by chance


def experiment_notes(experiment: Experiment, measured: Measured, source_notes: Sequence[Note]) -> list[Note]:
    keys, notes = measured.cells[0].keys, []
    if keys.unassigned:
        notes.append(Note("null_variant", rows=keys.unassigned))
    if keys.switched:
        notes.append(Note("switched", units=keys.switched))
    notes += source_notes
    if experiment.allocation and measured.mixed_clusters:
        notes.append(Note("mixed_clusters"))
    if keys.is_stratified and (alone := keys.counts[np.count_nonzero(keys.counts, axis=1) == 1].sum()):
        notes.append(Note("one_variant_strata", units=int(alone)))
    if measured.nesting:
        notes.append(Note("cr1_stands_in", clusters=limits.CR2_CLUSTERS))
    return notes


def metric_notes(cells: Cells) -> list[Note]:
    """What was done to a metric's rows, counted over the whole experiment."""
    metric, notes = cells.metric, []
    if still_open := round(cells.total("n_open")):
        notes.append(Note("open_windows", units=still_open))
    if dropped := round(cells.keys.rows[cells.keys.overall].sum() - cells.total("n")) - still_open:
        notes.append(Note("dropped", rows=dropped))
    for i, (column, (lower, upper)) in enumerate(zip(metric.outcomes, cells.learnt.caps, strict=False), 1):
        if f"capped_{i}" in cells.sums and not cells.total(f"capped_{i}"):
            continue
        if metric.winsorize and metric.winsorize.upper:
            notes.append(Note("capped", column=column.label, cap=upper))
        if metric.winsorize and metric.winsorize.lower:
            notes.append(Note("capped_below", column=column.label, cap=lower))
        if capped := round(cells.total(f"capped_{i}")):
            percent = round(100 * cells.total(f"excess_{i}") / cells.total(f"size_{i}"), 1)
            notes.append(Note("capped_share", column=column.label, rows=capped, percent=percent))
    for j in cells.flags:
        if cells.total(f"count_{j}") and not is_automatic(metric.columns[j - 1].label):
            notes.append(Note("null_covariate", column=metric.columns[j - 1].label, rows=cells.nulls(j)))
    return notes


def tie_notes(ties: Ties | None) -> list[Note]:
    """How the values around a quantile were treated."""
    if not ties:
        return []
    if ties.jumps:
        return [Note("quantile_atom" if ties.at_atom else "quantile_gap")]
    return [Note("quantile_rounded", step=ties.step)] if ties.step else []


def size_of(total: float, squares: float) -> float:
    """How much data a column holds: its total, unless its signs cancel. Then its squares tell."""
    return max(abs(total), CHANCE_TOTALS * math.sqrt(squares))


def _total_and_squares(cells: Cells, i: int) -> tuple[float, float]:
    """Of column i, numbered from 1, as it was before its shift."""
    n, shifted, shift = cells.total("n") - cells.nulls(i), cells.total(f"sum_{i}"), cells.shifts[i - 1]
    return shifted + n * shift, cells.total(f"product_{i}_{i}") + shift * (2 * shifted + n * shift)


def is_rate(cells: Cells) -> bool:
    """Zeros and ones are their own squares. The sums of other values agree only by a rare accident."""
    if cells.metric.quantile:
        return False
    sums = [_total_and_squares(cells, i) for i in range(1, len(cells.metric.outcomes) + 1)]
    return all(total > 0.5 and abs(squares - total) < RATE_TOLERANCE * total for total, squares in sums)


def input_sizes(cells: Cells) -> list[tuple[str, str, float]]:
    """Each numeric column that a metric reads, with the `winsorize` that applies to it and its size."""
    metric, sizes = cells.metric, []
    for i, column in enumerate(metric.columns, 1):
        label = history_label(column.label) if is_automatic(column.label) else column.label
        if not label:
            continue
        total, squares = _total_and_squares(cells, i)
        rule = metric.winsorize if i <= len(cells.learnt.caps) else None
        winsorize = f"{rule.lower} {rule.upper} {rule.nonzero}" if rule else ""
        # A cap moves from day to day, so a capped outcome counts by its values before the cap.
        size = cells.total(f"size_{i}") or size_of(total, max(0, squares))
        sizes.append((label, winsorize, size))
    return sizes
