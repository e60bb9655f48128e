{#- The survey of feeds: those that have stalled, and filters that match nothing. See survey.sql.

    A column's feed is the rows that meet its entry's `where` and its own, and have a value. -#}

{#- Each condition is tried only on the rows that meet those before it, as it may fail on others. -#}
{% macro _all_of(conditions) %}
  {% set given = conditions | select | list %}
  {% if given | length < 2 %}{% do return(cuped_sql._enclose(given[0]) if given else '1 = 1') %}{% endif %}
  {% do return('case when ' ~ cuped_sql._enclose(given[0]) ~ ' then ' ~ cuped_sql._all_of(given[1:]) ~ ' end') %}
{% endmacro %}


{#- By column, the condition of its feed. Then each `where`, with the conditions of the rows that it is `within` and keeps. -#}
{% macro _feeds_and_filters(entries) %}
  {% set feeds, filters = {}, [] %}
  {% for events in entries %}
    {% set kept = cuped_sql._all_of([events.where]) %}
    {% do filters.append({'place': 'events.' ~ events.name, 'where': cuped_sql._unstaged(events).where,
      'within': cuped_sql._all_of([]), 'rows': kept}) %}
    {% for column in events.columns %}
      {% set has_value = column.value.sql ~ ' is not null' if column.value and not column.value.sql.startswith('(') else none %}
      {% if events.get('stalls') != 'ignore' %}
        {% do feeds.update({column.name: cuped_sql._all_of([events.where, column.where, has_value])}) %}
      {% endif %}
      {% do filters.append({'place': 'trigger' if column.is_trigger else 'columns.' ~ column.name, 'where': column.where, 'within': kept,
        'rows': cuped_sql._all_of([events.where, column.where])}) %}
    {% endfor %}
  {% endfor %}
  {% do return((feeds, filters)) %}
{% endmacro %}


{#- The conditions whose rows the survey counts. Some may be the same. -#}
{% macro _counted_conditions(entries) %}
  {% set feeds, filters = cuped_sql._feeds_and_filters(entries) %}
  {% do return([cuped_sql._all_of([])] + feeds.values() | list + filters | map(attribute='rows') | list) %}
{% endmacro %}


{#- For a table and its entries: `stalled`, `notes`, and whether it `reaches_last_day` with any row at all. -#}
{% macro _survey_feeds(d, raw, table, entries, days, run) %}
  {% set feeds, filters = cuped_sql._feeds_and_filters(entries) %}
  {% set conditions = cuped_sql._counted_conditions(entries) | unique(case_sensitive=true) | list %}
  {#- Where many surveys ask for the same counts, those of every day cost less than a few days for each. -#}
  {% set counts = cuped_sql._counts_by_day(d, raw, table, entries, conditions, days.first, days, run)
    if table.get('staged') or days.counted_until else cuped_sql._counts_of_sampled_days(d, raw, table, entries, conditions, days, run) %}
  {% set sampled = cuped_sql._on_sampled_days(counts, days) %}
  {% set found = {'stalled': {}, 'notes': [], 'reaches_last_day': sampled[cuped_sql._all_of([])][-1] > 0} %}
  {% set few_rows, doubtful = 30, {} %}
  {% for name, feed in feeds.items() if sampled[feed][1:] | min < [few_rows, cuped_sql._lull_share() * sampled[feed] | max] | max %}
    {% do doubtful.update({name: feed}) %}
  {% endfor %}
  {% set every_filter_matches = sampled.values() | map('max') | min > 0 %}
  {% if not doubtful and every_filter_matches %}{% do return(found) %}{% endif %}

  {% set since = cuped_sql._first_counted_day(raw, days.first) %}
  {% set by_day, stalls = cuped_sql._counts_by_day(d, raw, table, entries, conditions, since, days, run), {} %}
  {% for feed in doubtful.values() | unique(case_sensitive=true) %}
    {% set counts = cuped_sql._across_excluded_days(raw, by_day[feed], days.last) %}
    {% set stop = cuped_sql._stalled_on(counts, days.last) %}
    {% set is_expected = stop and cuped_sql._follows_enrolment(raw, days, counts[0][0], stop) %}
    {% do stalls.update({feed: cuped_sql._gap_after(counts, days) or (none if is_expected else stop)}) %}
  {% endfor %}
  {% for name, feed in doubtful.items() if stalls[feed] and stalls[feed] < days.last_by_column[name] %}
    {% do found.stalled.update({name: stalls[feed] | string}) %}
  {% endfor %}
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


{#- The experiment's first day, the last day needed, and two between: a gap of over a third takes in one of them. -#}
{% macro _sampled_days(days) %}
  {% set length = (days.last - days.first).days %}
  {% do return([days.first, cuped_sql._days_after(days.first, length // 3), cuped_sql._days_after(days.last, -(length // 3)), days.last]) %}
{% endmacro %}


{#- By condition, its rows on each of _sampled_days. -#}
{% macro _on_sampled_days(counts, days) %}
  {% set sampled, found = cuped_sql._sampled_days(days), {} %}
  {% for condition, busy in counts.items() %}
    {% set rows = dict(busy) %}
    {% do found.update({condition: []}) %}
    {% for day in sampled %}{% do found[condition].append(rows.get(day, 0)) %}{% endfor %}
  {% endfor %}
  {% do return(found) %}
{% endmacro %}


{#- From the rows of _counts_query to, by condition, a (day, rows) for each day with any, in order. -#}
{% macro _busy_days(rows, conditions) %}
  {% set counts = {} %}
  {% for condition in conditions %}
    {% set column, busy = loop.index, [] %}
    {% for row in rows if row[column] %}{% do busy.append((row[0], row[column] | int)) %}{% endfor %}
    {% do counts.update({condition: busy | sort}) %}
  {% endfor %}
  {% do return(counts) %}
{% endmacro %}


{% macro _counts_of_sampled_days(d, raw, table, entries, conditions, days, run) %}
  {% set tests, whens = [], [] %}
  {% for day in cuped_sql._sampled_days(days) | unique %}
    {% do tests.append(cuped_sql._within_days(d, raw, table.time, [(day, day)])) %}
    {% do whens.append(' when ' ~ tests[-1] ~ ' then ' ~ d.date.format(cuped_sql._literal(d, day))) %}
  {% endfor %}
  {% set rows = 'from ' ~ table.source ~ ' where ' ~ tests | join(' or ') %}
  {% do return(cuped_sql._busy_days(run(cuped_sql._counts_query(d, 'case' ~ whens | join ~ ' end', entries, conditions, rows)), conditions)) %}
{% endmacro %}


{#- Even with no pre-period the days take in two earlier weekends. -#}
{% macro _first_counted_day(raw, first) %}
  {% do return(cuped_sql._days_after(first, -([raw.pre_days, 14] | max))) %}
{% endmacro %}


{% macro _counts_by_day(d, raw, table, entries, conditions, since, days, run) %}
  {% set until = days.counted_until or days.last %}
  {% if table.get('staged') %}
    {% set day, rows = cuped_sql._date_of(d, raw, table.time) if table.time.get('midnight') else 'on_day', 'from ' ~ table.source %}
  {% else %}
    {% set day = cuped_sql._day_of_compared(d, raw, table.time, cuped_sql._comparable_time(d, raw, table.time), since, until) %}
    {% set rows = 'from ' ~ table.source ~ ' where ' ~ cuped_sql._within_days(d, raw, table.time, [(since, until)]) %}
  {% endif %}
  {% set found = run(cuped_sql._counts_query(d, day, entries, conditions, rows)) %}
  {% do return(cuped_sql._busy_days(found | selectattr(0, 'ge', since) | selectattr(0, 'le', days.last) | list, conditions)) %}
{% endmacro %}


{#- An outage is why days are excluded, so each of them counts as the day before did. -#}
{% macro _across_excluded_days(raw, counts, last) %}
  {% if not (raw.exclude_days and counts) %}{% do return(counts) %}{% endif %}
  {% set rows = dict(counts) %}
  {% for number in range((last - counts[0][0]).days + 1) %}
    {% set day = cuped_sql._days_after(counts[0][0], number) %}
    {% if cuped_sql._is_excluded(raw, day) %}{% do rows.update({day: rows.get(cuped_sql._days_after(day, -1), 0)}) %}{% endif %}
  {% endfor %}
  {% do return(rows | items | selectattr(1) | sort) %}
{% endmacro %}


{#- An earlier day with less than this share of the usual rows was a lull, such as a weekend. -#}
{% macro _lull_share() %}
  {% do return(0.25) %}
{% endmacro %}


{#- Whether a feed began with enrolment and ended with it, as an onboarding step does. -#}
{% macro _follows_enrolment(raw, days, began, ended) %}
  {% do return(began >= days.first and raw.get('enrol_until') in [ended | string, cuped_sql._days_after(ended, -1) | string]) %}
{% endmacro %}


{#- The last day before a long gap that takes in one of the middle _sampled_days, or none. It is judged as a stall
    would have been on the gap's last day. -#}
{% macro _gap_after(counts, days) %}
  {% set least_days = [4, (days.last - days.first).days / 4] | max %}
  {% for middle in cuped_sql._sampled_days(days)[1:3] %}
    {% set earlier = counts | selectattr('0', 'lt', middle) | map('last') | list %}
    {% set busy = cuped_sql._lull_share() * cuped_sql._median(earlier or [0]) %}
    {% set resumed = counts | selectattr('0', 'ge', middle) | selectattr('1', 'ge', busy) | map('first') | list %}
    {% if resumed and resumed[0] > middle %}
      {% set gap_end = cuped_sql._days_after(resumed[0], -1) %}
      {% set stop = cuped_sql._stalled_on(counts | selectattr('0', 'le', gap_end) | list, gap_end) %}
      {% if stop and (gap_end - stop).days >= least_days %}{% do return(stop) %}{% endif %}
    {% endif %}
  {% endfor %}
  {% do return(none) %}
{% endmacro %}


{% macro _median(values) %}
  {% do return((values | sort)[(values | length - 1) // 2]) %}
{% endmacro %}


{% macro _held_a_level(rows, least_days) %}
  {% set usual, ratio = cuped_sql._median(rows), 1.5 %}
  {% set steady = rows | select('ge', usual / ratio) | select('le', usual * ratio) | list %}
  {% do return(steady | length >= [least_days, rows | length / 3] | max) %}
{% endmacro %}


{#- The last day of a feed that has stalled by the day `last`, or none. `counts` is as _counts_by_day gives it.

    Each day is tried as the feed's last. A feed that fades never holds a level, or has left it before that day or the
    one before, which is the last whole one. The days after must hold only a trickle, and outlast the feed's own lulls.
    Their rows must also be too few for chance. The root of a Poisson count has a standard deviation near 1/2, and
    the earlier rate has an error of its own, so `z` is a two-sample test on that scale. With no rows at all and a
    well-known rate, 6 is reached where 9 were expected, which happens once in 8,000 times. -#}
{% macro _stalled_on(counts, last) %}
  {% set least_z, least_days, long_weekend = 6, 3, 3 %}
  {% set rows, candidates = counts | map('last') | list, [] %}
  {% for kept in range(least_days, counts | length + 1) %}
    {% set day, strays = counts[kept - 1][0], rows[kept:] %}
    {% set usual = cuped_sql._median(rows[:kept]) %}
    {% set level = [usual, rows[kept - 2:kept] | max] | min %}
    {% set trickle_share = 0.2 if (last - day).days > long_weekend else 0.1 %}
    {% set is_trickle = (strays + [0]) | max <= [1, trickle_share * level] | max %}
    {% if is_trickle and cuped_sql._held_a_level(rows[:kept], least_days) %}
      {% set busy_days = counts[:kept] | selectattr('1', 'ge', cuped_sql._lull_share() * usual) | map('first') | list %}
      {% set days_before, days_after = (day - busy_days[0]).days + 1, (last - day).days %}
      {% set busy_share = busy_days | length / days_before %}
      {#- Where most days are quiet, rows may come in bursts, and only the days tell how likely another is. -#}
      {% set expected = days_after * busy_share * (level if busy_share >= 0.5 else 1) %}
      {% set z = 2 * (expected ** 0.5 - (strays | sum) ** 0.5) / (1 + days_after / days_before) ** 0.5 %}
      {% if z >= least_z and strays | sum <= trickle_share * expected %}
        {% do candidates.append((z, day, busy_days)) %}
      {% endif %}
    {% endif %}
  {% endfor %}
  {% if not candidates %}{% do return(none) %}{% endif %}

  {% set z, day, busy_days = candidates | max %}
  {% do return(day if (last - day).days > cuped_sql._longest_usual_lull(busy_days, day) else none) %}
{% endmacro %}


{#- For how many days after `stop` a feed may be quiet: as long as it has been twice before, or for a weekend that
    it has kept before and a holiday. One outage excuses nothing. -#}
{% macro _longest_usual_lull(busy_days, stop) %}
  {% set lulls, weekends = [0, 0], [0] %}
  {% for busy in busy_days[1:] %}
    {% set before = busy_days[loop.index0] %}
    {% set lull = (busy - before).days - 1 %}
    {% do lulls.append(lull) %}
    {% if lull in [1, 2, 3] and before.weekday() == stop.weekday() %}{% do weekends.append(lull + 1) %}{% endif %}
  {% endfor %}
  {% do return([(lulls | sort)[-2], weekends | max] | max) %}
{% endmacro %}
