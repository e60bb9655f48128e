{#- Generated raw tables for `cuped-sql demo`, on DuckDB. MD5 gives the same draws in every version. -#}
{% macro _demo_draw(name, id) -%}
((md5_number_lower('{{ name }}-' || {{ id }}) % 1000000 + 0.5) / 1000000)
{%- endmacro %}


{#- Users join over a week. Each then visits by a habit of their own, and spends more at first with the new checkout. -#}
{% macro _demo_shop() -%}
create table assignments as
select
  range as user_id,
  case when {{ cuped_sql._demo_draw('variant', 'range') }} < 0.5 then 'new_checkout' else 'control' end as variant,
  timestamp '2026-03-01' + to_seconds(floor(7 * 86400 * {{ cuped_sql._demo_draw('joined', 'range') }})) as assigned_at,
  0.1 + 0.6 * {{ cuped_sql._demo_draw('habit', 'range') }} as habit,
  10 - 20 * ln({{ cuped_sql._demo_draw('wealth', 'range') }}) as basket
from range(10000);

create table visits as
with days as (select assignments.*, range as day, 100 * user_id + range + 50 as id from assignments cross join range(-14, 21))
select
  user_id,
  assigned_at + to_seconds(floor(86400 * (day + {{ cuped_sql._demo_draw('time', 'id') }}))) as visited_at,
  round(basket * (0.5 + {{ cuped_sql._demo_draw('amount', 'id') }})
    * case when variant = 'new_checkout' and day >= 0 then 1.03 + 0.2 * exp(-day / 2) else 1 end, 2) as amount
from days
where {{ cuped_sql._demo_draw('visit', 'id') }} < habit
{%- endmacro %}
