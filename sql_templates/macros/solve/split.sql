{#- Whether the units were split as planned, and alike in every stratum: cuped_sql/readout/split.py and the tests
    that it takes from stats/checks.py. Counts, statistics and findings are the columns of three steps in turn.
    A row of the moments is one variant in one stratum, and there is none where a variant has no units. -#}

{% macro _split_counts(d, shape) %}
  {% set rows = 'sum(case when counted then n_rows else 0 end) over (partition by metric_index, {0})' %}
  {% set columns = {'variant_rows': rows.format('variant')} %}
  {% if shape.tests_segments %}
    {% set in_value = 'sum(case when variant is not null then n_rows else 0 end) over (partition by metric_index, segment, segment_value{0})' %}
    {% do columns.update({
      'value_rows': in_value.format(''),
      'value_period_rows': in_value.format(', period'),
      'value_variant_rows': in_value.format(', period, variant'),
    }) %}
  {% endif %}
  {% if shape.stratified %}
    {% set so_far = ' order by ' ~ cuped_sql._stratum_order(d) %}
    {% do columns.update({
      'period_rows': rows.format('period'),
      'period_variant_rows': rows.format('period, variant'),
      'stratum_rows': rows.format('period, stratum'),
      'rows_so_far': rows.format('period' ~ so_far),
      'variant_rows_so_far': rows.format('period, variant' ~ so_far),
    }) %}
  {% endif %}
  {% do return(columns) %}
{% endmacro %}


{#- Numbers by size, then text, then the missing value. -#}
{% macro _stratum_order(d) -%}
case when stratum = '(missing)' then 1 else 0 end, {{ d.try_double.format('stratum') }} nulls last, {{ d.text_order.format('stratum') }}
{%- endmacro %}


{% macro _split_statistics(d, method, shape) %}
  {% set whole = 'over (partition by metric_index)' %}
  {% set total = 'sum(case when counted then {0} else 0 end) ' ~ whole %}
  {% set columns = {'mismatch': d.double.format('null')} %}
  {% if shape.floored %}
    {% set sizes = '(case when counted then variant_rows end) ' ~ whole %}
    {% do columns.update({'is_even': 'max{0} <= {1} * min{0}'.format(sizes, cuped_sql._even_ratio(d))}) %}
  {% endif %}
  {% if method.planned %}
    {% set in_period, observed = ('period_rows', 'period_variant_rows') if shape.stratified else ('assigned', 'n_rows') %}
    {% do columns.update(cuped_sql._sample_ratio(d, method, total, 'assigned', in_period, observed)) %}
  {% endif %}
  {% if shape.tests_segments %}
    {% set in_value = 'sum(case when variant is not null then {0} else 0 end) over (partition by metric_index, segment, segment_value)' %}
    {% set test = cuped_sql._sample_ratio(d, method, in_value, 'value_rows', 'value_period_rows', 'value_variant_rows') %}
    {% do columns.update({'segment_mismatch': test.mismatch, 'segment_mismatch_df': test.mismatch_df}) %}
  {% endif %}
  {% if shape.stratified %}
    {% set expected = '(stratum_rows * period_variant_rows / period_rows)' %}
    {% set in_period = 'round(sum(case when counted then n_rows / {0} else 0 end) over (partition by metric_index, period))' %}
    {% set share, before = '(period_variant_rows / period_rows)', '(rows_so_far - stratum_rows)' %}
    {% do columns.update({
      'alone': total.format('case when n_rows = stratum_rows then n_rows else 0 end'),
      'split_statistic': 'least({0} - assigned, {1})'.format(
        total.format('n_rows * n_rows / ' ~ expected), total.format('2 * n_rows * ln(n_rows / ' ~ expected ~ ')')),
      'period_df': '({0} - 1) * ({1} - 1)'.format(in_period.format('stratum_rows'), in_period.format('period_variant_rows')),
      'sharpness': ('case when counted then power(variant_rows_so_far - n_rows - {0} * {1}, 2)'
        ~ ' / nullif({1} * (1 - {1}) * {0} * (1 - {0} / period_rows), 0) end').format(before, share),
    }) %}
  {% endif %}
  {% do return(columns) %}
{% endmacro %}


{#- Pearson's statistic, added up over the periods. A planned variant with no rows adds its expected count,
    which is what the others leave of the total. `strays` is the constant of that name in Python.
    The last three arguments count the rows that `total` sums over: in all, in a row's period, and in its variant there. -#}
{% macro _sample_ratio(d, method, total, assigned, in_period, observed) %}
  {% set strays, shares, dfs = 0.5, [], [] %}
  {% for weights in method.weights %}
    {% set share %}case variant
      {%- for name in method.planned %} when planned_{{ loop.index }} then {{ cuped_sql._float_literal(d, weights.get(name, 0) / weights.values() | sum) }}
      {%- endfor %} end
    {%- endset %}
    {% do shares.append("when '{0}' then {1}".format(loop.index0, share)) %}
    {% do dfs.append("when '{0}' then {1}".format(loop.index0, weights.values() | select | list | length - 1)) %}
  {% endfor %}
  {% set expected = '(' ~ in_period ~ ' * case period ' ~ shares | join(' ') ~ ' end)' %}
  {% set once = 'n_rows / ' ~ observed ~ ' * ' %}
  {% set absent = assigned ~ ' - ' ~ total.format(once ~ expected) %}
  {% do return({
    'unplanned': 'min(case when counted and ' ~ expected ~ ' is null then variant end) over (partition by metric_index)',
    'mismatch': total.format(once ~ 'power({0} - {1}, 2) / coalesce(nullif({1}, 0), {2})'.format(observed, expected, strays))
      ~ '\n      + case when {0} > 1e-9 * {1} then {0} else 0 end'.format(absent, assigned),
    'mismatch_df': 'greatest(round(' ~ total.format('n_rows / ' ~ in_period ~ ' * case period ' ~ dfs | join(' ') ~ ' end') ~ '), 1)',
  }) %}
{% endmacro %}


{% macro _ranked_strata(d) -%}
(
    select *, row_number() over (partition by metric_index order by sharpness desc nulls last, period, {{ cuped_sql._stratum_order(d) }}) as sharpness_rank
    from cuped_split
  ) as ranked
{%- endmacro %}


{% macro _split_findings() %}
  {% do return({
    'split_df': 'round(sum(case when counted then period_df * n_rows / period_rows end) over (partition by metric_index))',
    'split_stratum': 'max(case when sharpness_rank = 1 then stratum end) over (partition by metric_index)',
  }) %}
{% endmacro %}


{#- What cuped_tested says of the split: the sample-ratio p-value, and the notes with that on a change among them. -#}
{% macro _split_results(d, shape) %}
  {% if not shape.stratified %}{% do return({'srm_p_value': 'planned_p_value', 'notes': 'notes', 'codes': 'note_codes'}) %}{% endif %}
  {% set changed = 'split_p_value < ' ~ cuped_sql._float_literal(d, 0.001) %}
  {% set note = cuped_sql._notes(d, [('split_changed', changed, {'stratum': 'split_stratum'})]) %}
  {% do return({
    'srm_p_value': 'case when ' ~ changed ~ ' and split_p_value < planned_p_value then split_p_value else planned_p_value end',
    'notes': 'notes || case when fault is null then ' ~ note.sentences ~ " || later_notes else '' end",
    'codes': 'note_codes || ' ~ note.codes ~ ' || later_codes',
  }) %}
{% endmacro %}
