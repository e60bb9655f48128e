{#- The columns of the metrics' matrices, by position:
      numbers     1.., a metric's outcomes and then its covariates, as in the moments
      outcomes    those of them that are an outcome of some metric
      covariates  those of them that are a covariate of some metric
      flags       position -> the covariate whose NULLs it marks
      pivots      covariates and flags, in the order in which they are partialled out
    A position that a metric has no use for holds zeros. `carried` names the columns that every step
    passes on and groups by, so each must be the same on all the rows of a fit. `comparison` adds those
    of one variant against control. `size` names the column of the rows that a mean is worth. -#}
{% macro _matrix_shape(plan, method) %}
  {% set sizes, firsts, outcomes = [], [], [] %}
  {% for metric in plan.metrics %}
    {% do sizes.append(metric.outcomes | length + metric.covariates | length) %}
    {% do outcomes.append(metric.outcomes | length) %}
    {% if metric.covariates %}{% do firsts.append(metric.outcomes | length + 1) %}{% endif %}
  {% endfor %}
  {% set numbers = range(1, sizes | max + 1) | list %}
  {% set covariates = numbers[firsts | min - 1:] if firsts else [] %}
  {% set flags = {} %}
  {% for j in covariates %}{% do flags.update({numbers | length + loop.index: j}) %}{% endfor %}
  {% set stratified = plan.strata | length > 0 or plan.period is not none %}
  {% set carried = ['metric_index, metric_name, segment_name, segment_level, control, mismatch, fault, notes, note_codes, zeros_and_ones'] %}
  {% for columns, needed in {
    'mismatch_df': method.planned,
    'split_statistic, split_df, split_stratum, later_notes, later_codes': stratified,
    'segment_mismatch, segment_mismatch_df': plan.segments and method.planned,
    'due_day, closed_share': plan.metrics | selectattr('due') | list,
    'stalled_day': plan.metrics | selectattr('stalled') | list,
    'in_two, in_variants, n_variants': plan.switched and not plan.accepts_switchers,
  }.items() if needed %}
    {% do carried.append(columns) %}
  {% endfor %}
  {% do return({
    'stratified': stratified,
    'tests_segments': plan.segments and method.planned,
    'floored': method.se_type == 'auto',
    'size': 'effective_n' if stratified else 'n',
    'numbers': numbers,
    'outcomes': numbers[:outcomes | max],
    'covariates': covariates,
    'flags': flags,
    'pivots': covariates + flags | list,
    'all': numbers + flags | list,
    'most_variants': cuped_sql._schemas().limits.variants,
    'carried': carried | join(', '),
    'comparison': 'fit, target, treatment, assigned_control, assigned_treatment',
  }) %}
{% endmacro %}


{#- shape.carried as a select list, in which `computed` gives some of the columns an expression. -#}
{% macro _carried_columns(shape, computed) -%}
{%- for name in shape.carried.split(',') | map('trim') %}
  {{- computed[name] ~ ' as ' if name in computed }}{{ name }}{{ ', ' if not loop.last }}
{%- endfor %}
{%- endmacro %}


{#- The relative error that a sum over this many rows can hold: 2^-53 for each, and at least 1e-12. -#}
{% macro _rounding(rows) -%}
greatest(1e-12, {{ rows }} / {{ 2 ** 53 }})
{%- endmacro %}


{#- The sum of the products of columns i and j, with each NULL covariate filled. On the rows where its source
    column (a or b) is NULL, a covariate is its fill and a flag is 1. On the others a flag is 0. -#}
{% macro _filled_products(shape) %}
  {% set products = {} %}
  {% for i in shape.all %}
    {% for j in shape.all[i - 1:] %}
      {% set a, b = shape.flags.get(i, i), shape.flags.get(j, j) %}
      {% set a_fill = '' if i in shape.flags else 'fill_' ~ a ~ ' * ' %}
      {% set b_fill = '' if j in shape.flags else 'fill_' ~ b ~ ' * ' %}
      {% set both_null = 'absent_' ~ a if a == b else 'gap_count_' ~ [a, b] | sort | join('_') %}
      {% set terms = ['product_' ~ i ~ '_' ~ j] if j not in shape.flags else [] %}
      {% if a != b and i not in shape.flags and b in shape.covariates %}{% do terms.append(b_fill ~ 'gap_sum_' ~ a ~ '_' ~ b) %}{% endif %}
      {% if a != b and j not in shape.flags and a in shape.covariates %}{% do terms.append(a_fill ~ 'gap_sum_' ~ b ~ '_' ~ a) %}{% endif %}
      {% if a in shape.covariates and b in shape.covariates %}{% do terms.append(a_fill ~ b_fill ~ both_null) %}{% endif %}
      {% do products.update({(i, j): terms | join(' + '), (j, i): terms | join(' + ')}) %}
    {% endfor %}
  {% endfor %}
  {% do return(products) %}
{% endmacro %}


{#- From cuped_checked to cuped_scatter: row i of each variant's centred cross-products, as s_1, s_2...

    Each variant's rows are repeated for every `target`, the variant that is compared with control. With strata
    the two have a fit of their own. Its first cell stays whatever its variant, so that every fit gives a result.

    Each column is divided by a power of two near its size. That costs no digits, and it leaves the
    later steps far from overflow and underflow whatever the units are. -#}
{% macro _matrix_ctes(d, plan, shape) -%}
{%- set fit = 'over (partition by metric_index, segment, segment_value, target)' %}
{%- set of_target = cuped_sql._group_window(d, 'metric_index, targets.i') %}
{%- set in_fit = 'case when arm in (target, control_arm) then {0} end' if shape.stratified else '{0}' %}
{%- set products = cuped_sql._filled_products(shape) %}
{%- set columns = shape.comparison ~ ', arm, control_arm, outcomes, i'
  ~ (', period, stratum' if shape.stratified else '') ~ (', is_even' if shape.floored else '') %}
{%- set log2_of_e, totals, scales = 1.4427, {}, {} %}
{%- for j in shape.all %}
  {%- set filled = ' + fill_{0} * absent_{0}'.format(j) if j in shape.covariates else '' %}
  {%- do totals.update({j: 'absent_' ~ shape.flags[j] if j in shape.flags else 'sum_' ~ j ~ filled}) %}
  {%- do scales.update({j: '1' if j in shape.flags else 'scale_' ~ j}) %}
{%- endfor -%}
cuped_pairs as {{ d.step_hint }}(
  select
    {{ cuped_sql._carried_columns(shape, {
      'segment_name': "coalesce(segment, 'all')",
      'segment_level': "coalesce(segment_value, 'all')",
      'mismatch': "case when coalesce(fault, '') not in ('no_rows', 'too_many_variants', 'null_units', 'repeated_units',"
        ~ " 'unplanned_variant') then mismatch end",
    }) }},
    segment, segment_value, arm, control_arm, outcomes, numbers, period, stratum{{ ', is_even' if shape.floored }},
    {#- Only what is needed goes on, as the widest metrics come close to Postgres's limit on columns. #}
  {%- for name in cuped_sql._moments_columns(plan) if name.startswith(('shift_', 'count_', 'sum_', 'product_', 'gap_', 'cube_')) %}
    {{- '\n   ' if loop.first }} {{ name }},
  {%- endfor %}
    n{% for j in shape.numbers %}, label_{{ j }}, nulls_{{ j }}{% endfor %},
    targets.i as target,
    max(case when arm = targets.i and arms <= {{ shape.most_variants }} and arm <> control_arm then variant end)
      {{ of_target }} as treatment,
    max(case when arm = targets.i then variant_rows end) {{ of_target }} as assigned_treatment,
    max(case when arm = control_arm then variant_rows end) {{ of_target }} as assigned_control
  from cuped_checked cross join {{ cuped_sql._integers(d, 1, shape.most_variants) }} as targets
  where targets.i = case
    when arms not between 2 and {{ shape.most_variants }} then 1
    when targets.i <= arms and targets.i <> control_arm then targets.i
  end{{ ' and (arm in (targets.i, control_arm) or cell = 1)' if shape.stratified }}
),
cuped_fits as {{ d.step_hint }}(
  select
    *,
  {%- for j in shape.covariates %}
    case when numbers >= {{ j }} then n - count_{{ j }} else 0 end as absent_{{ j }},
    coalesce(sum({{ in_fit.format('sum_' ~ j) }}) {{ fit }} / nullif(sum({{ in_fit.format('count_' ~ j) }}) {{ fit }}, 0), 0) as fill_{{ j }},
  {%- endfor %}
  {%- for j in shape.numbers %}
    {%- set size = 'sqrt(abs(sum(product_{0}_{0}) {1})) + case when outcomes >= {0} then abs(shift_{0}) else 0 end'.format(j, fit) %}
    case when fault is null then coalesce(power(2, floor({{ log2_of_e }} * ln(nullif({{ size }}, 0)))), 1) else 1 end as scale_{{ j }},
  {%- endfor %}
    dense_rank() over (order by metric_index, segment, segment_value) as fit,
    fault is null and n > 0{{ ' and arm in (target, control_arm)' if shape.stratified }} as usable
  from cuped_pairs
),
cuped_gram as {{ d.step_hint }}(
  select
    {{ shape.carried }},
    {{ columns }},
  {%- if shape.floored %}
    case when not usable then 0 {%- for j in shape.outcomes %} when i = {{ j }} then cube_{{ j }}{% endfor %} else 0 end as cubes,
  {%- endif %}
    case when usable then n else 0 end as n,
    case i {%- for j in shape.numbers %} when {{ j }} then label_{{ j }}{% endfor %} end as label,
    case i {%- for j in shape.numbers %} when {{ j }} then scale_{{ j }}{% endfor %} else 1 end as scale,
    case when fault is not null or i > outcomes then 0 {%- for j in shape.outcomes %} when i = {{ j }} then shift_{{ j }}{% endfor %} end as shift,
    case when not usable then 0 {%- for i in shape.all %} when i = {{ i }} then {{ totals[i] }}{% endfor %} end as total
  {%- for j in shape.all %},
    case when not usable then 0 {%- for i in shape.all %} when i = {{ i }} then {{ products[i, j] }}{% endfor %} end / {{ scales[j] }} as g_{{ j }},
    case when usable then ({{ totals[j] }}) / nullif(n, 0) / {{ scales[j] }} else 0 end as mean_{{ j }}
  {%- endfor %}
  from cuped_fits cross join {{ cuped_sql._integers(d, 1, shape.all | length) }} as positions
  where case {%- for i, j in shape.flags.items() %} when i = {{ i }} then nulls_{{ j }}{% endfor %} when i <= numbers then 1 else 0 end > 0
),
cuped_scatter as {{ d.step_hint }}(
  select
    {{ shape.carried }},
    {{ columns }}, n, label, scale, shift / scale as shift,
  {%- if shape.floored %}
    {#- Cubes that have overflowed count as extreme skew. #}
    case
      when not abs(cubes) < {{ cuped_sql._float_literal(d, '1e308') }} then 1e9
      when power(abs(cubes), 1e0 / 3) > {{ cuped_sql._float_literal(d, 1e-60) }} * scale then cubes / scale / scale / scale
      else 0
    end as cubes,
  {%- endif %}
    {{ d.flush_scaled.format('coalesce(total / nullif(n, 0) / scale, 0)') }} as centre,
    abs(case i {%- for j in shape.all %} when {{ j }} then {{ d.flush_scaled.format('g_' ~ j ~ ' / scale') }}{% endfor %} end) as squares,
    {{ cuped_sql._rounding('n') }} as rounding
  {%- for j in shape.all %},
    {{ d.flush_scaled.format('mean_' ~ j) }} as centre_{{ j }},
    {{ d.flush_scaled.format('(g_{0} - total * mean_{0}) / scale'.format(j)) }} as s_{{ j }}
  {%- endfor %}
  from cuped_gram
)
{%- endmacro %}
