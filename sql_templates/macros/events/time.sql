{#- Time in raw tables. Arithmetic is done on naive timestamps, which no session setting touches: an
    instant is one in UTC, and a day is its own midnight. An event's time stays in its column's type,
    and the bounds are brought to it. `zone` is the spec's time zone. -#}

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


{% macro _day_start(d, zone, day) %}
  {% do return(day if zone == 'UTC' else d.utc_of_local.format(day, cuped_sql._literal(d, zone))) %}
{% endmacro %}


{% macro _day_of(d, zone, instant) %}
  {% do return(d.naive.format(d.date.format(cuped_sql._wall_clock(d, zone, instant)))) %}
{% endmacro %}


{#- The first day that is left out. -#}
{% macro _cutoff_day(d, raw) %}
  {% set after = [] %}
  {% for day in [raw.get('as_of'), raw.get('end')] if day %}{% do after.append(day | string) %}{% endfor %}
  {% set fixed = cuped_sql._shifted(d, cuped_sql._day_literal(d, after | min), 1) if after else none %}
  {% if raw.get('as_of') %}{% do return(fixed) %}{% endif %}
  {% set today = cuped_sql._day_of(d, raw.timezone, d.utc_of_zoned.format('current_timestamp')) %}
  {% do return('least(' ~ today ~ ', ' ~ fixed ~ ')' if fixed else today) %}
{% endmacro %}


{#- A time column as it is compared. -#}
{% macro _comparable_time(d, time) %}
  {% do return({'timestamp': d.naive, 'unknown': d.utc_of_unknown}.get(time.kind, '{0}').format(time.sql)) %}
{% endmacro %}


{#- The instant of a time. That of a date is the start of its day. -#}
{% macro _instant_of(d, zone, time) %}
  {% set naive = {'timestamptz': d.utc_of_zoned, 'unknown': d.utc_of_unknown}.get(time.kind, d.naive).format(time.sql) %}
  {% set dated = cuped_sql._day_start(d, zone, naive) %}
  {% if time.kind == 'unknown' and zone != 'UTC' %}
    {% do return('case when ' ~ d.is_date.format(time.sql) ~ ' then ' ~ dated ~ ' else ' ~ naive ~ ' end') %}
  {% endif %}
  {% do return(dated if time.kind == 'date' else naive) %}
{% endmacro %}


{#- So many days from an instant, for comparing with times of a known kind. -#}
{% macro _time_bound(d, zone, kind, instant, days=0) %}
  {% if kind == 'date' %}
    {% do return(d.date.format(cuped_sql._shifted(d, cuped_sql._wall_clock(d, zone, instant), days))) %}
  {% endif %}
  {% do return((d.zoned_of_utc if kind == 'timestamptz' else '{0}').format(cuped_sql._shifted(d, instant, days))) %}
{% endmacro %}


{#- True where a time is before ('<') or from ('>=') the start of a day, in a form that prunes partitions.

    A column of unknown kind is also held, unconverted, against a date far enough off to be safe in any
    session's time zone. -#}
{% macro _day_test(d, zone, time, operator, day) %}
  {% set start = cuped_sql._day_start(d, zone, day) %}
  {% set sign = ' ' ~ operator ~ ' ' %}
  {% if time.kind != 'unknown' %}
    {% set bound = d.date.format(day) if time.kind == 'date' else cuped_sql._time_bound(d, zone, time.kind, start) %}
    {% do return(time.sql ~ sign ~ bound) %}
  {% endif %}
  {% set loose = d.date.format(cuped_sql._shifted(d, day, 2 if operator == '<' else -2)) %}
  {% set exact = day if zone == 'UTC' else
    'case when ' ~ d.is_date.format(time.sql) ~ ' then ' ~ day ~ ' else ' ~ start ~ ' end' %}
  {% do return(time.sql ~ sign ~ loose ~ ' and ' ~ cuped_sql._comparable_time(d, time) ~ sign ~ exact) %}
{% endmacro %}
