"""What Snowflake's reference says it rejects, and fakesnow accepts.

Pages are under https://docs.snowflake.com/en/sql-reference/. Add a name only after finding it there.
"""

import re
from functools import cache

# From functions/NAME, or the lists in functions-numeric, -string, -window and expressions-conditional.
FUNCTIONS = """
    abs array_agg ascii cast chr coalesce convert_timezone count date_part dateadd dense_rank exp flatten
    floor greatest hash lag lead least ln lower max min nullif object_construct percentile_cont pi power
    reduce regexp_replace replace round row_number seq8 sign sqrt substr sum system$cancel_all_queries to_json
    to_timestamp_tz to_variant trim try_to_double typeof upper
"""
# From data-type-conversion, data-types-numeric and functions/to_timestamp.
# A plain "timestamp" is absent because a session parameter decides its meaning.
TYPES = "array,boolean,double precision,double,decimal,integer,bigint,varchar,date,timestamp_ntz,timestamp_tz"
# reserved-keywords, without those that are limited in SHOW alone.
RESERVED = """
    all alter and any as between by case cast check column connect constraint create cross current
    current_date current_time current_timestamp current_user delete distinct drop else exists false following
    for from full grant group having ilike in increment inner insert intersect into is join lateral left like
    localtime localtimestamp minus natural not null of on or order qualify regexp revoke right rlike row rows
    sample select set some start table tablesample then to trigger true try_cast union unique update using
    values when whenever where window with
"""
TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*"|\d[\d.]*(?:e[+-]?\d+)?|[\w$]+|::|[<>=!]+|\S""",
    re.S | re.I,
)
# user-guide/querying-subqueries: of these, only `where` takes a subquery that is not scalar.
CLAUSES = ("select", "from", "on", "where", "group", "having", "order")
PREDICATES = {"=", "<", ">", "<=", ">=", "<>", "is", "and", "or", "not", "in", "like", "true", "false"}


def nested(sql):
    """The tokens, with a list in place of each pair of brackets and what it holds."""
    stack = [[]]
    for token in TOKEN.findall(sql):
        if token == "(":
            stack.append([])
        elif token == ")":
            inner = stack.pop()
            stack[-1].append(inner)
        elif not token.startswith(("--", "/*")):
            stack[-1].append(token if token[0] in "'\"" else token.lower())
    return stack[0]


def faults(sql, quoted=(), booleans=()):
    """Each way in which Snowflake would refuse `sql`.

    `quoted` are the names that were created in quotes, and `booleans` the boolean columns, both with quotes.
    """
    found = ["over 1 MB of text"] if len(sql.encode()) > 1e6 else []

    def walk(tokens, before=None, clause=None):
        if before == "cast":
            cut = len(tokens) - tokens[::-1].index("as")
            tokens, kind = tokens[: cut - 1], " ".join(each for each in tokens[cut:] if isinstance(each, str))
            if kind not in TYPES.split(","):
                found.append(f"a cast to {kind}")
            if kind.startswith("double") and is_boolean(tokens):
                found.append("a cast from boolean to float")
        for at, token in enumerate(tokens):
            last, following = tokens[at - 1] if at else None, tokens[at + 1] if at + 1 < len(tokens) else None
            clause = token if token in CLAUSES else clause
            is_query = isinstance(token, list) and token[:1] in (["select"], ["with"])
            if is_query and last in ("exists", "in", "any") and clause != "where":
                found.append(f"an {last} subquery outside where")
            if token == "row_number" and "order" not in tokens[at + 3]:
                found.append("row_number with no order")
            if isinstance(token, list):
                walk(token, last, clause)
                if tokens[0] == "values" and any(re.fullmatch(r"[\d.]+e.*", str(each)) for each in token):
                    found.append("a fixed-point constant with an exponent in VALUES")
            elif token[0] == '"':
                if token != token.upper() and token not in quoted:
                    found.append(f"the lower-case name {token}")
            elif token == "::":
                found.append("a cast that is not written cast(...)")
            elif last == "as":
                if token in RESERVED.split() and token not in ("select", "with"):
                    found.append(f"the reserved word {token} as a name")
            elif isinstance(following, list) and re.fullmatch(r"[a-z_][\w$]*", token):
                known = token in f"{FUNCTIONS} {RESERVED} over".split()
                if not known and last not in ("into", "exists", "."):
                    found.append(f"the function {token}")

    def is_boolean(tokens):
        if len(tokens) == 1:
            return (
                is_boolean(tokens[0])
                if isinstance(tokens[0], list)
                else tokens[0] in (*booleans, *PREDICATES)
            )
        return tokens[0] not in ("case", "select") and any(str(each) in PREDICATES for each in tokens)

    walk(nested(sql))
    return sorted(set(found))


@cache
def _linter():
    from sqlfluff.core import FluffConfig, Linter

    limits = {"large_file_skip_byte_limit": 0, "max_parse_nodes": 0}
    return Linter(config=FluffConfig(overrides={"dialect": "snowflake", "templater": "raw", **limits}))


_PARSED = {}


def parse_errors(sql):
    """What sqlfluff's Snowflake parser has against `sql`. It is slow, so sees each form of statement once."""
    form = tuple(
        each[0] if each[0] in "'\"-" else re.sub(r"^t_\w+|\d+", "0", each) for each in TOKEN.findall(sql)
    )
    if form not in _PARSED:
        parsed = _linter().parse_string(sql)
        _PARSED[form] = [str(each) for each in parsed.violations] or (
            [] if parsed.root_variant() else ["unread"]
        )
    return _PARSED[form]
