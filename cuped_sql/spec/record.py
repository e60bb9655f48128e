"""A part of a spec, as a frozen dataclass in which each key is declared once.

Validation, the JSON Schema, `metric_hash` and the arguments of the dbt macros all follow from `key`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Self

from cuped_sql.errors import Problem, SpecError
from cuped_sql.spec import rules
from cuped_sql.spec.rules import Rule

REQUIRED = MISSING


def key(
    rule: Rule, about: str, default: Any = None, *, changes_estimate: bool = True, dbt_refuses: str = ""
) -> Any:
    """`dbt_refuses` is the remedy that dbt gives for a key that it does not serve."""
    rule = rule.about(about)
    if default not in (None, REQUIRED):
        rule = rule.with_schema(default=list(default) if isinstance(default, tuple) else default)
    if dbt_refuses:
        rule = rule.with_schema(dbtRefuses=dbt_refuses)
    return field(default=default, metadata={"rule": rule, "changes_estimate": changes_estimate})


@dataclass(frozen=True, kw_only=True)
class Record:
    exactly_one_of: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        parsed = self.key_rules().parse(self._given())
        for name, each in self.declared().items():
            object.__setattr__(self, each.name, parsed.get(name, each.default))
        present = [name for name in self.exactly_one_of if name in parsed]
        if self.exactly_one_of and len(present) != 1:
            found = " and ".join(present) or "none"
            raise SpecError(f"this needs exactly one of {', '.join(self.exactly_one_of)}, and has {found}.")
        if clashes := list(self._clashes()):
            raise SpecError(*clashes)

    def _clashes(self) -> Iterator[Problem]:
        """What is wrong between keys that are each sound."""
        yield from ()

    def _given(self) -> dict[str, Any]:
        values = {name: (getattr(self, each.name), each.default) for name, each in self.declared().items()}
        return {name: value for name, (value, default) in values.items() if value is not default}

    @classmethod
    @cache
    def declared(cls) -> dict[str, Field[Any]]:
        """The fields by key. A key that Python reserves, such as `from`, has a field that ends in _."""
        return {each.name.removesuffix("_"): each for each in fields(cls)}

    @classmethod
    @cache
    def key_rules(cls) -> Rule:
        """Parses a mapping, and gives a mapping."""
        required = [name for name, each in cls.declared().items() if each.default is REQUIRED]
        rule = rules.record({name: each.metadata["rule"] for name, each in cls.declared().items()}, required)
        choices = [{"required": [name]} for name in cls.exactly_one_of]
        return rule.with_schema(oneOf=choices) if choices else rule

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        parsed = cls.key_rules().parse(value)
        return cls(**{cls.declared()[name].name: each for name, each in parsed.items()})

    @classmethod
    def rule(cls) -> Rule:
        return Rule(cls.parse, cls.key_rules().schema)

    def to_dict(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as plain data."""
        defaults = {name: each.default for name, each in self.declared().items()}
        return {
            name: _plain(value)
            for name, value in self._given().items()
            if type(value) is not type(defaults[name]) or value != defaults[name]
        }

    @classmethod
    @cache
    def estimate_key_names(cls) -> list[str]:
        """The keys that can change an estimate or its standard error."""
        return [name for name, each in cls.declared().items() if each.metadata["changes_estimate"]]

    def estimate_keys(self) -> dict[str, Any]:
        return {name: getattr(self, self.declared()[name].name) for name in self.estimate_key_names()}


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_dict()
    return {name: _plain(each) for name, each in value.items()} if isinstance(value, Mapping) else value
