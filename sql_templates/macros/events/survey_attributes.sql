{#- The survey of the attributes, which must have one row for a unit, and should have one. See survey.sql. -#}

{% macro _survey_attributes(d, raw, run, refuse) %}
  {% set units, found, repeated, example = run(cuped_sql._attribute_counts_query(d, raw))[0] %}
  {% if repeated %}
    {% do refuse('attributes', 'it must have one row per unit, but has more for ' ~ repeated | int ~ ' of the assigned units, such as "'
      ~ example ~ '". Give a query that picks one row for each, as it was before the experiment.') %}
  {% endif %}
  {% if found < units and cuped_sql._id_kind(raw) in ['text', 'unknown'] and not cuped_sql._is_taken_as_written(raw.attributes.unit) %}
    {% set loose, example = run(cuped_sql._loose_attributes_query(d, raw))[0] %}
    {% do cuped_sql._refuse_loose_ids(d, raw, raw.attributes, 'attributes',
      {'loose': loose | int, 'matched': (found + loose) | int, 'unequal': (units - found) | int, 'example': example}, run, refuse) %}
  {% endif %}
  {% do return([('no_attributes', {'units': (units - found) | int})] if found < units else []) %}
{% endmacro %}


{#- The assigned units, those with any row, those with several, and one of those. -#}
{% macro _attribute_counts_query(d, raw) -%}
-- cuped-sql: is there one row of attributes per unit?
select
  count(*) as units,
  count(n_rows) as found,
  count(case when n_rows > 1 then 1 end) as repeated,
  min(case when n_rows > 1 then {{ cuped_sql._id_text(d, 'a.unit_id') }} end) as example
from (select distinct unit_id from ({{ cuped_sql._assigned_ids_select(d, raw) }}) as assigned where unit_id is not null) as a
left join (
  select {{ cuped_sql._unit_key(d, raw, raw.attributes.unit) }} as unit_id, count(*) as n_rows
  from {{ raw.attributes.source }}
  group by 1
) as t on t.unit_id = a.unit_id
{%- endmacro %}


{#- How many assigned ids have a row only if their spelling is ignored, and one such pair. -#}
{% macro _loose_attributes_query(d, raw) -%}
-- cuped-sql: are the attributes' ids spelt as the assignments'?
select count(*) as loose, min(example) as example
from (
  select min('"' || {{ cuped_sql._id_text(d, 't.unit_id') }} || '" here and "' || {{ cuped_sql._id_text(d, 'a.unit_id') }} || '"') as example
  from ({{ cuped_sql._assigned_ids_select(d, raw) }}) as a
  join (select {{ cuped_sql._unit_key(d, raw, raw.attributes.unit) }} as unit_id from {{ raw.attributes.source }}) as t
    on {{ cuped_sql._loose_id(d, raw, 't.unit_id') }} = {{ cuped_sql._loose_id(d, raw, 'a.unit_id') }}
  group by a.unit_id
  having max(case when t.unit_id = a.unit_id then 1 else 0 end) = 0
) as near
{%- endmacro %}
