{#- The second pass, for errors that need each row's or each cluster's own residual.

    A score is (metric, weight, residual, leverage), the last three being linear combinations of that metric's
    columns: lists of (coefficient, column, is_flag). The coefficient is a number, a combination, or a column of
    one of `lookups`; column 0 is the constant. Each lookup has a row for each combination of the labels named in its `by`,
    and the first also gives the fit and arm. For each of the `fits` the query gives, in this order, the
    products of the pairs of scores, each metric's rows and outcome sums (to be held against the first
    pass), and with clusters each metric's clusters: in all, and holding each of `variants`. -#}
{% macro _scores_query(d, plan, scan, lookups, fits, scores, pairs, variants, power) -%}
{%- set totals, groups = [], {} %}
{%- set labels = dict(cuped_sql._stratum_labels(d, plan), variant=d.text.format('variant')) %}
{%- for each in scan.metrics %}
  {%- set y = 'z' ~ each.inputs[0].at %}
  {%- do groups.update({'n' ~ loop.index: 'count(' ~ y ~ ')', 'y' ~ loop.index: 'sum(' ~ y ~ ')'}) %}
  {%- if plan.cluster %}
    {%- set m = loop.index %}
    {%- do totals.extend(['sum(n' ~ m ~ ')', 'sum(y' ~ m ~ ')', 'count(case when n' ~ m ~ ' > 0 then 1 end)']) %}
    {%- for variant in variants %}
      {%- set alias = 'in' ~ m ~ '_' ~ variant %}
      {%- do groups.update({alias: 'max(case when arm = ' ~ variant ~ ' and ' ~ y ~ ' is not null then 1 end)'}) %}
      {%- do totals.append('count(' ~ alias ~ ')') %}
    {%- endfor %}
  {%- else %}
    {%- do totals.extend(['count(' ~ y ~ ')', 'sum(' ~ y ~ ')']) %}
  {%- endif %}
{%- endfor -%}
-- cuped-sql: sums of products of scores{{ cuped_sql._scan_header(scan) }}
with {{ cuped_sql._known_rows_cte(d, plan, scan) }},
{%- for lookup in lookups %}
  {%- set keys, prefix = [], 'key_' ~ loop.index ~ '_' %}
  {%- for key in lookup.by %}{% do keys.append(prefix ~ loop.index) %}{% endfor %}
cuped_lookup_{{ loop.index }} as (
  select {{ (keys + lookup.places) | join(', ') }}
  {%- for name in lookup.coefficients %}, {{ d.double.format(name) }} as {{ name }}{% endfor %}
  from {{ cuped_sql._values(d, lookup.rows, 'cells', keys + lookup.places + lookup.coefficients) }}
),
{%- endfor %}
cuped_scores as (
  select
    fit, arm{{ ', cluster_id' if plan.cluster }}
  {%- for input in scan.inputs.values() %}, z{{ input.at }}{% endfor %}
  {%- for metric, weight, residual, leverage in scores %},
    {{ cuped_sql._score(d, scan.metrics[metric], weight, residual, leverage, power) }} as s{{ loop.index0 }}
  {%- endfor %}
  from cuped_rows
  {%- for lookup in lookups %}
    {%- set number = loop.index %}
  join cuped_lookup_{{ number }} on
    {%- for key in lookup.by %}{{ ' and' if not loop.first }} key_{{ number }}_{{ loop.index }} = {{ labels[key] or cuped_sql._level_text(d, key) }}
    {%- endfor %}
  {%- endfor %}{{ d.optimization_fence if power }}
)
{%- if plan.cluster %},
cuped_clusters as (
  select fit
  {%- for score in scores %}, sum(s{{ loop.index0 }}) as s{{ loop.index0 }}{% endfor %}
  {%- for alias, sql in groups.items() %},
    {{ sql }} as {{ alias }}
  {%- endfor %}
  from cuped_scores
  group by fit, cluster_id
)
{%- endif %}
select {{ 'fit' if fits > 1 else 'min(fit)' }}
{%- for i, j in pairs %}, sum(s{{ i }} * s{{ j }}){% endfor %},
  {{ totals | join(', ') }}
from {{ 'cuped_clusters' if plan.cluster else 'cuped_scores' }}
{{- '\ngroup by fit' if fits > 1 }}
{%- endmacro %}


{#- hc2 and hc3 divide by (1 - leverage) ^ power (MacKinnon and White 1985). A row whose leverage is within
    `saturated` of 1 has no residual to rescale. -#}
{% macro _score(d, each, weight, residual, leverage, power, saturated='1e-9') %}
  {% set sql = cuped_sql._combination(d, each, weight) ~ ' * ' ~ cuped_sql._combination(d, each, residual) %}
  {% if leverage %}
    {% set rest = 'nullif(greatest((1 - {0}), {1}), {1})'.format(cuped_sql._combination(d, each, leverage), saturated) %}
    {% set sql = sql ~ ' / ' ~ (rest if power == 1 else 'sqrt(' ~ rest ~ ')') %}
  {% endif %}
  {% if each.metric.missing == 'drop' or each.metric.due %}
    {% set sql = 'case when z' ~ each.inputs[0].at ~ ' is not null then ' ~ sql ~ ' end' %}
  {% endif %}
  {% do return(sql) %}
{% endmacro %}


{% macro _combination(d, each, terms) %}
  {% set parts = [] %}
  {% for coefficient, column, is_flag in terms %}
    {% if coefficient is string %}{% set factor = coefficient %}
    {% elif coefficient is number %}{% set factor = cuped_sql._float_literal(d, coefficient) %}
    {% else %}{% set factor = cuped_sql._combination(d, each, coefficient) %}
    {% endif %}
    {% set z = 'z' ~ each.inputs[column - 1].at %}
    {% if column == 0 %}{% do parts.append(factor) %}
    {% elif is_flag %}{% do parts.append('case when ' ~ z ~ ' is null then ' ~ factor ~ ' else 0 end') %}
    {% else %}{% do parts.append(factor ~ ' * ' ~ ('coalesce(' ~ z ~ ', 0)' if column in each.nullable else z)) %}
    {% endif %}
  {% endfor %}
  {% do return('(' ~ (parts | join(' + ') or d.double.format(0)) ~ ')') %}
{% endmacro %}
