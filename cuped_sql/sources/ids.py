"""With no `unit` or `cluster`, each row is taken for a unit. A column of ids that repeat says otherwise."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from cuped_sql.errors import DataError
from cuped_sql.sources.base import SMALL_ROWS, Relation, kept
from cuped_sql.sources.columns import EACH_ROW, Column, Resolver
from cuped_sql.spec import Experiment
from cuped_sql.spec.names import folded
from cuped_sql.warehouse import Warehouse, macros

MOST_REPEATS = 0.01  # of the rows. That many exact copies make a standard error 1% too small.
FLAG_VALUES = 2  # a column with no more than these is a flag or a constant, whatever its name
ONE_IN = 64  # of the ids are in a sample, and as many of the rows
LEAST_SAMPLED = (
    2 * SMALL_ROWS // ONE_IN
)  # with fewer rows, the chance to miss 1% of repeats is not negligible


def id_like(experiment: Experiment, names: Iterable[str]) -> list[str]:
    """The columns to check, the likeliest unit first. The spec has no other use for them."""
    if experiment.unit or experiment.cluster or not (found := macros.id_like_names(names)):
        return []
    taken = {folded(use.column) for use in experiment.uses() if isinstance(use.column, str)}
    return [name for name in found if folded(name) not in taken]


@contextmanager
def without_repeats(experiment: Experiment, warehouse: Warehouse, relation: Relation) -> Iterator[Relation]:
    """The same rows, unless their ids repeat."""
    names = id_like(experiment, relation.columns or ()) if relation.ids is None else relation.ids
    if not names or _has_faults(experiment, warehouse, relation):
        yield relation
        return
    with _parsed_once(warehouse, relation) as rows:
        find = Resolver(warehouse.dialect, rows, warehouse)
        variant = find.role(experiment.variant, "variant") if experiment.variant else None
        if find.problems:  # `power` and `aa_test` may run before there are variants
            variant = None
        for name in names:
            if _identifies_rows(warehouse, rows, variant, find.role(name, "unit")):
                break
        yield rows


def _has_faults(experiment: Experiment, warehouse: Warehouse, relation: Relation) -> bool:
    """Whether the plan will refuse a metric's columns, which need not wait for a scan."""
    find = Resolver(warehouse.dialect, relation, None)
    for use in experiment.uses():
        if use.role in ("outcome", "covariate"):
            find.number(use.column)
    return bool(find.problems)


def _parsed_once(warehouse: Warehouse, relation: Relation) -> AbstractContextManager[Relation]:
    """A text file's columns go to a temporary table, so that the check does not parse it once more."""
    if not relation.parsed:
        return nullcontext(relation)
    return kept(
        warehouse,
        relation,
        lambda name: warehouse.dialect.keep_columns_statement(name, relation.sql, relation.parsed),
    )


def _identifies_rows(
    warehouse: Warehouse, relation: Relation, variant: Column | None, column: Column
) -> bool:
    """Whether most rows have an id of their own here. They are then units, whatever else they share."""
    dialect = warehouse.dialect

    def counts(one_in: int | None = None) -> list[int]:
        [row] = warehouse.rows(dialect.id_counts_query(relation.sql, variant, column, one_in))
        return [int(count or 0) for count in row]

    may_be_large = relation.rows is None or relation.rows > SMALL_ROWS
    if relation.sample and may_be_large and dialect.record["one_row_in"]:
        rows, _, ids = counts(ONE_IN)
        if ids == rows >= LEAST_SAMPLED:
            return True
    rows, named, ids = counts()
    if ids <= FLAG_VALUES:
        return False
    if (repeats := named - ids) > MOST_REPEATS * rows:
        [[example, times]] = warehouse.rows(dialect.most_repeated_id_query(relation.sql, variant, column))
        raise DataError(
            f'unit: "{column.label}" looks like a unit\'s id, but {repeats:,} of {rows:,} rows '
            f'({repeats / rows:.1%}) repeat one, such as "{example}", which is on {times:,} rows. '
            "Counting each row as a unit would make p-values too small.\n"
            f"Aggregate to one row per unit, or set cluster: {column.label} (--cluster) to keep finer rows.\n"
            "If the rows were randomised one by one, set unit (--unit) to the column of their own ids, "
            f"or unit: {EACH_ROW} if they have none."
        )
    return named > rows / 2
