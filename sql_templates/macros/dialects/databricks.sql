{#- Spark's SQL. A SQL warehouse takes only a short list of settings, and the analyzer's is not among them. -#}
{% macro databricks__cuped_dialect(base) %}
  {% do return(dict(cuped_sql.spark__cuped_dialect(base), name='databricks', before_solve=none)) %}
{% endmacro %}
