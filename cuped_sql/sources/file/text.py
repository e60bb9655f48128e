"""Every column of a text file arrives as text, and the spec's use of it gives its type."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cuped_sql import limits
from cuped_sql.errors import DataError
from cuped_sql.sources.base import Relation
from cuped_sql.sources.columns import EACH_ROW
from cuped_sql.sources.file.layout import PADDING, Layout, layouts
from cuped_sql.sources.file.parts import ROW_COUNT, Part
from cuped_sql.sources.file.paths import exactly, refusal
from cuped_sql.sources.ids import id_like
from cuped_sql.spec import Experiment
from cuped_sql.spec.files import Files
from cuped_sql.spec.metric import Use
from cuped_sql.spec.names import folded, matching, names_in
from cuped_sql.spec.raw import Log
from cuped_sql.warehouse import Dialect, Warehouse

GAPS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "(null)", "[NULL]", "<NA>", "\\N")
NUMBER_LIKE = re.compile(r"\d|^(true|false|[tfyn]|yes|no|on|off|nan|-?inf(inity)?)$", re.IGNORECASE)
SAMPLE_ROWS = 5_000  # text is slow to read, and a sample is read on one thread
COMMON_ROWS = 50  # of the first 1,000


@dataclass
class TextColumn:
    name: str
    alias: str
    common_values: list[str] = field(default_factory=list)
    is_number: bool = False
    label_roles: list[str] = field(default_factory=list)
    expression_type: str | None = None  # None if no expression names it
    expression_label_roles: list[str] = field(default_factory=list)
    keeps_dates: bool = False  # as text, for an expression that calls strptime

    @property
    def is_variant(self) -> bool:
        return "variant" in self.label_roles + self.expression_label_roles


@dataclass(frozen=True)
class Scan:
    """How DuckDB reads one or more parts."""

    layout: Layout
    encoding: str
    may_span_lines: bool
    titled: str | None  # the name of a part with a title, which is checked alone
    places: tuple[int | str, ...]  # of each column in use: its position, or else its only value

    @property
    def is_padded(self) -> bool:
        """Whether DuckDB lets short rows through, which it can only where no value spans lines."""
        return len(self.layout.header) > 1 and not self.may_span_lines


def _columns(uses: list[Use]) -> list[TextColumn]:
    columns: dict[str, TextColumn] = {}
    first_spellings: dict[str, str] = {}  # in SQL, Spend and spend are one name
    for use in uses:
        if (use.role, use.column) == ("unit", EACH_ROW):
            continue
        label_roles = [] if use.role in ("outcome", "covariate") else [use.role]
        for name in names_in(use.column):
            key = name if isinstance(use.column, str) else first_spellings.setdefault(folded(name), name)
            column = columns.setdefault(key, TextColumn(key, f"cuped_text_{len(columns) + 1}"))
            if isinstance(use.column, str):
                column.is_number |= not label_roles
                column.label_roles += label_roles
            else:
                column.expression_type = "text"
                column.expression_label_roles += label_roles
                column.keeps_dates |= "strptime" in use.column["sql"].lower()
    return list(columns.values())


class TextFiles:
    """What the macros in files/ are told about the files of one source."""

    def __init__(
        self, experiment: Experiment, spec: Files, uses: list[Use], types: Mapping[str, str]
    ) -> None:
        self.experiment, self.spec, self.columns = experiment, spec, _columns(uses)
        self.types = {**types, **{folded(name): "text" for name in spec.text or ()}}
        self.gaps = ("", *(GAPS if spec.gaps is None else spec.gaps))
        variants = [str(experiment.control), *(name for each in experiment.weights for name in each)]
        self.variants = {folded(name): name for name in variants}
        self.known_variants = list(self.variants)  # and then those of the first rows
        self.skips_columns = False  # those that are not in use, where no rule needs them
        self.shows_point: bool | None = None  # to be the decimal mark; None leaves that for the query to find

    def inspect(self, reader: Warehouse, patterns: list[str], files: list[str]) -> Relation:
        dialect, names = reader.dialect, [column.name for column in self.columns]
        parts = [each for file in files for each in layouts(reader, file, self.spec, names)]
        if not parts:
            raise DataError(f"source: {self.spec.label} is empty. It needs a header and rows.")
        known = [name for part, layout in parts for name in (*layout.header, *part.constants) if name]
        self.columns = [column for column in self.columns if matching(column.name, known)]
        ids = self._add_unnamed([layout for _, layout in parts])
        scans = self._scans(parts, patterns, files)
        text = dialect.file_text(self, scans, PADDING, ROW_COUNT)

        [[self.shows_point, is_long, *head]] = reader.rows(dialect.csv_head_query(self, text))
        self.skips_columns = is_long and not any(part.may_start_blank for part, _ in parts)
        for column, values in zip(self.columns, head, strict=True):
            counts = Counter(value.strip(" ") for value in values or () if value is not None)
            column.common_values = [value for value, count in counts.items() if count >= COMMON_ROWS]
            if column.is_variant:
                self.known_variants += [value.lower() for value, _ in counts.most_common(limits.VARIANTS)]
            if len(counts.keys() - self.gaps) > 1 and not any(map(NUMBER_LIKE.search, counts)):
                column.is_number = False  # the plan then says that it holds text
        text = dialect.file_text(self, scans, PADDING, ROW_COUNT)  # which now knows more variants

        in_expressions = [each for each in self.columns if each.expression_type]
        untyped = [each for each in in_expressions if folded(each.name) not in self.types]
        rows = reader.rows(dialect.csv_types_query(self, text, untyped)) if untyped else ()
        found = {row[0]: row[1] for row in rows}
        for column in in_expressions:  # a column of gaps has no row
            is_time = isinstance(self.spec, Log) and folded(column.name) == folded(str(self.spec.time))
            found.setdefault(column.alias, "date" if is_time else "empty")
            column.expression_type = self.types.get(folded(column.name), found[column.alias])
        relation = self._relation(dialect, text)
        sample = dialect.head_source(relation.sql, SAMPLE_ROWS) if is_long else None
        relation = replace(relation, columns=dict.fromkeys(known, "text"), sample=sample, ids=ids)
        return replace(relation, doubts_spellings=not self.spec.spellings)

    def _add_unnamed(self, found: list[Layout]) -> list[str]:
        """Reads what units of raw tables carry, and the columns that look like ids. Gives the latter."""
        header = dict.fromkeys(name for layout in found for name in layout.header)
        ids = id_like(self.experiment, header)
        ids = [name for name in ids if all(len(matching(name, layout.header)) == 1 for layout in found)]
        for name in ids:
            self.columns.append(TextColumn(name, f"cuped_id_{len(self.columns)}", label_roles=["unit"]))
        for name in map(folded, header):
            if name.startswith("cuped_") and not matching(name, [column.name for column in self.columns]):
                self.columns.append(TextColumn(name, f"cuped_{len(self.columns)}", expression_type="text"))
        return ids

    def _scans(
        self, parts: list[tuple[Part, Layout]], patterns: list[str], files: list[str]
    ) -> dict[Scan, list[str]]:
        """Parts that are alike share one scan, which has their patterns."""
        scans = defaultdict(list)
        for part, layout in parts:
            places = tuple(layout.place(column.name, part) for column in self.columns)
            titled = part.name if layout.skip else None
            scans[Scan(layout, part.encoding, part.may_span_lines, titled, places)].append(part.path)
        return {scan: patterns if paths == files else [*map(exactly, paths)] for scan, paths in scans.items()}

    def places(self, scan: Scan, trait: str) -> list[int | str]:
        """Of the columns that have a trait, such as is_number."""
        return [at for at, column in zip(scan.places, self.columns, strict=True) if getattr(column, trait)]

    def absent(self, dialect: Dialect) -> Relation:
        """A file that is not here has to have its header on the first line, or where `skip` says."""
        if any(column.expression_type for column in self.columns):
            raise refusal(f'no file matches "{self.spec.label}" here, and {{sql: ...}} needs its types.')
        return self._relation(dialect, dialect.absent_csv_text(self))

    def _relation(self, dialect: Dialect, text: str) -> Relation:
        labels = {each.name: f"{each.alias}_label" for each in self.columns if each.label_roles}
        numbers = {each.name: f"{each.alias}_number" for each in self.columns if each.is_number}
        typed = [dialect.quote(each.name) for each in self.columns if each.expression_type]
        sql, parsed = dialect.csv_source(self, text), [*labels.values(), *numbers.values(), *typed]
        return Relation(sql, self.spec.label, stored=True, labels=labels, numbers=numbers, parsed=parsed)
