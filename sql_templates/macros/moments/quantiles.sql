{#- A quantile metric's queries. cuped_sql/moments/quantiles.py says how they follow one another.

    Each joins the units to a `lookup`: {by, numbers, rows}. A row holds its labels, named in `by`, and then its
    segment_index, fit, arm and `numbers`. A unit meets one row for every fit that it is in. -#}

{#- The sum over an array's events of `term`, in which {0} is the event's value. A NULL is no event. -#}
{% macro _events_sum(d, array, term) %}
  {% set value = d.double.format('cuped_element') %}
  {% set of_event = 'case when ' ~ value ~ ' is null then 0 else ' ~ term.format(value) ~ ' end' %}
  {% do return('coalesce(' ~ d.array_sum.format(array, of_event) ~ ', 0)') %}
{% endmacro %}


{% macro _events_total(d, array) %}{% do return(cuped_sql._events_sum(d, array, '{0}')) %}{% endmacro %}


{% macro _events_count(d, array) %}{% do return(cuped_sql._events_sum(d, array, '1')) %}{% endmacro %}


{#- To follow `from`: the units that the metric keeps, with its value as v0 and its covariates as v1... -#}
{% macro _units_in_fits(d, plan, metric, lookup) -%}
{%- set columns, kept, keys = {}, [], [] %}
{%- for column in metric.quantile.columns %}
  {%- set sql = column.sql if column.kind == 'array' else cuped_sql._to_double(d, column) %}
  {%- do columns.update({'v' ~ loop.index0: 'coalesce(' ~ sql ~ ', 0)' if loop.first and metric.missing == 'zero' else sql}) %}
{%- endfor %}
{%- if metric.missing == 'drop' %}{% do kept.append(columns.v0 ~ ' is not null') %}{% endif %}
{%- for column in metric.due %}{% do kept.append(column.sql ~ ' is null') %}{% endfor %}
{%- set segment_value %}case s.i
  {%- for column in plan.segments %} when {{ loop.index }} then {{ cuped_sql._level_text(d, 'segment_' ~ loop.index) }}
  {%- endfor %} else 'all' end
{%- endset %}
{%- set labels = dict(cuped_sql._stratum_labels(d, plan), variant=d.text.format('variant'), segment_value=segment_value) %}
{#- Each condition names both the unit and s, or an engine may join on the variant alone, and filter afterwards. -#}
{%- set of_both = 'case when s.i >= 0 and variant is not null then {0} end' if plan.segments else '{0}' %}
{%- set conditions = ['segment_index = ' ~ of_both.format('s.i')] if plan.segments else [] %}
{%- for key in lookup.by %}
  {%- do keys.append('key_' ~ loop.index) %}
  {%- do conditions.append(keys[-1] ~ ' = ' ~ of_both.format(labels[key])) %}
{%- endfor -%}
(
  {{ cuped_sql._source_select(plan, {'dates': {}}, columns) }}
  {%- if kept %}
  where {{ kept | join(' and ') }}
  {%- endif %}
  ) as cuped_kept
  {%- if plan.segments %}
  cross join {{ cuped_sql._integers(d, 0, plan.segments | length) }} as s
  {%- endif %}
  join (
    select {{ keys | join(', ') }}, segment_index, fit, arm
    {%- for name in lookup.numbers %}, {{ d.double.format(name) }} as {{ name }}{% endfor %}
    from {{ cuped_sql._values(d, lookup.rows, 'cells', keys + ['segment_index', 'fit', 'arm'] + lookup.numbers) }}
  ) as cuped_lookup on {{ conditions | join('\n    and ') }}
{%- endmacro %}


{#- Some steps of the weighted distribution of column v<at>, for each fit and arm, in the layout of
    stats/distribution.py. The lookup's numbers are weight, exact_from and exact_to.

    Between those two, each distinct value is a step. Elsewhere a step is a bin, 1 / `bins` wide on the log scale
    about `centre`, so that few steps are left to sort. A step comes back if it holds a knot. One knot is at the
    quantile's level, and the others thin out from there: `knots` of them each time the distance grows by e. -#}
{% macro _distribution_query(d, plan, metric, lookup, at, centre, bins=512, knots=6) -%}
{%- set column, v = metric.quantile.columns[at], 'v' ~ at %}
{%- set level = cuped_sql._float_literal(d, metric.quantile.level) %}
{%- set distance = 'v - ' ~ cuped_sql._float_literal(d, centre) %}
{%- set whole, in_order = 'over (partition by fit, arm)', 'partition by fit, arm order by smallest' %}
{%- set knot = 'floor({1} * sign({0} - {2}) * ln(1 + abs({0} - {2}) / sqrt({2} * (1 - {2}) / n_all)))' -%}
-- cuped-sql: the distribution of a quantile metric's {{ 'covariate' if at else 'value' }}
with cuped_joined as (
  select fit, arm, weight, exact_from, exact_to, {{ v }} as v
  from {{ cuped_sql._units_in_fits(d, plan, metric, lookup) }}
),
cuped_values as (
{%- if column.kind == 'array' %}
  select fit, arm, weight, exact_from, exact_to, {{ d.double.format('event') }} as v
  from (
    select fit, arm, weight, exact_from, exact_to, {{ d.element.format('v') }} as event
    from cuped_joined{{ d.element_join.format('v') }}
  ) as cuped_events
{%- else %}
  select * from cuped_joined
{%- endif %}
),
cuped_steps as (
  select fit, arm, min(v) as smallest, max(v) as largest, count(*) as n, sum(weight) as mass
  from cuped_values
  where v is not null
  group by
    fit,
    arm,
    sign({{ distance }}),
    floor({{ bins }} * ln(nullif(abs({{ distance }}), 0))),
    case when v between exact_from and exact_to then v end
),
cuped_ordered as (
  select
    fit, arm, smallest, largest, n, mass,
    sum(mass) over ({{ in_order }} rows between unbounded preceding and current row) as mass_so_far,
    lag(largest) over ({{ in_order }}) as value_before,
    lag(n) over ({{ in_order }}) as n_before,
    lead(smallest) over ({{ in_order }}) as value_after,
    lead(n) over ({{ in_order }}) as n_after,
    sum(mass) {{ whole }} as mass_all,
    {{ d.double.format('sum(n) ' ~ whole) }} as n_all
  from cuped_steps
),
cuped_shares as (
  select cuped_ordered.*, (mass_so_far - mass) / mass_all as share_below, mass_so_far / mass_all as share_through
  from cuped_ordered
)
select fit, arm, smallest, largest, n, share_below, share_through, value_before, n_before, value_after, n_after
from cuped_shares
where {{ knot.format('share_below', knots, level) }} <> {{ knot.format('share_through', knots, level) }}
  or value_before is null or value_after is null
{%- endmacro %}


{#- The units as a source for the ordinary scan, with a row for each fit that a unit is in.

      below      1 for a value below its arm's quantile, and `tied_share` for the value that holds it. The lookup's
                 tied_from and tied_to lie between values, so nothing depends on a float's last digit
      n_events   what `below` is a sum over, for an array
      x<j>_<k>   whether covariate j is above its cut_<j>_<k>. For an array, its events that are, less the
                 share_<j>_<k> of them that is usual. For k = 0, whether it is NULL -#}
{% macro _indicators_source(d, plan, metric, lookup, indicators) -%}
{%- set below = 'case when {0} <= tied_from then 1 when {0} <= tied_to then tied_share else 0 end' -%}
(
  select
    fit, arm, {{ cuped_sql._key_columns(plan) | join(', ') }},
  {%- if metric.quantile.over_events %}
    {{ cuped_sql._events_count(d, 'v0') }} as n_events,
    {{ cuped_sql._events_sum(d, 'v0', below) }} as below
  {%- else %}
    {{ below.format('v0') }} as below
  {%- endif %}
  {%- for j, k in indicators %},
    {%- set above = 'case when {0} > cut_%d_%d then 1 else 0 end' | format(j, k) %}
    {%- if k == 0 %}
    case when v{{ j }} is null then 1 else 0 end
    {%- elif metric.quantile.columns[j].kind == 'array' %}
    {{ cuped_sql._events_sum(d, 'v' ~ j, above ~ ' - share_%d_%d' | format(j, k)) }}
    {%- else %}
    {{ above.format('v' ~ j) }}
    {%- endif %} as x{{ j }}_{{ k }}
  {%- endfor %}
  from {{ cuped_sql._units_in_fits(d, plan, metric, lookup) }}{{ d.optimization_fence }}
) as cuped_indicators
{%- endmacro %}
