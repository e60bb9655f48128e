{#- The relation that a macro reads, and its columns. -#}

{% macro _is_relation(value) %}
  {% do return(value is mapping and value.get('metadata', {}).get('type', '').endswith('Relation')) %}
{% endmacro %}


{#- What to select from, with its columns' kinds by name. There are none to be had while dbt parses, before
    the input is built, or for an ephemeral model. A query has them only with `describe`.
    `spellings` finds names by their lower case. -#}
{% macro _dbt_input(d, place, source, extra=[], describe=false) %}
  {% if extra %}{% do cuped_sql._refuse(place, "only the input goes by position. Name the rest, as in variant='variant'.") %}{% endif %}
  {% set input = {'sql': source | string, 'stored': false, 'definition': {'table': source | string}, 'columns': {}, 'spellings': {}} %}
  {% if cuped_sql._is_relation(source) %}
    {% do input.update({'stored': not source.is_cte, 'definition': {'table': source.schema ~ '.' ~ source.identifier}}) %}
    {% for column in (adapter.get_columns_in_relation(source) if execute and input.stored else []) %}
      {% do input.columns.update({column.name: cuped_sql._kind_of(d, column.dtype)}) %}
    {% endfor %}
  {% elif source is mapping and source | list == ['query'] %}
    {% set query = cuped_sql._checked(cuped_sql._schemas().text, source.query, place ~ '.query') %}
    {% do input.update({'sql': cuped_sql._query_source(d, query), 'definition': source}) %}
  {% elif source is not string or not source.strip() %}
    {% do cuped_sql._expected(place, "ref(...), source(...) or {'query': ...}", source) %}
  {% else %}
    {% do input.update({'stored': '(' not in source}) %}
  {% endif %}
  {% if describe and execute and not (input.stored and cuped_sql._is_relation(source)) %}
    {% for name in cuped_sql._described_names(place, input.sql) %}{% do input.columns.update({name: 'unknown'}) %}{% endfor %}
  {% endif %}
  {% for name in input.columns %}{% do input.spellings.setdefault(name.lower(), []).append(name) %}{% endfor %}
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
    'number': 'real float double decimal numeric number decfloat',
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
  {% set name = cuped_sql._checked(cuped_sql._schemas().text, column_name, 'column_name') %}
  {% do return(name if name.isidentifier() else {'sql': name}) %}
{% endmacro %}


{#- A column of `input` (see _dbt_input), as the plan holds it. -#}
{% macro _column(d, input, place, value, numeric=false) %}
  {% if value is mapping %}
    {% do return({'label': value.get('name') or value.sql, 'sql': cuped_sql._enclose(value.sql), 'kind': 'unknown'}) %}
  {% elif not input.columns %}
    {% do return({'label': value, 'sql': cuped_sql._quote_typed(d, value), 'kind': 'unknown'}) %}
  {% endif %}

  {% set matches = [value] if value in input.columns else input.spellings.get(value.lower(), []) %}
  {% if matches | length != 1 %}
    {% set remedy = 'Spell one exactly: ' ~ matches | join(', ') if matches
      else 'If it is new, build that model first. Otherwise choose from ' ~ input.columns | join(', ') | truncate(600) %}
    {% do cuped_sql._refuse(place, 'no column "' ~ value ~ '" in ' ~ input.sql ~ '. ' ~ remedy ~ '.') %}
  {% endif %}
  {% set kind = input.columns[matches[0]] %}
  {% if numeric and kind not in ['integer', 'number', 'boolean', 'unknown'] %}
    {% set levels = ", or use its values as levels with {'category': ...}" if '.covariates[' in place else '' %}
    {% do cuped_sql._refuse(place, '"' ~ value ~ '" holds ' ~ ('no' if kind == 'other' else kind ~ ', not')
      ~ " numbers. Convert it with {'sql': ...}" ~ levels ~ '.') %}
  {% endif %}
  {% do return({'label': value, 'sql': cuped_sql._quote(d, matches[0]), 'kind': kind}) %}
{% endmacro %}


{#- A column to group by. Among numbers NaN is then NULL, and -0 is 0. -#}
{% macro _key_column(d, input, place, value) %}
  {% set column = cuped_sql._column(d, input, place, value) %}
  {% do return(dict(column, sql=d.number_key.format(column.sql)) if column.kind == 'number' else column) %}
{% endmacro %}


{% macro _id_column(d, input, place, value) %}
  {% set column = cuped_sql._key_column(d, input, place, value) %}
  {% do return(dict(column, sql=cuped_sql._id_key(d, column))) %}
{% endmacro %}


{#- Ends a test's `where`. Under --empty there are no rows to test, which at any other time is a failure. -#}
{% macro _unless_empty_run() %}
  {% do return(' and 1 = 0' if flags.EMPTY else '') %}
{% endmacro %}
