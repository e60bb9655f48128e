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


{% macro _can_be_misspelt(raw, table) %}
  {% do return(cuped_sql._id_kind(raw) in ['text', 'unknown'] and not cuped_sql._is_taken_as_written(table.unit)) %}
{% endmacro %}


{% macro _sampled_id_rows() %}
  {% do return(5000) %}
{% endmacro %}


{#- Whether a sample of all the days holds any id that matches only loosely. If none does, neither a stage nor a
    backfill need make the check below for each experiment or day. -#}
{% macro _has_loose_ids(d, raw, table, run) %}
  {% if not cuped_sql._can_be_misspelt(raw, table) %}{% do return(false) %}{% endif %}
  {% if table.get('staged') %}
    {#- All the experiments ask this in the same words. -#}
    {% set rows = 'from ' ~ table.source ~ ' where ' ~ cuped_sql._all_of([table.where]) %}
    {% set assigned = 'select distinct unit_id from ' ~ table.staged.firsts %}
  {% else %}
    {% set rows = cuped_sql._span_from(d, raw, table, cuped_sql._opening_day(d, raw), cuped_sql._cutoff_day(d, raw)) %}
    {% set assigned = cuped_sql._assigned_ids_select(d, raw) %}
  {% endif %}
  {% do return(run(cuped_sql._any_loose_match_query(d, raw, table, rows, assigned)) | length > 0) %}
{% endmacro %}


{#- Refuses a table in which a column loses a material share of its units to the spelling of their ids.

    The first rows may all come from one part of a union, so whole days are sampled too. -#}
{% macro _check_id_spellings(d, raw, table, entries, days, run, refuse) %}
  {% if not cuped_sql._can_be_misspelt(raw, table) %}{% do return(none) %}{% endif %}
  {% if table.get('staged') %}
    {% if cuped_sql._has_loose_ids(d, raw, table, run) %}{% do refuse('events', 'only the table itself can tell.') %}{% endif %}
    {% do return(none) %}
  {% endif %}
  {% set samples = [cuped_sql._span_from(d, raw, table, cuped_sql._day_literal(d, days.opening), cuped_sql._cutoff_day(d, raw))] %}
  {% for day in [days.first, days.last] | unique %}
    {% set since = cuped_sql._day_literal(d, day) %}
    {% do samples.append(cuped_sql._span_from(d, raw, table, since, cuped_sql._shifted(d, since, 1))
      ~ ' and ' ~ table.unit.sql ~ ' is not null order by ' ~ d.hash.format(table.unit.sql)) %}
  {% endfor %}
  {% set places = {} %}
  {% for events in entries %}
    {% for column in events.columns %}
      {% do places.setdefault(cuped_sql._all_of([events.where, column.where]), 'events.' ~ events.name) %}
    {% endfor %}
  {% endfor %}

  {% set found = run(cuped_sql._loose_matches_query(d, raw, table, places | list, samples, cuped_sql._sampled_id_rows()))[0] %}
  {% for matched, loose in found[2:] | map('int') | batch(2) %}
    {% do cuped_sql._refuse_loose_ids(d, raw, table, (places.values() | list)[loop.index0],
      {'loose': loose, 'matched': matched, 'unequal': found[0] | int, 'example': found[1]}, run, refuse) %}
  {% endfor %}
{% endmacro %}


{#- `found` counts the ids that are `matched` at all, those that are so only `loose`ly, and those `unequal` to any.

    Where spelling does tell units apart, an id matches loosely by chance, about as often as assigned ids match each other. -#}
{% macro _refuse_loose_ids(d, raw, table, place, found, run, refuse) %}
  {% set material_share, times_chance = 0.01, 10 %}
  {% if found.loose <= material_share * found.matched %}{% do return(none) %}{% endif %}
  {% set exact_ids, loose_ids = run(cuped_sql._distinct_ids_query(d, raw))[0] | map('int') %}
  {% if found.loose > times_chance * found.unequal * (exact_ids - loose_ids) / exact_ids %}
    {% do refuse(place, ('' if place == 'attributes' else 'in a sample, ') ~ found.loose ~ ' of ' ~ found.matched
      ~ ' ids match an assigned id only if letter case, spaces, leading zeros, a trailing .0 or the dashes and braces of a UUID '
      ~ 'are ignored, such as ' ~ found.example ~ ' in the assignments. Their rows would be lost. '
      ~ cuped_sql._spelling_remedy(d, raw, table, found.example[1:-1].split('" here and "'))
      ~ ' If they are different units, give a bare column name, as in unit: {sql: '
      ~ ('user_id' if table.unit.sql.startswith('(') else table.unit.label) ~ '}.') %}
  {% endif %}
{% endmacro %}


{#- What to write so that a pair of ids, an event's and an assignment's, become equal. -#}
{% macro _spelling_remedy(d, raw, table, pair) %}
  {% set own = cuped_sql._respelt(d, table.unit, pair) %}
  {% set remedy = 'Give this entry unit: {sql: "' ~ own.sql ~ '"}' %}
  {% if own.ids[1] == pair[1] %}{% do return(remedy ~ '.') %}{% endif %}
  {% do return(remedy ~ ', and the experiment unit: {sql: "' ~ cuped_sql._respelt(d, raw.unit, pair).sql ~ '"}.') %}
{% endmacro %}


{#- The `sql` that takes from a unit whatever sets the pair apart, and what the pair's `ids` then are. -#}
{% macro _respelt(d, unit, pair) %}
  {% set written = cuped_sql._as_written(unit) %}
  {% set new = namespace(ids=pair, sql=written if unit.kind == 'text' else 'cast(' ~ written ~ ' as ' ~ d.types.text ~ ')') %}
  {% for mark, sql in [('\t', 'chr(9)'), ('\n', 'chr(10)'), ('\r', 'chr(13)'), ('-', "'-'"), ('{', "'{'"), ('}', "'}'")] %}
    {% if pair[0].count(mark) != pair[1].count(mark) %}
      {% set new.sql = 'replace(' ~ new.sql ~ ', ' ~ sql ~ ", '')" %}
      {% set new.ids = new.ids | map('replace', mark, '') | list %}
    {% endif %}
  {% endfor %}
  {% if new.ids | map('trim') | list != new.ids %}
    {% set new.sql = 'trim(' ~ new.sql ~ ')' %}
    {% set new.ids = new.ids | map('trim') | list %}
  {% endif %}
  {% if new.ids[0].rstrip('0').endswith('.') or new.ids[1].rstrip('0').endswith('.') %}
    {% set new.sql = 'regexp_replace(' ~ new.sql ~ ", '[.]0+$', '')" %}
    {% set new.ids = [new.ids[0].rsplit('.', 1)[0], new.ids[1].rsplit('.', 1)[0]] %}
  {% endif %}
  {% if new.ids[0] | length != new.ids[1] | length %}
    {% set new.sql = 'regexp_replace(' ~ new.sql ~ ", '^0+', '')" %}
    {% set new.ids = [new.ids[0].lstrip('0'), new.ids[1].lstrip('0')] %}
  {% endif %}
  {% if new.ids[0] != new.ids[1] %}
    {% set new.sql = 'lower(' ~ new.sql ~ ')' %}
    {% set new.ids = new.ids | map('lower') | list %}
  {% endif %}
  {% do return({'sql': new.sql, 'ids': new.ids}) %}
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
