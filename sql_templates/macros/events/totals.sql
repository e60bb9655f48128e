{#- From the event tables to each unit's totals. `raw` is as units.sql describes it, and a total as columns.sql does. -#}

{#- What a column aggregates, which is NULL on the rows that it skips. -#}
{% macro _event_input(d, column) %}
  {% set value = column.value %}
  {% set sql = '1' if not value
    else 'case when ' ~ value.sql ~ ' is not null then 1 end' if column.aggregate == 'count'
    else value.sql if column.aggregate == 'count_distinct'
    else cuped_sql._to_double(d, value) %}
  {% do return('case when ' ~ cuped_sql._enclose(column.where) ~ ' then ' ~ sql ~ ' end' if column.where else sql) %}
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


{#- The events of such a span, but for those of exclude_days, under names of our own. `inputs` maps SQL to its alias. -#}
{% macro _events_select(d, raw, events, inputs, since, until) -%}
select
        {{ cuped_sql._unit_key(d, raw, events.unit) }} as unit_id,
      {%- for sql, alias in inputs.items() %}
        {{ sql }} as {{ alias }},
      {%- endfor %}
        {{ cuped_sql._comparable_time(d, raw, events.time) }} as happened_at
      {{ cuped_sql._span_from(d, raw, events, since, until) }}
      {%- for first, last in cuped_sql._excluded_spans(raw) %}
        and not ({{ cuped_sql._day_test(d, raw, events.time, '>=', cuped_sql._day_literal(d, first)) }}
          and {{ cuped_sql._day_test(d, raw, events.time, '<', cuped_sql._shifted(d, cuped_sql._day_literal(d, last), 1)) }})
      {%- endfor %}
{%- endmacro %}


{#- Which totals the columns need, each once, and in which passes over their events. It gives

      passes        in order: {'name', 'table': its number, 'events', 'step': 0, or its place in a funnel,
                    'totals': each with its 'input' and 'alias', and the SQL of its bounds in 'opens' and 'closes'}
      totals        by column and role, where the total is found
      bounds        the SQL of each column of cuped_windows -> its name
      closing_days  by column that waits for it, the day by whose end a unit's window has closed -#}
{% macro _plan_totals(d, raw) %}
  {% set plan = {'totals': {}, 'bounds': {}, 'closing_days': {}} %}
  {% set funnels, passes = cuped_sql._funnels(raw), {} %}
  {% set followed = cuped_sql._columns_of(raw) | map(attribute='after') | select | list %}
  {% set start = 'started_at' if cuped_sql._has_trigger(raw) else 'assigned_at' %}
  {% for events in raw.events %}
    {% set table, names = loop.index, {} %}
    {% for column in events.columns %}
      {% do cuped_sql._check_window(raw, events, column) %}
      {% set of_event, found = cuped_sql._event_input(d, column), plan.totals.setdefault(column.name, {}) %}
      {% for role, asked in cuped_sql._totals_for(raw, column, column.name in followed).items() %}
        {% set input = column.staged_totals[asked.aggregate] if events.get('staged') else of_event %}
        {% set total = cuped_sql._of_parts(asked) if events.get('staged') else asked %}
        {% set anchor = 'assigned_at' if total.is_history else start %}
        {% for minutes in [total.since, total.until] if minutes is not none and (anchor, minutes) not in names %}
          {% do names.update({(anchor, minutes): cuped_sql._bound_in_windows(d, raw, events.time, anchor, minutes, plan.bounds)}) %}
        {% endfor %}
        {% set step = funnels[column.name] | length - 1 if total.after else 0 %}
        {% set pass = passes.setdefault((step, table), {
          'name': 'cuped_totals_' ~ table ~ ('_' ~ step if step else ''), 'table': table, 'events': events, 'step': step, 'totals': {}}) %}
        {% set shared = pass.totals.setdefault((input, total.aggregate, total.is_history, total.since, total.until, total.after),
          dict(total, input=input, is_filtered=column.where is not none and not events.get('staged'),
            alias='total_' ~ step ~ '_' ~ (pass.totals | length + 1),
            opens=names[anchor, total.since], closes=names.get((anchor, total.until)))) %}
        {% do found.update({role: pass.name ~ '.' ~ shared.alias}) %}
      {% endfor %}
      {% if column.finished_only and 'post' in column.gives %}
        {% set closing = cuped_sql._closing_day(d, raw, events.time, start, column.until) %}
        {% do plan.closing_days.update({column.name: cuped_sql._in_windows(closing, plan.bounds)}) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
  {% set in_order = [] %}
  {% for key in passes | sort %}{% do in_order.append(dict(passes[key], totals=passes[key].totals.values() | list)) %}{% endfor %}
  {% do return(dict(plan, passes=in_order)) %}
{% endmacro %}


{#- Adds a column to cuped_windows, which is known as u. -#}
{% macro _in_windows(sql, bounds) %}
  {% do return('u.' ~ bounds.setdefault(sql, 'bound_' ~ (bounds | length + 1))) %}
{% endmacro %}


{#- The dialect's `instants`, if this time runs evenly, as dates and local times do not. -#}
{% macro _instants_for(d, raw, time) %}
  {% set clock = cuped_sql._clocks_of(raw, time)[0] %}
  {% do return(d.instants if clock.kind != 'date' and clock.zone == 'UTC' else none) %}
{% endmacro %}


{% macro _bound_in_windows(d, raw, time, anchor, minutes, bounds) %}
  {% set instants = cuped_sql._instants_for(d, raw, time) %}
  {% if not instants %}{% do return(cuped_sql._in_windows(cuped_sql._bound(d, raw, time, anchor, minutes), bounds)) %}{% endif %}
  {% set start = cuped_sql._in_windows(instants.form.format(cuped_sql._bound(d, raw, time, anchor, 0)), bounds) %}
  {% do return(instants.later.format(start, minutes) if minutes else start) %}
{% endmacro %}


{#- The entry whose dates the windows start from, if they do not start from instants. -#}
{% macro _dated_start(raw) %}
  {% for events in raw.events if events.columns | selectattr('is_trigger') | list %}
    {% do return('the trigger' if events.time.kind == 'date' or events.time.get('midnight') else none) %}
  {% endfor %}
  {% do return('the assignments' if raw.assignments.time.kind == 'date' else none) %}
{% endmacro %}


{#- Rows that each stand for a day or an hour cannot tell what happened in a part of it. -#}
{% macro _check_window(raw, events, column) %}
  {% set time, place = events.time, 'source.columns.' ~ column.name ~ '.window: the times of ' %}
  {% set dated = '"' ~ events.name ~ '"' if time.kind == 'date' or time.get('midnight') else cuped_sql._dated_start(raw) %}
  {% set grid = 1440 if dated else (time.get('bucket_seconds') or 60) // 60 %}
  {% if column.since % grid or (column.until or 0) % grid %}
    {% do exceptions.raise_compiler_error(place ~ dated ~ ' are dates, so a window must be in whole days.' if dated
      else place ~ '"' ~ events.name ~ '" are on a grid of ' ~ grid ~ ' minutes, so a window must be in multiples of that.'
        ~ ' If the events did happen at those moments, write time: {sql: ' ~ cuped_sql._as_written(time) ~ '}.') %}
  {% endif %}
{% endmacro %}


{#- The CTEs up to cuped_windows, which has each unit with the bounds of its spans, on the clocks of the events' times. -#}
{% macro _windows_ctes(d, raw, plan) %}
  {% set cutoff = cuped_sql._cutoff_day(d, raw) %}
  {% set ctes = cuped_sql._dated_flag_ctes(d, raw, [raw.assignments], cuped_sql._start_day(d, raw), cutoff)
    + [cuped_sql._firsts_ctes(d, raw, cutoff)]
    + cuped_sql._dated_flag_ctes(d, raw, raw.events, cuped_sql._opening_day(d, raw), cutoff) %}
  {% for events in raw.events %}
    {% for column in events.columns if column.is_trigger %}
      {% do ctes.extend([cuped_sql._triggered_cte(d, raw, events, column, cutoff), cuped_sql._trigger_rates_cte(d, raw)]) %}
    {% endfor %}
  {% endfor %}
  {% set select -%}
  select
    unit_id,
    variant,
    assigned_at,
  {%- for name in raw.get('kept_totals', {}).values() %}
    {{ name }},
  {%- endfor %}
  {%- for sql, name in plan.bounds.items() %}
    {{ sql }} as {{ name }},
  {%- endfor %}
    ({{ d.epoch_seconds.format(cuped_sql._utc_of(d, raw.timezone, cutoff)) }} - {{ d.epoch_seconds.format('assigned_at') }}) / 86400 as days_so_far
  from {{ 'cuped_triggered' if cuped_sql._has_trigger(raw) else 'cuped_firsts' }}
  {%- for events in raw.events %}{{ cuped_sql._dated_flag_join(events.time) }}{% endfor %}
  {%- endset %}
  {% do return(ctes + [cuped_sql._cte('cuped_windows', select, d.inlined if raw.get('kept_totals') else d.joined_often_hint)]) %}
{% endmacro %}


{#- How many days before assignment these totals reach. -#}
{% macro _days_back(totals) %}
  {% do return(-((totals | map(attribute='since') | list + [0]) | min) // 1440) %}
{% endmacro %}


{#- The plan, with its `ctes`. Its totals are columns of cuped_windows, or of the `joins`, which have a row for some units. -#}
{% macro _full_totals(d, raw) %}
  {% set plan, cutoff, kept = cuped_sql._plan_totals(d, raw), cuped_sql._cutoff_day(d, raw), raw.get('kept_totals', {}) %}
  {% set ctes, joins = cuped_sql._windows_ctes(d, raw, plan), [] %}
  {% for pass in plan.passes if pass.name ~ '.' ~ pass.totals[0].alias not in kept %}
    {% do joins.append(pass.name) %}
    {% if not pass.step %}
      {% set opening = cuped_sql._opening_day(d, raw, cuped_sql._days_back(pass.totals)) %}
      {% do ctes.append(cuped_sql._cte(pass.name, cuped_sql._totals_select(d, raw, pass.events, pass.totals, opening, cutoff))) %}
    {% endif %}
  {% endfor %}
  {% for places in plan.totals.values() %}
    {% for role, place in places.items() | list if place in kept %}{% do places.update({role: 'u.' ~ kept[place]}) %}{% endfor %}
  {% endfor %}
  {% do return(dict(plan, ctes=ctes + cuped_sql._funnel_ctes(d, raw, plan), joins=joins)) %}
{% endmacro %}
