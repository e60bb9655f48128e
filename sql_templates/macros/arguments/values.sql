{#- The public macros' arguments, held to the rules of cuped_sql/spec/. Each arg_ macro gives its value in
    plain form, or stops the compilation with the place, the value and the remedy. -#}

{% macro _arg_error(place, message) %}
  {% do exceptions.raise_compiler_error('cuped_sql: ' ~ place ~ ': ' ~ message) %}
{% endmacro %}


{% macro _arg_expected(place, what, value) %}
  {% set got = 'an undefined name. Text needs quotes' if value is undefined else 'nothing' if value is none else ([value] | string)[1:-1] | truncate(80) %}
  {% do cuped_sql._arg_error(place, 'expected ' ~ what ~ ', got ' ~ got ~ '.') %}
{% endmacro %}


{#- A mapping with these keys and defaults. A key whose value is none counts as absent. -#}
{% macro _arg_record(place, value, defaults) %}
  {% if value is not mapping %}{% do cuped_sql._arg_expected(place, 'a mapping with keys from ' ~ defaults | join(', '), value) %}{% endif %}
  {% set record = {} %}
  {% do record.update(defaults) %}
  {% for key, each in value.items() %}
    {% set at = place ~ ('.' if place else '') ~ key %}
    {% if key not in defaults %}
      {% do cuped_sql._arg_error(at, 'unknown key. Choose from ' ~ defaults | join(', ') ~ '.') %}
    {% elif each is undefined %}
      {% do cuped_sql._arg_expected(at, 'a value', each) %}
    {% elif each is not none %}
      {% do record.update({key: each}) %}
    {% endif %}
  {% endfor %}
  {% do return(record) %}
{% endmacro %}


{% macro _arg_text(place, value) %}
  {% if value is not string or not value.strip() %}{% do cuped_sql._arg_expected(place, 'text', value) %}{% endif %}
  {% do return(value) %}
{% endmacro %}


{% macro _arg_label(place, value) %}
  {% if value is string %}{% do return(value) %}{% endif %}
  {% if value is not number %}{% do cuped_sql._arg_expected(place, 'text, a number, true or false', value) %}{% endif %}
  {% do return((value | string | lower).removesuffix('.0')) %}
{% endmacro %}


{% macro _arg_choice(place, value, options) %}
  {% set option = value | string | trim | lower %}
  {% if option not in options %}{% do cuped_sql._arg_expected(place, 'one of ' ~ options | join(', '), value) %}{% endif %}
  {% do return(option) %}
{% endmacro %}


{% macro _arg_number(place, value, below=none, whole=false) %}
  {% if value is not number or value is boolean or not 0 < value < (below or 1e300) or (whole and value % 1) %}
    {% do cuped_sql._arg_expected(
      place, ('a whole' if whole else 'a') ~ ' number above 0' ~ (' and below ' ~ below if below else ''), value) %}
  {% endif %}
  {% do return(value | int if whole else value | float) %}
{% endmacro %}


{% macro _arg_day(place, value) %}
  {% set day = value.strftime('%Y-%m-%d') if value.strftime is defined else value | string %}
  {% set parts = day.split('-') %}
  {% if parts | map('length') | list != [4, 2, 2] or not (parts | join).isdigit() %}
    {% do cuped_sql._arg_expected(place, 'a date such as 2026-03-28', value) %}
  {% endif %}
  {% set year, month, date = parts | map('int') | list %}
  {% set leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0) %}
  {% if not (1 <= month <= 12 and 1 <= date <= [31, 29 if leap else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1]) %}
    {% do cuped_sql._arg_expected(place, 'a day of the calendar', value) %}
  {% endif %}
  {% do return(day) %}
{% endmacro %}


{#- One item alone stands for a list of one. -#}
{% macro _arg_list(place, value, most) %}
  {% set items = [value] if value is string or value is mapping or value is not iterable else value | list %}
  {% if items | length > most %}
    {% do cuped_sql._arg_error(place, items | length ~ ' entries are more than the limit of ' ~ most ~ '. Use fewer.') %}
  {% endif %}
  {% do return(items) %}
{% endmacro %}


{#- Names of the user's choosing, each with a value. -#}
{% macro _arg_names(place, value, most) %}
  {% if value is not mapping or not value %}{% do cuped_sql._arg_expected(place, 'a mapping with at least one name', value) %}{% endif %}
  {% set named = {} %}
  {% for key in cuped_sql._arg_list(place, value.keys(), most) %}
    {% set name = key if key is string and key.strip() else cuped_sql._arg_text(place, cuped_sql._arg_label(place, key)) %}
    {% if name in named %}{% do cuped_sql._arg_error(place, '"' ~ name ~ '" is given twice. Keep one.') %}{% endif %}
    {% do named.update({name: value[key]}) %}
  {% endfor %}
  {% do return(named) %}
{% endmacro %}


{#- A column of `input` (see dbt_input), as the plan holds it. -#}
{% macro _arg_column(d, input, place, value, numeric=false) %}
  {% if value is mapping %}
    {% set sql = cuped_sql._arg_text(place ~ '.sql', cuped_sql._arg_record(place, value, {'sql': none}).sql) %}
    {% do return({'label': sql, 'sql': cuped_sql._enclose(sql), 'kind': 'unknown'}) %}
  {% elif value is not string or not value.strip() %}
    {% do cuped_sql._arg_expected(place, "a column's name or {'sql': ...}", value) %}
  {% elif not input.columns %}
    {% do return({'label': value, 'sql': cuped_sql._quote_typed(d, value), 'kind': 'unknown'}) %}
  {% endif %}

  {% set matches = [value] if value in input.columns else input.spellings.get(value.lower(), []) %}
  {% if matches | length != 1 %}
    {% set remedy = 'Spell one exactly: ' ~ matches | join(', ') if matches
      else 'If it is new, build that model first. Otherwise choose from ' ~ input.columns | join(', ') | truncate(600) %}
    {% do cuped_sql._arg_error(place, 'no column "' ~ value ~ '" in ' ~ input.sql ~ '. ' ~ remedy ~ '.') %}
  {% endif %}
  {% set kind = input.columns[matches[0]] %}
  {% if numeric and kind not in ['integer', 'number', 'boolean'] %}
    {% set levels = ", or use its values as levels with {'category': ...}" if '.covariates[' in place else '' %}
    {% do cuped_sql._arg_error(place, '"' ~ value ~ '" holds ' ~ ('no' if kind == 'other' else kind ~ ', not')
      ~ " numbers. Convert it with {'sql': ...}" ~ levels ~ '.') %}
  {% endif %}
  {% do return({'label': value, 'sql': cuped_sql._quote(d, matches[0]), 'kind': kind}) %}
{% endmacro %}
