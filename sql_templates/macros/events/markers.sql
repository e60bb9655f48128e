{#- The columns through which the units tell an analysis what it cannot see in their values. -#}

{#- Postgres cuts a name at 63 bytes, so a long one ends in a digest that keeps it apart from others. -#}
{% macro _marker_name(prefix, name) %}
  {% set whole = (prefix ~ name).encode() %}
  {% do return(prefix ~ name if whole | length <= 63 else whole[:55].decode(errors='ignore') ~ local_md5(name.lower())[:8]) %}
{% endmacro %}


{#- By name, the SQL of

      cuped_switchers     the spec's `switchers`, if it is set
      cuped_running       1 until the days read include `end` and that day is over, and then 0
      cuped_end           `end`, if it is set
      cuped_calendar_share   the days so far over those up to `end`, from `start` or else the unit's own first day
      cuped_triggered_share  with a trigger, the share of all units that met it
      cuped_trigger_imbalance  by how many standard errors the variants differ in that share
      cuped_phase         if the split changes, the day of assignment or the part of it
      cuped_due_NAME      for a unit whose window is open, the first as_of on which it will have closed, or
                          9999-12-31 if that is after `end`
      cuped_stalled_NAME  the last day of a feed that has stalled, its own, an earlier step's or the trigger's -#}
{% macro _markers(d, raw, found) %}
  {% set never, cutoff = cuped_sql._day_literal(d, '9999-12-31'), cuped_sql._cutoff_day(d, raw) %}
  {% set markers = {} %}
  {% if raw.get('switchers') %}
    {% do markers.update({'cuped_switchers': 'cast(' ~ cuped_sql._literal(d, raw.switchers) ~ ' as ' ~ d.types.text ~ ')'}) %}
  {% endif %}
  {% if raw.get('marks_running') %}
    {% set is_over = raw.get('end') and 'least({0}, {1}) > {2}'.format(
      cutoff, cuped_sql._today(d, raw), cuped_sql._day_literal(d, raw.end)) %}
    {% do markers.update({'cuped_running': 'case when ' ~ is_over ~ ' then 0 else 1 end' if is_over else '1'}) %}
  {% endif %}
  {% if raw.get('marks_running') and raw.get('end') %}
    {% set first = cuped_sql._day_literal(d, raw.start) if raw.get('start') else cuped_sql._day_of(d, raw.timezone, 'u.assigned_at') %}
    {% set since_first = '(' ~ d.epoch_seconds ~ ' - ' ~ d.epoch_seconds.format(first) ~ ')' %}
    {% do markers.update({
      'cuped_end': d.date.format(cuped_sql._literal(d, raw.end)),
      'cuped_calendar_share': since_first.format('least({0}, {1})'.format(cutoff, cuped_sql._today(d, raw)))
        ~ ' / nullif(' ~ since_first.format(cuped_sql._day_literal(d, raw.end)) ~ ' + 86400, 0)',
    }) %}
  {% endif %}
  {% if cuped_sql._has_trigger(raw) %}
    {% for name in ['triggered_share', 'trigger_imbalance'] %}
      {% do markers.update({'cuped_' ~ name: '(select max(' ~ name ~ ') from cuped_trigger_rates)'}) %}
    {% endfor %}
  {% endif %}
  {% if 'cuts' in raw %}
    {% do markers.update({'cuped_phase': cuped_sql._phase(d, cuped_sql._wall_clock(d, raw.timezone, 'u.assigned_at'), raw.cuts)}) %}
  {% endif %}
  {% for name, closing in found.closing_days.items() %}
    {% set past_end = ' when ' ~ closing ~ ' > ' ~ cuped_sql._day_literal(d, raw.end) ~ ' then ' ~ never if raw.get('end') else '' %}
    {% set due = 'case' ~ past_end ~ ' when ' ~ closing ~ ' >= ' ~ cutoff ~ ' then ' ~ closing ~ ' end' %}
    {% do markers.update({cuped_sql._marker_name('cuped_due_', name): d.date.format(due)}) %}
  {% endfor %}
  {% for name, steps in cuped_sql._funnels(raw).items() if raw.get('stalled') and name != 'cuped_trigger' %}
    {% for day in (raw.stalled | items | selectattr(0, 'in', steps + ['cuped_trigger']) | map('last') | sort)[:1] %}
      {% do markers.update({cuped_sql._marker_name('cuped_stalled_', name): d.date.format(cuped_sql._literal(d, day))}) %}
    {% endfor %}
  {% endfor %}
  {% do return(markers) %}
{% endmacro %}


{#- For an analysis that cannot ask the warehouse. The automatic covariates are among them. -#}
{% macro _marker_names(d, raw) %}
  {% set plan = cuped_sql._plan_totals(d, raw) %}
  {% do return(cuped_sql._markers(d, raw, plan) | list + cuped_sql._given_columns(d, raw, plan) | list) %}
{% endmacro %}
