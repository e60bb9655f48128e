{#- The survey of ids: those that cannot be compared, are spelt two ways, or match nothing. See survey.sql. -#}

{#- A float holds every whole number up to 2 ^ its bits. Beyond that, several ids round to one. -#}
{% macro _check_float_ids(d, raw, run, refuse) %}
  {% for place, log in cuped_sql._logs_by_place(raw).items() if log.get('float_bits') %}
    {% set since = cuped_sql._start_day(d, raw) if place == 'assignments' else cuped_sql._opening_day(d, raw) %}
    {% set rows = cuped_sql._span_from(d, raw, log, since, cuped_sql._cutoff_day(d, raw))
      ~ ' and abs(' ~ log.unit.sql ~ ') >= ' ~ cuped_sql._float_literal(d, 2 ** log.float_bits) %}
    {% for row in run(cuped_sql._any_id_query(d, log.unit, rows)) %}
      {% do refuse(place, '"' ~ log.unit.label ~ '" holds ids as floats, and ' ~ row[0] ~ ' is beyond 2^' ~ log.float_bits
        ~ ', where several ids round to one float. Load the ids again as integers or text: a cast cannot restore them.') %}
    {% endfor %}
  {% endfor %}
{% endmacro %}


{#- Refuses a table in which a column loses a material share of its units to the spelling of their ids.

    Where spelling does tell units apart, an unassigned id matches loosely by chance, about as often as assigned
    ids match each other. A unit that is an expression has had the user's attention. -#}
{% macro _check_id_spellings(d, raw, table, entries, days, run, refuse) %}
  {% set sample_rows, material_share, times_chance = 5000, 0.01, 10 %}
  {% if cuped_sql._id_kind(raw) not in ['text', 'unknown'] or table.unit.sql.startswith('(') %}{% do return(none) %}{% endif %}
  {% set cutoff, samples = cuped_sql._cutoff_day(d, raw), [] %}
  {% for since in [days.opening, days.last] %}
    {% do samples.append(cuped_sql._span_from(d, raw, table, cuped_sql._day_literal(d, since), cutoff)) %}
  {% endfor %}
  {% set places = {} %}
  {% for events in entries %}
    {% for column in events.columns %}
      {% do places.setdefault(cuped_sql._all_of([events.where, column.where]), 'events.' ~ events.name) %}
    {% endfor %}
  {% endfor %}

  {% set found = run(cuped_sql._loose_matches_query(d, raw, table, places | list, samples, sample_rows))[0] %}
  {% set unequal, example, counts = found[0] | int, found[1], found[2:] | map('int') | batch(2) | list %}
  {% set suspects = [] %}
  {% for matched, loose in counts %}
    {% if loose > material_share * matched %}{% do suspects.append((loose, matched, (places.values() | list)[loop.index0])) %}{% endif %}
  {% endfor %}
  {% if not suspects %}{% do return(none) %}{% endif %}

  {% set loose, matched, place = suspects | max %}
  {% set exact_ids, loose_ids = run(cuped_sql._distinct_ids_query(d, raw))[0] | map('int') %}
  {% if loose > times_chance * unequal * (exact_ids - loose_ids) / exact_ids %}
    {% do refuse(place, 'in a sample, ' ~ loose ~ ' of ' ~ matched ~ ' ids match an assigned id only if letter case, spaces, '
      ~ 'leading zeros or a trailing .0 are ignored, such as ' ~ example ~ ' in the assignments. Their events would be lost. '
      ~ 'Give this entry a unit that is spelt as the assignments spell it, as in unit: {sql: "lower(trim(' ~ table.unit.label
      ~ '))"}. If they are different units, write unit: {sql: ' ~ table.unit.label ~ '}.') %}
  {% endif %}
{% endmacro %}


{#- The first rows nearly always hold a match, which spares a join of them all. -#}
{% macro _unmatched_ids(d, raw, events, run) %}
  {% set cutoff = cuped_sql._cutoff_day(d, raw) %}
  {% set rows = cuped_sql._span_from(d, raw, events, cuped_sql._opening_day(d, raw), cutoff) %}
  {% for most in [1000, none] %}
    {% if run(cuped_sql._any_match_query(d, raw, events, rows, most)) %}{% do return([]) %}{% endif %}
  {% endfor %}
  {% set event_ids = run(cuped_sql._any_id_query(d, events.unit, rows)) %}
  {% if not event_ids and not run(cuped_sql._any_row_query(rows)) %}{% do return([]) %}{% endif %}
  {% set assigned_ids = run(cuped_sql._any_id_query(d, raw.unit, cuped_sql._assignments_from(d, raw, cutoff))) %}
  {% do return([('no_matching_ids', {
    'events': events.name,
    'event_id': event_ids[0][0] if event_ids else 'NULL',
    'assigned_id': assigned_ids[0][0] if assigned_ids else 'NULL',
  })]) %}
{% endmacro %}
