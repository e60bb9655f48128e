"""Building blocks for spec validation.

A rule checks a value, gives it back in its one plain form, and describes itself as JSON Schema.
Parsing that plain form again changes nothing. The dbt macros check their arguments by the same schemas,
whose `title` says what was expected.
"""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any

from cuped_sql.errors import Problem, SpecError, refuse_database_url, suggestion


@dataclass(frozen=True)
class Rule:
    parse: Callable[[Any], Any]
    schema: Mapping[str, Any]

    def then(self, step: Callable[[Any], Any]) -> "Rule":
        return Rule(lambda value: step(self.parse(value)), self.schema)

    def with_schema(self, **keywords: Any) -> "Rule":
        return Rule(self.parse, {**self.schema, **keywords})

    def about(self, description: str) -> "Rule":
        return self.with_schema(description=description)


def expected(what: str, value: object) -> SpecError:
    return SpecError(f"expected {what}, got {'nothing' if value is None else reprlib.repr(value)}.")


def refusal(message: str) -> Rule:
    def parse(_: object) -> None:
        raise SpecError(message)

    return Rule(parse, {})


def parse_each(parts: Iterable[tuple[Any, Rule, Any]]) -> dict[Any, Any]:
    """Parse every (key, rule, value), so that one error can report all the faults."""
    parsed, problems = {}, []
    for key, rule, value in parts:
        try:
            parsed[key] = rule.parse(value)
        except SpecError as error:
            problems += [Problem((key, *place), message) for place, message in error.problems]
    if problems:
        raise SpecError(*problems)
    return parsed


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise expected("text", value)
    refuse_database_url(value)
    return value


def _label(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value  # a NumPy scalar
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if value is None or isinstance(value, Mapping | list | tuple | set):
        raise expected("text, a number, true or false", value)
    return str(value)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


def _day(value: object) -> str:
    try:
        day = value if isinstance(value, date) else date.fromisoformat(str(value))
    except ValueError:
        raise expected(DAY.schema["title"], value) from None
    return day.isoformat()[: len("2026-03-28")]


FLAG = Rule(_flag, {"type": "boolean", "title": "true or false"})
TEXT = Rule(_text, {"type": "string", "minLength": 1, "title": "text"})
LABEL = Rule(_label, {"type": ["string", "number", "boolean"], "title": "text, a number, true or false"})
DAY = Rule(_day, {"type": "string", "format": "date", "title": "a date such as 2026-03-28"})


def choice(*options: str) -> Rule:
    def parse(value: object) -> str:
        if (option := str(value).strip().lower()) not in options:
            raise SpecError(f"{reprlib.repr(value)} is not an option. {suggestion(option, options)}")
        return option

    return Rule(parse, {"enum": list(options)})


def number(above: float, below: float = math.inf, *, whole: bool = False, or_equal: bool = False) -> Rule:
    """A number strictly between two bounds, or with `or_equal` also at the lower one."""
    what = f"a {'whole ' if whole else ''}number {'from' if or_equal else 'above'} {above:g}"
    schema = {"type": "integer" if whole else "number", "minimum" if or_equal else "exclusiveMinimum": above}
    if below < math.inf:
        what += f" and below {below:g}"
        schema["exclusiveMaximum"] = below

    def parse(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise expected(what, value)
        parsed = float(value)
        if not (above < parsed < below or (or_equal and parsed == above)) or (whole and parsed % 1):
            raise expected(what, value)
        return int(parsed) if whole else parsed

    return Rule(parse, {**schema, "title": what})


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise SpecError(f"{size:,} entries are more than the limit of {most:,}. Use fewer.")


def list_of(item: Rule, most: int) -> Rule:
    """A list; one item alone stands for a list of one."""

    def parse(value: Any) -> tuple[Any, ...]:
        items = (
            [value] if isinstance(value, str | Mapping) or not isinstance(value, Iterable) else list(value)
        )
        _check_size(len(items), most)
        return tuple(parse_each((index, item, each) for index, each in enumerate(items)).values())

    return Rule(parse, {"anyOf": [{"type": "array", "items": item.schema, "maxItems": most}, item.schema]})


def mapping_of(item: Rule, most: int) -> Rule:
    """Names of the user's choosing, each with a value."""

    def parse(value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not value:
            raise expected("a mapping with at least one name", value)
        _check_size(len(value), most)
        names = [_text(_label(key)) for key in value]
        if len(set(names)) < len(names):
            raise SpecError(f'"{max(names, key=names.count)}" is given twice. Keep one.')
        return parse_each((name, item, each) for name, each in zip(names, value.values(), strict=True))

    schema = {"type": "object", "additionalProperties": item.schema}
    return Rule(parse, {**schema, "minProperties": 1, "maxProperties": most})


def record(fields: Mapping[str, Rule], required: Sequence[str] = ()) -> Rule:
    """A mapping with fixed keys. A known key whose value is None counts as absent."""

    def unknown(key: str) -> Rule:
        return refusal(f"unknown key. {suggestion(key, fields)}")

    def parse(value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise expected(f"a mapping with keys from {', '.join(fields)}", value)
        given = {str(key): each for key, each in value.items() if each is not None or key not in fields}
        parts = [(key, fields.get(key) or unknown(key), each) for key, each in given.items()]
        absent = [
            (key, refusal("this key is required. Add it."), None) for key in required if key not in given
        ]
        return parse_each(parts + absent)

    properties = {key: rule.schema for key, rule in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Rule(parse, {**schema, "additionalProperties": False})


def either(plain: Rule, **keyed: Rule) -> Rule:
    """`plain` for anything but a mapping; for a mapping, the rule whose key it holds."""

    def parse(value: object) -> Any:
        if not isinstance(value, Mapping):
            return plain.parse(value)
        for key, rule in keyed.items():
            if key in value:
                return rule.parse(value)
        given = str(next(iter(value), ""))
        raise SpecError(f'"{given}" is not a key that can stand alone here. {suggestion(given, keyed)}')

    return Rule(parse, {"anyOf": [plain.schema, *(rule.schema for rule in keyed.values())]})


def single(key: str, rule: Rule) -> Rule:
    return record({key: rule}, [key])


SQL = single("sql", TEXT)
COLUMN = either(TEXT, sql=SQL)
