{#- Finding, adding and removing builds. state.sql explains them. -#}

{% macro _builds_query(d, table, experiment) -%}
select build, format_version, definition, settled_before
from {{ table }}
where row_kind = 'header' and experiment = {{ cuped_sql._literal(d, experiment) }}
order by settled_before desc
{%- endmacro %}


{#- `raw` has the last settled day as its as_of. `earlier` is a build to start from, or none. -#}
{% macro _add_build_statement(d, raw, state, earlier, columns) -%}
{%- set found = cuped_sql._refreshed_totals(d, raw, earlier) if earlier else cuped_sql._full_totals(d, raw) %}
{%- set slots = cuped_sql._state_slots(found) %}
{%- set id_column, id = cuped_sql._stored_id(d, raw, 'unit_id') %}
{%- set settled = cuped_sql._day_literal(d, state.settled_before) %}
{%- set selects = [
  ({'row_kind': "'header'", 'definition': cuped_sql._literal(d, state.definition), 'settled_before': settled}, ''),
  ({'row_kind': "'fingerprint'", 'part': 'part', 'bucket': 'bucket', 'fingerprint': 'fingerprint'}, 'from cuped_prints'),
] %}
{%- for part in slots.values() | map('first') | unique %}
  {%- set values = {
    'row_kind': "'unit'", 'part': part, 'bucket': cuped_sql._id_bucket(d, raw, 'unit_id'),
    id_column: id, 'assigned_at': 'assigned_at',
  } %}
  {%- for in_part, slot in slots.values() %}
    {%- if in_part == part %}
      {%- do values.update({slot: 'kept_' ~ loop.index}) %}
    {%- endif %}
  {%- endfor %}
  {%- do selects.append((values, 'from cuped_settled')) %}
{%- endfor %}
{%- set shared = {
  'format_version': state.format_version,
  'experiment': cuped_sql._literal(d, state.experiment),
  'build': cuped_sql._literal(d, state.build),
} -%}
-- cuped-sql: the totals of the days before {{ state.settled_before }}
insert into {{ state.table }} ({{ columns | join(', ') }})
with {{ found.ctes | join(',\n') }},
cuped_prints as (
  {{ cuped_sql._fingerprints_select(d, raw, found, settled) }}
),
cuped_settled as (
select
  u.unit_id,
  u.assigned_at
{%- for place in slots %},
  {{ found.merged[place] if earlier else place }} as kept_{{ loop.index }}
{%- endfor %}
{{ cuped_sql._totals_from(found) }}
)
{%- for values, source in selects %}
{{ 'union all\n' if not loop.first }}select
  {%- for name, type in columns.items() %}
  cast({{ values.get(name) or shared.get(name) or 'null' }} as {{ d.types[type] }}){{ ',' if not loop.last }}
  {%- endfor %}
{{ source }}
{%- endfor %}
{%- endmacro %}


{% macro _remove_builds_statement(d, state) -%}
-- cuped-sql: removing the totals that these replace
delete from {{ state.table }}
where experiment = {{ cuped_sql._literal(d, state.experiment) }} and build <> {{ cuped_sql._literal(d, state.build) }}
{%- endmacro %}
