"""T as the text of a file, and the ways to analyse one."""

import duckdb
import openpyxl

import cuped_sql as cs
from tests.support.checks import T, experiment


def text(delimiter=",", **columns):
    """T, with any column replaced or added."""
    data = T | columns
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [data, *zip(*data.values(), strict=True)])


CSV = text()
HEADER, *ROWS = CSV.splitlines(keepends=True)


def arms(control, treatment):
    return [control] * 4 + [treatment] * 4


def save(folder, content, name="units.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def run(path, options=None, **spec):
    return cs.analyze(experiment({"file": path, **(options or {})}, **spec)).to_dicts()


def run_sql(path, options=None, **spec):
    asked = experiment({"file": path, **(options or {})}, **spec)
    return from_sql(asked, cs.to_sql(asked))


def from_sql(asked, sql):
    with duckdb.connect() as connection:
        return cs.from_moments(asked, connection.execute(sql).fetchall()).to_dicts()


def save_book(folder, sheets, name="units.xlsx", merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(folder / name)
    return folder / name


def rows_of(**columns):
    """T as a header and rows, with any column replaced or added."""
    data = T | columns
    return [list(data), *map(list, zip(*data.values(), strict=True))]
