{#- `columns` maps each name to a key of the dialect's types. -#}
{% macro _create_table(d, table, columns) -%}
create table if not exists {{ table }} (
  {%- for name, type in columns.items() %}
  {{ cuped_sql._quote_typed(d, name) }} {{ d.types[type] }}{{ ',' if not loop.last }}
  {%- endfor %}
)
{%- endmacro %}


{#- Where DDL commits by itself, only a single statement is atomic. -#}
{% macro _add_columns_statements(d, table, columns) %}
  {% set additions, statements = [], [] %}
  {% for name, type in columns.items() %}
    {% do additions.append('if not exists ' ~ cuped_sql._quote_typed(d, name) ~ ' ' ~ d.types[type]) %}
  {% endfor %}
  {% for addition in ([additions | join(', ')] if d.ddl_commits else additions) %}
    {% do statements.append('alter table ' ~ table ~ ' add column ' ~ addition) %}
  {% endfor %}
  {% do return(statements) %}
{% endmacro %}


{#- Gives one column and then the table's. Fails on a view, which has no row ids. Postgres would pass a write on to the table behind it. -#}
{% macro _table_probe(d, table) -%}
select {{ d.row_id or 1 }} as cuped_probe, cuped_table.* from {{ table }} as cuped_table limit 0
{%- endmacro %}


{#- `shared` has the values that are the same on every row, and each of `rows` lists those of the other columns.
    All go as text, in which a float keeps every digit on every engine.
    `json_rows` turns JSON into rows that are arrays of text, which DuckDB reads far faster than a values list.
    tojson gives markup, which `~` makes plain text again. -#}
{% macro _insert_rows(d, table, columns, shared, rows) -%}
{%- set cell, names = 'cells[{0}]' if d.json_rows else 'c{0}', [] -%}
-- cuped-sql: insert {{ rows | length }} rows
insert into {{ table }} ({{ cuped_sql._column_list(d, columns) }})
select
{%- for name, type in columns.items() %}
  {%- if name not in shared %}{% do names.append(cell.format(names | length + 1)) %}{% endif %}
  cast({{ cuped_sql._text_or_null(d, shared[name]) if name in shared else names[-1] }} as {{ d.types[type] }}){{ ',' if not loop.last }}
{%- endfor %}
{%- if names and d.json_rows %}
from {{ d.json_rows.format(cuped_sql._literal(d, '' ~ rows | tojson)) }} as given (cells)
{%- elif names %}
{%- set literals = [] %}
{%- for row in rows %}
  {%- do literals.append([]) %}
  {%- for value in row %}{% do literals[-1].append(cuped_sql._text_or_null(d, value)) %}{% endfor %}
{%- endfor %}
from {{ cuped_sql._values(d, literals, 'given', names) }}
{%- endif %}
{%- endmacro %}


{% macro _text_or_null(d, value) %}
  {% do return('null' if value is none else cuped_sql._literal(d, value)) %}
{% endmacro %}


{% macro _column_list(d, names) -%}
{% for name in names %}{{ cuped_sql._quote_typed(d, name) }}{{ ', ' if not loop.last }}{% endfor %}
{%- endmacro %}
