"""How a spec's names find their columns."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

ColumnSpec = str | Mapping[str, Any]
"""A column's name or {"sql": expression}; among covariates also {"category": either}.
A segment's expression may have a "name".
"""

OVERALL = "all"  # the segment, and its value, on the rows that cover every unit
MISSING_VALUE = "(missing)"
KEYWORDS = {
    "and",
    "as",
    "between",
    "case",
    "else",
    "end",
    "false",
    "in",
    "is",
    "like",
    "not",
    "null",
    "or",
    "then",
    "true",
    "when",
}
WORD = re.compile(r"[^\W\d][\w$]*")


def folded(name: str) -> str:
    return " ".join(name.lower().split())


def label_of(column: ColumnSpec) -> str:
    """What results and messages call a column."""
    return column if isinstance(column, str) else str(column.get("name") or column["sql"])


def matching(name: str, known: Collection[str]) -> list[str]:
    """The name itself, or else those that differ from it in letter case and spaces alone."""
    exact = [each for each in known if each == name]
    return exact or [each for each in known if folded(each) == folded(name)]


def names_in(column: ColumnSpec) -> tuple[str, ...]:
    """The names of columns that a column spec may refer to."""
    if isinstance(column, str):
        return (column,)
    return names_in(column["category"]) if "category" in column else _names_in_sql(column["sql"])


def columns_in(column: ColumnSpec) -> list[str]:
    """The same, but for SQL's commonest words where they stand without quotes."""
    sql = str(column.get("category", column)) if isinstance(column, Mapping) else f'"{column}"'
    return [
        name for name in names_in(column) if name.lower() not in KEYWORDS or re.search(f'["`]{name}["`]', sql)
    ]


@lru_cache(maxsize=1024)
def _names_in_sql(sql: str) -> tuple[str, ...]:
    """Every word that is not a function, a comment or a literal. A keyword may be a column's name too."""
    from sqlglot import TokenError, TokenType, tokenize

    for dialect in "duckdb", "snowflake", "spark":  # the engine is not known yet, and each quotes its own way
        try:
            tokens = tokenize(sql, dialect)
        except TokenError:
            continue
        if any(token.token_type is TokenType.UNKNOWN and token.text == "`" for token in tokens):
            continue
        following = [token.token_type for token in tokens[1:]] + [None]
        return tuple(
            token.text
            for token, after in zip(tokens, following, strict=False)
            if (token.token_type is TokenType.IDENTIFIER or WORD.fullmatch(sql, token.start, token.end + 1))
            and after not in (TokenType.L_PAREN, TokenType.STRING)
        )
    return ()  # the engine will refuse it, with a better message
