{#- `onwards` takes in every day after the last of `days`. -#}
{% macro _results_key(d, experiment, days, onwards=false) -%}
experiment = {{ cuped_sql._literal(d, experiment) }} and (as_of in (
  {%- for day in days %}cast('{{ day }}' as date){{ ', ' if not loop.last }}{% endfor -%}
){% if onwards %} or as_of > cast('{{ days[-1] }}' as date){% endif %})
{%- endmacro %}


{% macro _newest_format_query(d, table) -%}
select max(format_version) from {{ table }}
{%- endmacro %}


{% macro _first_result_query(d, table, experiment, days) -%}
select min(as_of) from {{ table }} where {{ cuped_sql._results_key(d, experiment, days) }}
{%- endmacro %}


{% macro _delete_results(d, table, experiment, days, keep_latest=false, onwards=false) -%}
{%- set key = cuped_sql._results_key(d, experiment, days, onwards) -%}
-- cuped-sql: delete earlier results up to {{ days[-1] }}
delete from {{ table }}
where {{ key }}
{%- if keep_latest %}
  and run_at < (select max(run_at) from {{ table }} where {{ key }})
{%- endif %}
{%- endmacro %}


{% macro _stored_results_query(d, table, names, experiment, day) -%}
-- cuped-sql: stored results
select {{ cuped_sql._column_list(d, names) }}
from {{ table }}
{%- if day %}
where {{ cuped_sql._results_key(d, experiment, [day]) }}
{%- else %}
where experiment = {{ cuped_sql._literal(d, experiment) }} and segment = 'all'
{%- endif %}
order by as_of, {{ 'row_order, ' if 'row_order' in names }}metric, segment <> 'all', segment, segment_value, variant
{%- endmacro %}
