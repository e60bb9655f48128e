"""Every column of a text file arrives as text, and the spec's use of it gives its type."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from cuped_sql import limits
from cuped_sql.errors import DataError
from cuped_sql.sources.base import SAMPLE_ROWS, Relation
from cuped_sql.sources.columns import EACH_ROW
from cuped_sql.sources.file.layout import EMPTY_ROW, PADDING, exactly, find_layout, refusal
from cuped_sql.sources.ids import id_like
from cuped_sql.spec import Experiment, FileSource
from cuped_sql.spec.names import folded, matching, names_in
from cuped_sql.warehouse import Dialect, Warehouse

GAPS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "(null)", "[NULL]", "<NA>", "\\N")
NUMBER_LIKE = re.compile(r"\d|^(true|false|[tfyn]|yes|no|on|off|nan|-?inf(inity)?)$", re.IGNORECASE)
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


def _columns(experiment: Experiment) -> list[TextColumn]:
    columns: dict[str, TextColumn] = {}
    first_spellings: dict[str, str] = {}  # in SQL, Spend and spend are one name
    for use in experiment.uses():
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


class TextFile:
    """What the macros in files/ are told about a file, or the files of a pattern."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.source: FileSource = experiment.source
        self.columns = _columns(experiment)
        self.gaps = ("", *(GAPS if self.source.gaps is None else self.source.gaps))
        variants = [str(experiment.control), *(name for each in experiment.weights for name in each)]
        self.variants = {folded(name): name for name in variants}
        self.known_variants = list(self.variants)  # and then those of the first rows
        self.shows_point: bool | None = None  # to be the decimal mark; None leaves that for the query to find

    def inspect(self, warehouse: Warehouse, pattern: str, files: list[str]) -> Relation:
        dialect, names = warehouse.dialect, [column.name for column in self.columns]
        groups = defaultdict(list)  # one reader for all files of a layout, but each title is checked alone
        for file in files:
            if layout := find_layout(warehouse, file, self.source, names):
                groups[layout, file if layout.skip else None].append(file)
        if not groups:
            raise DataError(f"source: {self.source.file} is empty. It needs a header and rows.")
        header = [name for layout, _ in groups for name in layout.header if name]
        known = set(map(folded, header))
        self.columns = [column for column in self.columns if folded(column.name) in known]
        ids = [
            name
            for name in id_like(self.experiment, dict.fromkeys(header))
            if all(len(matching(name, layout.header)) == 1 for layout, _ in groups)
        ]
        self.columns += [
            TextColumn(name, f"cuped_id_{at}", label_roles=["unit"]) for at, name in enumerate(ids)
        ]
        named = {folded(column.name) for column in self.columns}
        self.columns += [  # what units of raw tables carry, typed as an expression's columns are
            TextColumn(name, f"cuped_marker_{at}", expression_type="text")
            for at, name in enumerate(dict.fromkeys(map(folded, header)))
            if name.startswith("cuped_") and name not in named
        ]
        parts = []
        for (layout, _), members in groups.items():
            positions = [(column, layout.position(column.name, members[0])) for column in self.columns]
            parts.append(([pattern] if members == files else list(map(exactly, members)), layout, positions))
        text = dialect.csv_text(self, parts, PADDING, EMPTY_ROW)

        [[self.shows_point, is_long, *head]] = warehouse.rows(dialect.csv_head_query(self, text))
        for column, values in zip(self.columns, head, strict=True):
            counts = Counter(value.strip(" ") for value in values or ())
            column.common_values = [value for value, count in counts.items() if count >= COMMON_ROWS]
            if column.is_variant:
                self.known_variants += [value.lower() for value, _ in counts.most_common(limits.VARIANTS)]
            if len(counts.keys() - self.gaps) > 1 and not any(map(NUMBER_LIKE.search, counts)):
                column.is_number = False  # the plan then says that it holds text
        text = dialect.csv_text(self, parts, PADDING, EMPTY_ROW)  # which now knows more variants
        as_text = self.source.text or ()
        untyped = [each for each in self.columns if each.expression_type and not matching(each.name, as_text)]
        if untyped:
            types = {row[0]: row[1] for row in warehouse.rows(dialect.csv_types_query(self, text, untyped))}
            for column in untyped:
                column.expression_type = types.get(column.alias, "bigint")  # a column of gaps has no row
        relation = self._relation(dialect, text)
        return replace(
            relation,
            columns=dict.fromkeys(header, "text"),
            sample=dialect.head_source(relation.sql, SAMPLE_ROWS) if is_long else None,
            ids=ids,
            doubts_spellings=not self.source.spellings,
        )

    def absent(self, dialect: Dialect) -> Relation:
        """A file that is not here has to have its header on the first line, or where `skip` says."""
        if any(column.expression_type for column in self.columns):
            raise refusal(f'no file matches "{self.source.file}" here, and {{sql: ...}} needs its types.')
        return self._relation(dialect, dialect.absent_csv_text(self))

    def _relation(self, dialect: Dialect, text: str) -> Relation:
        labels = {each.name: f"{each.alias}_label" for each in self.columns if each.label_roles}
        numbers = {each.name: f"{each.alias}_number" for each in self.columns if each.is_number}
        typed = [dialect.quote(each.name) for each in self.columns if each.expression_type]
        sql, parsed = dialect.csv_source(self, text), [*labels.values(), *numbers.values(), *typed]
        return Relation(sql, self.source.file, stored=True, labels=labels, numbers=numbers, parsed=parsed)
