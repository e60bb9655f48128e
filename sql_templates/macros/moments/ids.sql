{#- Units' and clusters' ids. -#}

{#- An id in which empty or blank text is NULL. Nearly every id passes the first test, which costs far less. -#}
{% macro _id_key(d, column) %}
  {% if column.kind not in ['text', 'unknown'] %}{% do return(column.sql) %}{% endif %}
  {% set text = column.sql if column.kind == 'text' else d.text.format(column.sql) %}
  {% do return("case when {0} >= '!' then {2} when translate({1}, ' ' || chr(9) || chr(10) || chr(13), '') <> '' then {2} end"
    .format(d.text_order.format(text), text, column.sql)) %}
{% endmacro %}
