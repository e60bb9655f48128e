"""Write sql_templates/macros/generated/, through which dbt gets Python's spec keys, notes and readout.

Run it after a change to any of those. A test fails while the files are stale.
"""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np
from scipy import special

from cuped_sql import limits
from cuped_sql.jobs.output import TYPES
from cuped_sql.notes import ON_A_ROW, ON_THE_EXPERIMENT
from cuped_sql.readout import rules as readout
from cuped_sql.readout.decision import decide
from cuped_sql.readout.table import COLUMNS
from cuped_sql.spec import Experiment, Metric, raw, rules
from cuped_sql.spec.record import REQUIRED

FOLDER = Path(__file__).parents[1] / "sql_templates/macros/generated"
SUPPLIERS = (
    ("cuped_sql/readout/tabulate.py", "cuped_sql/readout/estimates.py"),
    ("sql_templates/macros/solve/results.sql",),
)
DECIDED = ("decision", "decision_reason")
HEADER = "{{#- Written by scripts/generate_macros.py from {}. Do not edit. -#}}\n"

# Each with how tightly it binds. Needless brackets cost DuckDB's parser as much as the operators do.
OPERATORS: dict[Callable[..., Any], tuple[str, int]] = {
    np.bitwise_or: ("or", 1),
    np.bitwise_and: ("and", 2),
    np.less: ("<", 3),
    np.less_equal: ("<=", 3),
    np.greater: (">", 3),
    np.greater_equal: (">=", 3),
    np.equal: ("=", 3),
    np.not_equal: ("<>", 3),
    np.add: ("+", 4),
    np.subtract: ("-", 4),
    np.multiply: ("*", 5),
    np.true_divide: ("/", 5),
}
COMPARISON, OPERAND = 3, 6
LONGEST_REPEATED = 200  # characters: a longer operand costs more to plan twice than a step of its own does
# NULL must pass through each of these as NaN does, and none may raise: Postgres does on underflow.
FUNCTIONS: dict[Callable[..., Any], str] = {
    np.power: "power({0}, {1})",
    np.sqrt: "sqrt({0})",
    np.log: "ln({0})",
    np.exp: "case when {0} < -700 then 0 else exp({0}) end",
    np.absolute: "abs({0})",
    np.sign: "sign({0})",
    np.floor: "floor({0})",
    np.maximum: "case when {0} + {1} is not null then greatest({0}, {1}) end",
    np.minimum: "case when {0} + {1} is not null then least({0}, {1}) end",
    np.invert: "(not coalesce({0}, false))",
    np.isnan: "({0} is null)",
    np.isfinite: "({0} is not null)",
}


class Sql(np.lib.mixins.NDArrayOperatorsMixin):
    """An expression that stands in for an array.

    `reads` has the columns that it names, each with its own expression, or None if the solve gives it.
    """

    def __init__(self, text: str, reads: Mapping[str, "Sql | None"] = {}, binds: int = OPERAND) -> None:
        self.text, self.reads, self.binds = text, reads, binds

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> "Sql":
        return applied(function, *map(as_sql, operands))

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Sql":
        return applied(function, *map(as_sql, operands))

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a column. Use np.where.")


def as_sql(value: Any) -> Sql:
    value = value.item() if isinstance(value, np.ndarray) else value
    if isinstance(value, Sql):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return Sql("null")
    if isinstance(value, str) and "'" in value:
        raise ValueError(f"Engines quote an apostrophe differently. Reword {value!r}.")
    if isinstance(value, float):
        return Sql(f"{{{{ cuped_sql._float_literal(d, {value!r}) }}}}")
    return Sql(repr(value))


def filled(template: str, *parts: Sql, binds: int = OPERAND) -> Sql:
    reads = {name: value for each in parts for name, value in each.reads.items()}
    return Sql(template.format(*(each.text for each in parts)), reads, binds)


