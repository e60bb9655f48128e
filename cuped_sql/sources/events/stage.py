"""Reduces an event table once for all the experiments that read it. See macros/events/stage.sql."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache, partial
from typing import NamedTuple

from cuped_sql.errors import DataError, SpecError
from cuped_sql.sources.events import Events, expect_large_joins, state
from cuped_sql.sources.events.binding import Raw
from cuped_sql.sources.events.state import Table
from cuped_sql.sources.events.survey import Assigned, Survey, Surveyor, first_day, last_day
from cuped_sql.sources.events.temporary import Temporaries, temporaries
from cuped_sql.warehouse import Warehouse, macros
from cuped_sql.warehouse.tables import ensure_table, lock_name

MANY = 5
"""Fewer experiments are quicker on the table itself, even if a `state` holds their stage."""
LEAST_REDUCTION = 2.5
"""The events that a row must stand for, or the experiments would be quicker on the table itself."""
SAMPLE_ROWS = 5_000
"""With fewer in a sample, the table is so small that either way is quick, and `state` can be tried out."""
GRID_TIMES = 24 * 60
"""A table whose times repeat, and are no more than these in a day, may hold dates or buckets."""

Key = tuple[str | None, ...]


class Reader(NamedTuple):
    source: Events
    raw: Raw


class Sample(NamedTuple):
    pays: bool
    is_gridded: bool


@dataclass(frozen=True)
class Group:
    """Experiments that can share a stage: their days and ids are alike, and they keep it in one place."""

    readers: Sequence[Reader]
    grids: dict[Key, bool]
    """For each table that is to be staged, whether its times are on a grid."""
    state: str | None
    owner: str
    """The name that its rows are stored under."""


def could_share(sources: Sequence[Events], write: bool) -> bool:
    """What the specs alone can tell."""
    return len(sources) >= MANY or (write and any(source.spec.state for source in sources))


def groups(warehouse: Warehouse, sources: Sequence[Events], write: bool, full_refresh: bool) -> list[Group]:
    """Those for which a stage would pay. A source that is in none reads its tables itself."""
    if not warehouse.dialect.record["create_stage"]:
        return []
    alike: dict[tuple[str | None, str, str], list[Reader]] = defaultdict(list)
    found = []
    with warehouse.reading():
        for source in sources:
            with suppress(SpecError):  # its own run will tell it
                raw = source.bound(warehouse)
                # In one table of units, a float's type would round the others' ids.
                if macros.id_kind(raw) == "number":
                    continue
                stored = state.storable(warehouse, raw) if write and source.spec.state else None
                raw = stored or raw
                key = source.spec.state if stored else None, raw["timezone"], macros.id_kind(raw)
                alike[key].append(Reader(source, raw))
        for (state_name, _, _), readers in alike.items():
            owner = min(reader.source.experiment.name for reader in readers)
            recalls = len(readers) >= MANY and not full_refresh
            known = state.definitions(warehouse, state_name, owner) if state_name and recalls else ()
            if grids := _tables_that_pay(warehouse, readers, bool(state_name), known):
                members = [each for each in readers if grids.keys() & macros.stageable_keys(each.raw)]
                found.append(Group(members, grids, state_name, owner))
    return found


def _tables_that_pay(
    warehouse: Warehouse, readers: Sequence[Reader], is_kept: bool, stored: Collection[str]
) -> dict[Key, bool]:
    by_table: dict[Key, list[Raw]] = defaultdict(list)
    for reader in readers:
        for key in macros.stageable_keys(reader.raw):
            by_table[key].append(reader.raw)
    grids = {}
    for key, raws in by_table.items():
        if len(raws) < MANY and not is_kept:
            continue
        table = warehouse.dialect.stage_table(raws, key)
        for is_gridded in False, True:  # a stage that is stored has been sampled before
            if state.definition(raws[0], table | {"is_gridded": is_gridded}) in stored:
                grids[key] = is_gridded
        if key not in grids and (sample := _sample(warehouse, raws, table)).pays:
            grids[key] = sample.is_gridded
    return grids


def _sample(warehouse: Warehouse, raws: Sequence[Raw], table: Table) -> Sample:
    """A whole day shows more than the first rows do, but may take a scan. The last may not have landed."""
    dialect, is_shared = warehouse.dialect, len(raws) >= MANY
    day = max(map(last_day, raws)) - timedelta(days=1) if is_shared else None
    [counts] = warehouse.rows(dialect.stage_sample_query(raws[0], table, day, SAMPLE_ROWS))
    events, daily_times, times, unit_times, unit_days = (int(count or 0) for count in counts)
    is_gridded = table["time"]["kind"] == "date" or (daily_times <= GRID_TIMES and 0 < 2 * times <= events)
    reduction = events / max(1, unit_times if is_gridded else unit_days)
    saves = is_shared and (reduction >= LEAST_REDUCTION or dialect.record["bills_by_scan"])
    return Sample(saves or events < SAMPLE_ROWS, is_gridded)


@contextmanager
def staged(warehouse: Warehouse, group: Group, full_refresh: bool) -> Iterator[dict[int, Events]]:
    """By the id of each source, one that reads the stage. The block is one transaction, so a pooler cannot
    part it from its temporary tables. Any new days of the state table are committed at its end."""
    if group.state:
        stored = state.State(ensure_table(warehouse, group.state, state.LAYOUT), group.owner)
        transaction = warehouse.writing(lock_name(group.state, group.owner))
    else:
        stored, transaction = None, warehouse.staging()
    with transaction, temporaries(warehouse) as temporary:
        expect_large_joins(warehouse)
        surveyor = Surveyor(warehouse.dialect, cache(warehouse.rows))
        readers, assigned = [], []
        for source, raw in group.readers:
            with suppress(DataError):  # its own run will tell it
                raw, found = Surveyor(warehouse.dialect, warehouse.rows).assignments(raw)
                found["hours"] = macros.by_hour(found.pop("by_hour"))  # a fifth of the memory
                readers.append(Reader(source, raw))
                assigned.append(found)
        raws = _build(temporary, readers, group.grids, stored, full_refresh) if readers else []
        yield {
            id(source): replace(source, prepared=partial(_survey, warehouse, surveyor, source, raw, found))
            for (source, _), raw, found in zip(readers, raws, assigned, strict=True)
        }


def _build(
    temporary: Temporaries,
    readers: Sequence[Reader],
    grids: dict[Key, bool],
    stored: state.State | None,
    full_refresh: bool,
) -> list[Raw]:
    """Gives each reader's `raw`, turned to the stage."""
    dialect, raws = temporary.warehouse.dialect, [reader.raw for reader in readers]
    firsts = temporary.create("firsts", dialect.stage_firsts_select(raws))
    keys = [macros.stageable_keys(raw) for raw in raws]
    tables = []
    for key, is_gridded in grids.items():
        # A reader keeps its number, and has no entries if it does not read this table's stage.
        own: list[Raw] = [
            raw if key in its else {**raw, "events": []} for raw, its in zip(raws, keys, strict=True)
        ]
        if any(raw["events"] for raw in own):
            table = dialect.stage_table(own, key) | _days_held(own, key, is_gridded)
            table |= {"is_gridded": is_gridded, "is_stored": bool(stored)}
            if not is_gridded:
                select = dialect.stage_cuts_select(raws[0], table, firsts)
                table["cuts"] = temporary.create("cuts", select)
            tables.append(table)
    if stored:
        names = [reader.source.experiment.name for reader in readers]
        state.refresh(temporary, stored, raws[0], tables, names, full_refresh)
    else:
        for table in tables:
            select = dialect.stage_select(raws[0], table, [(table["first"], table["last"])])
            table["name"] = temporary.create("stage", select)
    return [
        dialect.staged_reader(
            raw, first_day(raw), number, firsts, [table for table in tables if table["key"] in its]
        )
        for number, (raw, its) in enumerate(zip(raws, keys, strict=True), 1)
    ]


def _days_held(raws: Sequence[Raw], key: Key, is_gridded: bool) -> dict[str, date]:
    """A midnight that stands for a date may, as an instant, fall on the day before or after."""
    reading = [raw for raw in raws if raw["events"]]
    first = min(macros.first_day_read(raw, key, first_day(raw)) for raw in reading)
    spare = timedelta(days=2 if is_gridded else 0)
    return {"first": first - spare, "last": max(map(last_day, reading)) + spare}


def _survey(warehouse: Warehouse, surveyor: Surveyor, source: Events, raw: Raw, assigned: Assigned) -> Survey:
    """That of the stage. If it finds a fault, or times that were not cut for, the tables are read instead."""
    with suppress(DataError):
        raw = surveyor.times(raw)
        if macros.stage_suits(raw):
            return surveyor.events(raw, assigned)
    return source.survey(warehouse)
