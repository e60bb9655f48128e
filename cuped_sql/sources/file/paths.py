"""From a path as it is typed to the files that it means."""

import glob
import os
import re
from pathlib import Path
from urllib.parse import unquote

from cuped_sql.errors import SpecError
from cuped_sql.spec.files import FILE_OPTIONS, Files, format_of
from cuped_sql.warehouse import Warehouse

NOT_DATA = re.compile(r"[._~][^=]*")  # such as _SUCCESS, .part-0.crc and ~$open.xlsx
VERSIONED = re.compile(r"_delta_log|\.metadata\.json$|\.hoodie")


def refusal(message: str) -> SpecError:
    return SpecError(message, at=("source",))


def exactly(file: str) -> str:
    """The pattern that matches this file alone."""
    return file if "://" in file else glob.escape(file)


def pattern_of(path: str) -> str:
    """DuckDB takes every path as a pattern, but the part of it that exists means just itself."""
    existing = path
    while existing != os.path.dirname(existing) and not os.path.exists(os.path.expanduser(existing)):
        existing = os.path.dirname(existing)
    return exactly(existing) + path.removeprefix(existing)


def matches(reader: Warehouse, path: str) -> list[str]:
    if format_of(path) == "archive":
        raise refusal(f'"{path}" is packed in a way that DuckDB cannot read. Unpack it, or use gzip.')
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise refusal(f'"{path}" is a pipe or a device, which can be read only once. Save it as a file.')
    if not (folder := Path(os.path.expanduser(path))).is_dir():
        return [file for [file] in reader.rows(reader.dialect.files_query(pattern_of(path)))]
    inner = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    if any(VERSIONED.search(str(file)) for file in inner):
        raise refusal(f'"{path}" is a Delta, Iceberg or Hudi table, whose files keep old rows. Export it.')
    return [str(folder / file) for file in inner if not any(map(NOT_DATA.fullmatch, file.parts))]


def find_files(reader: Warehouse, spec: Files) -> tuple[list[str], list[str]]:
    """Patterns for DuckDB, and their files. One pattern is kept as it is, for files that are added later."""
    files: dict[str, str] = {}
    for path in spec.paths:
        if not (found := matches(reader, path)):
            raise refusal(f'no file matches "{path}". Check the path.')
        files |= {os.path.abspath(file): file for file in found}  # one that is named twice is read once
    if len(formats := {format_of(file): file for file in files.values()}) > 1:
        raise refusal(f"{' and '.join(formats.values())} differ in format. Name one kind, as in data/*.csv.")
    if "Parquet" in formats and (options := spec.to_dict().keys() & FILE_OPTIONS):
        raise refusal(f"{spec.label} is Parquet, which takes no {min(options)}. Remove it.")
    if spec.sheet and "workbook" not in formats:
        raise refusal(f"{spec.label} is no workbook. Remove sheet (--sheet).")
    if isinstance(spec.file, str) and not os.path.isdir(os.path.expanduser(spec.file)):
        return [pattern_of(spec.file)], [*files.values()]
    return [*map(exactly, files.values())], [*files.values()]


def path_columns(file: str) -> dict[str, str]:
    """The values that a path gives to all its rows: the file's name, and each folder such as day=1."""
    pairs = [folder.split("=", 1) for folder in Path(file).parent.parts if "=" in folder]
    values = {name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}
    return values | {"file_name": Path(file.removesuffix(".gz")).stem}