def named(stem: str, value: Sql) -> Sql:
    """The value as a column of an earlier step. Equal values get one name."""
    name = f"{stem}_{zlib.crc32(value.text.encode()):08x}"
    return Sql(name, {name: value})


def applied(function: Any, *operands: Sql) -> Sql:
    if function is np.where:
        return case(*operands)
    if function is special.ndtr:
        return filled("{{{{ cuped_sql._normal_cdf(d, {0!r}) }}}}", *operands)
    if function is np.negative:
        return applied(np.subtract, Sql("0"), *operands)
    if function not in OPERATORS:
        if function not in FUNCTIONS:
            raise TypeError(f"A rule uses np.{function.__name__}, which has no SQL. Add it to FUNCTIONS.")
        template = FUNCTIONS[function]
        if template.count("{0}") > 1 and len(operands[0].text) > LONGEST_REPEATED:
            operands = named("part", operands[0]), *operands[1:]
        return filled(template, *operands)
    (sign, binds), (left, right) = OPERATORS[function], operands
    if function is np.true_divide:
        right = filled("nullif({0}, 0)", right)
    if left.binds < binds or left.binds == binds == COMPARISON:
        left = filled("({0})", left)
    if right.binds <= binds:
        right = filled("({0})", right)
    return filled(f"{{0}} {sign} {{1}}", left, right, binds=binds)


def case(condition: Sql, then: Sql, otherwise: Sql) -> Sql:
    """A case within the last branch joins this one."""
    if otherwise.text == "null":
        rest = "end"
    elif otherwise.binds == OPERAND and otherwise.text.startswith("case when"):
        rest = otherwise.text.removeprefix("case ")
    else:
        rest = f"else {otherwise.text} end"
    return filled("case when {0} then {1} {2}", condition, then, Sql(rest, otherwise.reads))


def in_jinja(value: Sql) -> "Variable":
    """A Jinja expression for the text, as nothing is rendered between quotes."""
    pieces = re.split(r"{{ (.*?) }}", value.text)
    return Variable(" ~ ".join(each if at % 2 else repr(each) for at, each in enumerate(pieces) if each))


class SqlColumns:
    """Stands in for readout.rules.Columns. A column that is read but never set is the solve's."""

    def __init__(self) -> None:
        vars(self).update(inputs=set(), row_notes=[], in_notes={})

    def __getattr__(self, name: str) -> Sql:
        self.inputs.add(name)
        return Sql(name, {name: None})

    def __setattr__(self, name: str, value: Any) -> None:
        assert name not in {*vars(self), *self.inputs}, f"{name} is set twice"
        vars(self)[name] = Sql(name, {name: as_sql(value)})

    def _call(self, macro: str, correction: Any, *columns: Sql) -> Sql:
        method = repr(correction) if isinstance(correction, str) else "method.correction"
        arguments = ", ".join(["{!r}"] * len(columns))
        return filled("{{{{ " + f"cuped_sql.{macro}(d, {method}, {arguments})" + " }}}}", *columns)

    def note(self, code: str, applies: Sql, **values: Sql) -> None:
        self.row_notes.append((code, in_jinja(applies), {name: in_jinja(values[name]) for name in values}))
        for each in applies, *values.values():
            self.in_notes.update(each.reads)

    def count(self, p_value: Sql, family: Sql) -> Sql:
        return filled("count({0}) {{{{ cuped_sql._group_window(d, '{1}') }}}}", p_value, family)

    def least(self, values: Sql) -> Sql:
        return filled("min({0}) over ()", values)

    def optional(self, flag: str, rule: Callable[["SqlColumns"], None], gives: Sequence[str]) -> None:
        """Each column that the rule sets is NULL unless `method` has the flag."""

        def guarded(value: Sql) -> Sql:
            reads = {
                name: guarded(each) if each is not None and name.startswith("part_") else each
                for name, each in value.reads.items()
            }
            return Sql(
                f"{{% if method.{flag} %}}{value.text}{{% else %}}{{{{ no_number }}}}{{% endif %}}", reads
            )

        before = set(vars(self))
        rule(self)
        for name in vars(self).keys() - before:
            # Later columns hold this very object, so it is changed in place.
            value = vars(self)[name].reads[name]
            vars(value).update(vars(guarded(value)))

    def any_of_variant(self, condition: Sql) -> Sql:
        window = "max(case when {0} then 1 else 0 end) over (partition by variant) = 1"
        return filled(window, condition, binds=COMPARISON)

    def concat(self, *texts: Sql | str) -> Sql:
        return filled("(" + " || ".join(["{}"] * len(texts)) + ")", *map(as_sql, texts))

    def listed_by_variant(self, clause: Sql) -> Sql:
        return filled("{{{{ cuped_sql._listed_by_variant(method, {0!r}) }}}}", clause)

    def corrected(self, p_value: Sql, correction: Any, family: Sql, test: Sequence[Sql] = ()) -> Sql:
        def if_tested(value: Sql) -> Sql:
            """A column that is NULL throughout needs no window."""
            return filled("{{% if {0!r} in untested %}}{0}{{% else %}}{1}{{% endif %}}", p_value, value)

        share = filled("case when {0} is not null then 1 end", p_value)
        if test:
            rows = self.count(p_value, filled(", ".join(["{}"] * len(test)), *test))
            share = named("share", if_tested(share / filled("cast({0} as {{{{ d.types.double }}}})", rows)))
        scaled = named("scaled", if_tested(self._call("_scaled_p_value", correction, p_value, family, share)))
        return if_tested(self._call("_monotone_p_value", correction, p_value, family, scaled))


