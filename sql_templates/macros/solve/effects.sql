{#- From cuped_solved to cuped_effects: one row per result, with its estimate, variance and status, still in
    scaled units. This is cuped_sql/stats/variance.py and effects.py in SQL. _t is the target and _c control. -#}
{% macro _effects_ctes(d, method, shape) -%}
{%- set within = cuped_sql._group_window(d, 'task, arm') %}
{%- set across = cuped_sql._group_window(d, 'task') %}
{%- set flush = d.flush_scaled %}
{%- set keys = shape.carried ~ ', fit, target, treatment' %}
{%- set sides = {'t': 'target', 'c': 'control_arm'} -%}
cuped_means as {{ d.step_hint }}(
  select
    *
  {%- for m in shape.outcomes %},
    sum(case when i = {{ m }} then shift else 0 end) {{ within }} as shift_{{ m }},
    max(case when i = {{ m }} then case when outcomes >= {{ m }} then scale else 1 end end) {{ within }} as scale_{{ m }}
    {%- for side in sides %},
    sum(residual_{{ m }} * offset_{{ side }}) {{ within }} as mean_{{ m }}_{{ side }},
    max(case when i = {{ m }} then floor_{{ side }} end) {{ within }} as floor_{{ m }}_{{ side }}
      {%- if m == 2 %},
    max(case when i = 2 then offset_{{ side }} + shift end) {{ within }} as raw_{{ side }}
      {%- endif %}
    {%- endfor %}
  {%- endfor %}
  from cuped_solved
),
{#- A ratio's denominator is NULL if it is 0, or if adjustment has moved it off 0 or across it. #}
{%- set ratios = 2 in shape.outcomes %}
cuped_denominators as {{ d.step_hint }}(
  select
    *
  {%- for side in sides %},
    case when abs(mean_1_{{ side }} + shift_1) > floor_1_{{ side }} then {{ flush.format('mean_1_' ~ side ~ ' + shift_1') }} else 0 end as value_{{ side }},
    case
      when n_{{ side }} > 0 and outcomes = 1 then 1
    {%- if ratios %}
      when n_{{ side }} > 0 and least(abs(mean_2_{{ side }} + shift_2), abs(raw_{{ side }})) > floor_2_{{ side }}
        and sign(mean_2_{{ side }} + shift_2) = sign(raw_{{ side }}) then mean_2_{{ side }} + shift_2
    {%- endif %}
    end as per_{{ side }}
  {%- endfor %}
  from cuped_means
),
{#- The delta method: `error` is the combination of columns that a variant's level errs by. #}
cuped_levels as {{ d.step_hint }}(
  select
    *,
  {%- for side in sides %}
    {%- set error = '(residual_1 - value_{0} / per_{0} * residual_2) / per_{0}' if ratios else 'residual_1 / per_{0}' %}
    value_{{ side }} / per_{{ side }} as level_{{ side }},
    {{ flush.format('coalesce(' ~ error.format(side) ~ ', 0)') }} as error_{{ side }},
  {%- endfor %}
    {{ flush.format('(mean_1_t - mean_1_c' ~ (' - value_c / per_c * (mean_2_t - mean_2_c)) / per_t' if ratios else ') / per_t')) }} as effect
  from cuped_denominators
),
{#- Per variant, quadratic forms in its own cross-products. `drift` is the part of a level that moves with
    the pooled covariate means, and `change` the part of the effect that does. #}
{%- set vectors = {
  'error_t': 'error_t', 'error_c': 'error_c', 'reach_t': 'reach_t', 'reach_c': 'reach_c',
  'change': 'kept * (error_t - error_c)', 'drift': 'kept * error_c',
} %}
{%- set forms = {
  'rss_t': ('error_t', 'error_t'), 'rss_tc': ('error_t', 'error_c'), 'rss_c': ('error_c', 'error_c'),
  'far_t': ('reach_t', 'reach_t'), 'far_tc': ('reach_t', 'reach_c'), 'far_c': ('reach_c', 'reach_c'),
  'pooled_t': ('change', 'change'), 'pooled_tc': ('change', 'drift'), 'pooled_c': ('drift', 'drift'),
} %}
cuped_forms as {{ d.step_hint }}(
  select
    {{ keys }},
    job, task, arm, control_arm, n, n_t, n_c, n_all, rounding, max(level_t) as level_t, max(level_c) as level_c, max(effect) as effect,
  {%- for name, (left, right) in forms.items() %}
    {%- if not ratios and left == 'change' %}
    0 as {{ name }},
    {%- else %}
    {% for j in (shape.all if name.startswith('rss') else shape.pivots) -%}
    sum(case when i = {{ j }} then {{ vectors[left] }} else 0 end) * sum({{ vectors[right] }} * s_{{ j }}){{ '\n      + ' if not loop.last }}
    {%- else %}0{% endfor %}
    {%- if name.startswith('pooled') %}
      + n * sum({{ vectors[left] }} * offset_own) * sum({{ vectors[right] }} * offset_own)
    {%- endif %} as {{ name }},
    {%- endif %}
  {%- endfor %}
  {%- for side in sides %}
    power(sum(abs(error_{{ side }}) * noise), 2) as noise_{{ side }},
  {%- endfor %}
    case when n - 1 - sum(leverage) > 1e-6 then n - 1 - sum(leverage) end as nu,
    max(scale_1{{ ' / coalesce(scale_2, 1)' if ratios }}) as unit_size,
    max(case when i = outcomes + 1 and kept = 1 then -residual_1 * (scale_1 / scale) end) as theta,
    sum((offset_t - offset_c) * (reach_t - reach_c)) as imbalance,
    sum(kept) as tested,
    '' {%- for j in shape.covariates %}
      || max(case when i = {{ j }} and i > outcomes and kept = 0 then ', ' || label else '' end){% endfor %} as unused
  from cuped_levels
  group by {{ keys }}, job, task, arm, control_arm, n, n_t, n_c, n_all, rounding
),
{#- A residual sum within its rounding is 0, and `lost` is how much of it rounding may have hidden. #}
{%- set pool = 'sum({0}) ' ~ across if method.se_type == 'classical' else '{0}' %}
{%- set divisor = 'nullif(round(' ~ pool.format('nu') ~ '), 0)' if method.se_type == 'classical' else 'nu' %}
{%- set spread = 'coalesce(' ~ pool ~ ' / ' ~ divisor ~ ', 0)' %}
cuped_spreads as {{ d.step_hint }}(
  select
    *,
  {%- for side, arm in sides.items() %}
    {{ flush.format('far_' ~ side) }} + case when arm = {{ arm }} and n > 0 then 1 / nullif(n, 0) else 0 end as weight_{{ side }},
    {{ spread.format('case when rss_{0} > noise_{0} then {1} else 0 end'.format(side, flush.format('rss_' ~ side))) }} as spread_{{ side }},
    {{ pool.format(flush.format('noise_' ~ side) ~ ' * case when rss_{0} > noise_{0} then 1e-9 / rounding else 1e3 end'.format(side)) }}
      / greatest({{ pool.format('n') }}, 1) as lost_{{ side }},
  {%- endfor %}
    {{ flush.format('far_tc') }}
      * {{ spread.format('case when rss_t > noise_t and rss_c > noise_c then ' ~ flush.format('rss_tc') ~ ' else 0 end') }} as shared
  from cuped_forms
),
{%- set part = '(weight_t * spread_t + weight_c * spread_c - 2 * shared)' %}
{%- set of_mean = 'sum({0}) / greatest(n_all * (n_all - 1), 1)' %}
cuped_variances as {{ d.step_hint }}(
  select
    {{ keys }},
    job, n_t, n_c, max(level_t) as level_t, max(level_c) as level_c, max(effect) as effect,
    case when sum{{ part }} > 1e-13 * sum(weight_t * spread_t + weight_c * spread_c) then sum{{ part }} else 0 end
      + {{ of_mean.format('pooled_t') }} as seen_variance,
    sum(shared - weight_c * spread_c) + {{ of_mean.format('pooled_tc') }} as covariance,
    sum(weight_c * spread_c) + {{ of_mean.format('pooled_c') }} as control_variance,
    sum(weight_t * lost_t + weight_c * lost_c) as least_trusted,
  {%- if method.se_type == 'classical' %}
    round(sum(nu)) as df,
  {%- else %}
    power(sum({{ flush.format(part) }}), 2) / nullif(sum(power({{ flush.format(part) }}, 2) / nu), 0) as df,
  {%- endif %}
    count(case when arm in (target, control_arm) then nu end) as estimable,
    count(case when arm = target and rss_t > noise_t then 1 end) as varies_t,
    count(case when arm = control_arm and rss_c > noise_c then 1 end) as varies_c,
    max(unit_size) as unit_size, max(theta) as theta, max(imbalance) as imbalance, max(tested) as tested, max(unused) as unused
  from cuped_spreads
  group by {{ keys }}, job, n_t, n_c, n_all
),
{#- A variant that does not vary, beside one of twice its size, is given that one's variance. #}
cuped_widened as {{ d.step_hint }}(
  select
    *
  {%- for own, other in ['tc', 'ct'] %},
    {% if method.se_type == 'welch' -%}
    max(case when job = 'plain' and varies_{{ own }} = 0 and n_{{ own }} > 0 and n_{{ other }} >= 2 * n_{{ own }}
      then seen_variance * (n_{{ other }} / nullif(n_{{ own }}, 0) - 1) else 0 end) {{ cuped_sql._group_window(d, 'fit, target') }}
    {%- else %}0{% endif %} as unseen_{{ own }}
  {%- endfor %}
  from cuped_variances
),
cuped_judged as {{ d.step_hint }}(
  select
    *,
    case
      when fault is not null then fault
      when n_c = 0 then 'no_control'
      when estimable < 2 then 'too_few_units'
      when effect is null then 'zero_denominator'
      when varies_t + varies_c = 0 or coalesce(df, 0) = 0 or effect_variance < {{ d.number.format('1e-100') }} then 'no_variance'
      when sqrt(effect_variance) * unit_size < {{ d.number.format('1e-150') }} then 'no_variance'
      when effect_variance < least_trusted or sqrt(effect_variance) * unit_size > {{ d.number.format('1e154') }} then 'out_of_range'
      else 'ok'
    end as status
  from (select *, seen_variance + unseen_t + unseen_c as effect_variance from cuped_widened) as totals
),
{%- set of_job = "max(case when job = '{0}' then {1} end)" %}
{%- set if_ok = "max(case when job = '{0}' and status = 'ok' then {1} end)" %}
cuped_effects as {{ d.step_hint }}(
  select
    {{ keys }},
  {%- for name in ['status', 'n_t', 'n_c', 'level_t', 'level_c', 'unit_size'] %}
    {{ of_job.format('adjusted', name) }} as {{ name }},
  {%- endfor %}
  {%- for name in ['effect', 'df', 'theta'] %}
    {{ if_ok.format('adjusted', name) }} as {{ name }},
  {%- endfor %}
    {%- set unused = "case when unused <> '' then '; ' || substr(unused, 3) || ' left out of the fit as constant or collinear' else '' end" %}
    {%- set widened = cuped_sql._literal(d, "; the smaller variant does not vary, so it is given the other's variance") %}
    {{ if_ok.format('adjusted', (unused ~ '\n      || ' if method.estimator != 'unadjusted' else '')
      ~ 'case when unseen_t + unseen_c > 0 then ' ~ widened ~ " else '' end") }} as fit_notes,
    {{ if_ok.format('adjusted', 'sqrt(effect_variance)') }} as effect_error,
    {{ if_ok.format('adjusted', flush.format('covariance - unseen_c')) }} as covariance,
    {{ if_ok.format('adjusted', flush.format('control_variance + unseen_c')) }} as control_variance,
    {{ if_ok.format('plain', 'effect') }} as plain_estimate,
    {{ if_ok.format('plain', 'sqrt(effect_variance)') }} as plain_error,
    {{ of_job.format('balance', 'imbalance * n_t * n_c * (n_t + n_c - 1) / greatest(n_t + n_c, 1)') }} as imbalance,
    {{ of_job.format('balance', 'case when n_t > 1 and n_c > 1 then nullif(tested, 0) end') }} as tested
  from cuped_judged
  group by {{ keys }}
)
{%- endmacro %}
