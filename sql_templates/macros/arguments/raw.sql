{#- From the arguments of units to the `raw` of _raw_units_query. -#}
{% macro _read_raw(d, arguments) %}
  {% set schemas = cuped_sql._schemas() %}
  {% set keys = dict(schemas.raw.properties, unit=schemas.column, variant=schemas.column, as_of=schemas.day,
    carry={'type': 'array', 'items': schemas.text, 'default': []}) %}
  {% set spec = cuped_sql._checked({'properties': keys, 'required': ['unit', 'variant'] + schemas.raw.required}, arguments) %}
  {% set assignments = cuped_sql._read_log(d, 'assignments', spec.assignments) %}
  {% set raw = dict(spec, assignments=assignments, carried=[], events=[], unfilled=[]) %}

  {% set taken = {} %}
  {% for role in ['unit', 'variant'] %}
    {% set column = cuped_sql._column(d, assignments.input, role, spec[role]) %}
    {% do raw.update({role: dict(column, alias=column.sql if spec[role] is string else 'cuped_' ~ role)}) %}
    {% do taken.update({column.label.lower(): role}) %}
  {% endfor %}
  {% for name in spec.carry %}
    {% set place = 'carry[' ~ loop.index0 ~ ']' %}
    {% if taken.setdefault(name.lower(), place) == place %}
      {% do raw.carried.append(cuped_sql._column(d, assignments.input, place, name).sql) %}
    {% endif %}
  {% endfor %}

  {% set logs = {} %}
  {% for name, entry in spec.events.items() %}
    {% set log = cuped_sql._read_log(d, 'events.' ~ name, entry) %}
    {% set unit = cuped_sql._column(d, log.input, 'events.' ~ name ~ '.unit', entry.unit or spec.unit) %}
    {% do logs.update({name: dict(log, unit=unit, columns=[])}) %}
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
  {% do return(dict(entry, input=input, source=input.sql, time=time, where=cuped_sql._condition(entry.where))) %}
{% endmacro %}


{% macro _condition(where) %}
  {% do return(where.sql if where is mapping else where) %}
{% endmacro %}
