{#- From the arguments of units to the `raw` of _raw_units_query. -#}
{% macro _read_raw(d, arguments) %}
  {% set schemas = cuped_sql._schemas() %}
  {% set keys = dict(schemas.raw.properties, unit=schemas.column, variant=schemas.column, as_of=schemas.day,
    carry={'type': 'array', 'items': schemas.text, 'default': []}) %}
  {% set spec = cuped_sql._checked({'properties': keys, 'required': ['unit', 'variant'] + schemas.raw.required}, arguments) %}
  {% set assignments = cuped_sql._read_log(d, 'assignments', spec.assignments) %}
  {% set raw = dict(spec, assignments=assignments, carried=[], events=[], unfilled=[], finished_only=[], marks_running=true) %}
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
      {% do raw.carried.append(cuped_sql._column(d, assignments.input, place, name).sql) %}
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
    {% elif name.encode() | length > schemas.limits.name_bytes %}
      {% do cuped_sql._refuse(place, 'this name is longer than ' ~ schemas.limits.name_bytes ~ ' bytes. Shorten it.') %}
    {% endif %}
    {% set log = logs[total['from']] %}
    {% set aggregate = total | items | selectattr(0, 'in', schemas.aggregates) | selectattr(1) | map('first') | first %}
    {% set value = none if total.any or total['count'] == '*' else
      cuped_sql._column(d, log.input, place ~ '.' ~ aggregate, total[aggregate], numeric=not aggregate.startswith('count')) %}
    {% do log.columns.append(dict(total, name=name, aggregate=aggregate, value=value, where=cuped_sql._condition(total.where))) %}
    {% if total.zero_fill is false %}{% do raw.unfilled.append(name) %}{% endif %}
    {% if spec.post_days and (total.unfinished or spec.unfinished) != 'include' %}{% do raw.finished_only.append(name) %}{% endif %}
  {% endfor %}
  {% do raw.events.extend(logs.values() | selectattr('columns')) %}
  {% do return(raw) %}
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
  {% for place, log in cuped_sql._logs_by_place(raw).items() if not log.input.columns %}
    {% if not is_building or cuped_sql._is_relation(log.table) and not log.table.is_cte %}
      {% do return(raw) %}
    {% elif '__dbt__cte__' in log.source %}
      {% do exceptions.warn('cuped_sql: ' ~ place ~ ' is ephemeral, so ids, time zones and stalled feeds were not checked.'
        ~ ' Make it a view.') %}
      {% do return(raw) %}
    {% endif %}
  {% endfor %}
  {% do return(cuped_sql._surveyed(d, raw, cuped_sql._rows, exceptions.warn)) %}
{% endmacro %}


{% macro _rows(sql) %}
  {% set rows = [] %}
  {% for row in run_query(sql).rows %}{% do rows.append(row | list) %}{% endfor %}
  {% do return(rows) %}
{% endmacro %}


{#- The first day is not kept: a view must follow its tables, and show an assignment with no unit as a row. -#}
{% macro _surveyed(d, raw, run, warn) %}
  {% set timed, assigned = cuped_sql._survey_times(d, raw, run, cuped_sql._refuse) %}
  {% if assigned.first is none %}{% do return(raw) %}{% endif %}
  {% set surveyed, notes = cuped_sql._survey_events(d, timed, assigned, run, cuped_sql._refuse) %}
  {% for code, values in notes %}{% do warn('cuped_sql: ' ~ cuped_sql._sentence(code, values) ~ ' [' ~ code ~ ']') %}{% endfor %}
  {% do return(dict(surveyed, first_day=none)) %}
{% endmacro %}


{% macro _sentence(code, values) -%}
{%- for text, name, format in cuped_sql._note_pieces()[code] %}
  {{- text }}{{ values[name] if name }}
  {%- if name and format.startswith('#') %} {{ format[1:] }}{{ 's' if values[name] != 1 }}{% endif %}
{%- endfor %}
{%- endmacro %}
