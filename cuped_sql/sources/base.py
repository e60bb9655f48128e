"""What every kind of source is, and the relation that it opens to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Generic, TypeVar
from uuid import uuid4

from cuped_sql import clock
from cuped_sql.errors import Place, RejectedError, SpecError, WarehouseError
from cuped_sql.notes import Note
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Dialect, Kind, Warehouse

SMALL_ROWS = 500_000
SAMPLE_ROWS = 50_000

Spec = TypeVar("Spec")


@dataclass(frozen=True)
class Relation:
    sql: str
    """What follows `from`."""
    label: str
    """Its name in messages."""
    columns: Mapping[str, Kind] | None = None
    """None where there is no connection to ask."""
    stored: bool = False
    """Whether reading it again is cheaper than keeping a copy."""
    sample: str | None = None
    """A part of it that is cheap to read. A view or a query has none: it might have to run whole."""
    rows: int | None = None
    """Roughly, where it is a stored table."""
    notes: Sequence[Note] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    """For units from raw tables: the SQL of their "unit" and "variant", whatever the spec calls them."""
    unique: bool = False
    """Whether each unit is known to have an id and one row."""
    complete: Collection[str] = ()
    """The names, in lower case, of covariates that are known to have no NULLs."""
    sent: Sequence[str] = ()
    """The statements that built it."""
    labels: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)
    """For a text file, whose columns have no types: by a spec's name, its SQL as a label and as a number."""
    parsed: Sequence[str] = ()
    """For a text file: the SQL of every column that it has converted."""
    ids: Sequence[str] | None = None
    """Where only some columns are loaded: those among them that look like a unit's id."""
    doubts_spellings: bool = False
    """Whether variants that differ only in letter case or spaces are refused."""
    markers: Sequence[str] = ()
    """Where `columns` is None: the columns named cuped_... that units from raw tables have."""

    @property
    def names(self) -> Collection[str]:
        """Those of its columns that are known."""
        return self.markers if self.columns is None else self.columns


@dataclass(frozen=True)
class Source(ABC, Generic[Spec]):
    experiment: Experiment
    spec: Spec
    as_of: date | None
    """As it was asked for."""

    @abstractmethod
    def relation(self, dialect: Dialect, warehouse: Warehouse | None) -> Relation:
        """SQL that can run elsewhere and on a later day. A warehouse is asked for names and types alone."""

    def checked_relation(self, warehouse: Warehouse) -> Relation:
        """The same, after any look at the rows that the source needs in order to vouch for that SQL."""
        return self.relation(warehouse.dialect, warehouse)

    @contextmanager
    def open(self, warehouse: Warehouse) -> Iterator[Relation]:
        """The units, to be read inside this block and inside `warehouse.reading()`."""
        yield self.relation(warehouse.dialect, warehouse)

    @property
    def last_day(self) -> date | None:
        return self.as_of

    @property
    def end(self) -> date:
        """The experiment's last day, or `date.max` if it has none."""
        end = getattr(self.spec, "end", None)
        return date.fromisoformat(end) if end else date.max

    @property
    def timezone(self) -> str:
        return getattr(self.spec, "timezone", "UTC")

    @property
    def data_day(self) -> date:
        """The last whole day of the experiment that the data can hold."""
        yesterday = clock.today(self.timezone) - timedelta(days=1)
        return min(self.as_of or yesterday, yesterday, self.end)

    @property
    def running(self) -> bool:
        """Whether the source knows this to be a look before the experiment's end."""
        return self.data_day < self.end < date.max


def described(
    warehouse: Warehouse | None, sql: str, label: str, *, stored: bool, place: Place = ("source",)
) -> Relation:
    """What `sql` selects from, with its columns if there is a warehouse to ask."""
    if not warehouse:
        return Relation(sql, label, stored=stored)
    try:
        columns = dict(warehouse.columns(warehouse.dialect.columns_query(sql)))
    except RejectedError as error:
        raise SpecError(f"{label} does not run: {error}", at=place) from None
    sample = warehouse.dialect.head_source(sql, SAMPLE_ROWS) if stored else None
    return Relation(sql, label, columns, stored, sample)


@contextmanager
def kept(warehouse: Warehouse, relation: Relation, create: Callable[[str], str]) -> Iterator[Relation]:
    """The relation in a temporary table. `create` gives the statement that makes one of that name."""
    dialect, name = warehouse.dialect, f"cuped_units_{uuid4().hex[:8]}"
    statement = create(name)
    try:
        [[rows]] = warehouse.rows(statement)
        sample = dialect.head_source(name, SAMPLE_ROWS)
        yield replace(relation, sql=name, stored=True, sample=sample, rows=rows, sent=(statement,))
    finally:
        with suppress(WarehouseError):  # the rollback that must follow a failure drops it too
            warehouse.rows(dialect.drop_units_statement(name))
