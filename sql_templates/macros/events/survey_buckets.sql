{#- The survey of times that stand for a span, such as hourly totals. See survey.sql.

    Read as an instant, the total of the span that holds an assignment would carry the effect into the pre-period. -#}

{#- An entry of events, with its time's `bucket_seconds` if it has them. Nothing says which day a daily stamp
    stands for, so that is refused. -#}
{% macro _with_buckets(d, raw, events, run, refuse) %}
  {% if not events.get('has_timestamps') or cuped_sql._is_taken_as_written(events.time) %}{% do return(events) %}{% endif %}
  {% if events.get('staged') %}
    {% if not cuped_sql._may_be_bucketed(d, raw, events, run) %}{% do return(events) %}{% endif %}
    {% set own = cuped_sql._with_buckets(d, raw, cuped_sql._unstaged(events), run, refuse) %}
    {% do return(dict(events, time=dict(events.time, bucket_seconds=own.time.get('bucket_seconds')))) %}
  {% endif %}
  {% set cutoff, found = cuped_sql._cutoff_day(d, raw), namespace() %}
  {% set rows = cuped_sql._span_from(d, raw, events, cuped_sql._opening_day(d, raw), cutoff) %}
  {#- The first rows clear real timestamps. They cannot convict, as they may all be from one moment. -#}
  {% for most in [100, 100000, none] %}
    {% set found.times = run(cuped_sql._times_of_day_query(d, raw, events.time, rows, most)) %}
    {% set found.seconds = cuped_sql._bucket_seconds(found.times) %}
    {% if not found.seconds %}{% do return(events) %}{% endif %}
  {% endfor %}
  {% set stamp, days = found.times[0][0] | int, found.times[0][3] %}
  {% set is_daily = found.seconds == 24 * 3600 %}
  {% if is_daily and days < 2 %}{% do return(events) %}{% endif %}

  {% set assigned = cuped_sql._span_from(d, raw, raw.assignments, cuped_sql._start_day(d, raw), cutoff) %}
  {% set second = cuped_sql._second_of_day(d, raw, raw.assignments.time) %}
  {#- A stamp may open a day that runs on past midnight UTC, if it is as late as midnight in Tokyo. One that is
      earlier than that cannot hold the effect on a unit that is assigned before it. #}
  {% set within_a_bucket = ' and ' ~ second ~ (' > ' ~ stamp if is_daily and stamp < 15 * 3600
    else ' % ' ~ found.seconds ~ ' <> ' ~ stamp % found.seconds) %}
  {% if not run(cuped_sql._any_row_query(assigned ~ within_a_bucket)) %}{% do return(events) %}{% endif %}
  {% if is_daily %}
    {% set name = cuped_sql._as_written(events.time) %}
    {% do refuse('events.' ~ events.name, found.times[0][1] | int ~ ' of ' ~ found.times[0][2] | int ~ ' rows have "' ~ name ~ '" at '
      ~ '%02d:%02d:%02d' | format(stamp // 3600, stamp // 60 % 60, stamp % 60) ~ ' UTC, as daily totals would. Read as instants, '
      ~ 'they would put part of the effect in the pre-period. If that is midnight somewhere, give this entry that timezone. '
      ~ 'For other daily totals, write time: {sql: "cast(' ~ name ~ ' as date)"}. '
      ~ 'If the events did happen at that moment, write time: {sql: ' ~ name ~ '}.') %}
  {% endif %}
  {% do return(dict(events, time=dict(events.time, bucket_seconds=found.seconds))) %}
{% endmacro %}


{#- A stage's rows are in another order than its table's, so it can only clear an entry. On any grid, most of a day's
    events share one second of the minute. All the experiments ask this in the same words. -#}
{% macro _may_be_bucketed(d, raw, events, run) %}
  {% set doubtful_share, since = 0.4, cuped_sql._days_after(events.staged.first_day, -1 - raw.pre_days) | string %}
  {% set until, days = [raw.as_of, raw.end or raw.as_of] | min, [] %}
  {% for row in run(cuped_sql._commonest_second_query(d, events)) if since <= row[0] | string <= until %}{% do days.append(row) %}{% endfor %}
  {% do return(days | map(attribute=1) | sum >= doubtful_share * days | map(attribute=2) | sum) %}
{% endmacro %}


{% macro _commonest_second_query(d, events) -%}
-- cuped-sql: could the times be on a grid?
select on_day, coalesce(max(n), 0), coalesce(sum(n), 0)
from (
  select on_day, sum({{ cuped_sql._staged_count([events], cuped_sql._all_of([])) }}) as n
  from {{ events.source }}{{ ' where ' ~ events.where if events.where }}
  group by on_day, floor(date_part('second', {{ cuped_sql._naive_time(d, events.time) }}))
) as seconds
group by on_day
{%- endmacro %}


{#- The length of the buckets that the rows of _times_of_day_query show, or none. A change of clocks moves
    daily stamps by an hour. -#}
{% macro _bucket_seconds(times) %}
  {% set least_rows, bucketed_share = 50, 0.9 %}
  {% if not times or times[0][2] < least_rows %}{% do return(none) %}{% endif %}
  {% set stamp, total = times[0][0] | int, times[0][2] | int %}
  {% set at_the_stamp = [] %}
  {% for row in times if (row[0] - stamp) | abs in [0, 3600, 23 * 3600] %}{% do at_the_stamp.append(row[1] | int) %}{% endfor %}
  {% if at_the_stamp | sum >= bucketed_share * total %}{% do return(24 * 3600) %}{% endif %}
  {% for minutes in [480, 360, 240, 180, 120, 60, 30, 15, 10, 5, 1] %}
    {% set on_the_grid = [] %}
    {% for row in times if (row[0] - stamp) % (60 * minutes) == 0 %}{% do on_the_grid.append(row[1] | int) %}{% endfor %}
    {% if on_the_grid | sum >= bucketed_share * total %}{% do return(60 * minutes) %}{% endif %}
  {% endfor %}
  {% do return(none) %}
{% endmacro %}


{#- In UTC. -#}
{% macro _second_of_day(d, raw, time) %}
  {% set seconds = "date_part('hour', {0}) * 3600 + date_part('minute', {0}) * 60 + floor(date_part('second', {0}))" %}
  {% do return('cast(' ~ seconds.format(cuped_sql._instant_of(d, raw, time)) ~ ' as integer)') %}
{% endmacro %}


{#- Of these rows, or of the first `most`, the commonest seconds of the day: as many as a day has minutes.
    Each has its rows, the rows of all, and how many different times it stands for. -#}
{% macro _times_of_day_query(d, raw, time, rows, most) -%}
-- cuped-sql: instants or buckets?
select second_of_day, n_rows, sum(n_rows) over () as all_rows, n_times
from (
  select {{ cuped_sql._second_of_day(d, raw, dict(time, sql='happened_at')) }} as second_of_day, sum(n) as n_rows, count(*) as n_times
  from (
    select happened_at, count(*) as n
    from (select {{ time.sql }} as happened_at {{ rows }}{{ ' limit ' ~ most if most }}) as sampled
    group by happened_at
  ) as times
  group by 1
) as seconds
order by n_rows desc, second_of_day
limit 1440
{%- endmacro %}
