{#- One row per unit, from raw assignment and event tables. docs/raw-tables.md gives the rules.

    `d` is a dialect record. In `raw`, a COLUMN is {'sql': quoted name or enclosed expression, 'kind': its
    kind or 'unknown'}, a source is what follows `from`, and keys marked ? may be absent or none.

      unit         COLUMN of the assignments, plus 'alias': the quoted name to give it
      variant?     the same
      assignments  {'source', 'time': as in time.sql, 'where'?: SQL as the user wrote it}
      carried?     quoted names of columns to take from each unit's first assignment row; '*' adds all the
                   others, and then the unit and the variant need aliases that the table does not have
      events       list of {'name', 'source', 'unit': COLUMN, 'time', 'where'?, 'columns'}, whose columns are
                   a list of {'name', 'aggregate', 'value'?: COLUMN, 'where'?}. The aggregate is sum, count,
                   count_distinct, min, max or any; `any` and a count of rows have no value
      unfilled?    names of the min and max columns that are NULL, not 0, for a unit with no events
      finished_only?  names of the columns that are NULL for a unit whose window has not closed
      pre_days, post_days?, timezone, start?, enrol_until?, switchers?
      as_of?       the last day, as 2026-03-28; without it, yesterday when the query runs
      end?         the experiment's last day
      marks_running?  true to give cuped_running, for an analysis that cannot see `end`

    The survey adds:

      surveyed?    true once each time's `midnight` is known
      cuts?        only if the split changes: the local times, in order, at which a phase begins within a day
      stalled?     by column, the last day of a feed that has stalled
      first_day?   the day of the first assignment, if the table has been asked for it and has no NULL unit or time.
                   Rows that would have changed that answer are taken as not having arrived yet

    The select gives the unit, the variant (as text; NULL for a unit seen in two), cuped_switched (1 for such
    a unit, else 0), the first assignment as cuped_assigned_at (naive, in UTC), cuped_local_time (naive, in `timezone`)
    and cuped_assigned_on (its date), the carried columns, NAME and pre_NAME, and then the columns of _markers.
    Assignments with no unit or no time become one row whose unit is NULL, which an analysis refuses. -#}
{% macro _raw_units_query(d, raw) -%}
{%- set raw = cuped_sql._with_dated_flags(raw) %}
{%- set raw = dict(raw, events=cuped_sql._one_entry_per_table(raw.events)) -%}
{{ cuped_sql._units_select(d, raw, cuped_sql._full_totals(d, raw)) }}
{%- endmacro %}


{#- Whether reading the assignments' midnights as dates could move them. -#}
{% macro _midnights_move_assignments(raw) %}
  {% do return(cuped_sql._midnight_zones(raw, raw.assignments.time) != ['UTC']) %}
{% endmacro %}


{#- Where no survey has told dates from timestamps, the query does so itself, in a CTE for each entry. -#}
{% macro _with_dated_flags(raw) %}
  {% set logs = [] %}
  {% for log in [raw.assignments] + raw.events %}
    {% set is_known = log.time.kind == 'date' or (raw.get('surveyed') and log.time.kind != 'unknown') %}
    {% set matters = not loop.first or cuped_sql._midnights_move_assignments(raw) %}
    {% set flagged = dict(log.time, dated_flag='cuped_dated_' ~ loop.index0) %}
    {% do logs.append(dict(log, time=flagged) if matters and not is_known else log) %}
  {% endfor %}
  {% do return(dict(raw, assignments=logs[0], events=logs[1:])) %}
{% endmacro %}


{% macro _dated_flag_ctes(d, raw, logs, since, until) %}
  {% set ctes = [] %}
  {% for log in logs if log.time.get('dated_flag') %}
    {% set time = dict(log.time, dated_flag=none) %}
    {% set rows = cuped_sql._span_from(d, raw, dict(log, time=time), since, until) %}
    {% set test = 'select count(*) = 0 as is_dated from (' ~ cuped_sql._off_midnight_query(d, raw, time, rows) ~ ') as timed' %}
    {% do ctes.append(cuped_sql._cte(log.time.dated_flag ~ '_test', test, d.materialized)) %}
  {% endfor %}
  {% do return(ctes) %}
{% endmacro %}


{#- Entries that differ only in `where` become one, so that their table is read once. -#}
{% macro _one_entry_per_table(entries) %}
  {% set tables, merged = {}, [] %}
  {% for events in entries %}
    {% set time = events.time %}
    {% set reading = (time.sql, time.get('zone'), time.get('midnight'), time.get('dated_flag'), time.get('bucket_seconds')) %}
    {% do tables.setdefault((events.source, events.unit.sql, reading), []).append(events) %}
  {% endfor %}
  {% for alike in tables.values() %}
    {% set wheres, columns = [], [] %}
    {% for events in alike %}
      {% set kept = cuped_sql._enclose(events.where) if events.get('where') else none %}
      {% do wheres.append(kept) %}
      {% for column in events.columns %}
        {% set own = column.get('where') %}
        {% do columns.append(dict(column, where=
          'case when ' ~ kept ~ ' then ' ~ cuped_sql._enclose(own) ~ ' end' if kept and own else kept or own)) %}
      {% endfor %}
    {% endfor %}
    {% do merged.append(alike[0] if alike | length == 1
      else dict(alike[0], where=none if none in wheres else wheres | join(' or '), columns=columns)) %}
  {% endfor %}
  {% do return(merged) %}
{% endmacro %}


{#- `totals` has each column's post and pre expressions over the CTEs `units` (as u) and `joins`. -#}
{% macro _full_totals(d, raw) %}
  {% set cutoff = cuped_sql._cutoff_day(d, raw) %}
  {% set opening = cuped_sql._opening_day(d, raw) %}
  {% set ctes = cuped_sql._dated_flag_ctes(d, raw, [raw.assignments], cuped_sql._start_day(d, raw), cutoff)
    + [cuped_sql._firsts_ctes(d, raw, cutoff)]
    + cuped_sql._dated_flag_ctes(d, raw, raw.events, opening, cutoff) %}
  {% set joins, totals = [], {} %}
  {% for events in raw.events %}
    {% set name = 'cuped_totals_' ~ loop.index %}
    {% set matched = cuped_sql._matched_select(d, raw, events, 'cuped_firsts', opening, cutoff) %}
    {% do ctes.append(cuped_sql._cte(name, cuped_sql._totals_select(d, events, matched))) %}
    {% do joins.append(name) %}
    {% for column in events.columns %}
      {% do totals.update({column.name: [name ~ '.post_' ~ loop.index, name ~ '.pre_' ~ loop.index]}) %}
    {% endfor %}
  {% endfor %}
  {% do return({'ctes': ctes, 'units': 'cuped_firsts', 'joins': joins, 'totals': totals}) %}
{% endmacro %}


{% macro _cte(name, select, hint='') -%}
{{ name }} as {{ hint }}(
  {{ select }}
)
{%- endmacro %}


{#- A day that no pre-period starts before. The spare day covers a change of clocks. -#}
{% macro _opening_day(d, raw) %}
  {% set first = cuped_sql._day_literal(d, raw.first_day) if raw.get('first_day')
    else '(select ' ~ cuped_sql._day_of(d, raw.timezone, 'min(assigned_at)') ~ ' from cuped_firsts)' %}
  {% do return(cuped_sql._shifted(d, first, -raw.pre_days - 1)) %}
{% endmacro %}


{#- How the ids of the assignments and of every event table are compared. Kinds that differ meet as text. -#}
{% macro _id_kind(raw) %}
  {% set kinds = ([raw.unit.kind] + raw.events | map(attribute='unit.kind') | list) | unique | sort %}
  {% if 'unknown' in kinds %}{% do return('unknown') %}{% endif %}
  {% do return(kinds[0] if kinds | length == 1 else 'number' if kinds == ['integer', 'number'] else 'text') %}
{% endmacro %}


{% macro _unit_key(d, raw, unit) %}
  {% do return(cuped_sql._id_text(d, unit.sql) if cuped_sql._id_kind(raw) == 'text' else unit.sql) %}
{% endmacro %}


{#- Text without the spaces, tabs and line ends around it, in lower case. Looking for them costs less than trimming. -#}
{% macro _bare_text(text) %}
  {% set is_bare = 'ascii({0}) > 32 and ascii(right({0}, 1)) > 32' %}
  {% set trimmed = "trim(replace(replace(replace({0}, chr(9), ' '), chr(10), ' '), chr(13), ' '))" %}
  {% do return(('lower(case when ' ~ is_bare ~ ' then {0} else ' ~ trimmed ~ ' end)').format(text)) %}
{% endmacro %}


{#- True for an id that is not NULL, nor one of the texts that loggers write where they have none. -#}
{% macro _is_id(d, unit) %}
  {% if unit.kind == 'integer' %}{% do return(unit.sql ~ ' is not null') %}{% endif %}
  {% set placeholders = [
    '', 'null', '(null)', '<null>', 'none', 'nil', 'nan', '<na>', 'n/a', 'undefined', 'unknown', '(not set)', 'anonymous',
    '[object object]', '00000000-0000-0000-0000-000000000000', '0' * 32,
  ] %}
  {% set text = cuped_sql._bare_text('cast(' ~ unit.sql ~ ' as ' ~ d.types.text ~ ')') %}
  {% do return(text ~ " not in ('" ~ placeholders | join("', '") ~ "')") %}
{% endmacro %}


{#- Each clock that some event table is on. cuped_firsts has every unit's window on each. -#}
{% macro _event_clocks(raw) %}
  {% set clocks = [] %}
  {% for events in raw.events %}
    {% for clock in cuped_sql._clocks_of(raw, events.time) if clock not in clocks %}{% do clocks.append(clock) %}{% endfor %}
  {% endfor %}
  {% do return(clocks) %}
{% endmacro %}


{#- Where cuped_firsts, as u, has a bound for this time: one column for each of _clocks_of. -#}
{% macro _bound_names(raw, time, bound) %}
  {% set clocks, names = cuped_sql._event_clocks(raw), [] %}
  {% for clock in cuped_sql._clocks_of(raw, time) %}
    {% do names.append('u.' ~ bound ~ '_' ~ (clocks.index(clock) + 1)) %}
  {% endfor %}
  {% do return(names) %}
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


{% macro _assignments_from(d, raw, cutoff) -%}
{%- set log, start = raw.assignments, cuped_sql._start_day(d, raw) %}
{%- if raw.get('first_day') -%}
{{ cuped_sql._span_from(d, raw, log, start, cutoff) }}
    and {{ cuped_sql._is_id(d, raw.unit) }}
{%- else -%}
from {{ log.source }}{{ cuped_sql._dated_flag_join(log.time) }}
  where ({{ cuped_sql._day_test(d, raw, log.time, '<', cutoff) }}
    {{- ' and ' ~ cuped_sql._day_test(d, raw, log.time, '>=', start) if start }} or {{ log.time.sql }} is null)
  {%- if log.get('where') %}
    and {{ cuped_sql._enclose(log.where) }}
  {%- endif %}
{%- endif %}
{%- endmacro %}


{#- cuped_firsts has each unit's first assignment, and its windows on the clocks of the events' times. -#}
{% macro _firsts_ctes(d, raw, cutoff) -%}
{%- set time = raw.assignments.time %}
{%- set unit = cuped_sql._unit_key(d, raw, raw.unit) %}
{%- set unit = unit if raw.get('first_day') else
  'case when ' ~ time.sql ~ ' is not null and ' ~ cuped_sql._is_id(d, raw.unit) ~ ' then ' ~ unit ~ ' end' %}
{%- set assigned = cuped_sql._assignments_from(d, raw, cutoff)
  ~ ('\n    and ' ~ raw.variant.sql ~ ' is not null' if raw.get('variant') else '') %}
{%- set first = cuped_sql._instant_of(d, raw, dict(time, sql='first_at')) -%}
cuped_assignments as {{ d.inlined }}(
  select
    {{ unit }} as unit_id,
    {{ d.text_order.format(d.text.format(raw.variant.sql)) if raw.get('variant') else "'all'" }} as variant,
  {%- if raw.get('enrol_until') %}
    case when {{ cuped_sql._after_enrolment(d, raw) }} then 0 else 1 end as enrols,
  {%- endif %}
    {{ time.sql }} as happened_at
  {{ assigned }}
),
cuped_firsts as {{ d.joined_often_hint }}(
  select
    unit_id,
    variant,
  {%- for clock in cuped_sql._event_clocks(raw) %}
    {%- set number = loop.index %}
    {%- for name, days in [('opens', -raw.pre_days), ('starts', 0), ('closes', raw.get('post_days'))] if days is not none %}
    {{ cuped_sql._time_bound(d, clock, first, days) }} as {{ name }}_{{ number }},
    {%- endfor %}
    {%- if raw.get('finished_only') %}
    {{ cuped_sql._closing_day(d, raw, clock, first, raw.post_days) }} as closing_day_{{ number }},
    {%- endif %}
  {%- endfor %}
    {{ first }} as assigned_at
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
)
{%- if raw.get('carried') %}
{%- set named = raw.carried | reject('eq', '*') | list %},
cuped_carried as (
  select
    {{ '*' if '*' in raw.carried else named | join(', ') }},
    {{ unit }} as cuped_unit_id,
    row_number() over (
      partition by {{ unit }}
      order by {{ time.sql }}
      {%- for name in named %}, {{ d.text_order.format(d.text.format(name)) }} nulls last{% endfor %}
      {%- if '*' in raw.carried and d.row_text %}, {{ d.text_order.format(d.row_text.format('cuped_row')) }}{% endif %}
    ) as cuped_rank
  from (select * {{ assigned }}) as cuped_row
)
{%- endif %}
{%- endmacro %}


{#- The units' own columns that a spec may name. They are not looked for among the assignments'. -#}
{% macro _assignment_times() %}
  {% do return(['cuped_assigned_at', 'cuped_local_time', 'cuped_assigned_on']) %}
{% endmacro %}


{% macro _filled(d, total, stays_null) %}
  {% do return(d.double.format(total if stays_null else 'coalesce(' ~ total ~ ', 0)')) %}
{% endmacro %}


{% macro _totals_from(found) -%}
from {{ found.units }} as u
{%- for name in found.joins %}
left join {{ name }} on {{ name }}.unit_id = u.unit_id
{%- endfor %}
{%- endmacro %}


{#- The day by whose end a unit's window on these events has closed. -#}
{% macro _closing_day_of(raw, events) %}
  {% set names = cuped_sql._bound_names(raw, events.time, 'closing_day') %}
  {% do return(cuped_sql._if_dated(events.time, names[0], names[-1])) %}
{% endmacro %}


{#- Postgres cuts a name at 63 bytes. -#}
{% macro _marker_name(prefix, name) %}
  {% do return((prefix ~ name).encode()[:63].decode(errors='ignore')) %}
{% endmacro %}


{#- The columns through which the units tell an analysis what it cannot see in their values: name -> SQL.

      cuped_switchers     the spec's `switchers`, if it is set
      cuped_running       1 until the days read include `end` and that day is over, and then 0
      cuped_phase         if the split changes, the day of assignment or the part of it
      cuped_due_NAME      for a unit whose window is open, the first as_of on which it will have closed, or
                          9999-12-31 if that is after `end`
      cuped_stalled_NAME  the last day of a feed that has stalled -#}
{% macro _markers(d, raw) %}
  {% set never = cuped_sql._day_literal(d, '9999-12-31') %}
  {% set markers = {} %}
  {% if raw.get('switchers') %}
    {% do markers.update({'cuped_switchers': 'cast(' ~ cuped_sql._literal(d, raw.switchers) ~ ' as ' ~ d.types.text ~ ')'}) %}
  {% endif %}
  {% if raw.get('marks_running') %}
    {% set is_over = raw.get('end') and 'least({0}, {1}) > {2}'.format(
      cuped_sql._cutoff_day(d, raw), cuped_sql._today(d, raw), cuped_sql._day_literal(d, raw.end)) %}
    {% do markers.update({'cuped_running': 'case when ' ~ is_over ~ ' then 0 else 1 end' if is_over else '1'}) %}
  {% endif %}
  {% if 'cuts' in raw %}
    {% do markers.update({'cuped_phase': cuped_sql._phase(d, cuped_sql._wall_clock(d, raw.timezone, 'u.assigned_at'), raw.cuts)}) %}
  {% endif %}
  {% for events in raw.events %}
    {% set closing = cuped_sql._closing_day_of(raw, events) %}
    {% set past_end = ' when ' ~ closing ~ ' > ' ~ cuped_sql._day_literal(d, raw.end) ~ ' then ' ~ never if raw.get('end') else '' %}
    {% set due = 'case' ~ past_end ~ ' when ' ~ closing ~ ' >= ' ~ cuped_sql._cutoff_day(d, raw) ~ ' then ' ~ closing ~ ' end' %}
    {% for column in events.columns if column.name in raw.get('finished_only', []) %}
      {% do markers.update({cuped_sql._marker_name('cuped_due_', column.name): d.date.format(due)}) %}
    {% endfor %}
  {% endfor %}
  {% for name, day in raw.get('stalled', {}).items() %}
    {% do markers.update({cuped_sql._marker_name('cuped_stalled_', name): d.date.format(cuped_sql._literal(d, day))}) %}
  {% endfor %}
  {% do return(markers) %}
{% endmacro %}


{% macro _units_select(d, raw, found) -%}
{%- set local_time = cuped_sql._wall_clock(d, raw.timezone, 'u.assigned_at') -%}
with {{ found.ctes | join(',\n') }}
select
  u.unit_id as {{ raw.unit.alias }},
{%- if raw.get('variant') %}
  u.variant as {{ raw.variant.alias }},
{%- endif %}
  case when u.variant is null then 1 else 0 end as cuped_switched,
  u.assigned_at as cuped_assigned_at,
  {{ local_time }} as cuped_local_time,
  {{ d.date.format(local_time) }} as cuped_assigned_on
{%- set carried = raw.get('carried') or [] %}
{%- for name in carried if '*' not in carried %},
  cuped_carried.{{ name }}
{%- endfor %}
{%- for events in raw.events %}
  {%- set is_open = cuped_sql._closing_day_of(raw, events) ~ ' >= ' ~ cuped_sql._cutoff_day(d, raw) %}
  {%- for column in events.columns %}
    {%- set stays_null = column.name in raw.get('unfilled', []) %}
    {%- set post = cuped_sql._filled(d, found.totals[column.name][0], stays_null) %},
  {{ 'case when ' ~ is_open ~ ' then null else ' ~ post ~ ' end' if column.name in raw.get('finished_only', []) else post }}
    {{- ' as ' ~ cuped_sql._quote_typed(d, column.name) }},
  {{ cuped_sql._filled(d, found.totals[column.name][1], stays_null) }} as {{ cuped_sql._quote_typed(d, 'pre_' ~ column.name) }}
  {%- endfor %}
{%- endfor %}
{%- for name, sql in cuped_sql._markers(d, raw).items() %},
  {{ sql }} as {{ cuped_sql._quote_typed(d, name) }}
{%- endfor %}
{#- Last, because of two columns with one name DuckDB silently takes the first. #}
{{- ',\n  cuped_carried.*' if '*' in carried }}
{{ cuped_sql._totals_from(found) }}
{%- if carried %}
left join cuped_carried on cuped_carried.cuped_unit_id = u.unit_id and cuped_carried.cuped_rank = 1
{%- endif %}
{%- for events in raw.events if raw.get('finished_only') %}{{ cuped_sql._dated_flag_join(events.time) }}{% endfor %}
{%- endmacro %}
