"""The dbt package's results query, rendered by plain Jinja so that it runs on every engine without dbt."""

import datetime
import re
import zoneinfo
from types import SimpleNamespace

import cuped_sql as cs
from cuped_sql.warehouse.render import _ENVIRONMENT, Dialect
from tests.support.checks import SPEC, analyze, differences, keyed

# What dbt gives a macro, beyond what the Python package does.
_ENVIRONMENT.globals.update(
    modules=SimpleNamespace(
        datetime=datetime,
        re=re,
        pytz=SimpleNamespace(all_timezones_set=zoneinfo.available_timezones(), utc=datetime.UTC),
    ),
)

# These go through a distribution function, which SQL integrates numerically.
INTEGRATED = [name for name in cs.Results.columns if "p_value" in name or "conf_" in name]
UNIT_FREE = ["statistic", "rel_estimate", "variance_reduction"]
# Only Python says where a failed split lies.
LOCATING_NOTES = re.compile(r",?split_fails_\w+")


def described(table, names=()):
    """What `_dbt_input` gives for an input whose columns have these names, and types that are not known."""
    source = {"sql": table, "definition": {"table": table}, "stored": True}
    spellings = {name.lower(): [name] for name in names}
    return source | {"columns": dict.fromkeys(names, "unknown"), "spellings": spellings}


def compiled(dialect_name, table, names=(), **spec):
    dialect = Dialect(dialect_name)
    return dialect.results_query(*dialect.read_sql_spec(described(table, names), SPEC | spec))


def names_of(engine, table):
    """As they are stored. Snowflake's driver gives a name that needs no quotes in lower case."""
    names = engine.run(f"select * from {table} limit 0")[0]
    return [name.upper() if engine.name == "snowflake" and name.isidentifier() else name for name in names]


def in_sql(engine, data, types=None, **spec):
    """Result rows from SQL alone. `data` is columns to load, or the name of a table."""
    table = data if isinstance(data, str) else engine.load(data, types)
    return solved(engine, compiled(engine.name, table, names_of(engine, table), **spec))


def solved(engine, sql):
    setting = Dialect(engine.name).record["before_solve"]
    if engine.name == "postgres":  # the setting lasts for one transaction
        with engine.connection.execution_options(no_parameters=True).begin() as connection:
            connection.exec_driver_sql(setting)
            rows = connection.exec_driver_sql(sql).mappings().all()
    else:
        if setting:
            engine.run(setting)
        rows = engine.dicts(sql)
    return [{name.lower(): value for name, value in row.items()} for row in rows]


def assert_equal_rows(rows, expected, rel=1e-8):
    """All but the wording of the notes. An effect near 0 is held to the scale of its standard error."""
    got = keyed(rows)
    assert set(got) == set(keyed(expected))
    for key, wanted in keyed(expected).items():
        row = got[key]
        assert list(row) == list(wanted)
        margin = rel * min(wanted["std_error"] or 1e-2, 1e-2)
        exact = {name: value for name, value in wanted.items() if name not in [*INTEGRATED, "notes"]}
        exact["note_codes"] = LOCATING_NOTES.sub("", wanted["note_codes"] or "").lstrip(",") or None
        wrong = differences(row, {"chance_to_win": exact.pop("chance_to_win")}, 0, 1e-7)
        wrong |= differences(row, {name: exact.pop(name) for name in UNIT_FREE}, rel, rel / 100)
        wrong |= differences(row, exact, rel, margin)
        for name in INTEGRATED:
            if row[name] is None and abs(wanted[name] or 0) > 1e90:
                continue  # with next to no degrees of freedom, SQL gives no interval
            margin = 1e-200 if "p_value" in name else 1e-7 * abs(wanted[name.replace("low", "high")] or 0)
            wrong |= differences(row, {name: wanted[name]}, 100 * rel, margin)
        assert not wrong, f"{key} (SQL, Python): {wrong}"


def same_as_python(engine, data, types=None, rel=1e-8, python=analyze, **spec):
    """The rows from SQL, once they have been held to Python's."""
    table = data if isinstance(data, str) else engine.load(data, types)
    rows = in_sql(engine, table, **spec)
    assert_equal_rows(rows, python(engine, table, **spec), rel)
    return rows
