"""Where the units come from, as a spec says it. cuped_sql/sources/ opens each kind."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cuped_sql.errors import Problem, SpecError
from cuped_sql.spec import rules
from cuped_sql.spec.raw import RawSource
from cuped_sql.spec.record import REQUIRED, Record, key
from cuped_sql.spec.rules import TEXT, Rule, expected

FILE_NAME = re.compile(r"\.(csv|tsv|txt|parquet|pq|xls[xmb]?)(\.gz|\.zst)?$|^[^\"`]*[/\\*]", re.IGNORECASE)
PARQUET_NAME = re.compile(r"\.(parquet|pq)(\.gzip|\.snappy|\?\w+=.*)?$", re.IGNORECASE)
ENCODINGS = ("utf-8", "utf-16", "latin-1")  # any other would make DuckDB download an extension
SPELLINGS = ("merge", "keep")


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


def _mark(*marks: str) -> Rule:
    def parse(value: Any) -> str:
        if (mark := {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value), str(value))) not in marks:
            raise expected(f"one of {', '.join(map(repr, marks))}", value)
        return mark

    words = [word for word, mark in (("tab", "\t"), ("space", " ")) if mark in marks]
    return Rule(parse, {"enum": [*marks, *words]})


PATH = Rule(lambda path: TEXT.parse(os.fspath(path) if isinstance(path, os.PathLike) else path), TEXT.schema)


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
class FileSource(UnitSource):
    file: str = key(PATH, "A path or a pattern.", REQUIRED)
    delimiter: str | None = key(_mark(*",;\t|:~^ "), "What separates the fields.", changes_estimate=False)
    skip: int | None = key(
        rules.number(-1, 100_000, whole=True), "The number of rows above the header.", changes_estimate=False
    )
    encoding: str | None = key(rules.choice(*ENCODINGS), "How the text is stored.", changes_estimate=False)
    decimal: str | None = key(_mark(*".,"), "The decimal mark.")
    thousands: str | None = key(_mark(*",.' "), "The thousands separator.")
    gaps: tuple[str, ...] | None = key(rules.list_of(rules.LABEL, 100), "Texts that mean a missing value.")
    spellings: str | None = key(rules.choice(*SPELLINGS), "For variants that differ only in case or spaces.")
    date_format: str | None = key(TEXT, "How dates are written, such as %d/%m/%Y.")
    text: tuple[str, ...] | None = key(rules.list_of(TEXT, 1_000), "Columns that {sql: ...} sees as text.")

    def __post_init__(self) -> None:
        if self.thousands == "." and self.decimal is None:
            object.__setattr__(self, "decimal", ",")
        super().__post_init__()

    @property
    def is_parquet(self) -> bool:
        return bool(PARQUET_NAME.search(self.file))

    def _clashes(self) -> Iterator[Problem]:
        options = [name for name in self.to_dict() if name in FILE_OPTIONS]
        if options and self.file.lower().endswith((".parquet", ".pq")):
            yield Problem((options[0],), "this is for CSV files, and Parquet needs none. Remove it.")
        elif self.thousands == (self.decimal or "."):
            yield Problem(("thousands",), "this is also the decimal mark. Change one of them.")


def _shorthand(value: Any) -> Record:
    if isinstance(value, Record):
        return value
    if isinstance(value, os.PathLike):
        return FileSource(file=os.fspath(value))
    if not isinstance(value, str):
        return FrameSource(frame=_frame(value))
    if is_query(value):
        raise SpecError("this looks like a query, not a table's name. Write {query: ...} to run it.")
    name = TEXT.parse(value)
    return FileSource(file=name) if FILE_NAME.search(name) else TableSource(table=name)


FILE_OPTIONS = [name for name in FileSource.declared() if name not in ("file", "end")]
SOURCE = rules.either(
    Rule(_shorthand, TEXT.schema),
    assignments=RawSource.rule(),
    table=TableSource.rule(),
    query=QuerySource.rule(),
    file=FileSource.rule(),
    frame=FrameSource.rule(),
)
