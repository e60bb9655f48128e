{#- The units that met the trigger. `raw` is as units.sql describes it. -#}

{#- The trigger is one more column of its events, so that the survey looks at it as at any other. -#}
{% macro _trigger_column(where) %}
  {% do return({'name': 'cuped_trigger', 'is_trigger': true, 'aggregate': 'any', 'value': none, 'where': where,
    'gives': [], 'since': 0, 'until': none, 'after': none, 'finished_only': false, 'stays_null': false}) %}
{% endmacro %}


{% macro _has_trigger(raw) %}
  {% do return(cuped_sql._columns_of(raw) | selectattr('is_trigger') | list | length > 0) %}
{% endmacro %}


{#- cuped_triggered is cuped_firsts with `started_at`, for the units that have a trigger event. A date or a bucket
    may begin before the assignment that it holds. A row with no unit stays, for the analysis to refuse. -#}
{% macro _triggered_cte(d, raw, events, column, cutoff) -%}
{%- set time = events.time %}
{%- set entry = dict(events, where=cuped_sql._all_of([events.where, column.where])) -%}
cuped_triggered as {{ d.materialized }}(
  select f.unit_id, f.variant, f.assigned_at,
    greatest(f.assigned_at, {{ cuped_sql._instant_of_compared(d, raw, time, 't.first_at') }}) as started_at
  from cuped_firsts as f
  left join (
    select e.unit_id, min(e.happened_at) as first_at
    from (
      {{ cuped_sql._events_select(d, raw, entry, {}, cuped_sql._opening_day(d, raw, 0), cutoff) }}
    ) as e
    join (
      select unit_id, {{ cuped_sql._bound(d, raw, time, 'assigned_at', 0) }} as since
      from cuped_firsts{{ cuped_sql._dated_flag_join(time) }}
    ) as u on u.unit_id = e.unit_id
    where e.happened_at >= u.since
    group by e.unit_id
  ) as t on t.unit_id = f.unit_id{{ cuped_sql._dated_flag_join(time) }}
  where t.unit_id is not null or f.unit_id is null
)
{%- endmacro %}


{#- One row: the share of units that were triggered, and the largest of the variants' Cochran-Mantel-Haenszel statistics
    against the rest. Units that came later have had less time, so those are taken within days, or phases. The half
    and the 1 keep a handful of triggers from looking significant. -#}
{% macro _trigger_rates_cte(d, raw) -%}
{%- set local_time = cuped_sql._wall_clock(d, raw.timezone, 'f.assigned_at') -%}
cuped_trigger_rates as {{ d.materialized }}(
  select sum(triggered) / sum(units) as triggered_share, max((abs(excess) - 0.5) / sqrt(spread + 1)) as trigger_imbalance
  from (
    select
      sum(units) as units,
      sum(triggered) as triggered,
      sum(triggered - units * rate) as excess,
      sum(units * (all_units - units) * rate * (1 - rate) / greatest(all_units - 1, 1)) as spread
    from (
      select
        variant, units, triggered,
        sum(units) over (partition by stratum) as all_units,
        sum(triggered) over (partition by stratum) / sum(units) over (partition by stratum) as rate
      from (
        select
          {{ cuped_sql._phase(d, local_time, raw.cuts) if raw.get('cuts') else d.date.format(local_time) }} as stratum,
          f.variant,
          {{ d.double.format('count(*)') }} as units,
          {{ d.double.format('count(t.unit_id)') }} as triggered
        from cuped_firsts as f
        left join cuped_triggered as t on t.unit_id = f.unit_id
        where f.variant is not null
        group by 1, 2
      ) as cells
    ) as strata
    group by variant
  ) as variants
)
{%- endmacro %}
