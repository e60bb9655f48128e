"""A raw table that is a file: the columns that its entry reads, each under its own name and typed."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from cuped_sql.errors import Place, SpecError, listed
from cuped_sql.sources.base import Relation, described
from cuped_sql.sources.file import bad_text_explained, read_files, require_duckdb
from cuped_sql.spec import ColumnSpec, Experiment, RawSource
from cuped_sql.spec.metric import Use
from cuped_sql.spec.names import folded
from cuped_sql.spec.raw import AssignmentLog, Attributes, EventLog, Log
from cuped_sql.warehouse import Dialect, Warehouse, connect

TYPES = {"unit": "text", "variant": "text", "outcome": "double", "covariate": "double"}


def _uses(experiment: Experiment, entry: Log | Attributes, place: Place) -> list[Use]:
    """A name that the file lacks does no harm here. The entry's resolver will miss it if it is needed."""
    source: RawSource = experiment.source
    uses = [Use(place, "unit", getattr(entry, "unit", None) or experiment.unit or "")]
    conditions = [entry.where]
    values: list[ColumnSpec] = [entry.time] if isinstance(entry, Log) else []
    if isinstance(entry, EventLog):
        for total in (source.columns[name] for name in experiment.totals_read()):
            if total.from_ == place[-1]:
                conditions.append(total.where)
                if total.count or total.count_distinct:
                    uses.append(Use(place, "segment", total.count or total.count_distinct or ""))
                elif not total.any:
                    values.append(getattr(total, total.aggregate))
        if source.trigger and source.trigger.from_ == place[-1]:
            conditions.append(source.trigger.where)
    else:
        own_roles = ("unit",) if isinstance(entry, AssignmentLog) else ("unit", "variant")
        for use in experiment.uses():
            is_total = isinstance(use.column, str) and source.totals_in(use.column)
            if use.role not in own_roles and not is_total:
                uses.append(use)
    if isinstance(entry, AssignmentLog) and entry.experiment:
        uses.append(Use(place, "segment", entry.experiment))
    values += [{"sql": condition} for condition in conditions if condition]
    return uses + [Use(place, "outcome", value) for value in values]


def file_relation(
    experiment: Experiment,
    entry: Log | Attributes,
    place: Place,
    dialect: Dialect,
    warehouse: Warehouse | None,
) -> Relation:
    """Ids and variants stay as typed, and a number is a double. Other types are found from the values."""
    uses, types = [], dict[str, str]()
    for use in _uses(experiment, entry, place):
        if isinstance(use.column, str):
            if use.role in TYPES and use.column != getattr(entry, "time", None):
                types.setdefault(folded(use.column), TYPES[use.role])
            use = use._replace(column={"sql": dialect.quote(use.column)})  # so that it keeps its name
        uses.append(use)
    with connect(warehouse) as reader, bad_text_explained(entry.label):
        try:
            require_duckdb(dialect, entry)
            relation = read_files(reader, experiment, entry, uses, types)
        except SpecError as error:
            raise SpecError(*(problem.message for problem in error.problems), at=(*place, "file")) from None
        typed = described(reader, relation.sql, relation.label, stored=relation.stored, place=place)
    read = set(map(folded, typed.columns or ()))
    unread = {name: kind for name, kind in (relation.columns or {}).items() if folded(name) not in read}
    return replace(typed, columns={**unread, **(typed.columns or {})})  # the unread serve suggestions


def raw_files_explained(source: object) -> AbstractContextManager[None]:
    """Goes around the scans of a source, which may be raw tables with a bad value in one of their files."""
    if not isinstance(source, RawSource):
        return nullcontext()
    entries = [source.assignments, source.attributes, *source.events.values()]
    labels = [entry.label for entry in entries if entry and entry.file]
    return bad_text_explained(listed(labels)) if labels else nullcontext()
