{#- `notes` is a list of (code, condition, values), as in cuped_sql/notes.py but with SQL for each value.
    This gives SQL for their sentences, each after "; ", and for their distinct codes, each after ",". -#}
{% macro _notes(d, notes) %}
  {% set pieces, sentences, conditions, codes = cuped_sql._note_pieces(), [], {}, [] %}
  {% for code, condition, values in notes %}
    {% set parts = ["'; '"] %}
    {% for text, name, format in pieces[code] %}
      {% if text %}{% do parts.append(cuped_sql._literal(d, text)) %}{% endif %}
      {% if name and format.startswith('#') %}
        {% do parts.append("cast({0} as bigint) || case {0} when 1 then ' {1}' else ' {1}s' end".format(values[name], format[1:])) %}
      {% elif name %}
        {% do parts.append(d.text.format('(' ~ values[name] ~ ')') if format else values[name]) %}
      {% endif %}
    {% endfor %}
    {% do sentences.append('case when ' ~ condition ~ ' then ' ~ parts | join(' || ') ~ " else '' end") %}
    {% do conditions.setdefault(code, []).append(condition) %}
  {% endfor %}
  {% for code, each in conditions.items() %}
    {% do codes.append('case when ' ~ each | join(' or ') ~ " then '," ~ code ~ "' else '' end") %}
  {% endfor %}
  {% do return({'sentences': sentences | join('\n      || '), 'codes': codes | join('\n      || ')}) %}
{% endmacro %}


{#- The result columns, from the notes so far and these last ones. -#}
{% macro _finished_notes(d, notes) %}
  {% set last = cuped_sql._notes(d, notes) %}
  {% do return({
    'sentences': 'nullif(substr(metric_notes || ' ~ last.sentences ~ ", 3), '')",
    'codes': 'nullif(substr(metric_note_codes || ' ~ last.codes ~ ", 2), '')",
  }) %}
{% endmacro %}
