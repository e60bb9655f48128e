"""The results table. docs/formats.md describes it."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import PurePath

from cuped_sql.errors import Problem, SpecError
from cuped_sql.results import OVERALL, Results, Row
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.tables import Layout, ensure_table, lock_name, our_table

FORMAT_VERSION = 1
PLACE = ("output", "table")
TYPES = {str: "text", int: "bigint", float: "double", date: "date"}
COLUMNS = {
    **{name: TYPES[kind] for name, kind in Results.columns.items()},
    "spec_hash": "text",
    "run_at": "timestamp",
    "format_version": "bigint",
}
LAYOUT = Layout(PLACE, COLUMNS)
STATEMENT_BYTES = 500_000  # Snowflake advises under 1 MB
PROMPT = timedelta(days=2)  # how soon after its as_of a look at a source with no times still shows that day


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def is_late(as_of: date) -> bool:
    return now().date() - as_of > PROMPT


def spec_hash(experiment: Experiment) -> str:
    """Changes with what is computed, and not with where it is kept or where the files were checked out."""
    spec = {key: value for key, value in experiment.to_dict().items() if key not in ("name", "output")}
    source = spec["source"] = {key: value for key, value in spec["source"].items() if key != "state"}
    if "assignments" in source:
        source |= {"pre_days": experiment.source.pre_days, "timezone": experiment.source.timezone}
    if "frame" in source:
        source["frame"] = None
    if "file" in source:
        source["file"] = PurePath(source["file"]).name
    return hashlib.sha256(json.dumps(spec, sort_keys=True, default=str).encode()).hexdigest()[:16]


def find_output(warehouse: Warehouse, experiment: Experiment) -> str | None:
    """The table's SQL name, or None if it does not exist yet. Reads no rows."""
    found = our_table(warehouse, experiment.output["table"], LAYOUT) if experiment.output else None
    return found.sql if found else None


def check_replaceable(warehouse: Warehouse, experiment: Experiment, as_of: date, dated: bool) -> None:
    """Refuse early what `write` must not touch. `dated` says whether the source can go back in time."""
    with warehouse.writing(lock_name("results", experiment.name)):
        pass  # an engine or a connection that has no transaction to give says so here
    if not (table := find_output(warehouse, experiment)):
        return
    with warehouse.reading():
        query = warehouse.dialect.results_stamp(
            table, experiment.name, as_of, min(as_of, now().date()) + PROMPT
        )
        [[version, prompt_rows]] = warehouse.rows(query)
    if (version or 0) > FORMAT_VERSION:
        message = f"it holds format {version}, and this release writes {FORMAT_VERSION}. Upgrade cuped-sql."
        raise SpecError(Problem(PLACE, message))
    if not dated and prompt_rows and is_late(as_of):
        raise SpecError(
            Problem(
                PLACE,
                f"the rows for {as_of} were stored at the time, and this source cannot go back to that day. "
                "To put today's numbers in their place, delete them first.",
            )
        )


def write(warehouse: Warehouse, results: Results, as_of: date) -> None:
    """Replace the rows of this experiment and day in one transaction. Repeating it does no harm."""
    experiment, dialect = results.experiment, warehouse.dialect
    assert experiment.output
    table = ensure_table(warehouse, experiment.output["table"], LAYOUT)
    stamp = {"spec_hash": spec_hash(experiment), "run_at": now(), "format_version": FORMAT_VERSION}
    lock = lock_name(table, experiment.name)
    with warehouse.writing(lock):
        warehouse.rows(dialect.delete_results(table, experiment.name, as_of))
        for rows in _chunks(results.rows, stamp):
            warehouse.rows(dialect.insert_rows(table, COLUMNS, rows))
    if not dialect.record["writers_take_turns"]:
        # Two first writers each had nothing to delete. Whoever then sees both sets keeps the later.
        with warehouse.writing(lock):
            warehouse.rows(dialect.delete_results(table, experiment.name, as_of, keep_latest=True))


def _chunks(rows: Sequence[Row], stamp: Row) -> Iterator[list[list[str | None]]]:
    """Each row as a list of texts, in groups that fit one statement."""
    chunk, size = [], 0
    for row in rows:
        values = {**row, **stamp}
        chunk.append([_text(values[name]) for name in COLUMNS])
        if (size := size + len(str(chunk[-1]).encode())) > STATEMENT_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _text(value: object) -> str | None:
    return None if value is None or (isinstance(value, float) and not math.isfinite(value)) else str(value)


def history(warehouse: Warehouse, experiment: Experiment, before: date) -> list[Row]:
    """The overall rows of earlier days. Those of another spec may measure something else, so are left out."""
    if not (table := find_output(warehouse, experiment)):
        return []
    names = list(Results.columns)
    match = {"experiment": experiment.name, "spec_hash": spec_hash(experiment), "segment": OVERALL}
    with warehouse.reading():
        rows = warehouse.rows(warehouse.dialect.earlier_results(table, names, match, before))
    return [dict(zip(names, row, strict=True)) for row in rows]
