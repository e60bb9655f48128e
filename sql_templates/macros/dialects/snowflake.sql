{#- Each comment names the pages that its entries follow, under https://docs.snowflake.com/en/sql-reference/. -#}
{% macro snowflake__cuped_dialect(base) %}
  {#- identifiers-syntax, data-types-text -#}
  {% set own = {'name': 'snowflake', 'folds_to_upper': true, 'escapes': [['\\', '\\\\'], ["'", "''"]]} %}

  {#- constructs/values: 1e-18 is a fixed-point constant that can overflow beside another, so numbers go as text.
      data-type-conversion, functions/to_double: a boolean reaches a float only through a number or a variant,
      and a variant keeps every other number as it is. functions/try_to_double -#}
  {% do own.update({
    'number': "'{0}'",
    'fraction': '%.12f',
    'values_rows': 200000,
    'unknown_to_double': 'cast(to_variant({0}) as double precision)',
    'try_double': 'try_to_double({0})',
  }) %}

  {#- The examples in functions/to_char and functions/typeof: a float's text has 10 digits, which would merge
      long ids. Its JSON has 16. functions/object_construct. data-types-numeric: every float is a double. -#}
  {% do own.update({
    'id_text': 'case when try_to_double(cast({0} as varchar)) <> try_to_double(to_json(to_variant({0})))'
               ~ ' then to_json(to_variant({0})) else cast({0} as varchar) end',
    'float_bits': "case when typeof(to_variant({0})) = 'DOUBLE' then 53 end",
    'type_name': 'typeof(to_variant({0}))',
    'row_text': 'to_json(object_construct({0}.*))',
  }) %}

  {#- functions/array_agg leaves out NULLs. -#}
  {% do own.update({'array_of': 'array_agg({0})'}) %}

  {#- functions/reduce: the first value and each later one must have one type. functions/flatten.
      data-type-conversion: a variant that holds one number is cast to an array of it. -#}
  {% do own.update({
    'array_sum': 'reduce(cast({0} as array), cast(0 as double precision),'
                 ~ ' (cuped_sum, cuped_element) -> cuped_sum + cast({1} as double precision))',
    'element': 'cuped_elements.value',
    'element_join': ', lateral flatten(input => cast({0} as array)) as cuped_elements',
  }) %}

  {#- functions/hash is signed. functions/row_number needs an order, and functions/seq1 does not. -#}
  {% do own.update({'hash': 'abs(hash({0}))', 'row_number': 'seq8()'}) %}

  {#- functions/to_timestamp: a session parameter decides what a bare `timestamp` is, and a number counts from
      the epoch in UTC. functions/convert_timezone: with one zone, a naive time would be read in the session's.
      functions/dateadd, functions/date_part, functions/typeof -#}
  {% set in_utc = "cast(convert_timezone('UTC', {0}) as timestamp_ntz)" %}
  {% do own.update({
    'types': dict(base.types, timestamp='timestamp_ntz', timestamptz='timestamp_tz'),
    'naive': 'cast({0} as timestamp_ntz)',
    'add_days': 'dateadd(day, {1}, {0})',
    'add_minutes': 'dateadd(minute, {1}, {0})',
    'epoch_seconds': 'cast(date_part(epoch_second, {0}) as double precision)',
    'add_milliseconds': 'dateadd(millisecond, {1}, {0})',
    'utc_of_zoned': in_utc,
    'zoned_of_utc': 'to_timestamp_tz(date_part(epoch_nanosecond, {0}), 9)',
    'local_of_utc': "convert_timezone('UTC', {1}, {0})",
    'utc_of_local': "convert_timezone({1}, 'UTC', {0})",
    'utc_of_unknown': "case when typeof(to_variant({0})) in ('TIMESTAMP_LTZ', 'TIMESTAMP_TZ') then " ~ in_utc
                      ~ ' else cast({0} as timestamp_ntz) end',
    'is_date': "(typeof(to_variant({0})) = 'DATE')",
    'is_zoned': "(typeof(to_variant({0})) in ('TIMESTAMP_LTZ', 'TIMESTAMP_TZ'))",
  }) %}

  {#- transactions: there is no snapshot across statements, and DDL would commit a caller's work, so only a job
      makes a temporary table. sql/create-table, functions/system_cancel_all_queries -#}
  {% do own.update({
    'begin': 'begin transaction',
    'ddl_commits': true,
    'create_stage': 'create temporary table {0} as',
    'bills_by_scan': true,
    'drop_stage': 'drop table if exists {0}',
    'cancel': 'select system$cancel_all_queries({0})',
    'query_tag': "show parameters like 'QUERY_TAG'",
  }) %}
  {% do return(own) %}
{% endmacro %}
