{#- The totals of columns that have `after`. `plan` is as _plan_totals gives it. -#}

{#- However long the funnels are, a table is read once for all their steps. Each step is then summed in turn. -#}
{% macro _funnel_ctes(d, raw, plan) %}
  {% set passes, ctes = plan.passes | selectattr('step') | list, [] %}
  {% for table, of_table in passes | groupby('table') %}
    {% set totals = of_table | map(attribute='totals') | sum(start=[]) %}
    {% do ctes.append(cuped_sql._cte('cuped_steps_' ~ table, cuped_sql._matched_select(
      d, raw, of_table[0].events, totals, cuped_sql._units_in_funnels(raw, plan, totals), cuped_sql._opening_day(d, raw, 0), cuped_sql._cutoff_day(d, raw)))) %}
  {% endfor %}
  {% for pass in passes %}{% do ctes.append(cuped_sql._cte(pass.name, cuped_sql._step_select(d, raw, plan, pass))) %}{% endfor %}
  {% do return(ctes) %}
{% endmacro %}


{#- The part of cuped_windows that has taken a first step towards one of these totals. -#}
{% macro _units_in_funnels(raw, plan, totals) %}
  {% set funnels, entered = cuped_sql._funnels(raw), [] %}
  {% for total in totals %}
    {% set first = plan.totals[funnels[total.after][-1]].first %}
    {% do entered.append('select unit_id from ' ~ first.partition('.')[0] ~ ' where ' ~ first ~ ' is not null') %}
  {% endfor %}
  {% do return('(select * from cuped_windows where unit_id in (' ~ entered | unique | join(' union all ') ~ '))') %}
{% endmacro %}


{% macro _step_select(d, raw, plan, pass) -%}
{%- set earlier = pass.totals | map(attribute='after') | unique(case_sensitive=true) | list -%}
select
    m.unit_id
  {%- for total in pass.totals %}
    {%- set value = 'case when m.happened_at >= after_' ~ earlier.index(total.after) ~ '.since then m.' ~ total.alias ~ ' end' %},
    {{ cuped_sql._aggregated(d, total, value) }} as {{ total.alias }}
  {%- endfor %}
  from cuped_steps_{{ pass.table }} as m
  {%- for name in earlier %}
  left join ({{ cuped_sql._reached_select(d, raw, plan, name, pass.events.time) }}
  ) as after_{{ loop.index0 }} on after_{{ loop.index0 }}.unit_id = m.unit_id
  {%- endfor %}
  where m.{{ pass.totals | map(attribute='alias') | join(' is not null or m.') }} is not null
  group by m.unit_id
{%- endmacro %}


{#- Since when each unit has reached a step, as a bound for another `time`. -#}
{% macro _reached_select(d, raw, plan, name, time) -%}
{%- set first = plan.totals[name].first %}
{%- for events in raw.events if name in events.columns | map(attribute='name') %}
    select unit_id, {{ cuped_sql._bound(d, raw, time, cuped_sql._instant_of_compared(d, raw, events.time, first), 0) }} as since
    from {{ first.partition('.')[0] }}{{ cuped_sql._dated_flag_join(time) }}
    {{- cuped_sql._dated_flag_join(events.time) if events.time.get('dated_flag') != time.get('dated_flag') }}
    where {{ first }} is not null
{%- endfor %}
{%- endmacro %}
