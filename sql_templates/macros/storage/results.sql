{#- `columns` maps each name to a key of the dialect's types. -#}
{% macro _create_table(d, table, columns) -%}
create table if not exists {{ table }} (
  {%- for name, type in columns.items() %}
  {{ cuped_sql._quote_typed(d, name) }} {{ d.types[type] }}{{ ',' if not loop.last }}
  {%- endfor %}
)
{%- endmacro %}


{#- Fails on a view, which has no row ids. Postgres would pass a write on to the table behind it. -#}
{% macro _table_probe(d, table) -%}
select {{ d.row_id or 1 }} as probe from {{ table }} limit 0
{%- endmacro %}


{#- Each of `rows` is a list of texts and nones. As text, a float keeps every digit on every engine.
    `json_rows` turns JSON into rows that are arrays of text, which DuckDB reads far faster than a values list.
    tojson gives markup, which `~` makes plain text again. -#}
{% macro _insert_rows(d, table, columns, rows) -%}
{%- set cell = 'cells[{0}]' if d.json_rows else 'c{0}' -%}
-- cuped-sql: insert {{ rows | length }} rows
insert into {{ table }} ({% for name in columns %}{{ cuped_sql._quote_typed(d, name) }}{{ ', ' if not loop.last }}{% endfor %})
select {% for type in columns.values() %}cast({{ cell.format(loop.index) }} as {{ d.types[type] }}){{ ', ' if not loop.last }}{% endfor %}
{%- if d.json_rows %}
from {{ d.json_rows.format(cuped_sql._literal(d, '' ~ rows | tojson)) }} as given (cells)
{%- else %}
from (values
{%- for row in rows %}
({% for text in row %}{{ 'null' if text is none else cuped_sql._literal(d, text) }}{{ ', ' if not loop.last }}{% endfor %}){{ ',' if not loop.last }}
{%- endfor %}
) as given ({% for name in columns %}c{{ loop.index }}{{ ', ' if not loop.last }}{% endfor %})
{%- endif %}
{%- endmacro %}


{% macro _results_key(d, experiment, as_of) -%}
experiment = {{ cuped_sql._literal(d, experiment) }} and as_of = cast('{{ as_of }}' as date)
{%- endmacro %}


{#- The table's newest format, and how many of the day's rows were stored by the end of `day`. -#}
{% macro _results_stamp(d, table, experiment, as_of, day) -%}
select max(format_version), count(case when {{ cuped_sql._results_key(d, experiment, as_of) }}
                                        and cast(run_at as date) <= cast('{{ day }}' as date) then 1 end)
from {{ table }}
{%- endmacro %}


{% macro _delete_results(d, table, experiment, as_of, keep_latest=false) -%}
{%- set key = cuped_sql._results_key(d, experiment, as_of) -%}
-- cuped-sql: delete earlier results for {{ as_of }}
delete from {{ table }}
where {{ key }}
{%- if keep_latest %}
  and run_at < (select max(run_at) from {{ table }} where {{ key }})
{%- endif %}
{%- endmacro %}


{% macro _earlier_results(d, table, names, match, before) -%}
-- cuped-sql: history
select {% for name in names %}{{ cuped_sql._quote_typed(d, name) }}{{ ', ' if not loop.last }}{% endfor %}
from {{ table }}
where as_of < cast('{{ before }}' as date)
{%- for name, text in match.items() %}
  and {{ cuped_sql._quote_typed(d, name) }} = {{ cuped_sql._literal(d, text) }}
{%- endfor %}
order by as_of, metric, variant
{%- endmacro %}
