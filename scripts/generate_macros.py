"""Write sql_templates/macros/generated/, through which dbt gets Python's spec keys, notes and readout.

Run it after a change to any of those. A test fails while the files are stale.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np

from cuped_sql import limits
from cuped_sql.jobs.output import TYPES
from cuped_sql.notes import ON_A_ROW, ON_THE_EXPERIMENT
from cuped_sql.readout import rules as readout
from cuped_sql.readout.table import COLUMNS
from cuped_sql.spec import Experiment, Metric, raw, rules

FOLDER = Path(__file__).parents[1] / "sql_templates/macros/generated"
HEADER = "{{#- Written by scripts/generate_macros.py from {}. Do not edit. -#}}\n"

# NULL must pass through each of these as NaN does, and none may raise: Postgres does on underflow.
FUNCTIONS: dict[Callable[..., Any], str] = {
    np.add: "({0} + {1})",
    np.subtract: "({0} - {1})",
    np.multiply: "({0} * {1})",
    np.true_divide: "({0} / nullif({1}, 0))",
    np.negative: "(0 - {0})",
    np.power: "power({0}, {1})",
    np.sqrt: "sqrt({0})",
    np.log: "ln({0})",
    np.exp: "case when {0} < -700 then 0 else exp({0}) end",
    np.absolute: "abs({0})",
    np.sign: "sign({0})",
    np.floor: "floor({0})",
    np.maximum: "case when {0} + {1} is not null then greatest({0}, {1}) end",
    np.minimum: "case when {0} + {1} is not null then least({0}, {1}) end",
    np.less: "({0} < {1})",
    np.less_equal: "({0} <= {1})",
    np.greater: "({0} > {1})",
    np.greater_equal: "({0} >= {1})",
    np.equal: "({0} = {1})",
    np.not_equal: "({0} <> {1})",
    np.bitwise_and: "({0} and {1})",
    np.bitwise_or: "({0} or {1})",
    np.invert: "(not coalesce({0}, false))",
    np.isnan: "({0} is null)",
    np.isfinite: "({0} is not null)",
    np.where: "case when {0} then {1} else {2} end",
}


class Sql(np.lib.mixins.NDArrayOperatorsMixin):
    """An expression that stands in for an array. It can be selected in any step after `step`."""

    def __init__(self, text: str, step: int = 0) -> None:
        self.text, self.step = text, step

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> "Sql":
        return filled(FUNCTIONS[function], *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Sql":
        return filled(FUNCTIONS[function], *operands)

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a column. Use np.where.")


def as_sql(value: Any) -> Sql:
    value = value.item() if isinstance(value, np.ndarray) else value
    if isinstance(value, Sql):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return Sql("null")
    if isinstance(value, float):
        return Sql(f"{{{{ cuped_sql._float_literal(d, {value!r}) }}}}")
    return Sql(repr(value))


def filled(template: str, *operands: Any) -> Sql:
    parts = [as_sql(each) for each in operands]
    return Sql(template.format(*(each.text for each in parts)), max(each.step for each in parts))


class SqlColumns:
    """Stands in for readout.rules.Columns. A column that is set goes in the first step that can have it."""

    def __init__(self) -> None:
        vars(self).update(steps={}, inputs={}, row_notes=[])

    def __getattr__(self, name: str) -> Sql:
        self.inputs[name] = None
        return Sql(name)

    def __setattr__(self, name: str, value: Sql) -> None:
        assert name not in {*vars(self), *self.inputs}, f"{name} is set twice"
        self.steps.setdefault(value.step + 1, {})[name] = value.text
        vars(self)[name] = Sql(name, value.step + 1)

    def _named(self, stem: str, value: Sql) -> Sql:
        name = f"{stem}_{len(vars(self))}"
        setattr(self, name, value)
        return vars(self)[name]

    def _call(self, macro: str, correction: Any, *columns: Sql) -> Sql:
        method = repr(correction) if isinstance(correction, str) else "method.correction"
        arguments = ", ".join(repr(each.text) for each in columns)
        return Sql(
            f"{{{{ cuped_sql.{macro}(d, {method}, {arguments}) }}}}", max(each.step for each in columns)
        )

    def note(self, code: str, applies: Sql, **values: Sql) -> None:
        self.row_notes.append((code, applies.text, {name: each.text for name, each in values.items()}))

    def count(self, p_value: Sql, family: Sql) -> Sql:
        return filled("count({0}) {{{{ cuped_sql._group_window(d, '{1}') }}}}", p_value, family)

    def corrected(self, p_value: Sql, correction: Any, family: Sql, test: Sequence[Sql] = ()) -> Sql:
        share = filled("case when {0} is not null then 1 end", p_value)
        if test:
            keys = Sql(", ".join(each.text for each in test), max(each.step for each in test))
            share = self._named(
                "share", share / filled("cast({0} as {{{{ d.types.double }}}})", self.count(p_value, keys))
            )
        scaled = self._named("scaled", self._call("_scaled_p_value", correction, p_value, family, share))
        return self._call("_monotone_p_value", correction, p_value, family, scaled)


def readout_macro() -> str:
    row = SqlColumns()
    readout.read_out(row)
    ctes, source = [], "cuped_estimates"
    for number, columns in sorted(row.steps.items()):
        selected = "".join(f",\n    {text} as {name}" for name, text in columns.items())
        ctes.append(
            f"cuped_readout_{number} as {{{{ d.step_hint }}}}(\n  select *{selected}\n  from {source}\n)"
        )
        source = f"cuped_readout_{number}"
    joined = {"notes": "{{ notes.sentences }}", "note_codes": "{{ notes.codes }}"}
    results = [
        f"cast({joined.get(name, name)} as {{{{ d.types.{TYPES[kind]} }}}}) as {name}"
        for name, kind in COLUMNS.items()
    ]
    return "\n".join(
        [
            "{% macro _readout_select(d, method) -%}",
            f"{{%- set notes = cuped_sql._finished_notes(d, {row.row_notes!r}) -%}}",
            ",\n".join(ctes),
            "select\n  " + ",\n  ".join(results),
            f"from {source}",
            "{%- endmacro %}\n",
        ]
    )


def sentences_macro() -> str:
    """Each sentence as pieces: (text, the name of the value that follows it, that value's format)."""
    pieces = {
        code: [piece[:3] for piece in Formatter().parse(text)]
        for code, text in (ON_THE_EXPERIMENT | ON_A_ROW).items()
    }
    return f"{{% macro _note_pieces() %}}\n  {{% do return({by_line(pieces)}) %}}\n{{% endmacro %}}\n"


class Variable(str):
    def __repr__(self) -> str:
        return str(self)


def by_line(entries: Mapping[str, Any]) -> Variable:
    return Variable("{\n" + "".join(f"    {name!r}: {value!r},\n" for name, value in entries.items()) + "  }")


def with_variables(schema: Any, known: Mapping[str, Any]) -> Any:
    """The schema without its descriptions, and with a variable in place of each part that has one."""
    if isinstance(schema, list):
        return [with_variables(each, known) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    plain = {key: with_variables(each, known) for key, each in schema.items() if key != "description"}
    return next((Variable(name) for name, each in known.items() if each == plain), plain)


def schemas_macro() -> str:
    parts = {
        "text": rules.TEXT,
        "label": rules.LABEL,
        "day": rules.DAY,
        "flag": rules.FLAG,
        "column": rules.COLUMN,
    }
    records = {"metric": Metric, "experiment": Experiment, "log": raw.Log, "event_log": raw.EventLog}
    records |= {"total": raw.Total, "raw": raw.RawSource}
    known: dict[str, Any] = {}
    lines = []
    for name, rule in (parts | {name: record.rule() for name, record in records.items()}).items():
        schema = dict(rule.schema)
        if name == "experiment":  # dbt has sources of its own
            schema["properties"] = {
                key: each for key, each in schema["properties"].items() if key != "source"
            }
        known[name] = shown = with_variables(schema, known)
        if name in records:
            shown = shown | {"properties": by_line(shown["properties"])}
        lines.append(f"  {{% set {name} = {shown!r} %}}")
    returned: dict[str, Any] = {name: Variable(name) for name in (*parts, "experiment", "raw")}
    for name, record in ("experiment", Experiment), ("metric", Metric):
        returned[f"{name}_estimate_keys"] = record.estimate_key_names()
    returned["aggregates"] = list(raw.AGGREGATES)
    returned["limits"] = {"variants": limits.VARIANTS, "name_bytes": limits.TOTAL_NAME_BYTES}
    return "\n".join(
        ["{% macro _schemas() %}", *lines, f"  {{% do return({by_line(returned)}) %}}", "{% endmacro %}\n"]
    )


def files() -> dict[Path, str]:
    return {
        FOLDER / "schemas.sql": HEADER.format("cuped_sql/spec/") + schemas_macro(),
        FOLDER / "notes.sql": HEADER.format("cuped_sql/notes.py") + sentences_macro(),
        FOLDER / "readout.sql": HEADER.format("cuped_sql/readout/rules.py") + readout_macro(),
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
