{#- From an event table to each unit's totals. `raw` is as raw_units_query describes it. -#}

{#- What each column aggregates, NULL on the rows that it skips: alias -> expression. -#}
{% macro _event_inputs(d, events) %}
  {% set inputs = {} %}
  {% for column in events.columns %}
    {% set value = column.get('value') %}
    {% set sql = '1' if not value
      else 'case when ' ~ value.sql ~ ' is not null then 1 end' if column.aggregate == 'count'
      else value.sql if column.aggregate == 'count_distinct'
      else cuped_sql._to_double(d, value) %}
    {% do inputs.update({'input_' ~ loop.index:
      'case when ' ~ cuped_sql._enclose(column.where) ~ ' then ' ~ sql ~ ' end' if column.get('where') else sql}) %}
  {% endfor %}
  {% do return(inputs) %}
{% endmacro %}


{#- The rows of a table's entry from the start of one day to the start of another. `since` may be none. -#}
{% macro _span_from(d, raw, log, since, until) -%}
from {{ log.source }}{{ cuped_sql._dated_flag_join(log.time) }}
      where {{ cuped_sql._day_test(d, raw, log.time, '<', until) }}
      {%- if since %}
        and {{ cuped_sql._day_test(d, raw, log.time, '>=', since) }}
      {%- endif %}
      {%- if log.get('where') %}
        and {{ cuped_sql._enclose(log.where) }}
      {%- endif %}
{%- endmacro %}


{#- The events of such a span, under names of our own. -#}
{% macro _events_select(d, raw, events, inputs, since, until) -%}
select
        {{ cuped_sql._unit_key(d, raw, events.unit) }} as unit_id,
      {%- for alias, sql in inputs.items() %}
        {{ sql }} as {{ alias }},
      {%- endfor %}
      {%- if events.time.get('dated_flag') %}
        {{ events.time.dated_flag }} as is_dated,
      {%- endif %}
        {{ cuped_sql._comparable_time(d, raw, events.time) }} as happened_at
      {{ cuped_sql._span_from(d, raw, events, since, until) }}
{%- endmacro %}


{#- Those events that fall in a window of one of these units. -#}
{% macro _matched_select(d, raw, events, units, since, until) -%}
{%- set bounds = {} %}
{%- for name in ['opens', 'starts', 'closes'] %}
  {%- set each = cuped_sql._bound_names(raw, events.time, name) %}
  {%- do bounds.update({name: each[0] if each | length == 1 else
    'case when e.is_dated then ' ~ d.naive.format(each[0]) ~ ' else ' ~ each[1] ~ ' end'}) %}
{%- endfor -%}
select e.*, e.happened_at >= {{ bounds.starts }} as is_post
    from (
      {{ cuped_sql._events_select(d, raw, events, cuped_sql._event_inputs(d, events), since, until) }}
    ) as e
    join {{ units }} as u on u.unit_id = e.unit_id
    where e.happened_at >= {{ bounds.opens }}
    {%- if raw.get('post_days') %} and e.happened_at < {{ bounds.closes }}{% endif %}
{%- endmacro %}


{#- post_N and pre_N per unit. NaN sorts above every number, so min alone would hide it.

    A distinct count keeps a table of its own, so where there is one, grouping by period first halves those. -#}
{% macro _totals_select(d, events, matched) -%}
{%- set aggregates = {
  'sum': 'sum({0})', 'count': 'count({0})', 'count_distinct': 'count(distinct {0})',
  'min': 'min({0}) + 0 * max({0})', 'max': 'max({0})', 'any': 'least(count({0}), 1)',
} %}
{%- set by_period = 'count_distinct' in events.columns | map(attribute='aggregate') -%}
select
    unit_id
  {%- for column in events.columns %}
    {%- set total = 'max({0})' if by_period else aggregates[column.aggregate] %},
    {{ total.format('case when is_post then input_' ~ loop.index ~ ' end') }} as post_{{ loop.index }},
    {{ total.format('case when not is_post then input_' ~ loop.index ~ ' end') }} as pre_{{ loop.index }}
  {%- endfor %}
  from (
  {%- if by_period %}
    select unit_id, is_post
    {%- for column in events.columns %},
      {{ aggregates[column.aggregate].format('matched.input_' ~ loop.index) }} as input_{{ loop.index }}
    {%- endfor %}
    from (
    {{ matched }}
    ) as matched
    group by unit_id, is_post
  {%- else %}
    {{ matched }}
  {%- endif %}
  ) as periods
  group by unit_id
{%- endmacro %}
