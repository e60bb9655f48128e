{#- What to select from, with its columns' kinds by name. There are none to be had while dbt parses, before
    the input is built, or for an ephemeral model or a query. `spellings` finds names by their lower case. -#}
{% macro _dbt_input(d, place, source, extra=[]) %}
  {% if extra %}{% do cuped_sql._arg_error(place, "only the input goes by position. Name the rest, as in variant='variant'.") %}{% endif %}
  {% set input = {'sql': source | string, 'stored': false, 'switched': none, 'columns': {}, 'spellings': {}} %}
  {% if source is mapping and source.get('metadata', {}).get('type', '').endswith('Relation') %}
    {% set built = execute and not source.is_cte %}
    {% do input.update({'stored': not source.is_cte}) %}
    {% for column in (adapter.get_columns_in_relation(source) if built else []) %}
      {% do input.columns.update({column.name: cuped_sql._kind_of(d, column.dtype)}) %}
      {% do input.spellings.setdefault(column.name.lower(), []).append(column.name) %}
    {% endfor %}
    {% if 'cuped_switched' in input.spellings %}{% do input.update({'switched': 'cuped_switched = 1'}) %}{% endif %}
  {% elif source is mapping and source | list == ['query'] %}
    {% do input.update({'sql': cuped_sql._query_source(d, cuped_sql._arg_text(place ~ '.query', source.query))}) %}
  {% elif source is not string or not source.strip() %}
    {% do cuped_sql._arg_expected(place, "ref(...), source(...) or {'query': ...}", source) %}
  {% else %}
    {% do input.update({'stored': '(' not in source}) %}
  {% endif %}
  {% do return(input) %}
{% endmacro %}


{#- A bare `timestamp` may be zoned on an engine that has another name for a naive one. -#}
{% macro _kind_of(d, type) %}
  {% set words = type.lower().replace('(', ' ').split() %}
  {% if type.endswith(']') %}{% do return('other') %}{% endif %}
  {% if words == ['timestamp'] and d.types.timestamp != 'timestamp' %}{% do return('unknown') %}{% endif %}
  {% if words[0].startswith('timestamp') or words[0] == 'datetime' %}
    {% do return('timestamptz' if 'with' in words or words[0].endswith(('ptz', '_tz', '_ltz')) else 'timestamp') %}
  {% endif %}
  {% for kind, names in {
    'integer': 'tinyint smallint integer int bigint hugeint utinyint usmallint uinteger ubigint uhugeint',
    'number': 'real float double decimal numeric number',
    'boolean': 'boolean',
    'text': 'text varchar character char string',
    'date': 'date',
  }.items() if words[0] in names.split() %}
    {% do return(kind) %}
  {% endfor %}
  {% do return('other') %}
{% endmacro %}


{#- dbt hands a test its column as SQL: a name, a quoted name or an expression. -#}
{% macro _tested_column(d, column_name) %}
  {% set name = cuped_sql._arg_text('column_name', column_name) %}
  {% do return(name if name.isidentifier() else {'sql': name}) %}
{% endmacro %}
