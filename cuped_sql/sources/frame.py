"""pandas, Polars and Arrow frames as a source.

DuckDB is given only the columns that the spec names, and any that look like a unit's id. It would refuse a
whole frame for one column of a type that it lacks, take Y and y for one name, and type a column of Python
objects from a sample of them.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cuped_sql.errors import SpecError, listing
from cuped_sql.sources.base import Relation, Source, described
from cuped_sql.sources.ids import id_like
from cuped_sql.spec import Experiment, matching, names_in
from cuped_sql.spec.sources import FrameSource
from cuped_sql.warehouse import Dialect, Kind, Warehouse

NUMBERS = ("floating", "mixed-integer-float", "decimal", "empty")
UNREADABLE = ("Object", "Int128", "UInt128", "Float16", "halffloat", "decimal256")  # of Polars and Arrow


class Frame(Source[FrameSource]):
    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        raise SpecError("source: a data frame has no name in SQL. Use a table, a file or a query.")

    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        frame = self.spec.frame
        if hasattr(frame, "iloc"):
            names = [str(name) for name in frame.columns]
        else:
            names = frame.collect_schema().names() if hasattr(frame, "collect_schema") else frame.schema.names
        used, ids = _used(names, self.experiment), id_like(self.experiment, names)
        guessed = []
        for name in ids:
            if name.lower() not in map(str.lower, used) and _is_readable(frame, name):
                used[name] = names.index(name)
                guessed.append(name)
        with warehouse.frame(_narrowed(frame, used, guessed)) as table:
            relation = described(warehouse, table, "the data frame", stored=True)
            unused: dict[str, Kind] = {name: "other" for name in names if name not in used}  # for suggestions
            columns = {**unused, **(relation.columns or {})}
            yield replace(relation, columns=columns, ids=[name for name in ids if name in used])


def _used(names: list[str], experiment: Experiment) -> dict[str, int]:
    """The position of each column that the spec may mean. One that it spells exactly hides its twins."""
    mentioned = {name for use in experiment.uses() for name in names_in(use.column)}
    meant = {found for name in mentioned for found in matching(name, names)}
    meant.update(
        name for name in names if name.lower().startswith("cuped_")
    )  # what units of raw tables carry
    used = [(name, at) for at, name in enumerate(names) if name in meant]
    counts = Counter(name.lower() for name, _ in used)
    if twins := [name for name, _ in used if counts[name.lower()] > 1]:
        raise SpecError(f"SQL cannot tell the columns {listing(twins)} apart. Rename one.", at=("source",))
    return dict(used) or {name: at for at, name in enumerate(names[:1])}


def _is_readable(frame: Any, name: str) -> bool:
    if hasattr(frame, "iloc"):
        return True
    if hasattr(frame, "collect_schema"):
        return not str(frame.collect_schema()[name]).startswith(UNREADABLE)
    return frame.schema.names.count(name) == 1 and not str(frame.schema.field(name).type).startswith(
        UNREADABLE
    )


def _narrowed(frame: Any, used: Mapping[str, int], ids: Collection[str]) -> Any:
    if hasattr(frame, "iloc"):
        columns = {name: _typed(frame.iloc[:, at], name in ids) for name, at in used.items()}
        return type(frame)(columns, copy=False)
    return frame.select(list(used)) if hasattr(frame, "select") else frame


def _typed(column: Any, is_id: bool) -> Any:
    """A pandas column in a type that DuckDB reads exactly."""
    import pandas

    if isinstance(column.dtype, pandas.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pandas.CategoricalDtype):
        labels = column.cat.categories
        odd = isinstance(labels, pandas.IntervalIndex | pandas.PeriodIndex)
        return column.cat.rename_categories(labels.astype(str)) if odd else column
    if column.dtype == object:
        holds = pandas.api.types.infer_dtype(column)
        if is_id and holds in ("integer", "decimal"):  # a long one would overflow, or be rounded as a float
            return column.astype("string")
        if holds == "mixed" and (arrays := _as_arrays(column)) is not None:
            return arrays
        exact = {"boolean": "boolean", "integer": "Int64", **dict.fromkeys(NUMBERS, float)}.get(holds)
        return column.astype(exact or "string") if exact or holds.startswith("mixed") else column
    if isinstance(column.dtype, pandas.IntervalDtype | pandas.PeriodDtype) or column.dtype.kind == "c":
        return column.astype("string")
    return column


def _as_arrays(column: Any) -> Any:
    """A pandas column of lists of numbers as arrays of floats, or None if it holds anything else."""
    arrays = np.empty(len(column), object)
    for at, (value, is_null) in enumerate(zip(column, column.isna(), strict=True)):
        if not (is_null or isinstance(value, list | tuple | np.ndarray)):
            return None
        try:
            events = np.asarray([] if is_null else value, float)
        except (TypeError, ValueError):
            return None
        if events.ndim != 1:
            return None
        arrays[at] = events[~np.isnan(events)]  # in pandas, NaN means NULL
    return type(column)(arrays, column.index)
