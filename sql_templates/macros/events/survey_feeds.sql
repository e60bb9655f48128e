{#- The survey of feeds: those that have stalled, and filters that match nothing. See survey.sql.

    A column's feed is the rows that meet its entry's `where` and its own, and have a value. -#}

{#- Each condition is tried only on the rows that meet those before it, as it may fail on others. -#}
{% macro _all_of(conditions) %}
  {% set given = conditions | select | list %}
  {% if given | length < 2 %}{% do return(cuped_sql._enclose(given[0]) if given else '1 = 1') %}{% endif %}
  {% do return('case when ' ~ cuped_sql._enclose(given[0]) ~ ' then ' ~ cuped_sql._all_of(given[1:]) ~ ' end') %}
{% endmacro %}


{#- For a table and its entries: `stalled`, `notes`, and whether it `reaches_last_day` with any row at all. -#}
{% macro _survey_feeds(d, raw, table, entries, days, run) %}
  {% set feeds, filters = {}, [] %}
  {% for events in entries %}
    {% set kept = cuped_sql._all_of([events.where]) %}
    {% do filters.append({'place': 'events.' ~ events.name, 'where': events.where, 'within': cuped_sql._all_of([]), 'rows': kept}) %}
    {% for column in events.columns %}
      {% set has_value = column.value.sql ~ ' is not null' if column.value and not column.value.sql.startswith('(') else none %}
      {% do feeds.update({column.name: cuped_sql._all_of([events.where, column.where, has_value])}) %}
      {% do filters.append({'place': 'columns.' ~ column.name, 'where': column.where, 'within': kept,
        'rows': cuped_sql._all_of([events.where, column.where])}) %}
    {% endfor %}
  {% endfor %}
  {% set conditions = ([cuped_sql._all_of([])] + feeds.values() | list + filters | map(attribute='rows') | list)
    | unique(case_sensitive=true) | list %}

  {% set ends = cuped_sql._counts_at_the_ends(d, raw, table, conditions, days, run) %}
  {% set found = {'stalled': {}, 'notes': [], 'reaches_last_day': ends[cuped_sql._all_of([])].last > 0} %}
  {% set few_rows, doubtful = 30, {} %}
  {% for name, feed in feeds.items() if ends[feed].last < [few_rows, cuped_sql._lull_share() * ends[feed].first] | max %}
    {% do doubtful.update({name: feed}) %}
  {% endfor %}
  {% if not doubtful %}{% do return(found) %}{% endif %}

  {% set by_day, stalls = cuped_sql._counts_by_day(d, raw, table, conditions, days, run), {} %}
  {% for feed in doubtful.values() | unique(case_sensitive=true) %}
    {% do stalls.update({feed: cuped_sql._stalled_on(by_day[feed], days.last)}) %}
  {% endfor %}
  {% for name, feed in doubtful.items() if stalls[feed] %}{% do found.stalled.update({name: stalls[feed] | string}) %}{% endfor %}
  {% for filter in filters %}
    {% set had_rows = by_day[filter.within] | selectattr('0', 'ge', days.opening) | list %}
    {% set has_rows = by_day[filter.rows] | selectattr('0', 'ge', days.opening) | list %}
    {% if had_rows and not has_rows %}
      {% do found.notes.append(('empty_where', {'place': filter.place, 'where': filter.where.split() | join(' '),
        'first': days.opening | string, 'last': days.last | string})) %}
    {% endif %}
  {% endfor %}
  {% do return(found) %}
{% endmacro %}


{#- By condition, its rows on the `last` day needed and, for scale, on the experiment's `first`. -#}
{% macro _counts_at_the_ends(d, raw, table, conditions, days, run) %}
  {% set on, counts = {}, {} %}
  {% for name in ['first', 'last'] %}
    {% set day = cuped_sql._day_literal(d, days[name]) %}
    {% do on.update({name: cuped_sql._day_test(d, raw, table.time, '>=', day)
      ~ ' and ' ~ cuped_sql._day_test(d, raw, table.time, '<', cuped_sql._shifted(d, day, 1))}) %}
  {% endfor %}
  {% set rows = 'from ' ~ table.source ~ ' where (' ~ on.last ~ ') or (' ~ on.first ~ ')' %}
  {% for condition in conditions %}{% do counts.update({condition: {'first': 0, 'last': 0}}) %}{% endfor %}
  {% for row in run(cuped_sql._counts_query('case when ' ~ on.last ~ ' then 1 else 0 end', conditions, rows)) %}
    {% for condition in conditions %}{% do counts[condition].update({'last' if row[0] else 'first': row[loop.index] | int}) %}{% endfor %}
  {% endfor %}
  {% do return(counts) %}
{% endmacro %}


{#- By condition, a (day, rows) for each day with any, in order. Even with no pre-period they take in two earlier weekends. -#}
{% macro _counts_by_day(d, raw, table, conditions, days, run) %}
  {% set since = cuped_sql._day_literal(d, [days.opening, cuped_sql._days_after(days.first, -14)] | min) %}
  {% set until = cuped_sql._shifted(d, cuped_sql._day_literal(d, days.last), 1) %}
  {% set rows = cuped_sql._span_from(d, raw, dict(table, where=none), since, until) %}
  {% set found, counts = run(cuped_sql._counts_query(cuped_sql._date_of(d, raw, table.time), conditions, rows)), {} %}
  {% for condition in conditions %}
    {% set column, busy = loop.index, [] %}
    {% for row in found if row[column] %}{% do busy.append((row[0], row[column] | int)) %}{% endfor %}
    {% do counts.update({condition: busy | sort}) %}
  {% endfor %}
  {% do return(counts) %}
{% endmacro %}


{#- An earlier day with less than this share of the usual rows was a lull, such as a weekend. -#}
{% macro _lull_share() %}
  {% do return(0.25) %}
{% endmacro %}


{#- The last day of a feed that has stalled by the day `last`, or none. `counts` is as _counts_by_day gives it.

    Each day is tried as the feed's last. The days after it must hold only a trickle, and outlast every earlier lull.
    Their rows must also be too few for chance. The root of a Poisson count has a standard deviation near 1/2, and
    the earlier rate has an error of its own, so `z` is a two-sample test on that scale. With no rows at all and a
    well-known rate, 6 is reached where 9 were expected, which happens once in 8,000 times. -#}
{% macro _stalled_on(counts, last) %}
  {% set trickle_share, least_z, least_days = 0.1, 6, 3 %}
  {% set rows, candidates = counts | map('last') | list, [] %}
  {% for kept in range(least_days, counts | length + 1) %}
    {% set day, strays = counts[kept - 1][0], rows[kept:] %}
    {% set usual = (rows[:kept] | sort)[(kept - 1) // 2] %}
    {% if (strays + [0]) | max <= [1, trickle_share * usual] | max %}
      {% set busy_days = counts[:kept] | selectattr('1', 'ge', cuped_sql._lull_share() * usual) | map('first') | list %}
      {% set days_before, days_after = (day - busy_days[0]).days + 1, (last - day).days %}
      {% set busy_share = busy_days | length / days_before %}
      {#- Where most days are quiet, rows may come in bursts, and only the days tell how likely another is. -#}
      {% set expected = days_after * busy_share * (usual if busy_share >= 0.5 else 1) %}
      {% set z = 2 * (expected ** 0.5 - (strays | sum) ** 0.5) / (1 + days_after / days_before) ** 0.5 %}
      {% if z >= least_z and strays | sum <= trickle_share * expected %}
        {% do candidates.append((z, day, busy_days)) %}
      {% endif %}
    {% endif %}
  {% endfor %}
  {% if not candidates %}{% do return(none) %}{% endif %}

  {% set z, day, busy_days = candidates | max %}
  {% for busy in busy_days %}
    {% set lull = 0 if loop.first else (busy - loop.previtem).days - 1 %}
    {% if lull >= (last - day).days %}{% do return(none) %}{% endif %}
  {% endfor %}
  {% do return(day) %}
{% endmacro %}
