{#- Incremental refresh. docs/formats.md describes the state table.

    A build holds each unit's totals over the settled days, and a fingerprint of those days' events for each
    bucket of units. One statement writes both and one statement checks and uses both, so they agree under
    any isolation level. A unit whose totals cannot be vouched for is simply computed from its events.

    `raw` is as raw_units_query describes it, with known kinds and a first_day. `state` has the quoted
    `table`, the `experiment`, the `build` and its `settled_before` day. -#}

{#- Where each column's totals are stored: name -> [part, slot]. -#}
{% macro _state_slots(raw) %}
  {% set slots = {} %}
  {% for events in raw.events %}
    {% for column in events.columns %}
      {% do slots.update({column.name: [slots | length // 8 + 1, slots | length % 8 + 1]}) %}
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
  {% for guarded in cuped_sql._event_inputs(d, events).values() %}
    {% set column = events.columns[loop.index0] %}
    {% set is_plain = column.value and column.aggregate != 'count' and not column.value.sql.startswith('(') %}
    {% if column.aggregate == 'count_distinct' %}
      {% set value = column.value.sql if is_plain else guarded %}
      {% do used.extend([value, column.value.kind == 'number' and d.double.format(value)]) %}
    {% elif column.value %}
      {% do used.append(cuped_sql._to_double(d, column.value) if is_plain else guarded) %}
    {% endif %}
    {% do used.append((is_plain or not column.value) and column.where and cuped_sql._enclose(column.where)) %}
  {% endfor %}
  {% for sql in used | select | unique(case_sensitive=true) %}{% do inputs.update({'input_' ~ loop.index: sql}) %}{% endfor %}
  {% do return(inputs) %}
{% endmacro %}


{#- A sum, as two equal rows would cancel in an exclusive or. -#}
{% macro _fingerprints_select(d, raw, until) -%}
{%- for events in raw.events %}
  {%- set inputs = cuped_sql._fingerprint_inputs(d, events) %}
  {{- '\n  union all\n  ' if not loop.first -}}
  select
    {{ loop.index }} as part,
    {{ cuped_sql._id_bucket(d, raw, 'unit_id') }} as bucket,
    cast(sum({{ d.row_hash.format((['unit_id', 'happened_at'] + inputs | list) | join(', ')) }}) % 9223372036854775807 as bigint) as fingerprint
  from (
      {{ cuped_sql._events_select(d, raw, events, inputs, cuped_sql._opening_day(d, raw), until) }}
  ) as e
  group by 2
{%- endfor %}
{%- endmacro %}


{% macro _build_rows(d, state, kind) -%}
from {{ state.table }} where build = {{ cuped_sql._literal(d, state.build) }} and row_kind = '{{ kind }}'
{%- endmacro %}


{#- cuped_known is cuped_firsts with the stored totals that still hold; is_kept says whether a unit has them.
    The others are fresh. Of those only the stale, which the build should have had, reach far back. -#}
{% macro _known_ctes(d, raw, state, settled) -%}
{%- set slots = cuped_sql._state_slots(raw).values() | list %}
{%- set parts = range(1, slots[-1][0] + 1) %}
{%- set kept %}{% for part in parts %}s{{ part }}.assigned_at is not null{{ ' and ' if not loop.last }}{% endfor %}{% endset %}
{%- set column, id = cuped_sql._stored_id(d, raw, 'f.unit_id') -%}
cuped_changed as {{ d.materialized }}(
  select distinct bucket
  from (
  {{ cuped_sql._fingerprints_select(d, raw, settled) }}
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
    {%- set at = loop.index %}
    {%- for period in ['post', 'pre'] %}
      {%- set total = 's' ~ part ~ '.' ~ period ~ '_' ~ slot %}
    {{ total if parts | length == 1 else 'case when ' ~ kept ~ ' then ' ~ total ~ ' end' }} as kept_{{ period }}_{{ at }},
    {%- endfor %}
  {%- endfor %}
    {{ kept }} as is_kept
  from cuped_firsts as f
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
{% macro _repeats_select(d, raw, events, input, recent, settled) -%}
{%- set pairs -%}
(
      select k.*, p.recent_value
      from (select distinct unit_id, {{ input }} as recent_value from {{ recent }} where is_post) as p
      join cuped_known as k on k.unit_id = p.unit_id and k.is_kept
    )
{%- endset -%}
select unit_id, count(distinct {{ input }}) as repeats
  from (
    {{ cuped_sql._matched_select(d, raw, events, pairs, cuped_sql._day_literal(d, raw.first_day), settled) }}
      and e.{{ input }} = u.recent_value
  ) as matched
  where is_post
  group by unit_id
{%- endmacro %}


{#- A kept unit's pre-period is over, and any other unit has no kept totals. -#}
{% macro _merged_total(aggregate, period, kept, new) %}
  {% set both = 'coalesce({0}, {1}), coalesce({1}, {0})' %}
  {% set merges = {
    'min': 'least(' ~ both ~ ') + 0 * greatest(' ~ both ~ ')',
    'max': 'greatest(' ~ both ~ ')',
    'any': 'greatest(coalesce({0}, 0), coalesce({1}, 0))',
  } %}
  {% set merge = 'coalesce({0}, {1})' if period == 'pre' else merges.get(aggregate, 'coalesce({0}, 0) + coalesce({1}, 0)') %}
  {% do return(merge.format(kept, new)) %}
{% endmacro %}


{#- What full_totals gives, from the stored totals, the recent days, and all the days of the other units. -#}
{% macro _refreshed_totals(d, raw, state) %}
  {% set cutoff, settled = cuped_sql._cutoff_day(d, raw), cuped_sql._day_literal(d, state.settled_before) %}
  {% set ctes = [cuped_sql._firsts_ctes(d, raw, cutoff), cuped_sql._known_ctes(d, raw, state, settled)] %}
  {% set reach = cuped_sql._shifted(d, settled, -raw.pre_days - 1) %}
  {% set joins, totals = [], {} %}
  {% for events in raw.events %}
    {% set name, recent = 'cuped_totals_' ~ loop.index, 'cuped_recent_' ~ loop.index %}
    {% set matched = [
      'select * from ' ~ recent,
      cuped_sql._matched_select(d, raw, events, 'cuped_fresh', reach, settled),
      cuped_sql._matched_select(d, raw, events, 'cuped_stale', cuped_sql._opening_day(d, raw), reach),
    ] %}
    {% do ctes.append(cuped_sql._cte(recent, cuped_sql._matched_select(d, raw, events, 'cuped_firsts', settled, cutoff))) %}
    {% do ctes.append(cuped_sql._cte(name, cuped_sql._totals_select(d, events, matched | join('\n    union all\n    ')))) %}
    {% do joins.append(name) %}
    {% for column in events.columns %}
      {% set at, pair = totals | length + 1, [] %}
      {% set index = loop.index %}
      {% for period in ['post', 'pre'] %}
        {% do pair.append(cuped_sql._merged_total(
          column.aggregate, period, 'u.kept_' ~ period ~ '_' ~ at, name ~ '.' ~ period ~ '_' ~ index)) %}
      {% endfor %}
      {% if column.aggregate == 'count_distinct' %}
        {% set repeats = 'cuped_repeats_' ~ at %}
        {% do ctes.append(cuped_sql._cte(
          repeats, cuped_sql._repeats_select(d, raw, events, 'input_' ~ index, recent, settled))) %}
        {% do joins.append(repeats) %}
        {% do pair.insert(0, pair.pop(0) ~ ' - coalesce(' ~ repeats ~ '.repeats, 0)') %}
      {% endif %}
      {% do totals.update({column.name: pair}) %}
    {% endfor %}
  {% endfor %}
  {% do return({'ctes': ctes, 'units': 'cuped_known', 'joins': joins, 'totals': totals}) %}
{% endmacro %}


{% macro _refreshed_units_query(d, raw, state) -%}
{{ cuped_sql._units_select(d, raw, cuped_sql._refreshed_totals(d, raw, state)) }}
{%- endmacro %}
