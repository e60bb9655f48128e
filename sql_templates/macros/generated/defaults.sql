{#- Written by scripts/generate_macros.py from cuped_sql/spec/. Do not edit. -#}
{% macro _hashed_defaults() %}
  {% do return({
    'estimator': 'cuped',
    'se_type': 'auto',
    'missing': 'error',
  }) %}
{% endmacro %}
