{#- Who is in the analysis, and from when. `raw` is as units.sql describes it. -#}

{#- The assignments' `where`, narrowed to one experiment. Text is compared as it is, so that an index can serve. -#}
{% macro _of_experiment(d, where, column, name) %}
  {% set text = column.sql if column.kind == 'text' else 'cast(' ~ column.sql ~ ' as ' ~ d.types.text ~ ')' %}
  {% set is_ours = text ~ ' = ' ~ cuped_sql._literal(d, name) %}
  {% do return(is_ours ~ ' and ' ~ cuped_sql._enclose(where) if where else is_ours) %}
{% endmacro %}


{#- Each span of exclude_days, as its first and last day. -#}
{% macro _excluded_spans(raw) %}
  {% set spans = [] %}
  {% for each in raw.exclude_days %}{% do spans.append((each['from'], each.to) if each is mapping else (each, each)) %}{% endfor %}
  {% do return(spans) %}
{% endmacro %}


{% macro _start_day(d, raw) %}
  {% set day = raw.get('first_day') or raw.get('start') %}
  {% do return(cuped_sql._day_literal(d, day) if day else none) %}
{% endmacro %}


{#- True for an assignment that is too late to enrol a unit. -#}
{% macro _after_enrolment(d, raw) %}
  {% set next_day = cuped_sql._shifted(d, cuped_sql._day_literal(d, raw.enrol_until), 1) %}
  {% do return(cuped_sql._day_test(d, raw, raw.assignments.time, '>=', next_day)) %}
{% endmacro %}


{#- `filter` is the form that the conditions take in a query that no survey has just run for. -#}
{% macro _assignments_from(d, raw, cutoff, filter='{0}') -%}
{%- set log, start = raw.assignments, cuped_sql._start_day(d, raw) %}
{%- if raw.get('first_day') -%}
{{ cuped_sql._span_from(d, raw, log, start, cutoff) }}
    and {{ cuped_sql._is_id(d, raw.unit) }}
{%- else %}
{%- set conditions -%}
  ({{ cuped_sql._day_test(d, raw, log.time, '<', cutoff) }}
    {{- ' and ' ~ cuped_sql._day_test(d, raw, log.time, '>=', start) if start }} or {{ log.time.sql }} is null)
  {%- if log.get('where') %}
    and {{ cuped_sql._enclose(log.where) }}
  {%- endif %}
{%- endset -%}
from {{ log.source }}{{ cuped_sql._dated_flag_join(log.time) }}
  where {{ filter.format(conditions) }}
{%- endif %}
{%- endmacro %}


{#- cuped_firsts has each enrolled unit's unit_id, variant and assigned_at. -#}
{% macro _firsts_ctes(d, raw, cutoff) -%}
{%- set time = raw.assignments.time %}
{%- set first = cuped_sql._instant_of(d, raw, dict(time, sql='first_at')) -%}
cuped_assignments as {{ d.inlined }}(
  select
    {{ cuped_sql._assigned_id(d, raw) }} as unit_id,
    {{ d.text_order.format(d.text.format(raw.variant.sql)) if raw.get('variant') else "'all'" }} as variant,
  {%- if raw.get('enrol_until') %}
    case when {{ cuped_sql._after_enrolment(d, raw) }} then 0 else 1 end as enrols,
  {%- endif %}
    {{ time.sql }} as happened_at
  {{ cuped_sql._rows_with_a_variant(d, raw, cutoff) }}
),
{%- if raw.get('kept_firsts') %}
cuped_firsts as {{ d.inlined }}({{ raw.kept_firsts }})
{%- else %}
cuped_firsts as {{ d.inlined if raw.get('first_day') and not cuped_sql._has_trigger(raw) else d.joined_often_hint }}(
  select unit_id, variant, {{ first }} as assigned_at
  from (
    select
      unit_id,
      case when min(variant) = max(variant) or unit_id is null then min(variant) end as variant,
      min(happened_at) as first_at
  {%- if raw.get('switchers') == 'first' %}
    from (select a.*, min(happened_at) over (partition by unit_id) as earliest from cuped_assignments as a) as timed
    where happened_at = earliest or unit_id is null
  {%- else %}
    from cuped_assignments
  {%- endif %}
    group by unit_id
  {%- if raw.get('enrol_until') %}
    having max(enrols) = 1
  {%- endif %}
  ) as enrolled{{ cuped_sql._dated_flag_join(time) }}
  {%- for condition in cuped_sql._conditions_to_stay(d, raw, first) %}
  {{ 'where' if loop.first else '  and' }} {{ condition }}
  {%- endfor %}
)
{%- endif %}
{%- endmacro %}


{% macro _assigned_id(d, raw) %}
  {% set unit = cuped_sql._unit_key(d, raw, raw.unit) %}
  {% if raw.get('first_day') %}{% do return(unit) %}{% endif %}
  {% do return('case when ' ~ raw.assignments.time.sql ~ ' is not null and ' ~ cuped_sql._is_id(d, raw.unit) ~ ' then ' ~ unit ~ ' end') %}
{% endmacro %}


{% macro _rows_with_a_variant(d, raw, cutoff) -%}
{{ cuped_sql._assignments_from(d, raw, cutoff, d.unestimated) }}{{ '\n    and ' ~ raw.variant.sql ~ ' is not null' if raw.get('variant') }}
{%- endmacro %}


{#- What exclude_days and the attributes' `where` ask of a unit that was first assigned at this instant. -#}
{% macro _conditions_to_stay(d, raw, instant) %}
  {% set conditions = [] %}
  {% for first, last in cuped_sql._excluded_spans(raw) %}
    {% do conditions.append('(unit_id is null or {} not between {} and {})'.format(
      cuped_sql._day_of(d, raw.timezone, instant), cuped_sql._day_literal(d, first), cuped_sql._day_literal(d, last))) %}
  {% endfor %}
  {% set attributes = raw.get('attributes') %}
  {% if attributes and attributes.where %}
    {% set failing = 'select {} as failing_id from {} where case when {} then 1 else 0 end = 0'.format(
      cuped_sql._unit_key(d, raw, attributes.unit), attributes.source, cuped_sql._enclose(attributes.where)) %}
    {% do conditions.append('not exists (select 1 from (' ~ failing ~ ') as failing where failing_id = enrolled.unit_id)') %}
  {% endif %}
  {% do return(conditions) %}
{% endmacro %}


{% macro _carried_select(d, raw, cutoff) -%}
{%- set takes_all = raw.get('unplaced') or '*' in raw.carried %}
{%- set order = [raw.assignments.time.sql] %}
{%- for name in raw.carried if name != '*' %}{% do order.append(d.text_order.format(d.text.format(name)) ~ ' nulls last') %}{% endfor %}
{%- if takes_all and d.row_text %}{% do order.append(d.text_order.format(d.row_text.format('cuped_row'))) %}{% endif -%}
  select
    {{ '*' if takes_all else raw.carried | join(', ') }},
    {{ cuped_sql._assigned_id(d, raw) }} as cuped_unit_id,
    row_number() over (partition by {{ cuped_sql._assigned_id(d, raw) }} order by {{ order | join(', ') }}) as cuped_rank
  from (select * {{ cuped_sql._rows_with_a_variant(d, raw, cutoff) }}) as cuped_row
{%- endmacro %}


{#- The CTEs with the columns that are taken from each unit's first assignment row, and from the attributes. -#}
{% macro _carried_ctes(d, raw, cutoff) %}
  {% set ctes, unplaced, attributes = [], raw.get('unplaced'), raw.get('attributes') %}
  {% if raw.carried or unplaced %}
    {% set select = 'select * from ' ~ raw.kept_carried if raw.get('kept_carried') else cuped_sql._carried_select(d, raw, cutoff) %}
    {% do ctes.append(cuped_sql._cte('cuped_carried', select)) %}
  {% endif %}
  {% if attributes and (attributes.carried or unplaced) %}
    {% do ctes.append(cuped_sql._cte('cuped_attributes', 'select {}, {} as cuped_attribute_id from {}'.format(
      attributes.carried | join(', ') or '*', cuped_sql._unit_key(d, raw, attributes.unit), attributes.source))) %}
  {% endif %}
  {% do return(ctes) %}
{% endmacro %}
