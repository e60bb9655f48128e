"""Each kind of source, to the code that opens it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from cuped_sql.errors import SpecError
from cuped_sql.sources.events import open_raw, unopened_raw
from cuped_sql.sources.file import open_file, unopened_file
from cuped_sql.sources.frame import open_frame
from cuped_sql.sources.relation import Relation, open_source, unopened_source
from cuped_sql.spec import Experiment
from cuped_sql.spec.raw import is_raw
from cuped_sql.warehouse import Warehouse, connect
from cuped_sql.warehouse.render import Dialect


def as_day(as_of: date | str | None) -> date | None:
    try:
        day = as_of if as_of is None or isinstance(as_of, date) else datetime.fromisoformat(as_of)
    except (TypeError, ValueError):
        raise SpecError(f"as_of: expected a date such as 2026-03-28, got {as_of!r}.") from None
    return day.date() if isinstance(day, datetime) else day


def resolve_as_of(experiment: Experiment, as_of: date | str | None) -> date | None:
    """The last day included. For raw tables it defaults to yesterday in their zone, or to `end` once past."""
    source = experiment.source
    if as_of is not None or not is_raw(source):
        return as_day(as_of)
    zone = UTC if source["timezone"] == "UTC" else ZoneInfo(source["timezone"])
    return min(datetime.now(zone).date() - timedelta(days=1), as_day(source.get("end")) or date.max)


def is_running(experiment: Experiment, as_of: date | None) -> bool:
    """Whether this day's results are a look at raw tables before the experiment's last day."""
    source, day = experiment.source, resolve_as_of(experiment, as_of)
    return is_raw(source) and str(day) < source.get("end", str(date.max))


@contextmanager
def reading(
    experiment: Experiment, connection: Any, as_of: date | None, *, rows: bool = True
) -> Iterator[tuple[Warehouse, Relation]]:
    """The experiment's source, inside one read-only snapshot.

    With `rows=False` raw tables are not read, and the relation's SQL can run elsewhere and on a later day.
    """
    with connect(connection) as warehouse, warehouse.reading():
        if is_raw(experiment.source) and not rows:
            yield warehouse, unopened_raw(warehouse.dialect, experiment, as_of, warehouse)
        elif is_raw(experiment.source):
            with open_raw(warehouse, experiment, resolve_as_of(experiment, as_of)) as relation:
                yield warehouse, relation
        elif "file" in experiment.source:
            with open_file(warehouse, experiment) as relation:
                yield warehouse, relation
        elif "frame" in experiment.source:
            with open_frame(warehouse, experiment) as relation:
                yield warehouse, relation
        else:
            yield warehouse, open_source(warehouse, experiment.source)


def unopened(dialect: Dialect, experiment: Experiment, as_of: date | None) -> Relation:
    if is_raw(experiment.source):
        return unopened_raw(dialect, experiment, as_of)
    if "file" in experiment.source:
        return unopened_file(dialect, experiment)
    return unopened_source(dialect, experiment.source)
