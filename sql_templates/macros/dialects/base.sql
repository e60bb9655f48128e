{#- This folder holds every difference between engines. A dialect is the base record plus overrides, and each entry is
    a flag, a number, or an expression with {0}, {1} for its operands.

    In the entries on time, `utc` and `local` are naive timestamps, {1} is a zone's name or a number of days,
    and no result may depend on the session's zone. utc_of_unknown takes a date to its naive midnight.
    row_hash is of a list of values and is summed, so it must not be linear in them, as a Postgres record's is.
    `joined_often_hint` is the hint for a CTE that is joined often: Postgres has no statistics or parallel scan for a stored one.
    `small_integer` reads a column whose products are known to fit an integer, where those sum faster than doubles.
    `optimization_fence` ends a select whose columns must not be computed again wherever they are used.
    large_joins: Postgres takes an experiment newer than its statistics for one row, and would scan the events
    once per unit. It would also compile these long queries for longer than they run. -#}
{% macro _dialect(name) %}
  {% set base = {
    'name': name,

    'quote': '"',
    'folds_to_upper': false,
    'literal': "'{0}'",
    'escapes': [["'", "''"]],
    'substitutes': none,
    'number': '{0}',

    'double': 'cast({0} as double precision)',
    'boolean_to_double': 'cast(cast({0} as integer) as double precision)',
    'unknown_to_double': 'cast({0} as double precision)',
    'try_double': 'try_cast({0} as double)',
    'flush_tiny': '{0}',
    'flush_scaled': '{0}',
    'text': 'cast({0} as varchar)',
    'number_key': "case when cast({0} as double) <> cast('NaN' as double) then {0} + 0 end",
    'id_text': none,

    'sum_where': 'sum(case when {1} then {0} end)',
    'shares_regr_state': false,
    'quantile': 'percentile_cont({1}) within group (order by {0})',
    'fraction': '%.17e',
    'small_integer': none,
    'hash': none,
    'row_number': 'row_number() over ()',
    'distinct_at_least': 'count(distinct {0})',
    'integer_bitmap': none,

    'naive': 'cast({0} as timestamp)',
    'date': 'cast({0} as date)',
    'add_days': "({0} + interval '{1} days')",
    'utc_of_zoned': "({0} at time zone 'UTC')",
    'zoned_of_utc': "({0} at time zone 'UTC')",
    'local_of_utc': "(({0} at time zone 'UTC') at time zone {1})",
    'utc_of_local': "(({0} at time zone {1}) at time zone 'UTC')",
    'utc_of_unknown': none,
    'is_date': "(typeof({0}) = 'DATE')",
    'text_order': '{0}',
    'row_text': none,
    'json_rows': none,
    'row_hash': 'abs(hash({0}))',
    'create_temporary': none,
    'joined_often_hint': '',
    'analyze': none,
    'large_joins': [],

    'max_columns': 1400,
    'values_rows': 1000000,
    'materialized': '',
    'inlined': '',
    'step_hint': '',
    'optimization_fence': '',
    'group_window': 'over (partition by {0})',
    'no_jit': none,
    'before_solve': none,
    'snapshot': none,
    'stored_rows': none,
    'sample': none,
    'tables': "select table_schema, table_name from information_schema.tables
               where lower(table_schema) not in ('information_schema', 'pg_catalog')",

    'types': {'text': 'varchar', 'bigint': 'bigint', 'double': 'double precision', 'boolean': 'boolean',
              'date': 'date', 'timestamp': 'timestamp', 'timestamptz': 'timestamp with time zone'},
    'begin': 'begin',
    'lock': [],
    'writers_take_turns': false,
    'row_id': none,
  } %}

  {% set overrides = {
    'duckdb': cuped_sql._duckdb_dialect(),
    'postgres': cuped_sql._postgres_dialect(),
    'snowflake': cuped_sql._snowflake_dialect(base),
    'spark': cuped_sql._spark_dialect(base),
  } %}
  {% if name not in overrides %}
    {% do exceptions.raise_compiler_error(
      'cuped-sql does not know the dialect "' ~ name ~ '". Choose from ' ~ overrides | join(', ') ~ '.') %}
  {% endif %}
  {% do base.update(overrides[name]) %}
  {% do return(base) %}
{% endmacro %}


{#- An identifier, exactly as the engine stores it. -#}
{% macro _quote(d, name) %}
  {% if d.substitutes and d.substitutes in name %}
    {% do exceptions.raise_compiler_error(
      d.name ~ ' would take the ' ~ d.substitutes ~ ' in the name "' ~ name ~ '" for a variable. Rename it.') %}
  {% endif %}
  {% do return(d.quote ~ name.replace(d.quote, d.quote * 2) ~ d.quote) %}
{% endmacro %}


{#- An identifier as a user typed it, where the engine cannot be asked how it is stored. -#}
{% macro _quote_typed(d, name) %}
  {% set folds = d.folds_to_upper and name.isascii() and name.replace('$', '_').isidentifier() %}
  {% do return(cuped_sql._quote(d, name.upper() if folds else name)) %}
{% endmacro %}


{% macro _literal(d, text) %}
  {% set escaped = namespace(text=text | string) %}
  {% for old, new in d.escapes %}{% set escaped.text = escaped.text.replace(old, new) %}{% endfor %}
  {% do return(d.literal.format(escaped.text)) %}
{% endmacro %}


{#- A user's own SQL as one operand. The line break ends a trailing comment. -#}
{% macro _enclose(sql) %}
  {% do return('(' ~ sql.strip().rstrip(';') ~ ('\n)' if '--' in sql or '//' in sql else ')')) %}
{% endmacro %}


{#- The exponent keeps an engine from reading the digits as a decimal and rounding twice. -#}
{% macro _float_literal(d, value) %}
  {% set digits = value | float | string %}
  {% do return(d.double.format(d.number.format(digits if 'e' in digits else digits ~ 'e0'))) %}
{% endmacro %}


{% macro _to_double(d, column) %}
  {% set cast = {'boolean': d.boolean_to_double, 'unknown': d.unknown_to_double, 'small_integer': d.small_integer}.get(column.kind, d.double) %}
  {% do return(cast.format(column.sql)) %}
{% endmacro %}


{#- The text of a segment value or category level, for which NULL is a value like any other. -#}
{% macro _level_text(d, sql) %}
  {% do return('coalesce(' ~ d.text.format(sql) ~ ", '(missing)')") %}
{% endmacro %}
