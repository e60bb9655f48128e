{#- Small questions about a source, asked before its moments. -#}

{% macro _columns_query(d, source, expressions=['*']) -%}
select {{ expressions | join(', ') }} from {{ source }} limit 0
{%- endmacro %}


{% macro _query_source(d, sql) -%}
{{ cuped_sql._enclose(sql) }} as cuped_source
{%- endmacro %}


{% macro _head_source(d, source, most) -%}
(select * from {{ source }} limit {{ most }}) as cuped_source
{%- endmacro %}


{#- The largest variant's rows over the smallest's, the distinct values of each key, the rows, and the non-NULL
    values of each number. The first key is the variant, of which the first rows tell enough. -#}
{% macro _survey_query(d, sample, keys, numbers, first_rows=2000) -%}
{%- if keys %}
with cuped_variants as (
  select count(*) as n from (select {{ keys[0].sql }} as variant from {{ sample }} limit {{ first_rows }}) as head
  where variant is not null group by variant
)
select (select 1.0 * max(n) / min(n) from cuped_variants), (select count(*) from cuped_variants),
{%- else %}
select 1,
{%- endif %}
{%- for column in keys[1:] %} count(distinct {{ column.sql }}),{% endfor %} count(*)
{%- for column in numbers %}, count({{ column.sql }}){% endfor %}
from {{ sample }}
{%- endmacro %}


{#- An engine that keeps each column's extremes answers this without a scan. -#}
{% macro _extremes_query(d, source, columns) -%}
select {% for column in columns %}min({{ column.sql }}), max({{ column.sql }}){{ ', ' if not loop.last }}{% endfor %}
from {{ source }}
{%- endmacro %}


{#- The rows, the rows with a unit, and a number that the distinct units are sure to reach. -#}
{% macro _unit_counts_query(d, plan) -%}
{%- set unit = plan.unit.sql -%}
-- cuped-sql: is each unit on one row?
{%- if d.integer_bitmap and plan.unit.kind == 'integer' %}
select sum(n_rows), sum(n_named), sum(n_units)
from (
  select count(*) as n_rows, count({{ unit }}) as n_named, {{ d.integer_bitmap.count.format(unit) }} as n_units
  from {{ plan.source }}
  where {{ plan.variant.sql }} is not null
  group by {{ d.integer_bitmap.word.format(unit) }}
) as words
{%- else %}
select count(*), count({{ unit }}), {{ d.distinct_at_least.format(unit) }}
from {{ plan.source }}
where {{ plan.variant.sql }} is not null
{%- endif %}
{%- endmacro %}


{% macro _repeated_units_query(d, plan) -%}
-- cuped-sql: units on several rows
select count(*), min({{ d.text.format('unit_id') }})
from (
  select {{ plan.unit.sql }} as unit_id
  from {{ plan.source }}
  where {{ plan.variant.sql }} is not null
  group by {{ plan.unit.sql }}
  having count(*) > 1
) as repeats
{%- endmacro %}


{#- Per variant: its clusters, its rows that have none, the clusters in which it is the first variant, and their
    combinations with a stratum. -#}
{% macro _cluster_counts_query(d, plan, most) -%}
-- cuped-sql: clusters per variant
{%- set by_stratum = plan.strata | map(attribute='sql') | list %}
with cuped_cells as (
  select {{ plan.cluster.sql }} as cluster_id, {{ plan.variant.sql }} as variant,
  {%- for sql in by_stratum %} {{ sql }} as stratum_{{ loop.index }},{% endfor %} count(*) as n_rows
  from {{ plan.source }}
  where {{ plan.variant.sql }} is not null
  group by {{ range(1, 3 + by_stratum | length) | join(', ') }}
)
select
  {{ d.text.format('variant') }},
  count({{ 'distinct ' if by_stratum }}cluster_id),
  sum(case when cluster_id is null then n_rows else 0 end),
  count(case when place = 1 then cluster_id end),
  count(*)
from (select c.*, row_number() over (partition by cluster_id order by variant) as place from cuped_cells as c) as placed
group by variant
limit {{ most }}
{%- endmacro %}


{% macro _bucket(d, id, buckets) -%}
{%- if id -%}
case when {{ id }} is not null then {{ d.hash.format(id) }} % {{ buckets }} end
{%- else -%}
{{ d.hash.format(d.row_number) }} % {{ buckets }}
{%- endif -%}
{%- endmacro %}
