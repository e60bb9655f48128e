"""Where the units come from: a table or query, a file, a data frame, or raw tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any

from cuped_sql.errors import SpecError, within_memory
from cuped_sql.sources.base import Relation, Source
from cuped_sql.sources.events import Events
from cuped_sql.sources.events.files import raw_files_explained
from cuped_sql.sources.file import File
from cuped_sql.sources.frame import Frame
from cuped_sql.sources.ids import without_repeats
from cuped_sql.sources.table import Query, Table
from cuped_sql.spec import Experiment, RawSource
from cuped_sql.spec.sources import FileSource, FrameSource, QuerySource, TableSource
from cuped_sql.warehouse import Warehouse, connect

KINDS: dict[type, type[Source[Any]]] = {
    TableSource: Table,
    QuerySource: Query,
    FileSource: File,
    FrameSource: Frame,
    RawSource: Events,
}


def as_day(as_of: date | str | None) -> date | None:
    try:
        day = as_of if as_of is None or isinstance(as_of, date) else datetime.fromisoformat(as_of)
    except (TypeError, ValueError):
        raise SpecError(f"as_of: expected a date such as 2026-03-28, got {as_of!r}.") from None
    return day.date() if isinstance(day, datetime) else day


def source_of(experiment: Experiment, as_of: date | str | None) -> Source[Any]:
    return KINDS[type(experiment.source)](experiment, experiment.source, as_day(as_of))


@contextmanager
def opened(source: Source[Any], connection: Any) -> Iterator[tuple[Warehouse, Relation]]:
    """The source's units, inside one read-only snapshot."""
    with (
        within_memory(),
        connect(connection) as warehouse,
        warehouse.reading(),
        raw_files_explained(source.spec),
        source.open(warehouse) as relation,
        without_repeats(source.experiment, warehouse, relation) as units,
    ):
        yield warehouse, units
