{#- Incremental refresh. docs/formats.md describes the state table.

    A build holds each unit's totals over the settled days, and a fingerprint of those days' events for each
    bucket of units. One statement writes both and one statement checks and uses both, so they agree under
    any isolation level. A unit whose totals cannot be vouched for is simply computed from its events.

    `raw` is as raw_units_query describes it, with known kinds and a first_day. `state` has the quoted
    `table`, the `experiment`, the `build` and its `settled_before` day. -#}

{#- Whether the totals of earlier days can be added to. A later event can move a trigger or a funnel's step. -#}
{% macro _can_refresh(raw) %}
  {% set columns = cuped_sql._columns_of(raw) %}
  {% do return(columns and not columns | selectattr('after') | list and not cuped_sql._has_trigger(raw)
    and 'each' not in columns | map(attribute='aggregate')) %}
{% endmacro %}


{#- Where each of a plan's totals is stored: its place in the plan -> [part, column]. -#}
{% macro _state_slots(plan) %}
  {% set slots = {} %}
  {% for pass in plan.passes %}
    {% for total in pass.totals %}
      {% set at = slots | length %}
      {% do slots.update({pass.name ~ '.' ~ total.alias: [at // 16 + 1, ['post_', 'pre_'][at % 2] ~ (at % 16 // 2 + 1)]}) %}
    {% endfor %}
  {% endfor %}
  {% do return(slots) %}
{% endmacro %}


{#- The state table's column for these ids, and an id as it is stored there. -#}
{% macro _stored_id(d, raw, id) %}
  {% if cuped_sql._id_kind(raw) != 'integer' %}{% do return(['unit_text', cuped_sql._id_text(d, id)]) %}{% endif %}
  {% set most = '9223372036854775807' %}
  {% do return(['unit_number',
    'case when ' ~ id ~ ' between -' ~ most ~ ' and ' ~ most ~ ' then cast(' ~ id ~ ' as bigint) end']) %}
{% endmacro %}


{#- Equal ids share a bucket, whatever their width or scale. A prime spreads ids that go up in steps,
    and this many sums stay in a processor's cache. -#}
{% macro _id_bucket(d, raw, id) %}
  {% set whole = {'integer': '{0}', 'number': 'cast({0} as decimal(38, 0))'}.get(cuped_sql._id_kind(raw), d.row_hash) %}
  {% do return('cast(' ~ whole.format(id) ~ ' % 4093 as integer)') %}
{% endmacro %}


{#- All that a row's inputs depend on, each once. An expression stays behind its condition, as it may fail
    on other rows. Numbers are hashed as doubles: Postgres gives the decimals 5 and -5 one hash. -#}
{% macro _fingerprint_inputs(d, events) %}
  {% set used, inputs = [], {} %}
  {% for column in events.columns %}
    {% set guarded = cuped_sql._event_input(d, column) %}
    {% set is_plain = column.value and column.aggregate != 'count' and not column.value.sql.startswith('(') %}
    {% if column.aggregate == 'count_distinct' %}
      {% set value = column.value.sql if is_plain else guarded %}
      {% do used.extend([value, column.value.kind == 'number' and d.double.format(value)]) %}
    {% elif column.value %}
      {% do used.append(cuped_sql._to_double(d, column.value) if is_plain else guarded) %}
    {% endif %}
    {% do used.append((is_plain or not column.value) and column.where and cuped_sql._enclose(column.where)) %}
  {% endfor %}
  {% for sql in used | select | unique(case_sensitive=true) %}{% do inputs.update({sql: 'input_' ~ loop.index}) %}{% endfor %}
  {% do return(inputs) %}
{% endmacro %}


{#- A sum, as two equal rows would cancel in an exclusive or. -#}
{% macro _fingerprints_select(d, raw, plan, until) -%}
{%- for pass in plan.passes %}
  {%- set events, opening = pass.events, cuped_sql._opening_day(d, raw, cuped_sql._days_back(pass.totals)) %}
  {%- set inputs = cuped_sql._fingerprint_inputs(d, events) %}
  {{- '\n  union all\n  ' if not loop.first -}}
  select
    {{ loop.index }} as part,
    {{ cuped_sql._id_bucket(d, raw, 'unit_id') }} as bucket,
    cast(sum({{ d.row_hash.format((['unit_id', 'happened_at'] + inputs.values() | list) | join(', ')) }}) % 9223372036854775807 as bigint) as fingerprint
  from (
      {{ cuped_sql._events_select(d, raw, events, inputs, opening, until) }}
  ) as e
  group by 2
{%- endfor %}
{%- endmacro %}


{% macro _build_rows(d, state, kind) -%}
from {{ state.table }} where build = {{ cuped_sql._literal(d, state.build) }} and row_kind = '{{ kind }}'
{%- endmacro %}


{#- cuped_known is cuped_windows with the stored totals that still hold; is_kept says whether a unit has them.
    The others are fresh. Of those only the stale, which the build should have had, reach far back. -#}
{% macro _known_ctes(d, raw, plan, state, settled) -%}
{%- set slots = cuped_sql._state_slots(plan).values() | list %}
{%- set parts = range(1, slots[-1][0] + 1) %}
{%- set kept %}{% for part in parts %}s{{ part }}.assigned_at is not null{{ ' and ' if not loop.last }}{% endfor %}{% endset %}
{%- set column, id = cuped_sql._stored_id(d, raw, 'f.unit_id') -%}
cuped_changed as {{ d.materialized }}(
  select distinct bucket
  from (
  {{ cuped_sql._fingerprints_select(d, raw, plan, settled) }}
  union all
  select part, bucket, fingerprint {{ cuped_sql._build_rows(d, state, 'fingerprint') }}
  ) as prints
  where bucket is not null
  group by part, bucket, fingerprint
  having count(*) <> 2
),
cuped_known as {{ d.materialized }}(
  select
    f.*,
  {%- for part, slot in slots %}
    {%- set total = 's' ~ part ~ '.' ~ slot %}
    {{ total if parts | length == 1 else 'case when ' ~ kept ~ ' then ' ~ total ~ ' end' }} as kept_{{ loop.index }},
  {%- endfor %}
    {{ kept }} as is_kept
  from cuped_windows as f
  {%- for part in parts %}
  left join (
    select * {{ cuped_sql._build_rows(d, state, 'unit') }} and part = {{ part }}
      and bucket not in (select bucket from cuped_changed)
  ) as s{{ part }} on s{{ part }}.{{ column }} = {{ id }} and s{{ part }}.assigned_at = f.assigned_at
  {%- endfor %}
),
cuped_fresh as (select * from cuped_known where not is_kept),
cuped_stale as (select * from cuped_fresh where assigned_at < {{ cuped_sql._utc_of(d, raw.timezone, settled) }})
{%- endmacro %}


{#- Per kept unit, how many of its recent distinct values the settled days had already counted. -#}
{% macro _repeats_select(d, raw, events, total, recent, settled) -%}
{%- set pairs -%}
(
      select k.*, p.recent_value
      from (select distinct unit_id, {{ total.alias }} as recent_value from {{ recent }}) as p
      join cuped_known as k on k.unit_id = p.unit_id and k.is_kept
    )
{%- endset -%}
select unit_id, count(distinct {{ total.alias }}) as repeats
  from (
    {{ cuped_sql._matched_select(d, raw, events, [total], pairs, cuped_sql._opening_day(d, raw, 0), settled) }}
      and e.input_1 = u.recent_value
  ) as matched
  group by unit_id
{%- endmacro %}


{#- A kept unit's history is complete, and any other unit has no kept totals. -#}
{% macro _merged_total(total, kept, new) %}
  {% set both = 'coalesce({0}, {1}), coalesce({1}, {0})' %}
  {% set merges = {'min': 'least(' ~ both ~ ') + 0 * greatest(' ~ both ~ ')', 'max': 'greatest(' ~ both ~ ')'} %}
  {% set merge = 'coalesce({0}, {1})' if total.is_history else merges.get(total.aggregate, 'coalesce({0}, 0) + coalesce({1}, 0)') %}
  {% do return(merge.format(kept, new)) %}
{% endmacro %}


{#- What full_totals gives, from the stored totals, the recent days, and all the days of the other units.
    `merged` has the SQL of each total, by its place in the plan. -#}
{% macro _refreshed_totals(d, raw, state) %}
  {% set cutoff, settled = cuped_sql._cutoff_day(d, raw), cuped_sql._day_literal(d, state.settled_before) %}
  {% set plan = cuped_sql._plan_totals(d, raw) %}
  {% set ctes = cuped_sql._windows_ctes(d, raw, plan) + [cuped_sql._known_ctes(d, raw, plan, state, settled)] %}
  {% set joins, merged, totals = [], {}, {} %}
  {% for pass in plan.passes %}
    {% set events, recent, days = pass.events, 'cuped_recent_' ~ pass.table, cuped_sql._days_back(pass.totals) %}
    {% set reach = cuped_sql._shifted(d, settled, -days - 1) %}
    {% set matched = [
      'select * from ' ~ recent,
      cuped_sql._matched_select(d, raw, events, pass.totals, 'cuped_fresh', reach, settled),
      cuped_sql._matched_select(d, raw, events, pass.totals, 'cuped_stale', cuped_sql._opening_day(d, raw, days), reach),
    ] %}
    {% do ctes.append(cuped_sql._cte(recent, cuped_sql._matched_select(d, raw, events, pass.totals, 'cuped_windows', settled, cutoff))) %}
    {% do ctes.append(cuped_sql._cte(pass.name, cuped_sql._totals_select(d, pass.totals, matched | join('\n    union all\n    ')))) %}
    {% do joins.append(pass.name) %}
    {% for total in pass.totals %}
      {% set at, new = merged | length + 1, pass.name ~ '.' ~ total.alias %}
      {% do merged.update({new: cuped_sql._merged_total(total, 'u.kept_' ~ at, new)}) %}
      {% if total.aggregate == 'count_distinct' and not total.is_history %}
        {% set repeats = 'cuped_repeats_' ~ at %}
        {% do ctes.append(cuped_sql._cte(repeats, cuped_sql._repeats_select(d, raw, events, total, recent, settled))) %}
        {% do joins.append(repeats) %}
        {% do merged.update({new: merged[new] ~ ' - coalesce(' ~ repeats ~ '.repeats, 0)'}) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
  {% for name, places in plan.totals.items() %}
    {% for role, place in places.items() %}{% do totals.setdefault(name, {}).update({role: merged[place]}) %}{% endfor %}
  {% endfor %}
  {% do return(dict(plan, ctes=ctes, units='cuped_known', joins=joins, totals=totals, merged=merged)) %}
{% endmacro %}


{% macro _refreshed_units_query(d, raw, state) -%}
{{ cuped_sql._units_select(d, raw, cuped_sql._refreshed_totals(d, raw, state)) }}
{%- endmacro %}
