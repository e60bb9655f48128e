"""CSV and Parquet files as a source. docs/files.md gives the rules."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cuped_sql.errors import DataError, WarehouseError
from cuped_sql.sources.base import Relation, Source, described
from cuped_sql.sources.file.layout import exactly, refusal
from cuped_sql.sources.file.text import TextFile
from cuped_sql.spec import FileSource, matching, names_in
from cuped_sql.warehouse import Dialect, Warehouse, connect

CSV_REMEDY = """\
Give every row the header's fields: remove a footer, and quote a value that holds the delimiter.
Close each quote, and inside quotes write " as "". Use one kind of line ending, also inside the header.
If the text is not UTF-8, set encoding (--encoding) to latin-1 or utf-16. Save Windows-1252 as CSV UTF-8."""


class File(Source[FileSource]):
    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        pattern = self._pattern(warehouse.dialect)
        if not (files := _matches(warehouse, pattern)):
            remedy = "Check the path; for a folder, add /*.csv or /**/*.parquet"
            raise refusal(f'no file matches "{self.spec.file}". {remedy}.')
        if self.spec.is_parquet:
            if len(files) > 1:
                self._check_schemas(warehouse, pattern, files)
            # When DuckDB 1.4 inlines a scan twice, it takes each file's name for a pattern again.
            inlines = not any(re.search(r"[*?[]", file) for file in files)
            yield described(
                warehouse, warehouse.dialect.parquet_source(pattern), self.spec.file, stored=inlines
            )
        else:
            with _bad_text_explained(self.spec.file):
                yield TextFile(self.experiment).inspect(warehouse, pattern, files)

    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        """A file on this machine is looked at even with no connection given, as that needs none."""
        pattern = self._pattern(dialect)
        with connect(warehouse) as reader:
            if warehouse or ("://" not in pattern and _matches(reader, pattern)):
                with self.open(reader) as relation:
                    return relation
        if self.spec.is_parquet:
            return Relation(dialect.parquet_source(pattern), self.spec.file, stored=True)
        return TextFile(self.experiment).absent(dialect)

    def _pattern(self, dialect: Dialect) -> str:
        """DuckDB takes every path as a pattern, but the part of it that exists means just itself."""
        path = existing = self.spec.file
        if path.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
            raise refusal(f'"{path}" is a workbook. Save the sheet as CSV (UTF-8), and name that.')
        if path.lower().endswith((".zip", ".bz2", ".xz", ".7z")):
            raise refusal(f'"{path}" is packed in a way that DuckDB cannot read. Unpack it, or use gzip.')
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            raise refusal(f'"{path}" is a pipe or a device, which can be read only once. Save it as a file.')
        if dialect.name != "duckdb":
            raise refusal(f'only DuckDB reads files such as "{path}". Leave out the connection.')
        while existing != os.path.dirname(existing) and not os.path.exists(os.path.expanduser(existing)):
            existing = os.path.dirname(existing)
        return exactly(existing) + path.removeprefix(existing)

    def _check_schemas(self, warehouse: Warehouse, pattern: str, files: list[str]) -> None:
        """Joining files by name would fill an absent column with NULL, and round an integer to a float."""
        used = {name for use in self.experiment.uses() for name in names_in(use.column)}
        for name, holders, rounds in warehouse.rows(warehouse.dialect.parquet_columns_query(pattern)):
            if (without := set(files) - set(holders)) and matching(name, used):
                raise refusal(f'"{name}" is in {min(holders)} but not in {min(without)}. Narrow the pattern.')
            if rounds and matching(name, used):
                raise refusal(f'"{name}" is a 4-byte float in only some files. Write it as one type in all.')


def _matches(warehouse: Warehouse, pattern: str) -> list[str]:
    return [file for [file] in warehouse.rows(warehouse.dialect.files_query(pattern))]


@contextmanager
def _bad_text_explained(path: str) -> Iterator[None]:
    """Any scan may meet bad text. DuckDB's advice names its own options, so ours takes its place."""
    try:
        yield
    except WarehouseError as error:
        kind, _, message = str(error).partition(": ")
        if kind != "Invalid Input Error":
            raise
        if advice := re.search(r"\n(Possible |This can happen)|(?<=latin-1 encoded)", message):
            lines = [line[:150] for line in message[: advice.start()].splitlines() if line]
            path = file[1] if (file := re.search(r"\n  file = (.*)", message)) else path
            message = "\n".join([*lines[:2], *lines[2:][-1:], CSV_REMEDY])
        raise DataError(f"source: in {path}, {message.removeprefix('cuped-sql: ')}") from None
