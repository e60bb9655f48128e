{#- The variance floor. cuped_sql/stats/floor.py explains it and its constants. -#}

{% macro _even_ratio(d) %}
  {% do return(cuped_sql._float_literal(d, 1.2)) %}
{% endmacro %}


{#- Column i's sums over the target and control, each about its own plain mean: alias -> expression. -#}
{% macro _skewness_sums(shape, across) %}
  {% set mean = 'plain_mean' if shape.stratified else 'centre' %}
  {% set pair = 'sum(case when arm in (target, control_arm) then {0} else 0 end) ' ~ across %}
  {% do return({
    'second_sum': pair.format('squares - n * {0} * {0}'.format(mean)),
    'third_sum': pair.format('cubes - {0} * (3 * squares - 2 * n * {0} * {0})'.format(mean)),
    'second_noise': pair.format('rounding * squares'),
  }) %}
{% endmacro %}


{#- On an outcome's row, its squared skewness beyond chance. It is NULL where the floor does not apply. -#}
{% macro _squared_skewness(d, shape) -%}
{%- set chance, skew_noise = 4, 12 %}
{%- set small, large = 'least({0}_t, {0}_c)'.format(shape.size), 'greatest(n_t, n_c)' %}
{%- set skewness = d.flush_scaled.format('third_sum / second_sum * sqrt((n_t + n_c) / second_sum)') -%}
case
      when i > outcomes or {{ small }} = 0 or {{ large }} <= {{ cuped_sql._even_ratio(d) }} * {{ small }} then null
      when is_even and {{ large }} - {{ small }} <= {{ chance }} * sqrt({{ large }} + {{ small }}) then null
      when second_sum <= second_noise then 0
      else greatest(power({{ skewness }}, 2) - {{ skew_noise }} / (n_t + n_c), 0)
    end
{%- endmacro %}


{#- cuped_variances, with the share of the way from Welch's variance to the pooled one that skewness asks for. -#}
{% macro _with_floor_share(d, shape) -%}
{%- set first_order, onset, second_order, suspect = 0.75, 200, 0.1, 1.3 %}
{%- set inverse_size = '(1 / nullif({0}_t, 0) + 1 / nullif({0}_c, 0))'.format(shape.size) %}
{%- set unadjusted = "max(case when job = 'plain' then fit_variance end) " ~ cuped_sql._group_window(d, 'fit, target') -%}
(
    select
      *,
      case when skewed > 0 then least({{ first_order }}, {{ onset }} * skewed) + least({{ second_order }}, skewed / 2) else 0 end as floor_share
    from (
      select
        *,
        {{ inverse_size }} * (squared_skewness + case
          when fit_variance > 0 and fit_variance < weights * spread * (1 - {{ suspect }} * sqrt(2 * {{ inverse_size }}))
          then greatest({{ unadjusted }} / nullif(fit_variance, 0) - 1, shrinkage - 1, 0) else 0
        end) as skewed
      from cuped_variances
    ) as with_skew
  ) as with_share
{%- endmacro %}
