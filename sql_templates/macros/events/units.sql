{#- One row per unit, from raw assignment and event tables. docs/raw-tables.md gives the rules.

    `d` is a dialect record. In `raw`, a COLUMN is {'sql': quoted name or enclosed expression, 'kind': its
    kind or 'unknown'}, a source is what follows `from`, and keys marked ? may be absent or none.

      unit         COLUMN of the assignments, plus 'alias': the quoted name to give it
      variant?     the same
      assignments  {'source', 'time': COLUMN, 'where'?: SQL as the user wrote it}
      carried?     quoted names of columns to take from each unit's first assignment row; '*' adds all the
                   others, and then the unit and the variant need aliases that the table does not have
      events       list of {'source', 'unit': COLUMN, 'time': COLUMN, 'where'?, 'columns'}, whose columns are
                   a list of {'name', 'aggregate', 'value'?: COLUMN, 'where'?}. The aggregate is sum, count,
                   count_distinct, min, max or any; `any` and a count of rows have no value
      unfilled?    names of the min and max columns that are NULL, not 0, for a unit with no events
      pre_days, post_days?, timezone
      as_of?       the last day, as 2026-03-28; without it, yesterday when the query runs
      end?         the experiment's last day
      first_day?   the day of the first assignment, if the table has been asked for it and has no NULL unit or time.
                   Rows that would have changed that answer are taken as not having arrived yet

    The select gives the unit, the variant (as text; NULL for a unit seen in two), cuped_switched (1 for such
    a unit, else 0), cuped_assigned_at (naive, in UTC), the carried columns, then NAME and pre_NAME.
    Assignments with no unit or no time become one row whose unit is NULL, which an analysis refuses. -#}
{% macro _raw_units_query(d, raw) -%}
{%- set raw = dict(raw, events=cuped_sql._one_entry_per_table(raw.events)) -%}
{{ cuped_sql._units_select(d, raw, cuped_sql._full_totals(d, raw)) }}
{%- endmacro %}


{#- Entries that differ only in `where` become one, so that their table is read once. -#}
{% macro _one_entry_per_table(entries) %}
  {% set tables, merged = {}, [] %}
  {% for events in entries %}
    {% do tables.setdefault((events.source, events.unit.sql, events.time.sql), []).append(events) %}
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
  {% set ctes, joins, totals = [cuped_sql._firsts_ctes(d, raw, cutoff)], [], {} %}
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


{% macro _cte(name, select) -%}
{{ name }} as (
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
  {% do return((d.id_text or d.text).format(unit.sql) if cuped_sql._id_kind(raw) == 'text' else unit.sql) %}
{% endmacro %}


{#- The kinds of bound that times of this kind are compared with. -#}
{% macro _bound_kinds(time) %}
  {% do return(['timestamp', 'date'] if time.kind == 'unknown' else [time.kind]) %}
{% endmacro %}


{% macro _assignments_from(d, raw, cutoff) -%}
{%- set log = raw.assignments -%}
from {{ log.source }}
{%- set early = cuped_sql._day_test(d, raw.timezone, log.time, '<', cutoff) %}
  {%- if raw.get('first_day') %}
  where {{ cuped_sql._day_test(d, raw.timezone, log.time, '>=', cuped_sql._day_literal(d, raw.first_day)) }}
    and {{ early }}
    and {{ raw.unit.sql }} is not null
  {%- else %}
  where ({{ early }} or {{ log.time.sql }} is null)
  {%- endif %}
  {%- if log.get('where') %}
    and {{ cuped_sql._enclose(log.where) }}
  {%- endif %}
{%- endmacro %}


{#- cuped_firsts has each unit's first assignment, and its windows in the types of the events' times. -#}
{% macro _firsts_ctes(d, raw, cutoff) -%}
{%- set time = raw.assignments.time %}
{%- set unit = cuped_sql._unit_key(d, raw, raw.unit) %}
{%- set unit = unit if raw.get('first_day') else 'case when ' ~ time.sql ~ ' is not null then ' ~ unit ~ ' end' %}
{%- set assigned = cuped_sql._assignments_from(d, raw, cutoff)
  ~ ('\n    and ' ~ raw.variant.sql ~ ' is not null' if raw.get('variant') else '') %}
{%- set first = cuped_sql._instant_of(d, raw.timezone, {'sql': 'min(happened_at)', 'kind': time.kind}) %}
{%- set kinds = [] %}
{%- for events in raw.events %}{% do kinds.extend(cuped_sql._bound_kinds(events.time)) %}{% endfor -%}
cuped_assignments as {{ d.inlined }}(
  select
    {{ unit }} as unit_id,
    {{ d.text_order.format(d.text.format(raw.variant.sql)) if raw.get('variant') else "'all'" }} as variant,
    {{ time.sql }} as happened_at
  {{ assigned }}
),
cuped_firsts as {{ d.joined_often_hint }}(
  select
    unit_id,
    case when min(variant) = max(variant) or unit_id is null then min(variant) end as variant,
  {%- for kind in kinds | unique %}
    {%- for name, days in [('opens', -raw.pre_days), ('starts', 0), ('closes', raw.get('post_days'))] if days is not none %}
    {{ cuped_sql._time_bound(d, raw.timezone, kind, first, days) }} as {{ name }}_{{ kind }},
    {%- endfor %}
  {%- endfor %}
    {{ first }} as assigned_at
  from cuped_assignments
  group by unit_id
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


{% macro _filled(d, total, stays_null) %}
  {% do return(d.double.format(total if stays_null else 'coalesce(' ~ total ~ ', 0)')) %}
{% endmacro %}


{% macro _totals_from(found) -%}
from {{ found.units }} as u
{%- for name in found.joins %}
left join {{ name }} on {{ name }}.unit_id = u.unit_id
{%- endfor %}
{%- endmacro %}


{% macro _units_select(d, raw, found) -%}
with {{ found.ctes | join(',\n') }}
select
  u.unit_id as {{ raw.unit.alias }},
{%- if raw.get('variant') %}
  u.variant as {{ raw.variant.alias }},
{%- endif %}
  case when u.variant is null then 1 else 0 end as cuped_switched,
  u.assigned_at as cuped_assigned_at
{%- set carried = raw.get('carried') or [] %}
{%- for name in carried if '*' not in carried %},
  cuped_carried.{{ name }}
{%- endfor %}
{%- for events in raw.events %}
  {%- for column in events.columns %}
    {%- for total in found.totals[column.name] %},
  {{ cuped_sql._filled(d, total, column.name in raw.get('unfilled', [])) }}
      {{- ' as ' ~ cuped_sql._quote_typed(d, ('' if loop.first else 'pre_') ~ column.name) }}
    {%- endfor %}
  {%- endfor %}
{%- endfor %}
{#- Last, because of two columns with one name DuckDB silently takes the first. #}
{{- ',\n  cuped_carried.*' if '*' in carried }}
{{ cuped_sql._totals_from(found) }}
{%- if carried %}
left join cuped_carried on cuped_carried.cuped_unit_id = u.unit_id and cuped_carried.cuped_rank = 1
{%- endif %}
{%- endmacro %}
