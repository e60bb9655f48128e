{#- The sums of `rows` per cell. Its columns are segment_index (0 for the overall cells),
    segment_value, variant, level_1..., cluster_id, switched, stratum, period, n_rows, the sums, and any `carried`.

    The rows are read once, grouped by every key together. Those groups are then added up per
    segment column, so that what comes back grows with the sum of the segments' values, not their product. -#}
{% macro _cells_select(d, plan, scan, carried=[], rows='cuped_rows') -%}
{%- set keys = cuped_sql._key_columns(plan) %}
{%- set labels = {'segment_index': '0', 'segment_value': "'all'", 'variant': d.text.format('variant')} %}
{%- for column in plan.categories %}
  {%- do labels.update({'level_' ~ loop.index: cuped_sql._level_text(d, 'level_' ~ loop.index)}) %}
{%- endfor %}
{%- do labels.update({'cluster_id': (d.id_text or d.text).format('cluster_id') if plan.cluster else 'cast(null as ' ~ d.types.text ~ ')'}) %}
{%- do labels.update({'switched': 'case when switched then {} else 0 end'.format(2 if plan.accepts_switchers else 1) if plan.switched else '0'}) %}
{%- do labels.update(cuped_sql._stratum_labels(d, plan)) %}
{%- set sums %}
    count(*) as n_rows
  {%- for sql, alias in scan.sums.items() %},
    {{ sql }} as {{ alias }}
  {%- endfor %}
  {%- for name in carried %},
    max({{ name }}) as {{ name }}
  {%- endfor %}
  from {{ rows }}
  group by {{ rows }}.{{ keys | join(', ' ~ rows ~ '.') }}
{%- endset %}
{%- if plan.segments %}
  {%- set value %}case s.i
    {%- for column in plan.segments %} when {{ loop.index }} then {{ cuped_sql._level_text(d, 'segment_' ~ loop.index) }}
    {%- endfor %} else 'all' end
  {%- endset %}
  {%- do labels.update({'segment_index': 's.i', 'segment_value': value}) %}
{%- endif -%}
  select
  {%- for alias, sql in labels.items() %}
    {{ sql }} as {{ alias }},
  {%- endfor %}
{%- if plan.segments %}
  {%- for sql, name in [('count(*)', 'n_rows')] + scan.sums.items() | list %}
    {{ d.double.format(('min(' if 'min(' in sql else 'sum(') ~ name ~ ')') }} as {{ name }}{{ ',' if not loop.last }}
  {%- endfor %}
  {%- for name in carried %}, max({{ name }}) as {{ name }}{% endfor %}
  from (
  select
    {{ keys | join(', ') }},{{ sums }}
  ) as cuped_groups
  cross join {{ cuped_sql._integers(d, 0, plan.segments | length) }} as s
  group by {{ range(1, labels | length + 1) | join(', ') }}
{%- else %}{{ sums }}
{%- endif %}
{%- endmacro %}


{#- A stratum is one text, however many columns make it, and its period in the schedule. -#}
{% macro _stratum_labels(d, plan) %}
  {% set parts = [] %}
  {% for column in plan.strata %}{% do parts.append(cuped_sql._level_text(d, 'stratum_' ~ loop.index)) %}{% endfor %}
  {% do return({'stratum': parts | join(" || ' / ' || ") or "'all'", 'period': d.text.format('period_index') if plan.period else "'0'"}) %}
{% endmacro %}


{#- A table of constants, to follow `from` or `join`. Each row is a list of SQL texts. -#}
{% macro _values(d, rows, alias, names) -%}
{%- set tables = [] %}
{%- for some in rows | batch(d.values_rows) %}
  {%- set separator = '), (' if names | length == 1 else '),\n    (' %}
  {%- set listed %}{% for row in some %}{{ separator if not loop.first }}{{ row | join(', ') }}{% endfor %}{% endset %}
  {%- do tables.append('(values (' ~ listed ~ ')) as ' ~ alias ~ ' (' ~ names | join(', ') ~ ')') %}
{%- endfor -%}
{{ tables[0] if tables | length == 1 else '(select * from ' ~ tables | join('\n  union all select * from ') ~ ') as ' ~ alias }}
{%- endmacro %}


{% macro _integers(d, first, last) -%}
(select i from {{ d.series.format(first, last) if d.series else cuped_sql._values(d, range(first, last + 1) | batch(1), 'integers', ['i']) }})
{%- endmacro %}


{#- Comment lines that say which aliases belong to which metric. Spark fills in a ${variable} even there. -#}
{% macro _scan_header(scan) -%}
{%- filter replace('${', '\\u0024{') %}
{%- for each in scan.metrics %}
-- {{ each.metric.name | tojson }}:
  {%- for column in each.metric.outcomes + each.metric.covariates %} z{{ each.inputs[loop.index0].at }} = {{ column.label | tojson }}
  {%- endfor %}
{%- endfor %}
{%- endfilter %}
{%- endmacro %}


{#- The lean query, for a caller that has already looked at the data: one row per cell, all metrics wide. -#}
{% macro _cells_query(d, plan, scan, most) -%}
-- cuped-sql: counts, sums and products per variant{{ cuped_sql._scan_header(scan) }}
with {{ cuped_sql._known_rows_cte(d, plan, scan) }}
{{ cuped_sql._cells_select(d, plan, scan) }}
limit {{ most }}
{%- endmacro %}


{% macro _caps_query(d, plan, scan) -%}
-- cuped-sql: caps for winsorized metrics
with {{ cuped_sql._inputs_cte(d, plan, scan) }}
{{ cuped_sql._caps_select(d, scan) }}
{%- endmacro %}
