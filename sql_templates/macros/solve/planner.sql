{#- Once a scan is large, Postgres compiles every expression of the query to machine code, which here takes
    far longer than the scan. dbt renders and runs a node in one transaction, and the setting ends with it.
    Spark by default gives up resolving so long a chain of CTEs. -#}
{% macro _dialect_for_sums() %}
  {% set d = cuped_sql._dialect(adapter.type()) %}
  {% if execute and d.before_solve %}{% do run_query(d.before_solve) %}{% endif %}
  {% do return(d) %}
{% endmacro %}


{#- A view is read without that setting, so on Postgres the query must also look too cheap to compile. The
    planner charges a tenth for a limit that it cannot read, but only of the cost after the first row. So an
    empty branch that seems to start at once goes first. A NULL limit is no limit, and no row is lost.
    https://www.postgresql.org/docs/current/jit-decision.html -#}
{% macro _without_jit(d, query) -%}
{%- if not d.no_jit %}{% do return(query) %}{% endif -%}
-- The outer selects change no row. They keep Postgres from compiling the query to machine code.
{{ 'select * from (' * 6 }}
with cuped_query as not materialized (
{{ query }}
)
select cuped_query.* from generate_series(1, 10000000) left join cuped_query on false where (select false)
union all
select * from cuped_query
{{ ') as cuped_all limit (select null::bigint)\n' * 5 }}) as cuped_all
{%- endmacro %}
