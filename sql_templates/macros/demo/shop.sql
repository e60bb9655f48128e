{#- Generated users for `cuped-sql demo`, on DuckDB. MD5 gives the same draws in every version. -#}
{% macro _demo_shop() -%}
with draws as (
  select
    range as user_id
  {%- for n in range(5) %},
    (md5_number_lower('{{ n }}-' || range) % 1000000 + 0.5) / 1000000 as u{{ n }}
  {%- endfor %}
  from range(30000)
)
select
  user_id,
  case when user_id % 2 = 1 then 'new_checkout' else 'control' end as variant,
  round(-40 * ln(u0) * (0.6 + 0.8 * u1), 2) as pre_revenue,
  round(-40 * ln(u0) * (0.6 + 0.8 * u2) * (1 + 0.02 * (user_id % 2)), 2) as revenue,
  floor(-4 * ln(u0) + 6 * u3) as pre_sessions,
  floor(-4 * ln(u0) + 6 * u4) as sessions
from draws
{%- endmacro %}
