{#- The CTEs from the input to cuped_tested. `method` holds the spec's options that the moments do not need. -#}
{% macro _analysis_ctes(d, plan, method, shape) -%}
{{ cuped_sql._health_ctes(d, plan, method, shape) }},
{{ cuped_sql._matrix_ctes(d, plan, shape) }},
{%- if shape.stratified %}
{{ cuped_sql._strata_ctes(d, shape) }},
{%- endif %}
{{ cuped_sql._solve_ctes(d, method, shape) }},
{{ cuped_sql._effects_ctes(d, method, shape) }},
{{ cuped_sql._distribution_ctes(d, plan, method, shape) }}
{%- endmacro %}


{#- The result rows. cuped_estimates is what the solve hands to the readout, in the metrics' own units. -#}
{% macro _results_query(d, plan, method) -%}
{%- set shape = cuped_sql._matrix_shape(plan, method) %}
{%- set split = cuped_sql._split_results(d, shape) %}
{%- set marked = method.markers %}
{%- set untested = ([] if plan.segments else ['heterogeneity_p_value'])
  + ([] if plan.metrics | selectattr('covariates') | list else ['overall_balance']) %}
{%- set unsettled = cuped_sql._literal(d, '; several covariates go with the variant here. Use fewer, or from_moments') -%}
with {{ cuped_sql._analysis_ctes(d, plan, method, shape) }},
cuped_estimates as {{ d.step_hint }}(
  select
    metric_index, fit, target, metric_name as metric, segment_name as segment, segment_level as segment_value, treatment as variant,
  {%- for name, key in {'better': 'better', 'metric_hash': 'hash', 'role': 'role', 'margin_percent': 'margin_percent'}.items() %}
    case metric_index {%- for metric in plan.metrics %} when {{ loop.index }} then '{{ metric[key] }}'{% endfor %} end as {{ name }},
  {%- endfor %}
    {% if method.has_guardrail -%}
    case metric_index {%- for metric in plan.metrics %}{% if metric.margin %} when {{ loop.index }} then {{ cuped_sql._float_literal(d, metric.margin) }}{% endif %}{% endfor %} end
    {%- else %}{{ d.double.format('null') }}{% endif %} as margin,
    coalesce(control, {{ cuped_sql._literal(d, method.control) }}) as control,
    {{ cuped_sql._literal(d, method.name) }} as experiment,
    cast({{ cuped_sql._literal(d, method.as_of) if method.as_of else 'null' }} as date) as as_of,
  {%- for name in ['planned_end', 'first_end'] %}
    cast({{ 'marked_end' if marked.end else cuped_sql._literal(d, method.end) if method.end else 'null' }} as date) as {{ name }},
  {%- endfor %}
    {{ 'marked_running = 1' if marked.running else 'true' if method.running else 'false' }} as running,
    {{ 'marked_running <> 1' if marked.running else 'true' if method.ended else 'false' }} as ended,
    {{ 'true' if method.earlier_looks else 'false' }} as earlier_looks,
  {%- for key in ['estimator', 'se_type', 'correction'] %}
    {{ cuped_sql._literal(d, method[key]) }} as {{ key }},
  {%- endfor %}
  {%- set numbers = {
    'alpha': method.alpha, 'planned_units': method.planned_units, 'calendar_share': method.calendar_share,
    'mde': none, 'days_remaining': none, 'quantile': none, 'triggered_share': none, 'trigger_imbalance': none,
  } %}
  {%- if method.prior %}
    {%- do numbers.update(prior_mean=method.prior.mean or 0, prior_sd=method.prior.sd, normal_critical=cuped_sql._normal_critical(method.alpha)) %}
  {%- endif %}
  {%- for name, value in numbers.items() %}
    {{ 'marked_' ~ name if marked.get(name) else d.double.format('null') if value is none else cuped_sql._float_literal(d, value) }} as {{ name }},
  {%- endfor %}
    {{ 'closed_share' if 'closed_share' in shape.carried else '1 as closed_share' }},
    {{ "case when fault is null and segment_name <> 'all' then segment_p_value end" if shape.tests_segments else d.double.format('null') }} as srm_segment_p_value,
  {%- for name, sql in {
    'n_control': 'n_c', 'n_treatment': 'n_t', 'assigned_control': 'assigned_control', 'assigned_treatment': 'assigned_treatment',
    'control_mean': 'mean_c * unit_size', 'treatment_mean': 'mean_t * unit_size',
  }.items() %}
    case when fault is null then {{ sql }} end as {{ name }},
  {%- endfor %}
    fault is null and zeros_and_ones = 1 as is_rate,
    effect * unit_size as estimate,
    effect_error * unit_size as std_error,
    case when control_variance >= 0 then sqrt(control_variance) end * unit_size as control_error,
    coalesce({{ d.flush_scaled.format('covariance / effect_error / nullif(sqrt(abs(control_variance)), 0)') }}, 0) as control_correlation,
    plain_estimate * unit_size as plain_estimate,
    plain_error * unit_size as plain_error,
    status as solved_status, df, p_value, critical, theta, borrowed_variance, floor_factor,
  {%- for name, day in {'first_due': 'due_day', 'stalled_on': 'stalled_day'}.items() %}
    {{ cuped_sql._day_text(d, day) if day in shape.carried else "''" }} as {{ name }},
  {%- endfor %}
  {%- set among = 'least(in_variants, n_variants * least(assigned_control, assigned_treatment))' %}
    {{ 'in_two / nullif(in_two + ' ~ among ~ ', 0)' if 'in_two' in shape.carried else 0 }} as switcher_share,
    coalesce(unused_covariates, '') as unused_covariates,
    {{ split.srm_p_value }} as srm_p_value, balance_p_value as balance_tail, heterogeneity_p_value as heterogeneity_tail,
    {{ split.notes }} || case when status = 'confounded' then {{ unsettled }} else '' end as metric_notes,
    coalesce(',' || fault, {{ split.codes }}) as metric_note_codes
  from cuped_tested
  {%- if marked %}
  cross join ({{ cuped_sql._marked_query(d, plan.source, marked) }}) as cuped_marked
  {%- endif %}
),
{{ cuped_sql._readout_select(d, method, untested) }}
order by metric_index, family, fit, target
{%- endmacro %}


{#- One row with what a table of units says of its whole experiment. `markers` has the SQL of those that it has,
    by their names after cuped_. In a text file they are text. -#}
{% macro _marked_query(d, source, markers) -%}
select
  coalesce(max({{ d.double.format(markers.running or 'null') }}), 0) as marked_running,
  max({{ d.double.format(markers.calendar_share or 'null') }}) as marked_calendar_share,
  max({{ d.date.format(markers.end or 'null') }}) as marked_end,
  max({{ d.double.format(markers.triggered_share or 'null') }}) as marked_triggered_share,
  max({{ d.double.format(markers.trigger_imbalance or 'null') }}) as marked_trigger_imbalance
from {{ source }}
{%- endmacro %}


{#- The clauses of each row's variant, in the order of the metrics. Only primaries and guardrails have one. -#}
{% macro _listed_by_variant(method, clause) -%}
substr(
  {%- for metric in method.metrics.values() %}
    {%- if metric.role in ['primary', 'guardrail'] -%}
      coalesce(max(case when metric_index = {{ loop.index }} and {{ clause }} <> '' then '; ' || {{ clause }} end) over (partition by variant), '')
      || {% endif %}
  {%- endfor %}'', 3)
{%- endmacro %}


{#- A day such as 20260328 as text. It is empty for none, for the day that stands for never, and beside a fault. -#}
{% macro _day_text(d, day) -%}
{%- set digits = 'cast(cast({0} as bigint) as {1})'.format(day, d.types.text) -%}
case when fault is null and {{ day }} < 99991231
      then substr({{ digits }}, 1, 4) || '-' || substr({{ digits }}, 5, 2) || '-' || substr({{ digits }}, 7, 2) else '' end
{%- endmacro %}


{#- The variants for which a check's p-value is below the threshold, or cannot be computed. -#}
{% macro _failed_checks_query(d, plan, method, check, threshold) -%}
{%- set shape = cuped_sql._matrix_shape(plan, method) %}
{%- set split = cuped_sql._split_results(d, shape) %}
{%- set p_value = split.get(check, check) -%}
with {{ cuped_sql._analysis_ctes(d, plan, method, shape) }}
select treatment as variant, n_c as n_control, n_t as n_treatment, {{ p_value }} as {{ check }}, nullif(substr({{ split.notes }}, 3), '') as notes
from cuped_tested
where coalesce({{ p_value }}, 0) < {{ cuped_sql._float_literal(d, cuped_sql._checked(cuped_sql._schemas().experiment.properties.alpha, threshold, 'threshold')) }}
{%- endmacro %}
