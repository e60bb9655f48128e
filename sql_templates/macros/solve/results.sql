{#- The CTEs from the input to cuped_tested. `method` holds the spec's options that the moments do not need. -#}
{% macro _analysis_ctes(d, plan, method) -%}
{%- set shape = cuped_sql._matrix_shape(plan) -%}
{{ cuped_sql._health_ctes(d, plan, method, shape) }},
{{ cuped_sql._matrix_ctes(d, shape) }},
{{ cuped_sql._solve_ctes(d, method, shape) }},
{{ cuped_sql._effects_ctes(d, method, shape) }},
{{ cuped_sql._distribution_ctes(d, plan, method, shape) }}
{%- endmacro %}


{#- The result rows. This is cuped_sql/stats/decisions.py and tabulate.py in SQL. -#}
{% macro _results_query(d, plan, method) -%}
{%- set family = "partition by case when segment_name = 'all' then 0 else 1 end" %}
{%- set so_far = 'rows between unbounded preceding and current row' %}
{%- set alpha = cuped_sql._float_literal(d, method.alpha) %}
{%- set adjusted = {
  'none': 'p_value',
  'bonferroni': 'p_value * family_size',
  'holm': 'max(p_value * (family_size + 1 - place)) over (' ~ family ~ ' order by place ' ~ so_far ~ ')',
  'bh': 'min(p_value * family_size / place) over (' ~ family ~ ' order by place desc ' ~ so_far ~ ')',
}[method.correction] -%}
with {{ cuped_sql._analysis_ctes(d, plan, method) }},
cuped_ranked as {{ d.step_hint }}(
  select
    *,
    count(p_value) over ({{ family }}) as family_size,
    dense_rank() over ({{ family }} order by p_value nulls last, metric_index, fit, target) as place,
    {{ d.flush_scaled.format('effect / effect_error') }} as statistic,
    case when critical * sqrt(abs(control_variance)) < abs(mean_c) then abs(mean_c) end as baseline,
    case when status = 'ok' then (n_t + n_c) * (ln(1 - 2 * ln({{ alpha }})) - 2 * ln({{ alpha }})) / {{ method.planned_units }} end as mixed
  from cuped_tested
),
cuped_relative as {{ d.step_hint }}(
  select
    *,
    effect / baseline as lift,
    power(effect_error / baseline, 2) as own_part,
    sign(mean_c) * covariance / baseline / baseline as shared_part,
    control_variance / baseline / baseline as base_part,
    nullif(1 - critical * critical * (control_variance / baseline / baseline), 0) as room,
    ln(mixed + 1) / 2 - statistic * statistic * mixed / (2 * (mixed + 1)) as log_p_seq,
    case when critical > 0
      then effect_error * greatest(critical, sqrt(2 * (mixed + 1) / mixed * ln(sqrt(mixed + 1) / {{ alpha }}))) end as margin_seq
  from cuped_ranked
)
{%- set fieller = '(lift - critical * critical * shared_part {0} critical * sqrt(greatest(0, own_part - 2 * lift * shared_part'
  ~ ' + lift * lift * base_part\n    - critical * critical * (own_part * base_part - shared_part * shared_part)))) / room' %}
select
  {{ d.text.format(cuped_sql._literal(d, method.name)) }} as experiment,
  cast({{ cuped_sql._literal(d, method.as_of) if method.as_of else 'null' }} as date) as as_of,
  metric_name as metric,
  segment_name as segment,
  segment_level as segment_value,
  treatment as variant,
  coalesce(control, {{ cuped_sql._literal(d, method.control) }}) as control,
  cast(case when fault is null then n_c end as bigint) as n_control,
  cast(case when fault is null then n_t end as bigint) as n_treatment,
  case when fault is null then mean_c * unit_size end as mean_control,
  case when fault is null then mean_t * unit_size end as mean_treatment,
  effect * unit_size as estimate,
  effect_error * unit_size as std_error,
  statistic,
  df,
  p_value,
  case when p_value is not null then least({{ adjusted }}, 1) end as p_value_adj,
  (effect - critical * effect_error) * unit_size as conf_low,
  (effect + critical * effect_error) * unit_size as conf_high,
  lift as rel_estimate,
  {{ fieller.format('-') }} as rel_conf_low,
  {{ fieller.format('+') }} as rel_conf_high,
  case when log_p_seq > -700 then greatest(exp(least(log_p_seq, 0)), p_value) else p_value end as p_value_seq,
  (effect - margin_seq) * unit_size as conf_low_seq,
  (effect + margin_seq) * unit_size as conf_high_seq,
  theta,
  case when status = 'ok' then plain_estimate * unit_size end as estimate_unadjusted,
  case when status = 'ok' then plain_error * unit_size end as std_error_unadjusted,
  1 - power(effect_error / plain_error, 2) as variance_reduction,
  srm_p_value,
  case when status = 'ok' then balance_p_value end as balance_p_value,
  case when status = 'ok' then heterogeneity_p_value end as heterogeneity_p_value,
  {{ d.text.format(cuped_sql._literal(d, method.estimator)) }} as estimator,
  {{ d.text.format(cuped_sql._literal(d, method.se_type)) }} as se_type,
  1 - {{ alpha }} as conf_level,
  status,
  nullif(substr(notes
    || coalesce('; ' || unused_covariates || ' left out of the fit as constant or collinear', '')
    || case when borrowed_variance = 1 then {{ cuped_sql._literal(d, "; the smaller variant does not vary, so it is given the other's variance") }} else '' end
    || case when status = 'confounded' then '; several covariates go with the variant here. Use fewer, or from_moments' else '' end
    || case when status = 'ok' and lift is null then '; no lift, because the control mean cannot be told from 0' else '' end,
    3), '') as notes
from cuped_relative
order by metric_index, case when segment_name = 'all' then 0 else 1 end, fit, target
{%- endmacro %}


{#- The variants for which a check's p-value is below the threshold, or cannot be computed. -#}
{% macro _failed_checks_query(d, plan, method, check, threshold) -%}
with {{ cuped_sql._analysis_ctes(d, plan, method) }}
select treatment as variant, n_c as n_control, n_t as n_treatment, {{ check }}, nullif(substr(notes, 3), '') as notes
from cuped_tested
where coalesce({{ check }}, 0) < {{ cuped_sql._float_literal(d, cuped_sql._arg_number('threshold', threshold, 1)) }}
{%- endmacro %}
