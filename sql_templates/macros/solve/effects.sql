{#- From cuped_solved to cuped_effects: one row per result, with its estimate, variance and status, still in
    scaled units. This is cuped_sql/stats/variance.py and effects.py in SQL. _t is the target and _c control.
    least_df, cancelled, margin, typical_error, least_doubt and most_doubt are the constants of those names in Python. -#}
{% macro _effects_ctes(d, method, shape) -%}
{%- set within = cuped_sql._group_window(d, 'task, arm') %}
{%- set across = cuped_sql._group_window(d, 'task') %}
{%- set flush = d.flush_scaled %}
{%- set keys = shape.carried ~ ', ' ~ shape.comparison %}
{%- set least_df, cancelled, margin, typical_error = '1e-6', '1e-13', '1e3', '1e-9' %}
{%- set least_doubt, most_doubt = cuped_sql._float_literal(d, 0.01), cuped_sql._float_literal(d, 0.36) %}
{#- Past these, a scaled variance or the square of a standard error would underflow or overflow. #}
{%- set least_variance = cuped_sql._float_literal(d, '1e-100') %}
{%- set least_error, most_error = cuped_sql._float_literal(d, '1e-150'), cuped_sql._float_literal(d, '1e154') %}
{%- set sides = {'t': 'target', 'c': 'control_arm'} %}
{%- set size = shape.size %}
{#- These are sums of fractions, whose last bits vary from row to row, so nothing may group by them. #}
{%- set of_pair = ['pooled_divisor'] + (['effective_n_t', 'effective_n_c'] if shape.stratified else []) %}
{%- set of_variant = ['effective_n', 'df_share'] if shape.stratified else [] -%}
cuped_means as {{ d.step_hint }}(
  select
    *
  {%- for m in shape.outcomes %},
    sum(case when i = {{ m }} then shift else 0 end) {{ within }} as shift_{{ m }},
    max(case when i = {{ m }} then case when outcomes >= {{ m }} then scale else 1 end end) {{ within }} as scale_{{ m }}
    {%- for side in sides %},
    sum(residual_{{ m }} * offset_{{ side }}) {{ within }} as shifted_{{ m }}_{{ side }},
    max(case when i = {{ m }} then mean_noise_{{ side }} end) {{ within }} as mean_noise_{{ m }}_{{ side }}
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
    case when abs(shifted_1_{{ side }} + shift_1) > mean_noise_1_{{ side }} then {{ flush.format('shifted_1_' ~ side ~ ' + shift_1') }} else 0 end as value_{{ side }},
    case
      when {{ size }}_{{ side }} > 0 and outcomes = 1 then 1
    {%- if ratios %}
      when {{ size }}_{{ side }} > 0 and least(abs(shifted_2_{{ side }} + shift_2), abs(raw_{{ side }})) > mean_noise_2_{{ side }}
        and sign(shifted_2_{{ side }} + shift_2) = sign(raw_{{ side }}) then shifted_2_{{ side }} + shift_2
    {%- endif %}
    end as per_{{ side }}
  {%- endfor %}
  from cuped_means
),
{#- The delta method: `error` is the combination of columns that a variant's mean, or ratio, errs by. #}
cuped_gradients as {{ d.step_hint }}(
  select
    *,
  {%- for side in sides %}
    {%- set error = '(residual_1 - value_{0} / per_{0} * residual_2) / per_{0}' if ratios else 'residual_1 / per_{0}' %}
    value_{{ side }} / per_{{ side }} as mean_{{ side }},
    {{ flush.format('coalesce(' ~ error.format(side) ~ ', 0)') }} as error_{{ side }},
  {%- endfor %}
    {{ flush.format('(shifted_1_t - shifted_1_c' ~ (' - value_c / per_c * (shifted_2_t - shifted_2_c)) / per_t' if ratios else ') / per_t')) }} as effect
  from cuped_denominators
),
{#- Per variant, quadratic forms in its own cross-products: the residual sum of squares, the part of the squared
    weights that the slopes add, and what the pooled covariate means' own error adds to the effect and to control. #}
{%- set slope_change, slope_c = 'kept * (error_t - error_c)', 'kept * error_c' %}
{%- set errors = {'t': ('error_t', 'error_t'), 'tc': ('error_t', 'error_c'), 'c': ('error_c', 'error_c')} %}
{%- set quadratics = {
  'rss': ('e' if shape.stratified else 's', shape.all, errors),
  'x_weights': ('s', shape.pivots, {'t': ('x_weight_t', 'x_weight_t'), 'tc': ('x_weight_t', 'x_weight_c'), 'c': ('x_weight_c', 'x_weight_c')}),
  'pooled': ('p' if shape.stratified else 's', shape.pivots, {'t': (slope_change, slope_change), 'tc': (slope_change, slope_c), 'c': (slope_c, slope_c)}),
} %}
{#- With strata, the classical error and the floor each weight the residuals in a way of their own. #}
{%- set rss = 'unweighted' if shape.stratified and method.se_type == 'classical' else 'rss' %}
{%- set alike = 'alike' if shape.stratified and shape.floored else 'rss' %}
{%- for name, matrix in [(rss, 's'), (alike, 'a')] if name != 'rss' %}{% do quadratics.update({name: (matrix, shape.all, errors)}) %}{% endfor %}
cuped_quadratics as {{ d.step_hint }}(
  select
    {{ keys }},
    job, task, arm, control_arm, n, n_t, n_c, rounding,
  {%- for name in ['mean_t', 'mean_c', 'effect'] + of_pair + of_variant %} max({{ name }}) as {{ name }},{% endfor %}
  {%- for name, (matrix, positions, pairs) in quadratics.items() %}
    {%- for suffix, (left, right) in pairs.items() %}
    {% if left == slope_change and not ratios %}0
      {%- else %}
        {%- for j in positions -%}
      sum(case when i = {{ j }} then {{ left }} else 0 end) * sum({{ right }} * {{ matrix }}_{{ j }}){{ '\n      + ' if not loop.last }}
        {%- else %}0{% endfor %}
        {%- if name == 'pooled' and not shape.stratified %} + n * sum({{ left }} * offset_own) * sum({{ right }} * offset_own){% endif %}
      {%- endif %} as {{ name }}_{{ suffix }},
    {%- endfor %}
  {%- endfor %}
  {%- if shape.floored %}
    max(squared_skewness) as squared_skewness,
    {%- set own_per = 'case arm when target then per_t when control_arm then per_c end' %}
    max(case when i = 1 and outcomes = 2 then {{ 'a' if shape.stratified else 's' }}_1 / power({{ own_per }}, 2) end) as of_value,
    {#- `doubt` is of_denominator in variance.py. It is NULL for a variant that is neither of the two. #}
    {%- if ratios %}
      {%- set own_raw = 'case arm when target then raw_t when control_arm then raw_c end' %}
    max(case when i = 2 and outcomes = 2 and {{ own_per }} is not null
      then greatest({{ 'e' if shape.stratified else 's' }}_2, 0) / nullif({{ 'centred_df' if shape.stratified else '(n - 1)' }} * {{ size }}, 0)
        / power(least(abs({{ own_per }}), abs({{ own_raw }})), 2) end) as doubt,
    {%- endif %}
  {%- endif %}
  {%- for side in sides %}
    power(sum(abs(error_{{ side }}) * noise), 2) as noise_{{ side }},
  {%- endfor %}
    {%- set left_df = ('max(centred_df)' if shape.stratified else 'n - 1') ~ ' - sum(leverage)' %}
    case when {{ left_df }} > {{ least_df }} then {{ left_df }} end as nu,
    max(scale_1{{ ' / coalesce(scale_2, 1)' if ratios }}) as unit_size,
    max(case when i = outcomes + 1 and kept = 1 and {{ cuped_sql._is_named('label') }} then -residual_1 * (scale_1 / scale) end) as theta,
    sum((offset_t - offset_c) * (x_weight_t - x_weight_c)) as wald,
    sum(kept) as wald_df,
    '' {%- for j in shape.covariates %}
      || max(case when i = {{ j }} and i > outcomes and kept = 0 and {{ cuped_sql._is_named('label') }} then ', ' || label else '' end){% endfor %} as unused
  from cuped_gradients
  group by {{ keys }}, job, task, arm, control_arm, n, n_t, n_c, rounding
),
{#- A residual sum within its rounding is 0, and `lost` is how much of it rounding may have hidden. #}
{%- set pool = 'sum({0}) ' ~ across if method.se_type == 'classical' else '{0}' %}
{%- set divisor = 'nullif(round(' ~ pool.format('nu') ~ '), 0)' if method.se_type == 'classical' else 'nu' %}
{%- set mse = 'coalesce(' ~ pool ~ ' / ' ~ divisor ~ ', 0)' %}
{%- set beyond_noise = 'case when {0}_{1} > noise_{1} then ' ~ flush.format('{0}_{1}') ~ ' else 0 end' %}
cuped_mse as {{ d.step_hint }}(
  select
    *,
  {%- for side, arm in sides.items() %}
    {{ flush.format('x_weights_' ~ side) }} + case when arm = {{ arm }} and {{ size }} > 0 then 1 / nullif({{ size }}, 0) else 0 end as weight_{{ side }},
    {{ mse.format(beyond_noise.format(rss, side)) }} as mse_{{ side }},
    {{ pool.format(flush.format('noise_' ~ side) ~ ' * case when rss_{0} > noise_{0} then {1} / rounding else {2} end'.format(side, typical_error, margin)) }}
      / greatest({{ pool.format('n') }}, 1) as lost_{{ side }},
  {%- endfor %}
    {{ flush.format('x_weights_tc') }}
      * {{ mse.format('case when {0}_t > noise_t and {0}_c > noise_c then {1} else 0 end'.format(rss, flush.format(rss ~ '_tc'))) }} as shared
  from cuped_quadratics
),
{#- `part` is a variant's share of the effect's variance. The df of welch are Welch and Satterthwaite's. #}
{%- set part = '(weight_t * mse_t + weight_c * mse_c - 2 * shared)' %}
{%- set of_mean = 'sum({0}) / greatest(max(pooled_divisor), 1)' %}
{%- set useful_df = '(nu * df_share)' if shape.stratified else 'nu' %}
cuped_variances as {{ d.step_hint }}(
  select
    {{ keys }},
    job, n_t, n_c,
  {%- for name in ['mean_t', 'mean_c', 'effect'] + of_pair[1:] %} max({{ name }}) as {{ name }},{% endfor %}
  {%- for side, arm in sides.items() %}
    {{ 'coalesce(max(case when arm = ' ~ arm ~ ' then doubt end), 0)' if shape.floored and ratios else 0 }} as doubt_{{ side }},
  {%- endfor %}
    case when sum{{ part }} > {{ cancelled }} * sum(weight_t * mse_t + weight_c * mse_c) then sum{{ part }} else 0 end as fit_variance,
    sum(shared - weight_c * mse_c) as fit_covariance,
    {{ of_mean.format('pooled_t') }} as pooled_variance,
    {{ of_mean.format('pooled_tc') }} as pooled_covariance,
  {%- if shape.floored %}
    max(squared_skewness) as squared_skewness,
    sum(weight_t + weight_c - 2 * {{ flush.format('x_weights_tc') }}) as weights,
    {%- set squares = 'sum(case arm when target then ' ~ beyond_noise.format(alike, 't') ~ ' when control_arm then ' ~ beyond_noise.format(alike, 'c') ~ ' end)' %}
    {{ squares }} / sum(case when arm in (target, control_arm) then nu end) as spread,
    coalesce(sum(of_value) / nullif({{ squares }}, 0), 0) as shrinkage,
  {%- endif %}
    sum(weight_c * mse_c) + {{ of_mean.format('pooled_c') }} as control_variance,
    sum(weight_t * lost_t + weight_c * lost_c) as least_reliable,
  {%- if method.se_type == 'classical' %}
    round(sum(nu)) as df,
  {%- else %}
    power(sum({{ flush.format(part) }}), 2) / nullif(sum(power({{ flush.format(part) }}, 2) / {{ useful_df }}), 0) as df,
  {%- endif %}
    count(case when arm in (target, control_arm) then {{ useful_df }} end) as estimable,
    count(case when arm = target and rss_t > noise_t then 1 end) as varies_t,
    count(case when arm = control_arm and rss_c > noise_c then 1 end) as varies_c,
    max(unit_size) as unit_size, max(theta) as theta, max(wald) as wald, max(wald_df) as wald_df, max(unused) as unused
  from cuped_mse
  group by {{ keys }}, job, n_t, n_c
),
{#- A variant that does not vary, beside one of twice its size, is given that one's variance. The floor moves
    the variance towards the pooled one. Whichever adds more is taken. #}
cuped_borrowed as {{ d.step_hint }}(
  select
    *,
  {%- for own, other in ['tc', 'ct'] %}
    {%- set own_n, other_n = size ~ '_' ~ own, size ~ '_' ~ other %}
    {% if method.se_type != 'classical' -%}
    max(case when job = 'plain' and varies_{{ own }} = 0 and {{ own_n }} > 0 and {{ other_n }} >= 2 * {{ own_n }}
      then fit_variance * ({{ other_n }} / nullif({{ own_n }}, 0) - 1) else 0 end) {{ cuped_sql._group_window(d, 'fit, target') }}
    {%- else %}0{% endif %} as borrowed_{{ own }},
  {%- endfor %}
  {%- if shape.floored %}
    case when weights * spread - fit_variance > {{ typical_error }} * fit_variance then floor_share * (weights * spread - fit_variance) else 0 end as floored,
    floor_share * (spread / nullif({{ size }}_c, 0) + fit_covariance) as floored_c
  {%- else %}
    0 as floored, 0 as floored_c
  {%- endif %}
  from {{ cuped_sql._with_floor_share(d, shape) if shape.floored else 'cuped_variances' }}
),
cuped_judged as {{ d.step_hint }}(
  select
    *,
    case
      when fault is not null then fault
      when n_c = 0 or (n_t > 0 and {{ size }}_t = 0) then 'no_control'
      when estimable < 2 then 'too_few_units'
      when effect is null then 'zero_denominator'
      when greatest(doubt_t, doubt_c) > {{ most_doubt }} then 'too_few_units'
      when varies_t + varies_c = 0 or coalesce(df, 0) = 0 or effect_variance < {{ least_variance }} then 'no_variance'
      when sqrt(effect_variance) * unit_size < {{ least_error }} then 'no_variance'
      when effect_variance < least_reliable or sqrt(effect_variance) * unit_size > {{ most_error }} then 'out_of_range'
      else 'ok'
    end as status
  from (
    select
      *,
      fit_variance + pooled_variance + greatest(floored, borrowed_t + borrowed_c) as effect_variance,
      case when floored > borrowed_t + borrowed_c then floored_c else borrowed_c end as added_c
    from cuped_borrowed
  ) as totals
),
{%- set of_job = "max(case when job = '{0}' then {1} end)" %}
{%- set if_ok = "max(case when job = '{0}' and status = 'ok' then {1} end)" %}
cuped_effects as {{ d.step_hint }}(
  select
    {{ keys }},
  {%- for name in ['status', 'n_t', 'n_c', 'unit_size'] %}
    {{ of_job.format('adjusted', name) }} as {{ name }},
  {%- endfor %}
  {%- for side in sides %}
    {{ of_job.format('adjusted', 'case when doubt_{0} <= {1} then mean_{0} end'.format(side, most_doubt)) }} as mean_{{ side }},
  {%- endfor %}
  {%- for name in ['effect', 'theta'] %}
    {{ if_ok.format('adjusted', name) }} as {{ name }},
  {%- endfor %}
    {{ if_ok.format('adjusted', 'df / greatest(1, df * (greatest(doubt_t, doubt_c) - ' ~ least_doubt ~ '))') }} as df,
    {{ 'cast(null as ' ~ d.types.text ~ ')' if method.estimator == 'unadjusted' else if_ok.format('adjusted', "nullif(substr(unused, 3), '')") }} as unused_covariates,
    {{ if_ok.format('adjusted', 'case when borrowed_t + borrowed_c > 0 then 1 else 0 end') }} as borrowed_variance,
    {{ if_ok.format('adjusted', 'case when borrowed_t + borrowed_c = 0 then sqrt(effect_variance / nullif(fit_variance + pooled_variance, 0)) end') }} as floor_factor,
    {{ if_ok.format('adjusted', 'sqrt(effect_variance)') }} as effect_error,
    {{ if_ok.format('adjusted', flush.format('fit_covariance + pooled_covariance - added_c')) }} as covariance,
    {{ if_ok.format('adjusted', flush.format('abs(control_variance) + added_c')) }} as control_variance,
    {{ if_ok.format('plain', 'effect') }} as plain_estimate,
    {{ if_ok.format('plain', 'sqrt(effect_variance)') }} as plain_error,
    {{ of_job.format('balance', 'wald * {0}_t * {0}_c * (n_t + n_c - 1) / greatest({0}_t + {0}_c, 1)'.format(size)) }} as wald,
    {{ of_job.format('balance', 'case when n_t > 1 and n_c > 1 then nullif(wald_df, 0) end') }} as wald_df
  from cuped_judged
  group by {{ keys }}
)
{%- endmacro %}
