{% macro _results_key(d, experiment, as_of, onwards=false) -%}
experiment = {{ cuped_sql._literal(d, experiment) }} and as_of {{ '>=' if onwards else '=' }} cast('{{ as_of }}' as date)
{%- endmacro %}


{% macro _newest_format_query(d, table) -%}
select max(format_version) from {{ table }}
{%- endmacro %}


{% macro _count_results_query(d, table, experiment, as_of) -%}
select count(*) from {{ table }} where {{ cuped_sql._results_key(d, experiment, as_of) }}
{%- endmacro %}


{% macro _delete_results(d, table, experiment, as_of, keep_latest=false, onwards=false) -%}
{%- set key = cuped_sql._results_key(d, experiment, as_of, onwards) -%}
-- cuped-sql: delete earlier results for {{ as_of }}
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
where {{ cuped_sql._results_key(d, experiment, day) }}
{%- else %}
where experiment = {{ cuped_sql._literal(d, experiment) }} and segment = 'all'
{%- endif %}
order by as_of, {{ 'row_order, ' if 'row_order' in names }}metric, segment <> 'all', segment, segment_value, variant
{%- endmacro %}
