{#- From the arguments of units to the `raw` of _raw_units_query. -#}
{% macro _read_raw(d, arguments) %}
  {% set schemas = cuped_sql._schemas() %}
  {% set keys = dict(schemas.raw.properties, unit=schemas.column, variant=schemas.column, as_of=schemas.day, name=schemas.label,
    carry={'type': 'array', 'items': schemas.text, 'default': []}) %}
  {% set spec = cuped_sql._checked({'properties': keys, 'required': ['unit', 'variant'] + schemas.raw.required}, arguments) %}
  {% if spec.history_days is none %}{% do spec.update(history_days=[schemas.history_days, spec.pre_days] | max) %}{% endif %}
  {% set assignments = cuped_sql._read_log(d, 'assignments', spec.assignments) %}
  {% set raw = dict(spec, assignments=assignments, carried=[], unplaced=[], events=[], marks_running=true) %}
  {% if spec.assignments.experiment %}
    {% if not spec.name %}{% do cuped_sql._refuse('name', 'assignments.experiment picks the rows that hold this name. Add it.') %}{% endif %}
    {% set column = cuped_sql._column(d, assignments.input, 'assignments.experiment', spec.assignments.experiment) %}
    {% do assignments.update({'where': cuped_sql._of_experiment(d, assignments.where, column, spec.name)}) %}
  {% endif %}
  {% for first, last in cuped_sql._excluded_spans(raw) if first > last %}
    {% do cuped_sql._refuse('exclude_days', first ~ ' is after to, ' ~ last ~ '. Correct one of them.') %}
  {% endfor %}
  {% if spec.attributes %}{% do raw.update({'attributes': cuped_sql._read_attributes(d, spec)}) %}{% endif %}
  {% for earlier, later in [('start', 'enrol_until'), ('start', 'end'), ('enrol_until', 'end')] %}
    {% if spec[earlier] and spec[later] and spec[earlier] > spec[later] %}
      {% do cuped_sql._refuse(earlier, spec[earlier] ~ ' is after ' ~ later ~ ', ' ~ spec[later] ~ '. Correct one of them.') %}
    {% endif %}
  {% endfor %}

  {% set taken = {} %}
  {% for role in ['unit', 'variant'] %}
    {% set column = cuped_sql._column(d, assignments.input, role, spec[role]) %}
    {% do raw.update({role: dict(column, alias=column.sql if spec[role] is string else 'cuped_' ~ role)}) %}
    {% do taken.update({column.label.lower(): role}) %}
  {% endfor %}
  {% for name in spec.carry %}
    {% set place = 'carry[' ~ loop.index0 ~ ']' %}
    {% if taken.setdefault(name.lower(), place) == place and name.lower() not in cuped_sql._assignment_times() %}
      {% do cuped_sql._carry(d, raw, place, name) %}
    {% endif %}
  {% endfor %}

  {% set logs = {} %}
  {% for name, entry in spec.events.items() %}
    {% set log = cuped_sql._read_log(d, 'events.' ~ name, entry) %}
    {% set unit = cuped_sql._column(d, log.input, 'events.' ~ name ~ '.unit', entry.unit or spec.unit) %}
    {% do logs.update({name: dict(log, name=name, unit=unit, columns=[])}) %}
  {% endfor %}
  {% for name, total in spec.columns.items() %}
    {% set place = 'columns.' ~ name %}
    {% for given in [name, 'pre_' ~ name] if taken.setdefault(given.lower(), place) != place %}
      {% do cuped_sql._refuse(place, taken[given.lower()] ~ ' also gives a column "' ~ given ~ '". Rename one of them.') %}
    {% endfor %}
    {% if total['from'] not in logs %}
      {% do cuped_sql._refuse(place ~ '.from', 'events has no "' ~ total['from'] ~ '". Choose from ' ~ logs | join(', ') ~ '.') %}
    {% elif total.zero_fill is not none and not (total.min or total.max) %}
      {% do cuped_sql._refuse(place ~ '.zero_fill', 'only a min or a max can be left NULL. Remove it.') %}
    {% elif modules.re.match(schemas.own_names, name) %}
      {% do cuped_sql._refuse(place, 'the units have a column of their own with such a name. Rename it.') %}
    {% elif name.encode() | length > schemas.limits.name_bytes %}
      {% do cuped_sql._refuse(place, 'this name is longer than ' ~ schemas.limits.name_bytes ~ ' bytes. Shorten it.') %}
    {% endif %}
    {% do logs[total['from']].columns.append(cuped_sql._read_total(d, schemas, spec, logs[total['from']].input, name, total)) %}
  {% endfor %}
  {% if spec.trigger %}
    {% if spec.trigger['from'] not in logs %}
      {% do cuped_sql._refuse('trigger.from', 'events has no "' ~ spec.trigger['from'] ~ '". Choose from ' ~ logs | join(', ') ~ '.') %}
    {% endif %}
    {% do logs[spec.trigger['from']].columns.append(cuped_sql._trigger_column(cuped_sql._condition(spec.trigger.where))) %}
  {% endif %}
  {% do raw.events.extend(logs.values() | selectattr('columns')) %}
  {% for name, steps in cuped_sql._funnels(raw).items() if name in spec.columns and spec.columns[steps[-1]].after %}
    {% set earlier = spec.columns[steps[-1]].after %}
    {% do cuped_sql._refuse('columns.' ~ steps[-1] ~ '.after', 'the steps lead back to this column. Break the circle.'
      if earlier in spec.columns else 'columns has no "' ~ earlier ~ '". Choose from ' ~ spec.columns | join(', ') ~ '.') %}
  {% endfor %}
  {% do return(raw) %}
{% endmacro %}


{% macro _read_total(d, schemas, spec, input, name, total) %}
  {% set place, window = 'columns.' ~ name, total.window or {} %}
  {% set aggregate = total | items | selectattr(0, 'in', schemas.aggregates) | selectattr(1) | map('first') | first %}
  {% set value = none if total.any or total['count'] == '*' else
    cuped_sql._column(d, input, place ~ '.' ~ aggregate, total[aggregate], numeric=not aggregate.startswith('count')) %}
  {% set since = cuped_sql._minutes(window.get('from') or '0m') %}
  {% set until = cuped_sql._minutes(window.to) if window.to else spec.post_days and spec.post_days * 1440 %}
  {% if until is not none and since >= until %}
    {% do cuped_sql._refuse(place ~ '.window', 'it does not start before its end, ' ~ ('to' if window.to else 'post_days') ~ '. Give a later to.') %}
  {% endif %}
  {% do return({
    'name': name, 'aggregate': aggregate, 'value': value, 'where': cuped_sql._condition(total.where), 'after': total.after,
    'since': since, 'until': until, 'finished_only': until is not none and (total.unfinished or spec.unfinished) != 'include',
    'gives': ['post', 'pre'] + (['auto'] if spec.pre_days and spec.history_days else []), 'stays_null': total.zero_fill is false,
  }) %}
{% endmacro %}


{% macro _minutes(duration) %}
  {% do return(duration[:-1] | int * {'m': 1, 'h': 60, 'd': 1440}[duration[-1]]) %}
{% endmacro %}


{% macro _read_attributes(d, spec) %}
  {% set entry = spec.attributes %}
  {% set input = cuped_sql._dbt_input(d, 'attributes.table', {'query': entry.query} if entry.query else entry.table) %}
  {% set unit = cuped_sql._column(d, input, 'attributes.unit', entry.unit or spec.unit) %}
  {% do return(dict(entry, input=input, source=input.sql, unit=unit, where=cuped_sql._condition(entry.where), carried=[])) %}
{% endmacro %}


{#- From the assignments if they have the column, and else from the attributes. -#}
{% macro _carry(d, raw, place, name) %}
  {% set assignments, attributes = raw.assignments.input, raw.attributes and raw.attributes.input %}
  {% if not attributes or name.lower() in assignments.spellings %}
    {% do raw.carried.append(cuped_sql._column(d, assignments, place, name).sql) %}
  {% elif assignments.columns %}
    {% do raw.attributes.carried.append(cuped_sql._column(d, attributes, place, name).sql) %}
  {% else %}
    {% do raw.unplaced.append(cuped_sql._quote_typed(d, name)) %}
  {% endif %}
{% endmacro %}


{#- A table of assignments or of events. -#}
{% macro _read_log(d, place, entry) %}
  {% set input = cuped_sql._dbt_input(d, place ~ '.table', {'query': entry.query} if entry.query else entry.table) %}
  {% set time = cuped_sql._column(d, input, place ~ '.time', entry.time) %}
  {% if time.kind not in ['date', 'timestamp', 'timestamptz', 'unknown'] %}
    {% do cuped_sql._refuse(place ~ '.time', '"' ~ time.label ~ "\" is not a date or a timestamp. Convert it with {'sql': ...}.") %}
  {% endif %}
  {% set time = dict(time, zone=entry.timezone) %}
  {% do return(dict(entry, input=input, source=input.sql, time=time, where=cuped_sql._condition(entry.where))) %}
{% endmacro %}


{#- Nothing is inherited here, so `also` and `instead` hold a plain condition, as `sql` does. -#}
{% macro _condition(where) %}
  {% do return(cuped_sql._condition(where.values() | first) if where is mapping else where) %}
{% endmacro %}


{#- `raw` after the survey, if its tables can be read now. One whose columns were found can. A query or a plain name
    is taken to exist once dbt builds the model. An ephemeral model exists only inside the model's own query. -#}
{% macro _surveyed_if_built(d, raw) %}
  {% if not execute %}{% do return(raw) %}{% endif %}
  {% set is_building = flags.WHICH in ['run', 'build', 'retry'] %}
  {% for place, log in dict(cuped_sql._logs_by_place(raw), attributes=raw.attributes).items() if log and not log.input.columns %}
    {% if not is_building or cuped_sql._is_relation(log.table) and not log.table.is_cte %}
      {% do return(raw) %}
    {% elif '__dbt__cte__' in log.source %}
      {% do exceptions.warn('cuped_sql: ' ~ place ~ ' is ephemeral, so ids, time zones and stalled feeds were not checked.'
        ~ ' Make it a view.') %}
      {% do return(raw) %}
    {% endif %}
  {% endfor %}
  {% set is_table = config is defined and config.get('materialized') in ['table', 'incremental'] %}
  {% do return(cuped_sql._surveyed(d, raw, cuped_sql._rows, exceptions.warn, runs_now=is_table and is_building)) %}
{% endmacro %}


{% macro _rows(sql) %}
  {% set rows = [] %}
  {% for row in run_query(sql).rows %}{% do rows.append(row | list) %}{% endfor %}
  {% do return(rows) %}
{% endmacro %}


{#- The first day, as a constant, lets an engine prune the events. It is kept only for a query that `runs_now`, since
    a view must follow its tables, and only if no assignment lacks a unit or a time, since that must show as a row. -#}
{% macro _surveyed(d, raw, run, warn, runs_now=false) %}
  {% set timed, assigned = cuped_sql._survey_times(d, raw, run, cuped_sql._refuse) %}
  {% if assigned.first is none %}{% do return(raw) %}{% endif %}
  {% set surveyed, notes = cuped_sql._survey_events(d, timed, assigned, run, cuped_sql._refuse) %}
  {% for code, values in notes %}{% do warn('cuped_sql: ' ~ cuped_sql._sentence(code, values) ~ ' [' ~ code ~ ']') %}{% endfor %}
  {% do return(surveyed if runs_now and not (assigned.no_unit or assigned.no_time) else dict(surveyed, first_day=none)) %}
{% endmacro %}


{% macro _sentence(code, values) -%}
{%- for text, name, format in cuped_sql._note_pieces()[code] %}
  {{- text }}{{ values[name] if name }}
  {%- if name and format.startswith('#') %} {{ format[1:] }}{{ 's' if values[name] != 1 }}{% endif %}
{%- endfor %}
{%- endmacro %}
