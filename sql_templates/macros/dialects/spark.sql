{% macro spark__cuped_dialect(base) %}
  {#- https://github.com/apache/spark/blob/master/docs/sql-ref-literals.md: a backslash is an escape.
      Before it parses, Spark fills in ${variables} anywhere in a statement's text. -#}
  {% set own = {
    'name': 'spark',
    'quote': '`',
    'escapes': [['\\', '\\\\'], ["'", "\\'"], ['${', '\\u0024{']],
    'substitutes': '${',
    'tables': 'show tables',
    'before_solve': 'set spark.sql.analyzer.maxIterations = 1000',
  } %}

  {#- https://github.com/apache/spark/blob/master/docs/sql-ref-ansi-compliance.md: a boolean casts to a number
      in either mode, and abs() of the least integer overflows. row_number would move every row to one task. -#}
  {% do own.update({
    'double': 'cast({0} as double)',
    'boolean_to_double': 'cast({0} as double)',
    'unknown_to_double': 'cast({0} as double)',
    'cube': 'cast({0} as double) * {0} * {0}',
    'text': "case when typeof({0}) in ('double', 'float') then regexp_replace(cast({0} as string), '[.]0$', '')"
            ~ ' else cast({0} as string) end',
    'float_bits': "case typeof({0}) when 'double' then 53 when 'float' then 24 end",
    'row_text': 'cast(struct({0}.*) as string)',
    'hash': '(xxhash64({0}) & 9223372036854775807)',
    'array_of': 'collect_list({0})',
    'row_number': 'monotonically_increasing_id()',
  }) %}

  {#- https://spark.apache.org/docs/latest/api/sql/index.html: aggregate and explode. -#}
  {% do own.update({
    'array_sum': 'aggregate({0}, cast(0 as double), (cuped_sum, cuped_element) -> cuped_sum + {1})',
    'element': 'explode({0})',
  }) %}

  {#- https://github.com/apache/spark/blob/master/docs/sql-ref-datatypes.md: a `timestamp` is an instant, and a cast
      to or from one goes through the session's zone. These go round it. -#}
  {% set in_utc = "(timestamp_ntz '1970-01-01' + unix_micros({0}) * interval '0.000001' second)" %}
  {% do own.update({
    'types': dict(base.types, text='string', double='double', timestamp='timestamp_ntz', timestamptz='timestamp_ltz'),
    'naive': 'cast({0} as timestamp_ntz)',
    'epoch_seconds': "cast(timestampdiff(second, timestamp_ntz '1970-01-01', {0}) as double)",
    'utc_of_zoned': in_utc,
    'zoned_of_utc': "cast(cast({0} as string) || 'Z' as timestamp_ltz)",
    'local_of_utc': "convert_timezone('UTC', {1}, {0})",
    'utc_of_local': "convert_timezone({1}, 'UTC', {0})",
    'utc_of_unknown': "case when typeof({0}) = 'timestamp' then " ~ in_utc.format('cast({0} as timestamp_ltz)')
                      ~ ' else cast({0} as timestamp_ntz) end',
    'is_date': "(typeof({0}) = 'date')",
    'is_zoned': "(typeof({0}) = 'timestamp')",
  }) %}
  {% do return(own) %}
{% endmacro %}
