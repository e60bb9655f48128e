{#- Time in raw tables. Arithmetic is done on naive timestamps, which no session setting touches: an
    instant is one in UTC, and a day is its own midnight. An event's time stays in its column's type,
    and the bounds are brought to it.

    A table's `time` is a COLUMN (see units.sql), with these keys where they apply:

      zone            the entry's own timezone
      midnight        true if the survey found every row at a midnight, so that the column holds dates
      dated_flag      where no survey has looked, the name of a boolean that says the same
      bucket_seconds  the span that each row stands for, if the survey found the rows on a grid, such as the hours -#}

{% macro _shifted(d, naive, days) %}
  {% do return(d.add_days.format(naive, days) if days else naive) %}
{% endmacro %}


{#- A day written as 2026-03-28. -#}
{% macro _day_literal(d, day) %}
  {% do return(d.naive.format(cuped_sql._literal(d, day))) %}
{% endmacro %}


{% macro _wall_clock(d, zone, instant) %}
  {% do return(instant if zone == 'UTC' else d.local_of_utc.format(instant, cuped_sql._literal(d, zone))) %}
{% endmacro %}


{% macro _utc_of(d, zone, wall_clock) %}
  {% do return(wall_clock if zone == 'UTC' else d.utc_of_local.format(wall_clock, cuped_sql._literal(d, zone))) %}
{% endmacro %}


{% macro _day_of(d, zone, instant) %}
  {% do return(d.naive.format(d.date.format(cuped_sql._wall_clock(d, zone, instant)))) %}
{% endmacro %}


{% macro _today(d, raw) %}
  {% do return(cuped_sql._day_of(d, raw.timezone, d.utc_of_zoned.format('current_timestamp'))) %}
{% endmacro %}


{#- The first day that is left out. -#}
{% macro _cutoff_day(d, raw) %}
  {% set after = [] %}
  {% for day in [raw.get('as_of'), raw.get('end')] if day %}{% do after.append(day | string) %}{% endfor %}
  {% set fixed = cuped_sql._shifted(d, cuped_sql._day_literal(d, after | min), 1) if after else none %}
  {% if raw.get('as_of') %}{% do return(fixed) %}{% endif %}
  {% set today = cuped_sql._today(d, raw) %}
  {% do return('least(' ~ today ~ ', ' ~ fixed ~ ')' if fixed else today) %}
{% endmacro %}


{#- A clock is what bounds are brought to: a kind of time, and the zone that it is told in. -#}
{% macro _date_clock(raw, time) %}
  {% do return({'kind': 'date', 'zone': time.get('zone') or raw.timezone}) %}
{% endmacro %}


{#- The clock of _naive_time. -#}
{% macro _naive_clock(time) %}
  {% do return({'kind': 'timestamp', 'zone': 'UTC' if time.kind == 'timestamptz' else time.get('zone') or 'UTC'}) %}
{% endmacro %}


{#- The clock of a timestamp column as it is stored. -#}
{% macro _stored_clock(time) %}
  {% do return({'kind': 'timestamptz', 'zone': 'UTC'} if time.kind == 'timestamptz' else cuped_sql._naive_clock(time)) %}
{% endmacro %}


{#- The clock of _comparable_time. Where the query itself finds out, that of dates and then that of timestamps. -#}
{% macro _clocks_of(raw, time) %}
  {% set bucket = {'bucket_seconds': time.get('bucket_seconds')} %}
  {% if time.get('dated_flag') %}
    {% do return([cuped_sql._date_clock(raw, time), dict(cuped_sql._naive_clock(time), **bucket)]) %}
  {% elif time.kind == 'date' or time.get('midnight') %}
    {% do return([cuped_sql._date_clock(raw, time)]) %}
  {% endif %}
  {% do return([dict(cuped_sql._stored_clock(time), **bucket)]) %}
{% endmacro %}


{% macro _later(d, naive, minutes) %}
  {% do return(d.add_minutes.format(naive, minutes) if minutes % 1440 else cuped_sql._shifted(d, naive, minutes // 1440)) %}
{% endmacro %}


{#- So many minutes from an instant, on a clock. With buckets it is just under one earlier, to take in the instant's own. -#}
{% macro _time_bound(d, clock, instant, minutes=0) %}
  {% if clock.kind == 'date' %}
    {% do return(d.date.format(cuped_sql._later(d, cuped_sql._wall_clock(d, clock.zone, instant), minutes))) %}
  {% endif %}
  {% set start = d.add_milliseconds.format(instant, 1 - 1000 * clock.bucket_seconds) if clock.get('bucket_seconds') else instant %}
  {% set later = cuped_sql._later(d, start, minutes) %}
  {% do return(d.zoned_of_utc.format(later) if clock.kind == 'timestamptz' else cuped_sql._wall_clock(d, clock.zone, later)) %}
{% endmacro %}


{#- The same for a table's time, to be compared with _comparable_time. -#}
{% macro _bound(d, raw, time, instant, minutes) %}
  {% set clocks = cuped_sql._clocks_of(raw, time) %}
  {% set bound = cuped_sql._time_bound(d, clocks[-1], instant, minutes) %}
  {% if clocks | length == 1 %}{% do return(bound) %}{% endif %}
  {% do return(cuped_sql._if_dated(time, d.naive.format(cuped_sql._time_bound(d, clocks[0], instant, minutes)), bound)) %}
{% endmacro %}


{#- The instant of a value of _comparable_time. -#}
{% macro _instant_of_compared(d, raw, time, sql) %}
  {% set instants = [] %}
  {% for clock in cuped_sql._clocks_of(raw, time) %}
    {% do instants.append(d.utc_of_zoned.format(sql) if clock.kind == 'timestamptz' else cuped_sql._utc_of(d, clock.zone, d.naive.format(sql))) %}
  {% endfor %}
  {% do return(cuped_sql._if_dated(time, instants[0], instants[-1])) %}
{% endmacro %}


{% macro _naive_time(d, time) %}
  {% set naive = {'timestamptz': d.utc_of_zoned, 'unknown': d.utc_of_unknown}.get(time.kind, d.naive).format(time.sql) %}
  {% set zone = cuped_sql._naive_clock(time).zone %}
  {% if time.kind == 'unknown' and zone != 'UTC' %}
    {% do return('case when ' ~ d.is_zoned.format(time.sql) ~ ' then ' ~ cuped_sql._wall_clock(d, zone, naive) ~ ' else ' ~ naive ~ ' end') %}
  {% endif %}
  {% do return(naive) %}
{% endmacro %}


{#- What a clock on the wall in `zone` shows at a timestamp. -#}
{% macro _time_in(d, time, zone) %}
  {% set naive, own = cuped_sql._naive_time(d, time), cuped_sql._naive_clock(time).zone %}
  {% do return(naive if zone == own else cuped_sql._wall_clock(d, zone, cuped_sql._utc_of(d, own, naive))) %}
{% endmacro %}


{#- The zones whose midnights may stand for dates, the column's own first. -#}
{% macro _midnight_zones(raw, time) %}
  {% do return([cuped_sql._naive_clock(time).zone, 'UTC', time.get('zone') or 'UTC', raw.timezone] | unique | list) %}
{% endmacro %}


{% macro _is_midnight(d, naive) %}
  {% do return(naive ~ ' = ' ~ d.naive.format(d.date.format(naive))) %}
{% endmacro %}


{#- A row if any of `rows` (a from and a where) is at no midnight. Real timestamps settle it at once. -#}
{% macro _off_midnight_query(d, raw, time, rows) -%}
select 1 as found {{ rows }}
{%- for zone in cuped_sql._midnight_zones(raw, time) %}
        and not ({{ cuped_sql._is_midnight(d, cuped_sql._time_in(d, time, zone)) }})
{%- endfor %}
      limit 1
{%- endmacro %}


{#- A timestamp that stands for a date, as that date's naive midnight. -#}
{% macro _as_midnight(d, raw, time) %}
  {% set zones, whens = cuped_sql._midnight_zones(raw, time), [] %}
  {% for zone in zones[:-1] %}
    {% set shown = cuped_sql._time_in(d, time, zone) %}
    {% do whens.append(' when ' ~ cuped_sql._is_midnight(d, shown) ~ ' then ' ~ shown) %}
  {% endfor %}
  {% set last = cuped_sql._time_in(d, time, zones[-1]) %}
  {% do return('case' ~ whens | join ~ ' else ' ~ last ~ ' end' if whens else last) %}
{% endmacro %}


{#- `dated` where a time holds dates, and `timed` where it does not. -#}
{% macro _if_dated(time, dated, timed) %}
  {% if time.get('dated_flag') and dated != timed %}
    {% do return('case when ' ~ time.dated_flag ~ ' then ' ~ dated ~ ' else ' ~ timed ~ ' end') %}
  {% endif %}
  {% do return(dated if time.kind == 'date' or time.get('midnight') else timed) %}
{% endmacro %}


{#- Brings a time's `dated_flag` into a select. Spark plans a subquery anew wherever it is written, so it is written
    once. It is a subquery at all because Postgres would not join to a CTE in parallel. -#}
{% macro _dated_flag_join(time) -%}
{%- if time.get('dated_flag') %}
      cross join (select (select is_dated from {{ time.dated_flag }}_test) as {{ time.dated_flag }}) as {{ time.dated_flag }}_row
{%- endif %}
{%- endmacro %}


{#- A time column as it is compared. -#}
{% macro _comparable_time(d, raw, time) %}
  {% if time.get('midnight') %}
    {% do return(d.date.format(cuped_sql._as_midnight(d, raw, time))) %}
  {% elif time.get('dated_flag') %}
    {% do return(cuped_sql._if_dated(time, cuped_sql._as_midnight(d, raw, time), cuped_sql._naive_time(d, time))) %}
  {% endif %}
  {% do return(time.sql if time.kind in ['date', 'timestamptz'] else cuped_sql._naive_time(d, time)) %}
{% endmacro %}


{#- The instant of a time. That of a date is the start of its day. -#}
{% macro _instant_of(d, raw, time) %}
  {% set day = d.naive.format(cuped_sql._comparable_time(d, raw, time)) %}
  {% set day_start = cuped_sql._utc_of(d, cuped_sql._date_clock(raw, time).zone, day) %}
  {% do return(cuped_sql._if_dated(time, day_start, cuped_sql._time_in(d, time, 'UTC'))) %}
{% endmacro %}


{#- The day that a time counts under. -#}
{% macro _date_of(d, raw, time) %}
  {% set dated, timed = cuped_sql._comparable_time(d, raw, time), cuped_sql._time_in(d, time, raw.timezone) %}
  {% do return(d.date.format(cuped_sql._if_dated(time, dated, timed))) %}
{% endmacro %}


{#- The same for a value of _comparable_time, from the day `first` to the day `last`. One that is outside them may get the
    nearer of the two. It is searched among the days' starts, as _day_test has them: converting each row is slow, and
    would disagree where a midnight comes twice. -#}
{% macro _day_of_compared(d, raw, time, sql, first, last) %}
  {% set clock = cuped_sql._clocks_of(raw, time)[0] %}
  {% if clock.kind == 'date' %}{% do return(sql) %}{% endif %}
  {% set stored = dict(time, sql=sql) %}
  {% if clock.zone == raw.timezone == 'UTC' %}{% do return(d.date.format(cuped_sql._naive_time(d, stored))) %}{% endif %}
  {% do return(cuped_sql._day_search(d, raw, stored, first, last)) %}
{% endmacro %}


{% macro _day_search(d, raw, time, first, last) -%}
{%- if first >= last -%}
{{ d.date.format(cuped_sql._literal(d, first)) }}
{%- else %}
{%- set middle = cuped_sql._days_after(first, ((last - first).days + 1) // 2) -%}
case when {{ cuped_sql._day_test(d, raw, time, '<', cuped_sql._day_literal(d, middle)) }}
        then {{ cuped_sql._day_search(d, raw, time, first, cuped_sql._days_after(middle, -1)) }}
        else {{ cuped_sql._day_search(d, raw, time, middle, last) }} end
{%- endif %}
{%- endmacro %}


{#- True where a time is before ('<') or from ('>=') the start of a day, in a form that prunes partitions.

    A column that has to be converted is also held, as it is, against a date far enough off to be safe in any zone. -#}
{% macro _day_test(d, raw, time, operator, day) %}
  {% set sign = ' ' ~ operator ~ ' ' %}
  {% if time.kind == 'date' %}{% do return(time.sql ~ sign ~ d.date.format(day)) %}{% endif %}
  {% set start = cuped_sql._utc_of(d, raw.timezone, day) %}
  {% if time.kind != 'unknown' and not time.get('midnight') and not time.get('dated_flag') %}
    {% do return(time.sql ~ sign ~ cuped_sql._time_bound(d, cuped_sql._stored_clock(time), start)) %}
  {% endif %}
  {% set loose = d.date.format(cuped_sql._shifted(d, day, 2 if operator == '<' else -2)) %}
  {% set exact = cuped_sql._if_dated(time, day, cuped_sql._time_bound(d, cuped_sql._naive_clock(time), start)) %}
  {% do return(time.sql ~ sign ~ loose ~ ' and ' ~ cuped_sql._comparable_time(d, raw, time) ~ sign ~ exact) %}
{% endmacro %}


{#- True for a time in any of these spans, each of which is its first and its last day. -#}
{% macro _within_days(d, raw, time, spans) -%}
{%- for first, last in spans %}{{ ' or ' if not loop.first -}}
({{ cuped_sql._day_test(d, raw, time, '>=', cuped_sql._day_literal(d, first)) }}
        and {{ cuped_sql._day_test(d, raw, time, '<', cuped_sql._shifted(d, cuped_sql._day_literal(d, last), 1)) }})
{%- else %}1 = 0{% endfor %}
{%- endmacro %}


{#- The day by whose end a window on a table's time has closed, if it does so many minutes after an instant. -#}
{% macro _closing_day(d, raw, time, instant, minutes) %}
  {% set dated = cuped_sql._shifted(d, cuped_sql._day_of(d, cuped_sql._date_clock(raw, time).zone, instant), (minutes - 1) // 1440) %}
  {% set closes = cuped_sql._later(d, instant, minutes) %}
  {% set day = cuped_sql._day_of(d, raw.timezone, closes) %}
  {% do return(cuped_sql._if_dated(time, dated, 'case when ' ~ closes ~ ' > ' ~ cuped_sql._utc_of(d, raw.timezone, day)
    ~ ' then ' ~ day ~ ' else ' ~ cuped_sql._shifted(d, day, -1) ~ ' end')) %}
{% endmacro %}
