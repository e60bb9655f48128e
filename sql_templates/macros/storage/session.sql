{#- All that a DuckDB connection has and its cursors may not. -#}
{% macro _session_query(d) -%}
select name, value from duckdb_settings() where name not like '%progress_bar%'
union all select name, value from duckdb_variables()
union all select table_name, null from duckdb_tables() where temporary
union all select view_name, null from duckdb_views() where temporary and not internal
union all select function_name, null from duckdb_functions() where database_name = 'temp'
union all select current_database(), current_schema()
order by all
{%- endmacro %}
