{#- An experiment as of each of many days, from one pass over its events. `raw` is as units.sql describes it, as of
    the last of those days, and surveyed.

    The table of days has a row for each unit on each day that changes it: it is enrolled, it switches, or it has an
    event. The row holds the unit's totals so far, and stands until its `next_day`. -#}

{#- The passes whose totals all add up. The others are made for each day, as a run as of that day makes them. -#}
{% macro _daily_passes(raw, plan) %}
  {% set passes = [] %}
  {% for pass in plan.passes if cuped_sql._all_add_up(pass.totals) and not cuped_sql._has_trigger(raw) %}{% do passes.append(pass) %}{% endfor %}
  {% do return(passes) %}
{% endmacro %}


{#- Whether those are all its passes. -#}
{% macro _is_all_daily(d, raw) %}
  {% set plan = cuped_sql._plan_totals(d, dict(raw, events=cuped_sql._one_entry_per_table(raw.events))) %}
  {% do return(cuped_sql._daily_passes(raw, plan) | length == plan.passes | length) %}
{% endmacro %}


{#- By its place in the plan, the column of the table of days that holds a total. -#}
{% macro _daily_columns(d, raw) %}
  {% set raw, columns = dict(raw, events=cuped_sql._one_entry_per_table(raw.events)), {} %}
  {% for pass in cuped_sql._daily_passes(raw, cuped_sql._plan_totals(d, raw)) %}
    {% for total in pass.totals %}{% do columns.update({pass.name ~ '.' ~ total.alias: 'so_far_' ~ (columns | length + 1)}) %}{% endfor %}
  {% endfor %}
  {% do return(columns) %}
{% endmacro %}


{#- The first day, from `first` on, on which a run sees an assignment at this instant. -#}
{% macro _day_assigned(d, raw, instant, first, last) %}
  {% set clock = cuped_sql._clocks_of(raw, raw.assignments.time)[0] %}
  {% set day = d.date.format(cuped_sql._wall_clock(d, clock.zone, instant)) if clock.kind == 'date'
    else cuped_sql._day_of_compared(d, raw, {'kind': 'timestamp'}, instant, first, last) %}
  {% do return('greatest(' ~ day ~ ', ' ~ d.date.format(cuped_sql._literal(d, first)) ~ ')') %}
{% endmacro %}


{#- For each unit that has switched by the last day, its first variant and the day on which a second appeared. -#}
{% macro _switches_select(d, raw, first, last) -%}
{%- set switched_at = cuped_sql._instant_of(d, raw, dict(raw.assignments.time, sql='first_at')) -%}
select
    unit_id,
    min(case when place = 1 then variant end) as first_variant,
    min(case when place = 2 then {{ cuped_sql._day_assigned(d, raw, switched_at, first, last) }} end) as switched_on
  from (
    select unit_id, variant, min(happened_at) as first_at, row_number() over (partition by unit_id order by min(happened_at)) as place
    from cuped_assignments
    where unit_id in (select unit_id from cuped_firsts where variant is null)
    group by unit_id, variant
  ) as variants
  group by unit_id
{%- endmacro %}


{#- What happened before `first`, or before a unit was enrolled, is taken together under the later of those days.
    The rows are in order of day, so that an early day can skip most of them. -#}
{% macro _days_select(d, raw, first, last) -%}
{%- set raw = dict(raw, events=cuped_sql._one_entry_per_table(raw.events)) %}
{%- set plan, columns, cutoff = cuped_sql._plan_totals(d, raw), cuped_sql._daily_columns(d, raw), cuped_sql._cutoff_day(d, raw) %}
{%- set enrolled_on = cuped_sql._in_windows(cuped_sql._day_assigned(d, raw, 'assigned_at', first, last), plan.bounds) %}
{%- set passes, totals = cuped_sql._daily_passes(raw, plan), {} %}
{%- for pass in passes %}
  {%- for total in pass.totals %}{% do totals.update({columns[pass.name ~ '.' ~ total.alias]: cuped_sql._of_parts(total)}) %}{% endfor %}
{%- endfor %}
{%- set blanks %}{% for name in totals %}, {{ d.double.format('null') }} as {{ name }}{% endfor %}{% endset -%}
with {{ cuped_sql._windows_ctes(d, raw, plan) | join(',\n') }},
cuped_switches as (
  {{ cuped_sql._switches_select(d, raw, first, last) }}
),
cuped_changes as (
  select unit_id, {{ enrolled_on }} as on_day{{ blanks }} from cuped_windows as u
  union all
  select unit_id, switched_on{{ blanks }} from cuped_switches
{%- for pass in passes %}
  {%- set day = cuped_sql._day_of_compared(d, raw, pass.events.time, 'e.happened_at', first, last) %}
  {%- set opening, own = cuped_sql._opening_day(d, raw, cuped_sql._days_back(pass.totals)), {} %}
  {%- for total in pass.totals %}{% do own.update({columns[pass.name ~ '.' ~ total.alias]: total.alias}) %}{% endfor %}
  union all
  select unit_id, on_day{% for name in totals %}, {{ own.get(name) or d.double.format('null') }}{% endfor %}
  from (
    {{ cuped_sql._spans_select(d, raw, pass.events, pass.totals, 'cuped_windows', opening, cutoff, 'greatest(' ~ day ~ ', ' ~ enrolled_on ~ ')') }}
  ) as m
{%- endfor %}
),
cuped_so_far as (
  {#- Each of a day's rows gets all its changes. Only the last has a later next_day, and is kept. #}
  select unit_id, on_day, lead(on_day) over (partition by unit_id order by on_day) as next_day
  {%- for name, total in totals.items() %},
    {{ cuped_sql._aggregated(d, total, name, ' over (partition by unit_id order by on_day)') }} as {{ name }}
  {%- endfor %}
  from cuped_changes
)
select
  t.unit_id,
  case when s.switched_on is null then f.variant when t.on_day < s.switched_on then s.first_variant end as variant,
  f.assigned_at,
  t.on_day,
  coalesce(t.next_day, {{ d.date.format(cutoff) }}) as next_day
{%- for name in totals %},
  t.{{ name }}
{%- endfor %}
from cuped_so_far as t
join cuped_firsts as f on f.unit_id = t.unit_id
left join cuped_switches as s on s.unit_id = t.unit_id
where t.next_day is null or t.next_day > t.on_day
order by t.on_day
{%- endmacro %}


{#- What `kept_firsts` is for one day. -#}
{% macro _firsts_on(d, table, day) -%}
{%- set date = d.date.format(cuped_sql._literal(d, day)) -%}
select * from {{ table }} where on_day <= {{ date }} and next_day > {{ date }}
{%- endmacro %}
