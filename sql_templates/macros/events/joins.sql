{#- The join of events to their units' windows, and its sums. A total is as _plan_totals gives it, and `units` is
    cuped_windows or a part of it. Events are read from the start of the day `since` to that of `until`. -#}

{#- The aggregate that makes a total from those of its parts. -#}
{% macro _of_parts(total) %}
  {% do return(dict(total, aggregate='sum') if total.aggregate == 'count' else total) %}
{% endmacro %}


{#- Whether each of these totals over all the rows can be made from totals over parts of them. -#}
{% macro _all_add_up(totals) %}
  {% for total in totals if total.after or total.aggregate not in ['sum', 'count', 'min', 'max'] %}{% do return(false) %}{% endfor %}
  {% do return(true) %}
{% endmacro %}


{#- What the selects below share:

      rows    a from and a where, in which the events are e
      inputs  by a total's input, its column there
      time    an event's time, as the bounds have it
      first, last   the outermost bounds, which every row is within. `last` may be none -#}
{% macro _join_of(d, raw, events, totals, units, since, until) %}
  {% set inputs = {} %}
  {% for total in totals %}{% do inputs.setdefault(total.input, 'input_' ~ (inputs | length + 1)) %}{% endfor %}
  {% set instants = cuped_sql._instants_for(d, raw, events.time) %}
  {% set time = instants.form.format('e.happened_at') if instants else 'e.happened_at' %}
  {% set first = (totals | sort(attribute='since'))[0].opens %}
  {% set last = none if totals | rejectattr('closes') | list else (totals | sort(attribute='until'))[-1].closes %}
  {% set rows -%}
    from (
      {{ cuped_sql._events_select(d, raw, events, inputs, since, until) }}
    ) as e
    join {{ units }} as u on u.unit_id = e.unit_id
    where {{ time }} >= {{ first }}{{ ' and ' ~ time ~ ' < ' ~ last if last }}
    {%- if not totals | rejectattr('is_filtered') | list %}
      and (e.{{ inputs.values() | join(' is not null or e.') }} is not null)
    {%- endif %}
  {%- endset %}
  {% do return({'rows': rows, 'inputs': inputs, 'time': time, 'first': first, 'last': last}) %}
{% endmacro %}


{#- `value` where a row is within a total's window. `reached` has, by bound, the test that a row is at or after it. -#}
{% macro _within_window(join, total, reached, value) %}
  {% set tests = ([] if total.opens == join.first else [reached[total.opens]])
    + ([] if total.closes in [none, join.last] else ['not ' ~ reached[total.closes]]) %}
  {% do return('case when ' ~ tests | join(' and ') ~ ' then ' ~ value ~ ' end' if tests else value) %}
{% endmacro %}


{% macro _inner_bounds(join, totals) %}
  {% set opening = totals | map(attribute='opens') | reject('eq', join.first) | list %}
  {% set closing = totals | map(attribute='closes') | reject('in', [none, join.last]) | list %}
  {% do return((opening + closing) | unique(case_sensitive=true) | list) %}
{% endmacro %}


{#- Each event with its value for every total, under that total's alias. -#}
{% macro _matched_select(d, raw, events, totals, units, since, until) -%}
{%- set join, reached = cuped_sql._join_of(d, raw, events, totals, units, since, until), {} %}
{%- for bound in cuped_sql._inner_bounds(join, totals) %}{% do reached.update({bound: '(' ~ join.time ~ ' >= ' ~ bound ~ ')'}) %}{% endfor -%}
select
      e.unit_id,
      e.happened_at
    {%- for total in totals %},
      {{ cuped_sql._within_window(join, total, reached, 'e.' ~ join.inputs[total.input]) }} as {{ total.alias }}
    {%- endfor %}
    {{ join.rows }}
{%- endmacro %}


{#- The same for totals that add up, with a row for each span between two of a unit's bounds, and for each value of
    `day` if that is given. An event then adds to one sum for each input, in place of one for each total. -#}
{% macro _spans_select(d, raw, events, totals, units, since, until, day=none) -%}
{%- set join = cuped_sql._join_of(d, raw, events, totals, units, since, until) %}
{%- set keys, reached, parts = {'unit_id': 'e.unit_id', 'on_day': day} if day else {'unit_id': 'e.unit_id'}, {}, {} %}
{%- for bound in cuped_sql._inner_bounds(join, totals) %}
  {%- do reached.update({bound: 'reached_' ~ loop.index}) %}
  {%- do keys.update({reached[bound]: join.time ~ ' >= ' ~ bound}) %}
{%- endfor -%}
select
      unit_id{{ ', on_day' if day }}
    {%- for total in totals %}
      {%- set sql = cuped_sql._aggregated(d, total, 'e.' ~ join.inputs[total.input]) %},
      {{ cuped_sql._within_window(join, total, reached, parts.setdefault(sql, 'part_' ~ (parts | length + 1))) }} as {{ total.alias }}
    {%- endfor %}
    from (
    select {% for name, sql in keys.items() %}{{ ', ' if not loop.first }}{{ sql }} as {{ name }}{% endfor %}
    {%- for sql, name in parts.items() %},
      {{ d.double.format(sql) }} as {{ name }}
    {%- endfor %}
    {{ join.rows }}
    group by {{ range(1, keys | length + 1) | join(', ') }}
    ) as spans
{%- endmacro %}


{#- NaN sorts above every number, so min alone would hide it. With `over` it is a window function. -#}
{% macro _aggregated(d, total, value, over='') %}
  {% set aggregates = {
    'sum': 'sum({0}){1}', 'min': 'min({0}){1} + 0 * max({0}){1}', 'max': 'max({0}){1}',
    'count': 'count({0})', 'count_distinct': 'count(distinct {0})', 'each': d.array_of,
    'first': 'min(case when {0} is not null then m.happened_at end)',
  } %}
  {% do return(aggregates[total.aggregate].format(value, over)) %}
{% endmacro %}


{% macro _totals_select(d, raw, events, totals, since, until) -%}
{%- set inputs = totals | map(attribute='input') | unique(case_sensitive=true) | list %}
{%- set by_spans = d.sums_by_span and cuped_sql._all_add_up(totals) and totals | length >= 2 * inputs | length %}
{%- set rows = cuped_sql._spans_select if by_spans else cuped_sql._matched_select -%}
select
    m.unit_id
  {%- for total in totals %},
    {{ cuped_sql._aggregated(d, cuped_sql._of_parts(total) if by_spans else total, 'm.' ~ total.alias) }} as {{ total.alias }}
  {%- endfor %}
  from (
    {{ rows(d, raw, events, totals, 'cuped_windows', since, until) }}
  ) as m
  group by m.unit_id
{%- endmacro %}
