{#- https://duckdb.org/docs/stable/sql/query_syntax/with (materialisation)
    https://duckdb.org/docs/stable/sql/samples
    A whole float prints as 1.0 here and as 1 elsewhere. Multiplying by a flag beats both CASE and FILTER.
    A partitioned window sets up each function for every hash bucket, which on few rows costs more than a sort. -#}
{% macro duckdb__cuped_dialect(base) %}
  {% do return({
    'name': 'duckdb',
    'text': "case when typeof({0}) in ('DOUBLE', 'FLOAT') then regexp_replace(cast({0} as varchar), '[.]0$', '')"
            ~ ' else cast({0} as varchar) end',
    'sum_where': 'sum({0} * cast({1} as double))',
    'count_where': 'sum(cast(cast({0} as boolean) as double))',
    'group_window': 'over (order by {0} range between current row and current row)',
    'small_integer': 'cast({0} as integer)',
    'quantile': 'quantile_cont({0}, {1})',
    'array_sum': 'list_sum(list_transform({0}, lambda cuped_element: {1}))',
    'hash': 'hash({0})',
    'distinct_at_least': 'count(distinct hash({0}))',
    'transaction_id': 'select current_transaction_id()',
    'writers_take_turns': true,
    'row_id': 'rowid',
    'utc_of_zoned': 'make_timestamp(epoch_us({0}))',
    'zoned_of_utc': 'make_timestamptz(epoch_us({0}))',
    'utc_of_unknown': 'make_timestamp(epoch_us({0}))',
    'instants': {'form': 'epoch_us({0})', 'later': '{0} + {1} * 60000000::bigint'},
    'row_text': 'cast({0} as varchar)',
    'series': 'generate_series({0}, {1}) as integers (i)',
    'json_rows': 'unnest(cast(cast({0} as json) as varchar[][]))',
    'row_hash': 'cast(hash(hash({0})) >> 1 as bigint)',
    'create_temporary': 'create temporary table {0} as',
    'create_stage': 'create temporary table {0} as',
    'drop_stage': 'drop table if exists {0}',
    'sums_by_span': true,
    'joined_often_hint': 'materialized ',
    'no_progress_bar': 'set enable_progress_bar = false',
    'integer_bitmap': {'word': '{0} >> 6', 'count': 'bit_count(bit_or(1::ubigint << ({0} & 63)::ubigint))'},
    'materialized': 'materialized ',
    'inlined': 'not materialized ',
    'stored_rows': 'select max(estimated_size) from duckdb_tables() where lower(table_name) = lower({1})',
    'sample': '{0} tablesample system ({1}%) repeatable (1)',
    'one_row_in': 'random() * {0} < 1',
  }) %}
{% endmacro %}
