{#- The keys of a spec's raw `source` may come as that mapping, or as arguments of their own. -#}
{% macro units(source={}) -%}
{%- set d = cuped_sql._dialect(adapter.type()) %}
{%- if varargs or source is not mapping or source.get('metadata') %}
  {%- do cuped_sql._refuse('units', "name each argument, as in assignments={'table': ref(...), 'time': ...}.") %}
{%- endif %}
{%- for statement in d.large_joins if execute %}{% do run_query(statement) %}{% endfor %}
{%- for key in source if key not in kwargs %}{% do kwargs.update({key: source[key]}) %}{% endfor -%}
{{ cuped_sql._raw_units_query(d, cuped_sql._surveyed_if_built(d, cuped_sql._read_raw(d, kwargs))) }}
{%- endmacro %}