def steps_for(expressions: Sequence[Sql]) -> list[dict[str, Sql]]:
    """The steps that must come before a select of these, each with its new columns.

    A column is computed as late as it can be, since planning pays for every step that passes it on.
    """
    wanted = {name: value for each in expressions for name, value in each.reads.items() if value is not None}
    if not wanted:
        return []
    earlier = steps_for(list(wanted.values()))
    return [*earlier, {name: value for name, value in wanted.items() if all(name not in s for s in earlier)}]


def check_supplied(names: Iterable[str]) -> None:
    """What the rules read but do not set has to come from both solves."""
    for paths in SUPPLIERS:
        text = "".join((Path(__file__).parents[1] / path).read_text(encoding="utf-8") for path in paths)
        words = re.findall(r"\w+", text)
        if missing := ", ".join(sorted(set(names) - set(words))):
            raise NameError(
                f"The readout needs {missing}, which no rule sets and {paths[0]} does not supply."
            )


def selected(last: dict[str, Sql], source: str, stem: str) -> tuple[list[str], dict[str, Sql], str]:
    """The CTEs that must come before a select of `last`, what is then left of it, and the last one's name."""
    steps, ctes = steps_for(list(last.values())), []
    for number, columns in enumerate(steps, 1):
        added = "".join(f",\n    {value.text} as {name}" for name, value in columns.items())
        ctes.append(f"{stem}_{number} as {{{{ d.step_hint }}}}(\n  select *{added}\n  from {source}\n)")
        source = f"{stem}_{number}"
    return ctes, last | {name: Sql(name) for step in steps for name in step if name in last}, source


def definitions(row: SqlColumns, names: Iterable[str]) -> dict[str, Sql]:
    defined = {name: getattr(row, name).reads[name] for name in names}
    return {name: Sql(name) if value is None else value for name, value in defined.items()}


def cast(name: str, value: Sql) -> str:
    return f"cast({value.text} as {{{{ d.types.{TYPES[COLUMNS[name]]} }}}}) as {name}"


