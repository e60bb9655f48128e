{#- From the arguments of units to the `raw` of raw_units_query, by the rules of cuped_sql/spec/raw.py. -#}
{% macro _read_raw(d, arguments) %}
  {% if 'state' in arguments %}
    {% do cuped_sql._arg_error('state', 'incremental refresh needs Python. Remove it, or use the command cuped-sql run.') %}
  {% endif %}
  {% set spec = cuped_sql._arg_record('', arguments, {
    'unit': none, 'variant': none, 'assignments': none, 'events': none, 'columns': none, 'carry': [],
    'pre_days': 14, 'post_days': none, 'as_of': none, 'end': none, 'timezone': 'UTC',
  }) %}
  {% for key in ['unit', 'variant', 'assignments', 'events', 'columns'] if spec[key] is none %}
    {% do cuped_sql._arg_error(key, 'this argument is required. Add it.') %}
  {% endfor %}
  {% set assignments = cuped_sql._read_log(d, 'assignments', spec.assignments) %}
  {% set raw = {
    'assignments': assignments, 'carried': [], 'events': [], 'unfilled': [],
    'pre_days': 0 if spec.pre_days is sameas 0 else cuped_sql._arg_number('pre_days', spec.pre_days, 36500, true),
    'post_days': none if spec.post_days is none else cuped_sql._arg_number('post_days', spec.post_days, 36500, true),
    'as_of': none if spec.as_of is none else cuped_sql._arg_day('as_of', spec.as_of),
    'end': none if spec.end is none else cuped_sql._arg_day('end', spec.end),
    'timezone': 'UTC' if spec.timezone | upper == 'UTC' else cuped_sql._arg_text('timezone', spec.timezone),
  } %}
  {% if raw.timezone != 'UTC' and ('/' not in raw.timezone or raw.timezone not in modules.pytz.all_timezones_set) %}
    {% do cuped_sql._arg_expected('timezone', 'UTC, or a place such as America/New_York', raw.timezone) %}
  {% endif %}

  {% set taken = {} %}
  {% for role in ['unit', 'variant'] %}
    {% set column = cuped_sql._arg_column(d, assignments.input, role, spec[role]) %}
    {% do column.update({'alias': column.sql if spec[role] is string else 'cuped_' ~ role}) %}
    {% do raw.update({role: column}) %}
    {% do taken.update({column.label.lower(): role}) %}
  {% endfor %}
  {% for name in cuped_sql._arg_list('carry', spec.carry, 500) %}
    {% set place = 'carry[' ~ loop.index0 ~ ']' %}
    {% if cuped_sql._arg_text(place, name).lower() not in taken %}
      {% do raw.carried.append(cuped_sql._arg_column(d, assignments.input, place, name).sql) %}
      {% do taken.update({name.lower(): place}) %}
    {% endif %}
  {% endfor %}

  {% set logs = {} %}
  {% for name, entry in cuped_sql._arg_names('events', spec.events, 100).items() %}
    {% do logs.update({name: cuped_sql._read_log(d, 'events.' ~ name, entry, spec.unit)}) %}
  {% endfor %}
  {% for name, entry in cuped_sql._arg_names('columns', spec.columns, 500).items() %}
    {% for given in [name, 'pre_' ~ name] %}
      {% if given.lower() in taken %}
        {% do cuped_sql._arg_error('columns.' ~ name, taken[given.lower()] ~ ' also gives a column "' ~ given ~ '". Rename one of them.') %}
      {% endif %}
      {% do taken.update({given.lower(): 'columns.' ~ name}) %}
    {% endfor %}
    {% do cuped_sql._read_total(d, name, entry, logs) %}
    {% if entry.get('zero_fill') is false %}{% do raw.unfilled.append(name) %}{% endif %}
  {% endfor %}
  {% do raw.events.extend(logs.values() | selectattr('columns')) %}
  {% do return(raw) %}
{% endmacro %}


{#- A table of assignments or, given the experiment's unit, of events. -#}
{% macro _read_log(d, place, given, unit=none) %}
  {% set keys = {'table': none, 'query': none, 'time': none, 'where': none} %}
  {% if unit %}{% do keys.update({'unit': unit}) %}{% endif %}
  {% set entry = cuped_sql._arg_record(place, given, keys) %}
  {% if (entry.table is none) == (entry.query is none) %}{% do cuped_sql._arg_error(place, 'this needs exactly one of table, query.') %}{% endif %}
  {% set input = cuped_sql._dbt_input(d, place ~ '.table', entry.table) if entry.query is none
    else cuped_sql._dbt_input(d, place, {'query': entry.query}) %}
  {% set time = cuped_sql._arg_column(d, input, place ~ '.time', entry.time) %}
  {% if time.kind not in ['date', 'timestamp', 'timestamptz', 'unknown'] %}
    {% do cuped_sql._arg_error(place ~ '.time', '"' ~ time.label ~ "\" is not a date or a timestamp. Convert it with {'sql': ...}.") %}
  {% endif %}
  {% do return({
    'input': input, 'source': input.sql, 'time': time, 'columns': [],
    'where': none if entry.where is none else cuped_sql._arg_text(place ~ '.where', entry.where),
    'unit': cuped_sql._arg_column(d, input, place ~ '.unit', entry.unit) if unit else none,
  }) %}
{% endmacro %}


{#- Adds an entry of `columns` to the log that it is taken from. -#}
{% macro _read_total(d, name, given, logs) %}
  {% set place = 'columns.' ~ name %}
  {% set aggregates = ['sum', 'count', 'count_distinct', 'min', 'max', 'any'] %}
  {% set entry = cuped_sql._arg_record(place, given, {}.fromkeys(['from', 'where', 'zero_fill'] + aggregates)) %}
  {% set used = [] %}
  {% for key in aggregates if entry[key] is not none %}{% do used.append(key) %}{% endfor %}
  {% set from = cuped_sql._arg_label(place ~ '.from', entry['from']) %}
  {% if from not in logs %}
    {% do cuped_sql._arg_error(place ~ '.from', 'events has no "' ~ from ~ '". Choose from ' ~ logs | join(', ') ~ '.') %}
  {% elif used | length != 1 %}
    {% do cuped_sql._arg_error(place, 'this needs exactly one of ' ~ aggregates | join(', ') ~ '.') %}
  {% elif used == ['any'] and entry.any is not true %}
    {% do cuped_sql._arg_expected(place ~ '.any', 'true, with any condition in where', entry.any) %}
  {% elif entry.zero_fill is not none and (entry.zero_fill is not boolean or used[0] not in ('min', 'max')) %}
    {% do cuped_sql._arg_error(place ~ '.zero_fill', 'this is true or false, on a min or a max. Remove it.') %}
  {% elif name.encode() | length > 59 %}
    {% do cuped_sql._arg_error(place, 'this name is longer than 59 bytes. Shorten it.') %}
  {% endif %}
  {% set aggregate = used[0] %}
  {% do logs[from].columns.append({
    'name': name, 'aggregate': aggregate,
    'value': none if aggregate == 'any' or entry['count'] == '*' else
      cuped_sql._arg_column(d, logs[from].input, place ~ '.' ~ aggregate, entry[aggregate], not aggregate.startswith('count')),
    'where': none if entry.where is none else cuped_sql._arg_text(place ~ '.where', entry.where),
  }) %}
{% endmacro %}
