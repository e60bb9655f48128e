"""From a spec's names to a relation's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cuped_sql.errors import Place, Problem, RejectedError, listing, suggestion
from cuped_sql.sources.base import Relation
from cuped_sql.spec import ColumnSpec, matching
from cuped_sql.spec.names import label_of
from cuped_sql.warehouse import Dialect, Kind, Warehouse, macros

NUMERIC = ("integer", "number", "boolean", "unknown")
EACH_ROW = "row"  # as `unit`: every row was randomised, and has no id


@dataclass(frozen=True)
class Column:
    label: str
    """As the spec spells it."""
    sql: str
    kind: Kind


class Resolver:
    """Finds columns in one relation, and gathers every fault for one error."""

    def __init__(self, dialect: Dialect, relation: Relation, warehouse: Warehouse | None) -> None:
        self.dialect, self.relation, self.warehouse = dialect, relation, warehouse
        self.problems: list[Problem] = []
        self._expressions: dict[str, Kind] = {}
        self.markers = {name.lower(): name for name in relation.names if name.lower().startswith("cuped_")}

    def marker(self, name: str) -> Column | None:
        """One of the columns by which a table of units from raw tables says more about them."""
        return self.column(self.markers[name.lower()]) if name.lower() in self.markers else None

    def column(self, spec: ColumnSpec, *place: str | int) -> Column:
        if isinstance(spec, Mapping):
            sql = macros.enclose(spec["sql"])
            return Column(label_of(spec), sql, self._kind_of(sql, place))
        if spec in self.relation.labels:
            return Column(spec, self.relation.labels[spec], "text")
        known = self.relation.columns
        if known is None:
            return Column(spec, self.dialect.quote_typed(spec), "unknown")
        matches = [spec] if spec in known else matching(spec, known)
        if matches and spec not in known and f"{spec}_1" in known:  # DuckDB's name for the later of Y and y
            matches.append(f"{spec}_1")
        if len(matches) == 1:
            return Column(spec, self.dialect.quote(matches[0]), known[matches[0]])
        remedy = f"It could be {listing(matches)}: spell one exactly." if matches else suggestion(spec, known)
        self.problems.append(Problem(place, f'no column "{spec}" in {self.relation.label}. {remedy}'))
        return Column(spec, spec, "unknown")

    def key(self, spec: ColumnSpec, *place: str | int) -> Column:
        """A column to group by. Among numbers NaN is then NULL, and -0 is 0."""
        column = self.column(spec, *place)
        if column.kind == "array":
            message = (
                f'"{column.label}" holds arrays, which cannot group units. Convert it with {{sql: ...}}.'
            )
            self.problems.append(Problem(place, message))
        if column.kind != "number":
            return column
        return replace(column, sql=self.dialect.record["number_key"].format(column.sql))

    def role(self, spec: ColumnSpec, role: str) -> Column:
        """The variant, the unit or the cluster. A blank id is NULL."""
        if sql := self.relation.roles.get(role):
            return Column(spec if isinstance(spec, str) else spec["sql"], sql, "unknown")
        column = self.key(spec, role)
        return column if role == "variant" else replace(column, sql=self.dialect.id_key(column))

    def unit(self, spec: ColumnSpec | None) -> Column | None:
        has_no_id = spec == EACH_ROW and "unit" not in self.relation.roles
        return None if spec is None or has_no_id else self.role(spec, "unit")

    def number(self, spec: ColumnSpec, *place: str | int, or_array: bool = False) -> Column:
        if isinstance(spec, str) and spec in self.relation.numbers:
            return Column(spec, self.relation.numbers[spec], "number")
        column = self.column(spec, *place)
        if column.kind == "array" and not or_array:
            remedy = "Give the metric a quantile, or make one number of each with {sql: ...}"
            reason = "holds arrays of events, which only a quantile metric can use"
            self.problems.append(Problem(place, f'"{column.label}" {reason}. {remedy}.'))
        elif column.kind not in (*NUMERIC, "array"):
            holds = "no numbers" if column.kind == "other" else f"{column.kind}, not numbers"
            remedy = "Convert it with {sql: ...}"
            if "covariates" in place[2:]:
                remedy += f", or use its values as levels with {{category: {column.label}}}"
            self.problems.append(Problem(place, f'"{column.label}" holds {holds}. {remedy}.'))
        return column

    def _kind_of(self, sql: str, place: Place) -> Kind:
        if self.warehouse and sql not in self._expressions:
            try:
                query = self.dialect.columns_query(self.relation.sql, [sql])
                self._expressions[sql] = self.warehouse.columns(query)[0][1]
            except RejectedError as error:
                self.problems.append(Problem(place, f"{sql} does not run on {self.relation.label}: {error}"))
        return self._expressions.get(sql, "unknown")
