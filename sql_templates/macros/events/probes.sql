{#- Small questions about raw tables. `raw` is as raw_units_query describes it. -#}

{% macro _condition_query(d, source, condition) -%}
select 1 from {{ source }} where {{ cuped_sql._enclose(condition) }} limit 0
{%- endmacro %}


{#- The rows with no variant; of the others, those with no unit, those with no time, and the first and last day. -#}
{% macro _assignments_query(d, raw) -%}
{%- set time = raw.assignments.time -%}
-- cuped-sql: a look at the assignments
select
  count(*) - count(assigned),
  count(case when unit_id is null then assigned end),
  count(case when happened_at is null then assigned end)
{%- for extreme in ['min', 'max'] %},
  {{ cuped_sql._date_of(d, raw, extreme ~ '(case when assigned = 1 then happened_at end)', time.kind) }}
{%- endfor %}
from (
  select
    {{ raw.unit.sql }} as unit_id,
    {{ time.sql }} as happened_at,
    {{ 'case when ' ~ raw.variant.sql ~ ' is not null then 1 end' if raw.get('variant') else 1 }} as assigned
  {{ cuped_sql._assignments_from(d, raw, cuped_sql._cutoff_day(d, raw)) }}
) as cuped_assignments
{%- endmacro %}


{% macro _date_of(d, raw, sql, kind) %}
  {% set instant = cuped_sql._instant_of(d, raw.timezone, {'sql': sql, 'kind': kind}) %}
  {% do return(cuped_sql._time_bound(d, raw.timezone, 'date', instant)) %}
{% endmacro %}


{#- The rows of an event table in a span of days, either end of which may be open. -#}
{% macro _span_from(d, raw, events, since, until) -%}
from {{ events.source }}
where {{ cuped_sql._day_test(d, raw.timezone, events.time, '<', cuped_sql._day_literal(d, until)) }}
{%- if since %} and {{ cuped_sql._day_test(d, raw.timezone, events.time, '>=', cuped_sql._day_literal(d, since)) }}{% endif %}
{%- endmacro %}


{% macro _any_event_query(d, raw, events, since, until) -%}
select 1 {{ cuped_sql._span_from(d, raw, events, since, until) }} limit 1
{%- endmacro %}


{% macro _event_days_query(d, raw, events, until) -%}
select
  {{ cuped_sql._date_of(d, raw, 'min(' ~ events.time.sql ~ ')', events.time.kind) }},
  {{ cuped_sql._date_of(d, raw, 'max(' ~ events.time.sql ~ ')', events.time.kind) }}
{{ cuped_sql._span_from(d, raw, events, none, until) }}
{%- endmacro %}


{% macro _keep_units_statement(d, name, sql) -%}
-- cuped-sql: one row per unit, from the raw tables
{{ d.create_temporary.format(name) }}
{{ sql }}
{%- endmacro %}


{% macro _drop_units_statement(d, name) -%}
drop table if exists {{ name }}
{%- endmacro %}
