"""Reads and writes the results tables of one run. Each is checked once, however many specs share it."""

import json
from collections.abc import Iterator, Sequence
from datetime import date

from cuped_sql.errors import SpecError, WarehouseError
from cuped_sql.jobs.output import FORMAT_VERSION, LAYOUT, PLACE
from cuped_sql.readout.table import Row
from cuped_sql.sources.events import state
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Dialect, Warehouse
from cuped_sql.warehouse.tables import Found, ensure_table, lock_name, our_table

STATEMENT_BYTES = 900_000  # Snowflake advises under 1 MB
NUMBER_BYTES = 28  # the longest double, in quotes and with a comma


class Tables:
    def __init__(self) -> None:
        self._checked_formats: set[str] = set()
        self._checked_states: set[str] = set()
        self._can_write = False

    def history(self, warehouse: Warehouse, experiment: Experiment, write: bool) -> list[Row]:
        """The overall rows of all its days. With `write`, what could not be written to is refused first."""
        state_name = getattr(experiment.source, "state", None) if write else None
        if write and experiment.output and not self._can_write:
            # An engine or a connection that has no transaction to give says so here.
            with warehouse.writing(lock_name("results", experiment.name)):
                self._can_write = True
        if state_name and state_name not in self._checked_states:
            with warehouse.reading():
                our_table(warehouse, state_name, state.LAYOUT)
            self._checked_states.add(state_name)
        return self.read(warehouse, experiment) if experiment.output else []

    def read(self, warehouse: Warehouse, experiment: Experiment, day: date | None = None) -> list[Row]:
        """The rows of one day, or else the overall rows of all. A column that the table lacks is None."""
        assert experiment.output
        with warehouse.reading():
            if not (table := self._find(warehouse, experiment.output["table"])):
                return []
            unread = [*table.lacks] if day else [*table.lacks, "diagnosis"]  # which is long, and not history
            names = [name for name in LAYOUT.columns if name not in unread]
            rows = warehouse.rows(
                warehouse.dialect.stored_results_query(table.sql, names, experiment.name, day)
            )
        return [dict.fromkeys(unread) | dict(zip(names, row, strict=True)) for row in rows]

    def _find(self, warehouse: Warehouse, name: str) -> Found | None:
        table = our_table(warehouse, name, LAYOUT)
        if table and name not in self._checked_formats:
            [[version]] = warehouse.rows(warehouse.dialect.newest_format_query(table.sql))
            if (version or 0) > FORMAT_VERSION:
                cause = f"it holds format {version}, and this release writes {FORMAT_VERSION}"
                raise SpecError(f"{cause}. Upgrade cuped-sql.", at=PLACE)
            self._checked_formats.add(name)
        return table

    def write(
        self, warehouse: Warehouse, experiment: Experiment, rows: list[Row], onwards: bool = False
    ) -> None:
        """Replace the experiment's rows of these days, and with `onwards` of all later ones.

        It is one transaction, and safe to repeat.
        """
        assert experiment.output
        dialect, table = warehouse.dialect, ensure_table(warehouse, experiment.output["table"], LAYOUT)
        days = sorted({row["as_of"] for row in rows})
        lock = lock_name(table, experiment.name)
        with warehouse.writing(lock):
            warehouse.rows(dialect.delete_results(table, experiment.name, days, onwards=onwards))
            if dialect.record["writers_take_turns"]:
                [[undeleted]] = warehouse.rows(dialect.first_result_query(table, experiment.name, days))
                if undeleted:
                    raise WarehouseError(
                        f"output.table: the earlier rows of {undeleted} could not be deleted, so nothing was "
                        f"written. If {table} has row-level security, give this role a policy for delete."
                    )
            for statement in _inserts(dialect, table, rows):
                warehouse.rows(statement)
        if not dialect.record["writers_take_turns"]:
            # Two first writers each had nothing to delete. Whoever then sees both sets keeps the later.
            with warehouse.writing(lock):
                for day in days:
                    warehouse.rows(dialect.delete_results(table, experiment.name, [day], keep_latest=True))


def _inserts(dialect: Dialect, table: str, rows: Sequence[Row]) -> Iterator[str]:
    """As few statements as fit. A value that all the rows share is sent once in each."""
    shared, varying, row_bytes = {}, [], 1
    for name, kind in LAYOUT.columns.items():
        values = {row[name] for row in rows}
        if len(values) == 1:
            shared[name] = values.pop()
        else:
            varying.append(name)
            values = {None} if name == "diagnosis" else values  # only a day's first row has one
            row_bytes += max(len(json.dumps(each)) for each in values) if kind == "text" else NUMBER_BYTES
    chunk: list[list[object]] = []
    size = 0
    for row in rows:
        own = row_bytes + len(json.dumps(row["diagnosis"]))
        if chunk and size + own > STATEMENT_BYTES:
            yield dialect.insert_rows(table, LAYOUT.columns, shared, chunk)
            chunk, size = [], 0
        chunk.append([str(row[name]) if isinstance(row[name], date) else row[name] for name in varying])
        size += own
    yield dialect.insert_rows(table, LAYOUT.columns, shared, chunk)
