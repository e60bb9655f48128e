{#- The public macros' arguments, held to the schemas that cuped_sql/spec/ declares. -#}

{% macro _refuse(place, message) %}
  {% do exceptions.raise_compiler_error('cuped_sql: ' ~ place ~ ': ' ~ message) %}
{% endmacro %}


{% macro _expected(place, what, value) %}
  {% set shown = ([value] | string)[1:-1] | truncate(80) %}
  {% set got = 'an undefined name. Text needs quotes' if value is undefined else 'nothing' if value is none else shown %}
  {% do cuped_sql._refuse(place, 'expected ' ~ what ~ ', got ' ~ got ~ '.') %}
{% endmacro %}


{#- The value in its plain form, with defaults filled in. A fault stops the compilation. -#}
{% macro _checked(schema, value, place='') %}
  {% if schema.dbtRefuses %}{% do cuped_sql._refuse(place, schema.dbtRefuses) %}{% endif %}
  {% if value is undefined %}{% do cuped_sql._expected(place, 'a value', value) %}{% endif %}
  {% if schema.anyOf %}
    {% set options = schema.anyOf %}
    {% if value is mapping and options[0].type == 'string' %}
      {% for option in options[1:] if option.required[0] in value %}{% do return(cuped_sql._checked(option, value, place)) %}{% endfor %}
      {% set options = options[1:] %}
    {% elif options[1].type == ('object' if value is mapping else 'array' if value is sequence and value is not string else none) %}
      {% set options = options[1:] %}
    {% endif %}
    {% do return(cuped_sql._checked(options[0], value, place)) %}
  {% elif schema.properties %}
    {% do return(cuped_sql._checked_record(schema, {} if value is none else value, place)) %}
  {% elif schema.type in ['object', 'array'] %}
    {% do return(cuped_sql._checked_entries(schema, value, place)) %}
  {% endif %}
  {% set plain = cuped_sql._plain_value(schema, value) %}
  {% if plain is none %}{% do cuped_sql._expected(place, schema.title or 'one of ' ~ schema.enum | join(', '), value) %}{% endif %}
  {% do return(plain) %}
{% endmacro %}


{#- A key whose value is none counts as absent. -#}
{% macro _checked_record(schema, value, place) %}
  {% set keys, record = schema.properties, {} %}
  {% if value is not mapping %}{% do cuped_sql._expected(place, 'a mapping with keys from ' ~ keys | join(', '), value) %}{% endif %}
  {% set prefix = place ~ '.' if place else '' %}
  {% for key in value if key not in keys %}
    {% do cuped_sql._refuse(prefix ~ key, 'unknown key. Choose from ' ~ keys | join(', ') ~ '.') %}
  {% endfor %}
  {% for key, rule in keys.items() %}
    {% if key in value and value[key] is not none %}
      {% do record.update({key: cuped_sql._checked(rule, value[key], prefix ~ key)}) %}
    {% elif key in schema.required %}
      {% do cuped_sql._refuse(prefix ~ key, 'this is required, and is never guessed. Add it.') %}
    {% else %}
      {% do record.update({key: rule.get('default')}) %}
    {% endif %}
  {% endfor %}
  {% set choices = schema.get('oneOf', []) | map(attribute='required') | map('first') | list %}
  {% if choices and (record | items | selectattr(0, 'in', choices) | rejectattr(1, 'none') | list | length) != 1 %}
    {% do cuped_sql._refuse(place, 'this needs exactly one of ' ~ choices | join(', ') ~ '.') %}
  {% endif %}
  {% do return(record) %}
{% endmacro %}


{#- A list, for which one item alone may stand, or a mapping with names of the user's choosing. -#}
{% macro _checked_entries(schema, value, place) %}
  {% set is_list = schema.type == 'array' %}
  {% if is_list %}
    {% set value = [value] if value is string or value is mapping or value is not iterable else value | list %}
  {% elif value is not mapping or not value %}
    {% do cuped_sql._expected(place, 'a mapping with at least one name', value) %}
  {% endif %}
  {% set most, entries = schema.maxItems or schema.maxProperties, [] if is_list else {} %}
  {% if most and value | length > most %}
    {% do cuped_sql._refuse(place, value | length ~ ' entries are more than the limit of ' ~ most ~ '. Use fewer.') %}
  {% endif %}
  {% for each in value %}
    {% if is_list %}
      {% do entries.append(cuped_sql._checked(schema['items'], each, place ~ '[' ~ loop.index0 ~ ']')) %}
    {% else %}
      {% set name = cuped_sql._plain_value({'type': 'label'}, each) or cuped_sql._expected(place, 'a name', each) %}
      {% if name in entries %}{% do cuped_sql._refuse(place, '"' ~ name ~ '" is given twice. Keep one.') %}{% endif %}
      {% do entries.update({name: cuped_sql._checked(schema.additionalProperties, value[each], place ~ '.' ~ name)}) %}
    {% endif %}
  {% endfor %}
  {% do return(entries) %}
{% endmacro %}


{#- None if the value does not fit. A table may be a ref or a source where Python has text. -#}
{% macro _plain_value(schema, value) %}
  {% if schema.enum %}
    {% set option = value | string | trim | lower %}
    {% do return(option if option in schema.enum else none) %}
  {% elif schema.const or schema.type == 'boolean' %}
    {% do return(value if value is boolean and (value or not schema.const) else none) %}
  {% elif schema.type in ['number', 'integer'] %}
    {% set fits = value is number and value is not boolean and value < schema.get('exclusiveMaximum', 1e300)
      and (value >= schema.minimum if 'minimum' in schema else value > schema.exclusiveMinimum) %}
    {% do return(none if not fits else value | float if schema.type == 'number' else none if value % 1 else value | int) %}
  {% elif schema.get('format') == 'date' %}
    {% set day = value.strftime('%Y-%m-%d') if value.strftime is defined else value | string %}
    {% do return(day if cuped_sql._is_day(day) else none) %}
  {% elif schema.get('format') == 'local-time' %}
    {% set match = modules.re.fullmatch('(.{10})(?:[ T]([01][0-9]|2[0-3])(?::([0-5][0-9])(?::([0-5][0-9])(?:[.][0-9]+)?)?)?)?', value | string) %}
    {% do return('{} {}:{}:{}'.format(*match.groups('00')) if match and cuped_sql._is_day(match.group(1)) else none) %}
  {% elif schema.get('pattern') %}
    {% set text = value | string | trim | lower %}
    {% do return(none if not modules.re.fullmatch(schema.pattern, text) else '0m' if text == '0' else text.replace(' ', '')) %}
  {% elif schema.get('format') == 'time-zone' %}
    {% do return('UTC' if value | upper == 'UTC' else value if '/' in value | string and value in modules.pytz.all_timezones_set else none) %}
  {% elif schema.type == 'string' %}
    {% do return(value if value is string and value.strip() or cuped_sql._is_relation(value) else none) %}
  {% endif %}
  {% do return(value if value is string else (value | string | lower).removesuffix('.0') if value is number else none) %}
{% endmacro %}


{#- A day past the end of its month counts on into the next, and so comes back as other text. -#}
{% macro _is_day(text) %}
  {% set match = modules.re.fullmatch('([1-9][0-9]{3})-(0[1-9]|1[0-2])-([0-3][0-9])', text) %}
  {% if not match %}{% do return(false) %}{% endif %}
  {% set year, month, day = match.groups() | map('int') | list %}
  {% do return((modules.datetime.date(year, month, 1) + modules.datetime.timedelta(day - 1)) | string == text) %}
{% endmacro %}
