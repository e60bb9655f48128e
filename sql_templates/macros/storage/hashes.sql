{#- The text that metric_hash is a digest of, for Python and dbt alike. `design` and `metric` hold the keys
    that can change an estimate. Spellings that mean the same are made the same, and keys that are unset or
    at their default are left out, so that a new key changes no hash. -#}
{% macro _hashed_definition(design, name, metric) %}
  {% set keys = dict(design, **metric) %}
  {% set covariates = [] %}
  {% for column in metric.covariates or [] if design.estimator != 'unadjusted' %}
    {% do covariates.append(column.lower() if column is string else column | tojson | string) %}
  {% endfor %}
  {% do keys.update({'value': metric.value or name, 'covariates': covariates | unique(true) | sort(false, true)}) %}
  {% if not covariates and (design.estimator != 'three_step' or design.se_type in ['auto', 'welch']) %}
    {% do keys.update({'estimator': 'unadjusted'}) %}
  {% endif %}
  {% set definition, defaults = {}, cuped_sql._hashed_defaults() %}
  {% for key, value in keys.items() if value is not none and value | tojson != defaults.get(key) | tojson %}
    {% set is_name = value is string and key in ['variant', 'cluster', 'value', 'per'] %}
    {% do definition.update({key: value.lower() if is_name else value}) %}
  {% endfor %}
  {% do return(definition | tojson | string) %}
{% endmacro %}