def readout_macro() -> str:
    """The decision reads the finished rows, so a spec with no primary metric pays nothing for it."""
    row, results = SqlColumns(), SqlColumns()
    readout.read_out(row)
    decide(results)
    passed_on = ["metric_index", "family", "fit", "target", *sorted(results.inputs - {*COLUMNS})]
    check_supplied({*row.inputs, *results.inputs, *COLUMNS} - {*vars(row), *DECIDED, "note_codes"})

    last = definitions(row, COLUMNS) | dict.fromkeys(DECIDED, Sql("null"))
    last["notes"] = Sql("{{ notes.sentences }}", row.in_notes)
    last["note_codes"] = Sql("{{ notes.codes }}", row.in_notes)
    ctes, last, source = selected(last, "cuped_estimates", "cuped_readout")
    decision_ctes, decided, decision_source = selected(
        definitions(results, DECIDED), "cuped_verdicts", "cuped_decision"
    )
    items = [
        f"{{% if not method.has_primary %}},\n  {cast(name, value)}{{% endif %}}"
        if name in DECIDED
        else f",\n  {cast(name, value)}"
        for name, value in last.items()
    ]
    return "\n".join(
        [
            "{% macro _readout_select(d, method, untested) -%}",
            f"{{%- set notes = cuped_sql._finished_notes(d, {row.row_notes!r}) -%}}",
            "{%- set no_number = d.double.format('null') -%}",
            ",\n".join(ctes),
            "{%- if method.has_primary %},\ncuped_verdicts as {{ d.step_hint }}({% endif %}",
            "select",
            "  " + "".join(items).removeprefix(",\n  "),
            f"{{%- if method.has_primary %}},\n  {', '.join(passed_on)}{{% endif %}}",
            f"from {source}",
            "{%- if method.has_primary %}\n),",
            ",\n".join(decision_ctes),
            "select\n  "
            + ",\n  ".join(cast(name, decided[name]) if name in DECIDED else name for name in COLUMNS),
            f"from {decision_source}",
            "{%- endif %}",
            "{%- endmacro %}\n",
        ]
    )


def sentences_macro() -> str:
    """The sentences that dbt gives, as pieces: (text, the name of the value that follows, its format)."""
    files = [*FOLDER.parent.glob("solve/*.sql"), *FOLDER.parent.glob("events/survey*.sql")]
    users = readout_macro() + "".join(path.read_text() for path in files)
    pieces = {
        code: [piece[:3] for piece in Formatter().parse(text)]
        for code, text in (ON_THE_EXPERIMENT | ON_A_ROW).items()
        if repr(code) in users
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
    records = {
        "metric": Metric,
        "experiment": Experiment,
        "assignment_log": raw.AssignmentLog,
        "event_log": raw.EventLog,
    }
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
    returned["history_days"], returned["own_names"] = raw.HISTORY_DAYS, raw.OWN_NAMES
    returned["aggregates"] = list(raw.AGGREGATES)
    returned["limits"] = {
        "variants": limits.VARIANTS,
        "covariates": limits.COVARIATES,
        "name_bytes": limits.TOTAL_NAME_BYTES,
    }
    return "\n".join(
        ["{% macro _schemas() %}", *lines, f"  {{% do return({by_line(returned)}) %}}", "{% endmacro %}\n"]
    )


def defaults_macro() -> str:
    """Apart from the schemas, which Python would otherwise have to compile for each metric_hash."""
    defaults = {
        name: record.declared()[name].default
        for record in (Experiment, Metric)
        for name in record.estimate_key_names()
        if record.declared()[name].default not in (None, REQUIRED)
    }
    return f"{{% macro _hashed_defaults() %}}\n  {{% do return({by_line(defaults)}) %}}\n{{% endmacro %}}\n"


def files() -> dict[Path, str]:
    return {
        FOLDER / "schemas.sql": HEADER.format("cuped_sql/spec/") + schemas_macro(),
        FOLDER / "defaults.sql": HEADER.format("cuped_sql/spec/") + defaults_macro(),
        FOLDER / "notes.sql": HEADER.format("cuped_sql/notes.py") + sentences_macro(),
        FOLDER / "readout.sql": HEADER.format("cuped_sql/readout/rules.py and decision.py") + readout_macro(),
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
