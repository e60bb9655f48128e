"""CSV and Parquet files as a source. docs/files.md gives the rules."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cuped_sql.errors import SpecError
from cuped_sql.sources.base import Relation, Source, described
from cuped_sql.sources.file.columns import text_relation, unseen_relation
from cuped_sql.sources.file.faults import explained, refusal
from cuped_sql.sources.file.layout import find_layout
from cuped_sql.sources.file.uses import Uses
from cuped_sql.spec import Experiment
from cuped_sql.spec.sources import FileSource
from cuped_sql.warehouse import Warehouse, connect
from cuped_sql.warehouse.render import Dialect


class File(Source[FileSource]):
    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        """The file's rows. A fault that a scan meets inside the block leaves it with its cause and remedy."""
        dialect, source = warehouse.dialect, self.spec.to_dict()
        path = _path(dialect, self.experiment)
        with explained(self.spec):
            if not (files := _matches(warehouse, path)):
                raise refusal(
                    f'no file matches "{path}". Check the path; for a folder, add /*.csv or /*.parquet.'
                )
            uses = Uses.of(self.experiment)
            if self.spec.is_parquet:
                if len(files) > 1:
                    _check_schemas(warehouse, path, files, uses)
                yield described(warehouse, dialect.parquet_source(path), path, stored=True)
            else:
                layouts = {file: find_layout(warehouse, file, source, uses.mentions) for file in files}
                relation = text_relation(warehouse, self.experiment, uses, layouts)
                yield replace(relation, doubts_spellings=not self.spec.spellings)

    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        """A file on this machine is looked at even with no connection given, as that needs none."""
        path = _path(dialect, self.experiment)
        with connect(warehouse) as reader:
            if warehouse or ("://" not in path and _matches(reader, path)):
                with self.open(reader) as relation:
                    return relation
        if self.spec.is_parquet:
            return Relation(dialect.parquet_source(path), path, stored=True)
        return unseen_relation(dialect, self.experiment, Uses.of(self.experiment))


def _path(dialect: Dialect, experiment: Experiment) -> str:
    path: str = experiment.source.file
    if path.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
        raise refusal(
            f'"{path}" is an Excel or other workbook. Save the sheet as CSV (UTF-8), and name that.'
        )
    if path.lower().endswith((".zip", ".bz2", ".xz", ".7z")):
        raise refusal(f'"{path}" is packed in a way that DuckDB cannot read. Unpack it, or use gzip.')
    # The header is looked for first, and the rows read with it would be gone from a pipe.
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise refusal(f'"{path}" is a pipe or a device, which can be read only once. Save it as a file.')
    if dialect.name != "duckdb":
        raise SpecError(f'source: only DuckDB reads files such as "{path}". Leave out the connection.')
    return path


def _matches(warehouse: Warehouse, path: str) -> list[str]:
    return [file for [file] in warehouse.rows(warehouse.dialect.files_query(path))]


def _check_schemas(warehouse: Warehouse, path: str, files: list[str], uses: Uses) -> None:
    """Joining files by column name would fill an absent column with NULL, and round an integer to a float."""
    for name, holders, rounds in warehouse.rows(warehouse.dialect.parquet_columns_query(path)):
        if uses.mentions(name) and (without := set(files) - set(holders)):
            raise refusal(f'"{name}" is in {min(holders)} but not in {min(without)}. Narrow the pattern.')
        if uses.mentions(name) and rounds:
            raise refusal(f'"{name}" is a 4-byte float in only some of {path}. Write it as one type in all.')
