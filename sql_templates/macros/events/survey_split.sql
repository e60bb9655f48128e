{#- Where the split between the variants changes, for the marker cuped_phase. It rests on counts alone, so a
    needless cut costs a little precision and biases nothing. -#}

{#- What a table's times are grouped by. The hours are on their own clock, since converting every row is slow. -#}
{% macro _hour_keys(d, naive) %}
  {% do return(d.date.format(naive) ~ ", date_part('hour', " ~ naive ~ ')') %}
{% endmacro %}


{#- Rows of counts that are fetched at most. There are more only if the variant is a column of ids or the like. -#}
{% macro _most_counts() %}
  {% do return(250000) %}
{% endmacro %}


{#- The units by hour of first assignment and variant, with the earliest local time of each group. -#}
{% macro _first_hours_query(d, raw) -%}
-- cuped-sql: when did the split change?
with {{ cuped_sql._firsts_ctes(d, raw, cuped_sql._cutoff_day(d, raw)) }}
select {{ cuped_sql._wall_clock(d, raw.timezone, 'min(assigned_at)') }} as earliest, variant, count(*) as units
from cuped_firsts
where variant is not null
group by {{ cuped_sql._hour_keys(d, 'assigned_at') }}, variant
limit {{ cuped_sql._most_counts() }}
{%- endmacro %}


{#- `raw` with `cuts` if the split changes. `assigned` counts rows, which is cheap, but a unit may have one for each
    visit. So where the rows' split changes, the units are counted too, and they decide. -#}
{% macro _with_phases(d, raw, assigned, run) %}
  {% set logged = assigned.get('hours') or cuped_sql._by_hour(assigned.by_hour) %}
  {% if not cuped_sql._changes(logged, dispersion=1, refine=false) %}{% do return(raw) %}{% endif %}
  {% set hours = cuped_sql._by_hour(run(cuped_sql._first_hours_query(d, raw))) %}
  {% set changes = cuped_sql._changes(hours, cuped_sql._dispersion(hours), refine=true) %}
  {#- A change may lie within the hour before it or the hour after, so each becomes a phase. #}
  {% set cuts = [] %}
  {% for change in changes %}
    {% for at in [change - 1, change, change + 1] if at < hours.starts | length and at not in hours.days %}
      {% set time = hours.starts[at] %}
      {% do cuts.append('%s %02d:%02d' | format(time.date(), time.hour, time.minute // 15 * 15)) %}
    {% endfor %}
  {% endfor %}
  {% do return(dict(raw, cuts=cuts | unique | sort) if changes else raw) %}
{% endmacro %}


{#- From rows of (earliest local time, variant, count) to the hours that have any, in order:

      starts    the earliest time in each. In some zones an hour begins at a quarter past, or later
      days      the positions of the hours that begin a day
      total     the running count, from 0, before each hour and after the last
      variants  the same for each of the largest variants. Of two, one tells all -#}
{% macro _by_hour(rows) %}
  {% set most_variants = 20 %}
  {% set counts, sizes, hour = [], {}, namespace(start=none) %}
  {% set hours = {'starts': [], 'days': [], 'total': [0], 'variants': []} %}
  {% for row in rows | selectattr(0) | sort(attribute='0') %}
    {% set time, variant, count = row[:3] %}
    {% if hour.start is none or time.date() != hour.start.date() or time.hour != hour.start.hour %}
      {% if hour.start is none or time.date() != hour.start.date() %}{% do hours.days.append(counts | length) %}{% endif %}
      {% set hour.start = time %}
      {% do hours.starts.append(time) %}
      {% do hours.total.append(hours.total[-1]) %}
      {% do counts.append({}) %}
    {% endif %}
    {% set count = count | int %}
    {% do hours.total.append(hours.total.pop() + count) %}
    {% do counts[-1].update({variant: counts[-1].get(variant, 0) + count}) %}
    {% do sizes.update({variant: sizes.get(variant, 0) + count}) %}
  {% endfor %}
  {% for variant, size in (sizes | dictsort | sort(attribute='1', reverse=true))[:1 if sizes | length == 2 else most_variants] %}
    {% set running = [0] %}
    {% for each in counts %}{% do running.append(running[-1] + each.get(variant, 0)) %}{% endfor %}
    {% do hours.variants.append(running) %}
  {% endfor %}
  {% do return(hours) %}
{% endmacro %}


{#- The positions of the hours before which the split changes, by binary segmentation: a span is cut where Pearson's
    statistic for its two sides is largest, and with `refine` each side is searched in turn. Each day is also
    searched alone, since a short change is lost in a long span. Days are many, so they need more evidence. -#}
{% macro _changes(hours, dispersion, refine) %}
  {% set for_the_whole, for_a_day = 15 * dispersion, 20 * dispersion %}
  {% set total, ends = hours.total, hours.days[1:] + [hours.starts | length] %}
  {% set spans, changes = [(0, ends[-1], for_the_whole)], [] %}
  {% for first in hours.days %}{% do spans.append((first, ends[loop.index0], for_a_day)) %}{% endfor %}
  {% for first, end, threshold in spans %}
    {% set best = namespace(statistic=threshold, at=none) %}
    {% set size = total[end] - total[first] %}
    {% for own in hours.variants %}
      {% set share = (own[end] - own[first]) / size %}
      {% set fewest = cuped_sql._fewest_to_test(share) %}
      {% for at in range(first + 1, end) %}
        {% set before = total[at] - total[first] %}
        {% if fewest <= before <= size - fewest %}
          {% set statistic = (own[at] - own[first] - share * before) ** 2 / (share * (1 - share) * before * (1 - before / size)) %}
          {% if statistic > best.statistic %}{% set best.statistic = statistic %}{% set best.at = at %}{% endif %}
        {% endif %}
      {% endfor %}
    {% endfor %}
    {% if best.at %}
      {% do changes.append(best.at) %}
      {% if refine %}{% do spans.extend([(first, best.at, threshold), (best.at, end, threshold)]) %}{% endif %}
    {% endif %}
  {% endfor %}
  {% do return(changes) %}
{% endmacro %}


{#- The size of a group that expects five units in a variant with this share, and five outside it. -#}
{% macro _fewest_to_test(share) %}
  {% do return(5 / ([[share, 1 - share] | min, 1e-18] | max)) %}
{% endmacro %}


{#- How many times more the split varies than if units were drawn one by one, as it does for clusters.
    The median over neighbouring hours is not moved by a few real changes. -#}
{% macro _dispersion(hours) %}
  {% set fewest_pairs, chi_square_median = 24, 0.455 %}
  {% set total, statistics = hours.total, [] %}
  {% for own in hours.variants[:1] %}
    {% set share = own[-1] / total[-1] %}
    {% set fewest = cuped_sql._fewest_to_test(share) %}
    {% for at in range(1, hours.starts | length) %}
      {% set before, after = total[at] - total[at - 1], total[at + 1] - total[at] %}
      {% if before >= fewest and after >= fewest %}
        {% set step = (own[at + 1] - own[at]) / after - (own[at] - own[at - 1]) / before %}
        {% do statistics.append(step ** 2 / (share * (1 - share) * (1 / before + 1 / after))) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
  {% if statistics | length < fewest_pairs %}{% do return(1) %}{% endif %}
  {% do return([1, (statistics | sort)[statistics | length // 2] / chi_square_median] | max) %}
{% endmacro %}


{#- A unit's phase as text: the latest cut of its day that is not after it, or else the day. -#}
{% macro _phase(d, local_time, cuts) -%}
{%- set day = d.date.format(local_time) %}
{%- for cut in cuts | reverse %}
  {{- 'case' if loop.first }}
    when {{ day }} = {{ d.date.format(cuped_sql._literal(d, cut[:10])) }} and {{ local_time }} >= {{ d.naive.format(cuped_sql._literal(d, cut ~ ':00')) }}
    {{- ' then ' ~ cuped_sql._literal(d, cut) }}{{ '\n    else ' if loop.last }}
{%- endfor -%}
cast({{ day }} as {{ d.types.text }}){{ ' end' if cuts }}
{%- endmacro %}
