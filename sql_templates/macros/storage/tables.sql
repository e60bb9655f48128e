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
{%- set literals, names = [], [] %}
{%- for name in columns %}{% do names.append('c' ~ loop.index) %}{% endfor %}
{%- for row in rows %}
  {%- do literals.append([]) %}
  {%- for text in row %}{% do literals[-1].append('null' if text is none else cuped_sql._literal(d, text)) %}{% endfor %}
{%- endfor %}
from {{ cuped_sql._values(d, literals, 'given', names) }}
{%- endif %}
{%- endmacro %}
