"""Where the units come from, as a spec says it. cuped_sql/sources/ opens each kind."""

import os
import re
from dataclasses import dataclass
from typing import Any

from cuped_sql.errors import SpecError
from cuped_sql.spec import rules
from cuped_sql.spec.files import FILE_NAME, PATHS, Files
from cuped_sql.spec.raw import RawSource
from cuped_sql.spec.record import REQUIRED, Record, key
from cuped_sql.spec.rules import TEXT, Rule, expected


def is_query(text: str) -> bool:
    return bool(re.match(r"\s*(select|with)\s", text, re.IGNORECASE))


def _frame(value: Any) -> Any:
    if not any(
        cls.__module__.split(".")[0] in ("pandas", "polars", "pyarrow") for cls in type(value).__mro__
    ):
        raise expected("a table's name, a file, a mapping, or a pandas, Polars or Arrow frame", value)
    if not any(hasattr(type(value), name) for name in ("columns", "schema")):
        raise expected("a whole frame", type(value))
    if hasattr(value, "read_next_batch"):
        raise SpecError("an Arrow stream can be read only once. Pass its read_all() instead.")
    return value


@dataclass(frozen=True, kw_only=True)
class UnitSource(Record):
    """One row per unit, and no times."""

    end: str | None = key(rules.DAY, "The experiment's last day.", changes_estimate=False)


@dataclass(frozen=True, kw_only=True)
class TableSource(UnitSource):
    table: str = key(TEXT, "A table or view with one row per unit.", REQUIRED)


@dataclass(frozen=True, kw_only=True)
class QuerySource(UnitSource):
    query: str = key(TEXT, "A select that gives one row per unit.", REQUIRED)


@dataclass(frozen=True, kw_only=True)
class FrameSource(UnitSource):
    frame: Any = key(Rule(_frame, {"not": {}}), "A data frame, in Python.", REQUIRED, changes_estimate=False)


@dataclass(frozen=True, kw_only=True)
class FileSource(UnitSource, Files):
    file: str | tuple[str, ...] = key(PATHS, "A file, a folder or a pattern, or a list of them.", REQUIRED)


def _shorthand(value: Any) -> Record:
    if isinstance(value, Record):
        return value
    if isinstance(value, os.PathLike | list | tuple):
        return FileSource(file=PATHS.parse(value))
    if not isinstance(value, str):
        return FrameSource(frame=_frame(value))
    if is_query(value):
        raise SpecError("this looks like a query, not a table's name. Write {query: ...} to run it.")
    name = TEXT.parse(value)
    return FileSource(file=name) if FILE_NAME.search(name) else TableSource(table=name)


SOURCE = rules.either(
    Rule(_shorthand, PATHS.schema),
    assignments=RawSource.rule(),
    table=TableSource.rule(),
    query=QuerySource.rule(),
    file=FileSource.rule(),
    frame=FrameSource.rule(),
)
