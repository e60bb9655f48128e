{#- Small questions about raw tables. `raw` is as raw_units_query describes it. -#}

{% macro _condition_query(d, source, condition) -%}
select 1 from {{ source }} where {{ cuped_sql._enclose(condition) }} limit 0
{%- endmacro %}


{#- What the types of a table's time and unit are, where they could not be looked up. -#}
{% macro _types_query(d, log, unit) -%}
select
  case when {{ d.is_date.format(log.time.sql) }} then 'date'
    when {{ d.is_zoned.format(log.time.sql) }} then 'timestamptz' else 'timestamp' end as time_kind,
  {{ d.float_bits.format(unit.sql) }} as float_bits
from {{ log.source }}
where {{ log.time.sql }} is not null and {{ unit.sql }} is not null
limit 1
{%- endmacro %}


{#- Of the rows that can enrol a unit, those with no variant; of the others, those with no unit, those with no time,
    and the first and latest day. Then the last day that counts, and today. These are repeated on a row for each hour
    and variant, which ends with its earliest local time, a number for the variant and its count. `by_day`, the first
    and last day, adds the day of those rows, and how many of them have no variant. -#}
{% macro _assignments_query(d, raw, by_day) -%}
{%- set time, cutoff = raw.assignments.time, cuped_sql._cutoff_day(d, raw) -%}
-- cuped-sql: a look at the assignments
select
  sum(n_rows - n_assigned) over () as no_variant,
  sum(n_without_id) over () as no_unit,
  sum(case when min_time is null then n_assigned else 0 end) over () as no_time,
{%- for extreme in ['min', 'max'] %}
  {{ cuped_sql._date_of(d, raw, dict(time, sql='{0}({0}_time) over ()'.format(extreme))) }} as {{ extreme }}_day,
{%- endfor %}
  {{ d.date.format(cuped_sql._shifted(d, cutoff, -1)) }} as final_day,
  {{ d.date.format(cuped_sql._today(d, raw)) }} as today,
  {{ cuped_sql._wall_clock(d, raw.timezone, cuped_sql._instant_of(d, raw, dict(time, sql='min_time'))) }} as earliest,
  dense_rank() over (order by variant) as variant_number,
  n_assigned{{ ', on_day, n_rows - n_assigned' if by_day }}
from (
select
  variant,{{ ' on_day,' if by_day }}
  count(*) as n_rows,
  count(variant) as n_assigned,
  count(case when has_id is null then variant end) as n_without_id,
  case when variant is not null then min(happened_at) end as min_time,
  case when variant is not null then max(happened_at) end as max_time
from (
  select
    case when {{ cuped_sql._is_id(d, raw.unit) }} then 1 end as has_id,
    {{ time.sql }} as happened_at,
  {%- if by_day %}
    case when {{ time.sql }} is not null
      then {{ cuped_sql._day_of_compared(d, raw, time, cuped_sql._comparable_time(d, raw, time), *by_day) }} end as on_day,
  {%- endif %}
    {{ raw.variant.sql if raw.get('variant') else 1 }} as variant
  {{ cuped_sql._assignments_from(d, raw, cutoff) }}
  {%- if raw.get('enrol_until') %}
    and ({{ time.sql }} is null or not ({{ cuped_sql._after_enrolment(d, raw) }}))
  {%- endif %}
) as cuped_assignments
group by {{ cuped_sql._hour_keys(d, cuped_sql._naive_time(d, dict(time, sql='happened_at'))) }}, variant{{ ', on_day' if by_day }}
) as cuped_hours
limit {{ cuped_sql._most_counts() }}
{%- endmacro %}


{#- In these, `rows` is a from and a where. -#}
{% macro _any_row_query(rows) -%}
select 1 as found {{ rows }} limit 1
{%- endmacro %}


{% macro _event_days_query(d, raw, time, rows) -%}
select
  {{ cuped_sql._date_of(d, raw, dict(time, sql='min(' ~ time.sql ~ ')')) }} as min_day,
  {{ cuped_sql._date_of(d, raw, dict(time, sql='max(' ~ time.sql ~ ')')) }} as max_day
{{ rows }}
{%- endmacro %}


{#- For each value of `key`, the rows of these entries' table that meet each condition. NULL stands for 0. -#}
{% macro _counts_query(d, key, entries, conditions, rows) -%}
-- cuped-sql: counting events by day
select
  {{ key }} as cuped_day
{%- for condition in conditions %}
  {%- set count = cuped_sql._staged_count(entries, condition) %},
  {{ 'sum(' ~ count ~ ')' if count else cuped_sql._count_where(d, condition, condition) }} as cuped_count_{{ loop.index }}
{%- endfor %}
{{ rows }}
group by 1
{%- endmacro %}


{% macro _count_where(d, condition, sql) %}
  {% do return('count(*)' if condition == cuped_sql._all_of([]) else d.count_where.format(sql)) %}
{% endmacro %}


{#- If these entries read a stage, its column that counts the events which meet a condition. -#}
{% macro _staged_count(entries, condition) %}
  {% for events in entries if events.get('staged') and condition in events.staged.counts %}
    {% do return(events.staged.counts[condition]) %}
  {% endfor %}
  {% do return(none) %}
{% endmacro %}


{% macro _id_text(d, sql) %}
  {% do return((d.id_text or d.text).format(sql)) %}
{% endmacro %}


{% macro _any_id_query(d, unit, rows) -%}
select {{ cuped_sql._id_text(d, unit.sql) }} as id_text {{ rows }} and {{ cuped_sql._is_id(d, unit) }} limit 1
{%- endmacro %}


{% macro _assigned_ids_select(d, raw) -%}
select {{ cuped_sql._unit_key(d, raw, raw.unit) }} as unit_id
  {{ cuped_sql._span_from(d, raw, raw.assignments, cuped_sql._start_day(d, raw), cuped_sql._cutoff_day(d, raw)) }}
{%- endmacro %}


{#- A row if any of these events, or of the first `most`, belongs to an assigned unit. -#}
{% macro _any_match_query(d, raw, events, rows, most) -%}
-- cuped-sql: do the events' ids match?
select 1 as found
from ({{ cuped_sql._assigned_ids_select(d, raw) }}) as a
join (
  select {{ cuped_sql._unit_key(d, raw, events.unit) }} as unit_id {{ rows }}{{ ' limit ' ~ most if most }}
) as e on e.unit_id = a.unit_id
limit 1
{%- endmacro %}


{#- An id without its letter case, surrounding spaces, leading zeros and trailing .0, and a UUID without its dashes and braces. -#}
{% macro _loose_id(d, raw, key) %}
  {% set text = key if cuped_sql._id_kind(raw) == 'text' else cuped_sql._id_text(d, key) %}
  {% set bare = cuped_sql._bare_text(text) %}
  {% set digits = "replace(replace(replace(" ~ bare ~ ", '-', ''), '{', ''), '}', '')" %}
  {% set plain = 'case when substr(' ~ text ~ ", 33, 1) <> '' then " ~ digits ~ ' else ' ~ bare ~ ' end' %}
  {% do return("regexp_replace(regexp_replace(" ~ plain ~ ", '[.]0+$', ''), '^0+', '')") %}
{% endmacro %}


{#- Of the distinct ids in the first `most` rows of each of `samples`: how many equal no assigned id, and a pair
    that match only loosely. Then for each condition, how many match at all, and how many only loosely. -#}
{% macro _loose_matches_query(d, raw, events, conditions, samples, most) -%}
-- cuped-sql: are the events' ids spelt as the assignments'?
with cuped_sample as (
  select unit_id, {{ cuped_sql._loose_id(d, raw, 'unit_id') }} as loose_id
  {%- for condition in conditions %}, max(meets_{{ loop.index }}) as meets_{{ loop.index }}{% endfor %}
  from (
  {%- for rows in samples %}
    {{ 'union all ' if not loop.first }}select * from (
      select {{ cuped_sql._unit_key(d, raw, events.unit) }} as unit_id
      {%- for condition in conditions %},
        case when {{ condition }} then 1 end as meets_{{ loop.index }}
      {%- endfor %}
      {{ rows }}
      limit {{ most }}
    ) as sample_{{ loop.index }}
  {%- endfor %}
  ) as samples
  where {{ cuped_sql._is_id(d, {'sql': 'unit_id', 'kind': 'unknown'}) }}
  group by unit_id
),
cuped_matches as (
  select
    {{ cuped_sql._id_text(d, 's.unit_id') }} as event_id,
    min({{ cuped_sql._id_text(d, 'a.unit_id') }}) as assigned_id,
    max(case when a.unit_id = s.unit_id then 1 else 0 end) as is_exact
  {%- for condition in conditions %}, max(s.meets_{{ loop.index }}) as meets_{{ loop.index }}{% endfor %}
  from cuped_sample as s
  left join ({{ cuped_sql._assigned_ids_select(d, raw) }}) as a on {{ cuped_sql._loose_id(d, raw, 'a.unit_id') }} = s.loose_id
  group by s.unit_id
)
select
  count(case when is_exact = 0 then 1 end) as unequal,
  min(case when is_exact = 0 then '"' || event_id || '" here and "' || assigned_id || '"' end) as example
{%- for condition in conditions %},
  count(case when meets_{{ loop.index }} = 1 then assigned_id end) as matched_{{ loop.index }},
  count(case when meets_{{ loop.index }} = 1 and is_exact = 0 then assigned_id end) as loose_{{ loop.index }}
{%- endfor %}
from cuped_matches
{%- endmacro %}


{#- A row if an id in a random sample of `rows` differs from one of `assigned` only in its spelling. -#}
{% macro _any_loose_match_query(d, raw, events, rows, assigned) -%}
-- cuped-sql: could any id be misspelt?
select 1 as found
from (
  select {{ cuped_sql._unit_key(d, raw, events.unit) }} as unit_id {{ rows }} and {{ events.unit.sql }} is not null
  order by {{ d.row_hash.format(events.unit.sql ~ ', ' ~ events.time.sql) }}
  limit {{ cuped_sql._sampled_id_rows() }}
) as s
join ({{ assigned }}) as a on {{ cuped_sql._loose_id(d, raw, 'a.unit_id') }} = {{ cuped_sql._loose_id(d, raw, 's.unit_id') }}
where a.unit_id <> s.unit_id
limit 1
{%- endmacro %}


{#- How many assigned ids there are, and how many if they are read loosely. -#}
{% macro _distinct_ids_query(d, raw) -%}
-- cuped-sql: do assigned ids differ only in spelling?
select count(distinct unit_id) as exact_ids, count(distinct {{ cuped_sql._loose_id(d, raw, 'unit_id') }}) as loose_ids
from ({{ cuped_sql._assigned_ids_select(d, raw) }}) as a
{%- endmacro %}


{% macro _keep_units_statement(d, name, sql) -%}
-- cuped-sql: one row per unit, from the raw tables
{{ d.create_temporary.format(name) }}
{{ sql }}
{%- endmacro %}


{% macro _drop_units_statement(d, name) -%}
drop table if exists {{ name }}
{%- endmacro %}
