{% macro postgres__cuped_dialect(base) %}
  {% do return(dict(cuped_sql.postgres__cuped_dialect(base), step_hint='materialized /* from the project */ ')) %}
{% endmacro %}
