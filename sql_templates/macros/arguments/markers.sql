{#- Markers are the columns, named cuped_..., by which a table of units says more about them: their day of
    assignment, their open windows and so on. Defaults rest on them, so one that is missed gives a wrong answer. -#}

{% macro _marker(d, input, name) %}
  {% set stored = input.spellings.get(name.lower()) %}
  {% do return(cuped_sql._column(d, input, name, stored[0]) if stored else none) %}
{% endmacro %}


{#- The markers with this prefix of the columns that some outcomes are made of. -#}
{% macro _markers_of(d, input, prefix, outcomes) %}
  {% set markers = [] %}
  {% for outcome in outcomes %}
    {% for name in (cuped_sql._names_in(outcome.sql) if outcome is mapping else [outcome]) %}
      {% set marker = cuped_sql._marker(d, input, cuped_sql._marker_name(prefix, name)) %}
      {% if marker and marker not in markers %}{% do markers.append(marker) %}{% endif %}
    {% endfor %}
  {% endfor %}
  {% do return(markers) %}
{% endmacro %}


{#- A metric's covariates with `auto` written out, as in cuped_sql/sources/automatic.py. -#}
{% macro _with_automatic(input, name, metric) %}
  {% set given, found = metric.covariates, [] %}
  {% if given is not none and 'auto' not in given or not input.spellings | select('ge', 'cuped_auto1_') | select('lt', 'cuped_auto5') | list %}
    {% do return(given) %}
  {% endif %}
  {% for outcome in [metric.value or name, metric.per] if outcome %}
    {% for total in (cuped_sql._names_in(outcome.sql) if outcome is mapping else [outcome]) %}
      {% for column in cuped_sql._automatic_names(total) if column in input.spellings %}{% do found.append(input.spellings[column][0]) %}{% endfor %}
    {% endfor %}
  {% endfor %}
  {% set own = (given or []) | reject('eq', 'auto') | list %}
  {% do return((found | unique | list)[:cuped_sql._schemas().limits.covariates - own | length] + own) %}
{% endmacro %}


{#- Every word and quoted name that is not a function, a comment or a literal. -#}
{% macro _names_in(sql) %}
  {% set skipped = "'[^']*'|--[^\\n]*|/[*].*?[*]/|[\\w$]+\\s*[(]" %}
  {% set found = modules.re.findall('(?s)' ~ skipped ~ '|"([^"]+)"|`([^`]+)`|([\\w$]+)', sql) %}
  {% do return(found | map('join') | select | list) %}
{% endmacro %}


{#- The names of the columns of a query, or of a table given as text. There are none if it reads an ephemeral
    model, whose SQL dbt adds only later, or if dbt is just compiling and a parent is not built. -#}
{% macro _described_names(place, sql) %}
  {% if '__dbt__cte__' in sql %}
    {% if cuped_sql._may_give_markers(sql, model.depends_on) %}
      {% do cuped_sql._refuse(place, "an ephemeral model's columns cannot be looked up, and this one may have those of"
        ~ ' cuped_sql.units that give strata, open windows and switchers. Materialize it as a view or a table.') %}
    {% endif %}
    {% do return([]) %}
  {% endif %}
  {% for id in model.get('depends_on', {}).get('nodes', []) if flags.WHICH in ['compile', 'generate'] %}
    {% set node = graph.nodes.get(id) or graph.sources.get(id) %}
    {% if node and node.relation_name and not cuped_sql._built_relation(node) %}{% do return([]) %}{% endif %}
  {% endfor %}
  {% do return(get_columns_in_query('select * from ' ~ sql)) %}
{% endmacro %}


{#- Whether this code names a marker, or reads a model that has one or may have. -#}
{% macro _may_give_markers(code, depends_on) %}
  {% set marker = cuped_sql._schemas().own_names.replace('cuped_', '\\bcuped_') %}
  {% if modules.re.search(marker, code) %}{% do return(true) %}{% endif %}
  {% for id in depends_on.nodes %}
    {% set node = graph.nodes.get(id) or graph.sources.get(id) or {} %}
    {% set relation = node.get('relation_name') and cuped_sql._built_relation(node) %}
    {% if relation %}
      {% if modules.re.search(marker, adapter.get_columns_in_relation(relation) | map(attribute='name') | join(' ')) %}{% do return(true) %}{% endif %}
    {% elif node.get('resource_type') == 'model' %}
      {% if 'macro.cuped_sql.units' in node.depends_on.macros or cuped_sql._may_give_markers(node.raw_code, node.depends_on) %}{% do return(true) %}{% endif %}
    {% endif %}
  {% endfor %}
  {% do return(false) %}
{% endmacro %}


{% macro _built_relation(node) %}
  {% do return(adapter.get_relation(node.database, node.schema, node.get('alias') or node.identifier)) %}
{% endmacro %}
