{#- A correction for many comparisons takes two steps. `share` is each row's share of one test, and NULL
    where it has no p-value. A window's frame includes the rows that tie. -#}
{% macro _scaled_p_value(d, correction, p_value, family, share) %}
  {% set tests = 'sum(' ~ share ~ ') ' ~ cuped_sql._group_window(d, family) %}
  {% set tests_so_far = 'sum({0}) over (partition by {1} order by {2}'.format(share, family, p_value) %}
  {% do return({
    'none': p_value,
    'bonferroni': p_value ~ ' * ' ~ tests,
    'holm': p_value ~ ' * ' ~ tests_so_far ~ ' desc)',
    'bh': p_value ~ ' * ' ~ tests ~ ' / ' ~ tests_so_far ~ ')',
  }[correction]) %}
{% endmacro %}


{% macro _monotone_p_value(d, correction, p_value, family, scaled) %}
  {% set template = {
    'holm': 'max({0}) over (partition by {1} order by {2})',
    'bh': 'min({0}) over (partition by {1} order by {2} desc)',
  }.get(correction, '{0}') %}
  {% do return('case when ' ~ p_value ~ ' is not null then least(' ~ template.format(scaled, family, p_value) ~ ', 1) end') %}
{% endmacro %}
