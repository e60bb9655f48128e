"""How each column of a text file is read. All arrive as text, and the spec's use of one gives its type."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cuped_sql.errors import DataError
from cuped_sql.sources.base import SAMPLE_ROWS, Relation
from cuped_sql.sources.file.faults import refusal
from cuped_sql.sources.file.layout import PADDING, Layout
from cuped_sql.sources.file.uses import Uses
from cuped_sql.spec import Experiment
from cuped_sql.spec.names import folded
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import Dialect, macros

HEAD_ROWS = 1_000
GAPS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "(null)", "[NULL]", "<NA>", "\\N")
SURE_POINT = re.compile(r"\s*[+-]?(?![1-9]\d{0,2}\.\d{3}\s*$)\d*\.\d+\s*")


class Readings:
    """The select list that turns the text of the columns in `names` into labels and numbers."""

    def __init__(self, experiment: Experiment, dialect: Dialect, names: Sequence[str]) -> None:
        self.experiment, self.dialect, self.source = experiment, dialect, experiment.source.to_dict()
        self.cells = {name: f"cuped_text_{i}" for i, name in enumerate(names, 1)}
        self.gaps = ("",) if "gaps" in self.source else GAPS  # the user's own are NULL already
        self.variants = [str(experiment.control), *(experiment.allocation or ())]
        self.selected: dict[str, str] = {}
        self.doubts_points = False

    def add(self, sql: str) -> str:
        alias = f"cuped_column_{len(self.selected) + 1}"
        self.selected[alias] = sql
        return alias

    def label(self, name: str, roles: set[str], *, trimmed: bool = True) -> str:
        # NA is also Namibia and North America, and a variant that the spec names is no gap.
        real = self.variants if "variant" in roles else () if "id" in roles else ("NA",)
        gaps = [each for each in self.gaps if each not in real]
        sql = self.dialect.label_from_text(self.cells[name], gaps, trimmed)
        if "variant" in roles and self.source.get("spellings") == "merge":
            sql = self.dialect.merged_spellings(sql, {folded(each): each for each in self.variants})
        return str(sql)

    def typed(self, name: str, kind: str) -> str:
        cell = self.cells[name]
        return str(self.dialect.from_text(cell, name, kind, self.gaps, self.source, self.doubts_points))

    def relation(self, text: str, uses: Uses, head: Mapping[str, set[str]], **more: Any) -> Relation:
        labels, numbers = {}, {}
        for name, roles in uses.plain.items():
            if name not in self.cells:
                continue
            values = head.get(name, set())
            if roles - {"number"}:
                # A variant keeps its spaces, for the guard to see, unless they are plainly the file's style.
                bare = {each.strip() for each in values}
                trimmed = "variant" not in roles or (bare != values and len(bare) == len(values))
                keep = "variant" in roles and self.source.get("spellings") == "keep"
                labels[name] = self.add(self.label(name, roles, trimmed=trimmed and not keep))
            if "number" in roles and not _only_words(values):
                numbers[name] = self.add(self.typed(name, "number"))
        sql = self.dialect.csv_source(text, self.selected)
        return Relation(sql, self.source["file"], stored=True, labels=labels, numbers=numbers, **more)


def _only_words(values: set[str]) -> bool:
    numeric = {*macros.boolean_words(), "nan", "inf", "-inf", "infinity", "-infinity"}
    return len(values) > 1 and not any(re.search(r"\d", each) or folded(each) in numeric for each in values)


def text_relation(
    warehouse: Warehouse, experiment: Experiment, uses: Uses, layouts: Mapping[str, Layout]
) -> Relation:
    dialect, source = warehouse.dialect, experiment.source.to_dict()
    header = [name for layout in dict.fromkeys(layouts.values()) for name in layout.header if name]
    in_sql = list({folded(name): name for name in header if folded(name) in uses.in_sql}.values())
    known = set(map(folded, header))
    names = list(dict.fromkeys([*(name for name in uses.plain if folded(name) in known), *in_sql]))
    if not names:
        if len(set(header)) == 1 and re.search(r"\W", header[0]):
            raise refusal(f'{source["file"]} has one column, "{header[0]:.80}". Set delimiter (--delimiter).')
        names = [min(header, key=header.count)]  # the plan will say which names are unknown
    readings = Readings(experiment, dialect, names)
    text = dialect.csv_text(_parts(source["file"], layouts, readings.cells), source, list(map(ord, PADDING)))

    rows = warehouse.rows(dialect.text_head_query(text, HEAD_ROWS))
    head = {
        name: {row[i] for row in rows if row[i] and row[i].strip() not in readings.gaps}
        for i, name in enumerate(names)
    }
    # Where fields end in a semicolon, 1.234 is as likely to be a thousand and more.
    readings.doubts_points = (
        not {"decimal", "thousands"} & set(source)
        and any(layout.delimiter == ";" for layout in layouts.values())
        and not any(SURE_POINT.fullmatch(each) for values in head.values() for each in values)
    )
    _type_for_expressions(warehouse, readings, text, {name: uses.in_sql[folded(name)] for name in in_sql})
    relation = readings.relation(text, uses, head, columns=dict.fromkeys(header, "text"))
    if len(rows) < HEAD_ROWS:
        return relation
    return replace(relation, sample=dialect.head_source(relation.sql, SAMPLE_ROWS))


def unseen_relation(dialect: Dialect, experiment: Experiment, uses: Uses) -> Relation:
    """A file that is not here, and so has to have its header on the first line or where `skip` says."""
    source = experiment.source.to_dict()
    if uses.in_sql:
        raise refusal(f'no file matches "{source["file"]}" here, and {{sql: ...}} needs its columns\' types.')
    readings = Readings(experiment, dialect, list(uses.plain))
    readings.doubts_points = source.get("delimiter") == ";" and not {"decimal", "thousands"} & set(source)
    return readings.relation(dialect.unseen_csv_text(source, readings.cells), uses, {})


def _parts(path: str, layouts: Mapping[str, Layout], cells: Mapping[str, str]) -> list[dict[str, Any]]:
    """One reader for all files of one layout; a file with a title has its own, which checks the skip."""
    groups = defaultdict(list)
    for file, layout in layouts.items():
        groups[layout, layout.skip and file].append(file)
    parts = []
    for (layout, _), files in groups.items():
        positions = {}
        for name, cell in cells.items():
            if (position := layout.position(name, files[0])) is None:
                raise refusal(f'"{name}" is in other files but not in {files[0]}. Narrow the pattern.')
            positions[cell] = position
        patterns = list(map(macros.exact_file, files)) if len(groups) > 1 else [path]
        parts.append({"files": patterns, "layout": layout, "cells": positions})
    return parts


def _type_for_expressions(
    warehouse: Warehouse, readings: Readings, text: str, roles: Mapping[str, set[str]]
) -> None:
    """Give each column that an expression names the type that all of its values have."""
    dialect, source = warehouse.dialect, readings.source
    as_text = set(map(folded, source.get("text", ())))
    asked = {
        readings.cells[name]: not roles[name] <= {"number", "parsed"}
        for name in roles
        if folded(name) not in as_text
    }
    forms: dict[str, dict[str, tuple[int, str, bool]]] = defaultdict(dict)
    if asked:
        for cell, form, *found in warehouse.rows(dialect.forms_query(text, asked, readings.gaps, source)):
            forms[cell][form] = tuple(found)
    for name, used in roles.items():
        cell = readings.cells[name]
        kind = _kind(forms[cell], is_label=asked[cell]) if cell in asked else "text"
        if "parsed" in used and kind in ("date", "timestamp", "timestamptz", "formatted", "local_date"):
            kind = "text"
        if kind == "local_date":
            raise DataError(
                f'source: in {source["file"]}, "{name}" holds dates such as "{forms[cell][kind][1]}", whose '
                f'day and month order is not guessed. Set date_format, such as "%d/%m/%Y" '
                f'or "%m/%d/%Y", or list the column in text if it holds no dates.'
            )
        sql = readings.label(name, used) if kind == "text" else readings.typed(name, kind)
        readings.selected[dialect.quote(name)] = sql


def _kind(forms: Mapping[str, tuple[int, str, bool]], *, is_label: bool) -> str:
    """From each form's count, an example, and whether two of its spellings are one number."""
    found = set(forms)
    if found <= {"integer"}:
        return "integer"
    if found <= {"integer", "code"} or (is_label and any(clash for *_, clash in forms.values())):
        return "text"
    counts = {form: count for form, (count, *_) in forms.items()}
    if found == {"boolean"}:
        return "text" if is_label else "boolean"
    numeric = sum(counts.get(form, 0) for form in ("integer", "code", "number", "numeral"))
    numeric += 0 if is_label else counts.get("boolean", 0)
    # A stray word among a metric's numbers is a fault to name, not a reason to compare them as text.
    if numeric == sum(counts.values()) or (not is_label and numeric > sum(counts.values()) / 2):
        return "number"
    dates = ("formatted", "local_date", "timestamptz", "timestamp", "date")
    if sum(counts.get(form, 0) for form in dates) > sum(counts.values()) / 2:
        return next(form for form in dates if form in found)
    return "text"
