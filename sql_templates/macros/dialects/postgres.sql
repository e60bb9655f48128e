{#- https://www.postgresql.org/docs/current/sql-syntax-lexical.html (E'' reads the same under any setting)
    https://www.postgresql.org/docs/current/limits.html (1,664 select entries, hence the base width)
    Equal numerics can print differently, as 1 and 1.0. A boolean casts to integer alone, and that cast rounds
    other types, so a column of unknown type goes through text. A product that underflows is an error, hence flush_tiny.
    https://www.postgresql.org/docs/current/explicit-locking.html#ADVISORY-LOCKS
    A snapshot dates from a transaction's first select, so the lock is awaited in the transaction before.
    Chaining the two keeps a pooler on one session, and the lock then ends with the second.
    `timeout` takes milliseconds, and never lifts a lower limit that the role has.
    Without unique_hint, the planner hashes a whole stage in place of one experiment's units.
    A bare number in VALUES is a numeric, which would be converted again for every row that it is joined to.
    With a seed of 0, row_hash would be the same for a float 0 and NULL. -#}
{% macro postgres__cuped_dialect(base) %}
  {% do return({
    'name': 'postgres',
    'literal': "E'{0}'",
    'escapes': [['\\', '\\\\'], ["'", "''"]],
    'unknown_to_double': "case when pg_typeof({0}) in ('boolean'::regtype, 'integer'::regtype) then {0}::integer"
                         ~ " when pg_typeof({0}) = 'real'::regtype then {0}::text::real else {0}::text::float8 end",
    'try_double': "case when {0} ~ '^ *[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9][0-9]?)? *$'"
                  ~ ' and length({0}) < 100 then {0}::float8 end',
    'text': "case when pg_typeof({0}) = 'numeric'::regtype"
            ~ " then regexp_replace({0}::text, '([.][0-9]*[1-9])0+$|[.]0+$', E'\\\\1') else {0}::text end",
    'number': "float8 '{0}'",
    'number_key': "nullif({0} + 0, 'NaN')",
    'flush_tiny': 'case when abs({0}) < 1e-130 then 0 else {0} end',
    'flush_scaled': 'case when abs({0}) < 1e-70 then 0 else {0} end',
    'sum_where': 'sum({0}) filter (where {1})',
    'cube': "case when abs({0}) > 1e100 then 'NaN' when abs({0}) > 1e-106 then {0} * {0} * {0} end",
    'widest_table': 1600,
    'shares_regr_state': true,
    'utc_of_unknown': "case when pg_typeof({0}) = 'timestamptz'::regtype then {0}::timestamptz at time zone 'UTC'"
                      ~ ' else {0}::timestamp end',
    'instants': {'form': '{0}', 'later': "{0} + interval '{1} minutes'"},
    'is_date': "(pg_typeof({0}) = 'date'::regtype)",
    'is_zoned': "(pg_typeof({0}) = 'timestamptz'::regtype)",
    'float_bits': "case pg_typeof({0}) when 'float8'::regtype then 53 when 'real'::regtype then 24 end",
    'type_name': 'pg_typeof({0})',
    'text_order': '({0} collate "C")',
    'row_text': 'cast({0} as text)',
    'joined_often_hint': 'not materialized ',
    'unestimated': 'coalesce({0}, false)',
    'large_joins': ['set local enable_nestloop = off', 'set local jit = off'],
    'analyze': {
      'firsts': 'create index on {0} (reader); analyze {0} (reader, unit_id)',
      'cuts': 'analyze {0} (unit_id, on_day)',
      'stage': 'analyze {0} (unit_id, on_day, happened_at)',
      'days': 'analyze {0} (unit_id, on_day, next_day)',
      'carried': 'analyze {0} (cuped_unit_id, cuped_rank)',
    },
    'json_rows': '(select array(select json_array_elements_text(j)) from json_array_elements({0}) as j offset 0)',
    'row_hash': '(hashint4extended(0, hash_record_extended(row({0}), 7)) & 9223372036854775807)',
    'hash': '(hashtextextended(cast({0} as text), 0) & 9223372036854775807)',
    'materialized': 'materialized ',
    'inlined': 'not materialized ',
    'unique_hint': 'distinct on ({0}) ',
    'step_hint': 'materialized ',
    'optimization_fence': ' offset 0',
    'no_jit': 'set local jit = off',
    'before_solve': 'set local jit = off',
    'snapshot': 'set transaction isolation level repeatable read, read only',
    'writable_snapshot': 'set transaction isolation level repeatable read',
    'create_stage': 'create temporary table {0} on commit drop as',
    'lock': ["do $$ begin if current_setting('transaction_read_only')::boolean then"
             ~ " raise read_only_sql_transaction using message = 'This session is read-only'; end if; end $$",
             'select pg_advisory_lock(hashtextextended({0}, 0))',
             'commit and chain',
             'set transaction isolation level repeatable read',
             'select pg_advisory_xact_lock(hashtextextended({0}, 0)), pg_advisory_unlock(hashtextextended({0}, 0))'],
    'savepoint': 'savepoint {0}',
    'undo': 'rollback to savepoint {0}',
    'release': 'release savepoint {0}',
    'timeout': "select set_config('statement_timeout', least({0}, nullif(1000 * extract("
               ~ "epoch from current_setting('statement_timeout')::interval), 0))::bigint::text, true)",
    'writers_take_turns': true,
    'row_id': 'ctid',
    'stored_rows': 'select nullif(pg_relation_size(to_regclass({0})), 0) / 100',
    'sample': '{0} tablesample system ({1}) repeatable (1)',
    'one_row_in': 'hashtid(ctid) % {0} = 0',
    'tables': "select n.nspname, c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where c.relkind in ('r', 'v', 'm', 'p', 'f') and n.nspname not in ('information_schema', 'pg_catalog')",
  }) %}
{% endmacro %}
