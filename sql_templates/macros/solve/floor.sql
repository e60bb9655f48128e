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


{#- On an outcome's row, the share of the way from Welch's variance to the pooled one that its skewness asks for. -#}
{% macro _floor_share(d, shape) -%}
{%- set chance, first_order, onset, second_order = 4, 0.75, 200, 0.1 %}
{%- set t, c = shape.size ~ '_t', shape.size ~ '_c' %}
{%- set skewness = d.flush_scaled.format('third_sum / second_sum * sqrt((n_t + n_c) / second_sum)') %}
{%- set skewed = 'power({0}, 2) * (1 / {1} + 1 / {2})'.format(skewness, t, c) -%}
case
      when i > outcomes or second_sum <= second_noise or least({{ t }}, {{ c }}) = 0 then 0
      when greatest({{ t }}, {{ c }}) <= {{ cuped_sql._even_ratio(d) }} * least({{ t }}, {{ c }}) then 0
      when is_even and abs({{ t }} - {{ c }}) <= {{ chance }} * sqrt({{ t }} + {{ c }}) then 0
      else least({{ first_order }}, {{ onset }} * {{ skewed }}) + least({{ second_order }}, {{ skewed }} / 2)
    end
{%- endmacro %}
