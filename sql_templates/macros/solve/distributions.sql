{#- From cuped_effects to cuped_tested, which adds the p-values and the critical t.

    Engines share no distribution function, so each is an integral over s from -24 to 24, summed over the
    101 rows of cuped_nodes, where `node` is exp(s). Postgres raises on underflow and overflow, so each exponent
    is bounded, at 400 to 700. Below 1e-5, ln(1 + x) and exp(x) - 1 are two terms of their series. -#}
{% macro _distribution_ctes(d, plan, method, shape) -%}
{%- set columns = shape.carried ~ ', ' ~ shape.comparison ~ ',\n    status, n_t, n_c, mean_t, mean_c, unit_size, effect, df, theta, unused_covariates,'
  ~ ' borrowed_variance, floor_factor,\n    effect_error, covariance, control_variance, plain_estimate, plain_error, wald, wald_df' %}
{%- set family = cuped_sql._group_window(d, 'metric_index, segment_name, target') %}
{%- set flush = d.flush_scaled %}
{%- set deviate = 'sqrt(df * ' ~ cuped_sql._log1p('power(' ~ flush.format('{0}') ~ ', 2) / df') ~ ')' %}
{%- set log_alpha = 'ln(' ~ cuped_sql._float_literal(d, method.alpha) ~ ')' %}
{%- set tails = {'log_p': ('effect_y', 'df', none)} %}
{#- The first guess at a quantile is Pólya's, for the normal distribution: y² = -π/2 · ln(p·(2 - p)). #}
{%- set guess = 'case when df > 0 and {0} is not null then sqrt(1e-18 + 1.57 * abs({0} + ln(2 - exp(least(greatest({0}, -600), 0))))) end' -%}
cuped_nodes as {{ d.step_hint }}(
  select exp(2 * (e - 1 / e)) as node, 0.1 * (e + 1 / e) as width
  from (select exp({{ d.double.format('i - 50') }} / 20) as e from {{ cuped_sql._integers(d, 0, 100) }} as steps) as grid
),
{%- if plan.segments %}
  {%- set columns = columns ~ ', n_values, deviation' %}
  {%- do tails.update({'deviation_log_p': ('deviation_y', 'df', none)}) %}
{#- Thin segment values can reject on their degrees of freedom alone. Their deviations go on the normal
    scale, about a centre whose weights lean towards the typical variance for their size. This is `heterogeneity`
    in cuped_sql/stats/checks.py, which explains the constants. #}
  {%- set thin_bias, prior_df, least_df_above_2 = 0.2, 10, 0.5 %}
cuped_segment_values as {{ d.step_hint }}(
  select
    *,
    power(effect_error * unit_size / min(effect_error * unit_size) {{ family }}, 2) as relative_variance,
    n_t * n_c / nullif(n_t + n_c, 0) as n_pair,
    count(effect_error) {{ family }} as n_values,
    sum(case when df > 0 then 2 / greatest(df - 2, {{ least_df_above_2 }}) end) {{ family }}
      > {{ thin_bias }} * sqrt(2 * count(effect_error) {{ family }}) as thin
  from cuped_effects
),
cuped_precisions as {{ d.step_hint }}(
  select
    *,
    case when thin and df > 0
      then (df + {{ prior_df }}) / (df * relative_variance + {{ prior_df }} * sum(df * relative_variance * n_pair) {{ family }} / sum(df) {{ family }} / n_pair)
      else 1 / relative_variance end as weight
  from cuped_segment_values
),
cuped_deviations as {{ d.step_hint }}(
  select
    *,
    (effect - sum({{ flush.format('weight') }} * effect * unit_size) {{ family }} / sum(weight) {{ family }} / unit_size) / effect_error as deviation
  from cuped_precisions
),
{%- endif %}
cuped_deviates as {{ d.step_hint }}(
  select
    *,
    {{ guess.format(log_alpha) }} as critical_0,
    {{ deviate.format('effect / effect_error') }} as effect_y
  {%- if plan.segments %},
    case when thin then {{ deviate.format('deviation') }} end as deviation_y
  {%- endif %}
  from {{ 'cuped_deviations' if plan.segments else 'cuped_effects' }}
),
cuped_newton_1 as {{ d.step_hint }}({{ cuped_sql._student_select('cuped_deviates', columns, dict(tails, critical_1=('critical_0', 'df', log_alpha))) }}
),
{%- set columns, normal_df = columns ~ ', ' ~ tails | join(', '), '1e15' %}
{%- for step in [2, 3, 4] %}
  {%- set source, steps = 'cuped_newton_' ~ (step - 1), {'critical_' ~ step: ('critical_' ~ (step - 1), 'df', log_alpha)} %}
  {%- if plan.segments %}
    {%- do steps.update({'normal_' ~ step: ('normal_' ~ (step - 1), normal_df, 'deviation_log_p')}) %}
    {%- set source = '(select *, {0} as normal_1 from {1}) as guesses'.format(guess.format('deviation_log_p'), source) if loop.first else source %}
  {%- endif %}
cuped_newton_{{ step }} as {{ d.step_hint }}({{ cuped_sql._student_select(source, columns, steps) }}
),
{%- endfor %}
cuped_quantiles as {{ d.step_hint }}(
  select
    *,
    case
      when critical_4 * critical_4 / df < 1e-5 then critical_4 * (1 + critical_4 * critical_4 / df / 4)
      when critical_4 * critical_4 / df < 460 then sqrt(df * (exp(critical_4 * critical_4 / df) - 1))
    end as critical
  {%- if plan.segments %},
    sum(power(coalesce(normal_4, {{ flush.format('deviation') }}), 2)) {{ family }} as cochran_q
  {%- endif %}
  from cuped_newton_4
),
{%- set tests = {
  'planned_p_value': ('mismatch', 'mismatch_df') if method.planned else none,
  'segment_p_value': ('segment_mismatch', 'segment_mismatch_df') if shape.tests_segments else none,
  'split_p_value': ('split_statistic', 'split_df') if shape.stratified else none,
  'balance_p_value': ('wald', 'wald_df') if shape.covariates else none,
  'heterogeneity_p_value': ('cochran_q', '(n_values - 1)') if plan.segments else none,
} %}
cuped_tested as {{ d.step_hint }}(
  select
    {{ columns }}, critical,
    case when log_p > -700 then least(exp(log_p), 1) when log_p is not null then 0 end as p_value
  {%- for name, test in tests.items() %},
    {{ cuped_sql._chi_square_tail(*test) if test else d.double.format('null') }} as {{ name }}
  {%- endfor %}
  from cuped_quantiles cross join cuped_nodes
  group by {{ columns }}, critical{{ ', cochran_q' if plan.segments }}
)
{%- endmacro %}


{% macro _log1p(x) %}
  {% do return('case when {0} < 1e-5 then {0} * (1 - {0} / 2) else ln(1 + {0}) end'.format(x)) %}
{% endmacro %}


{#- With y² = df·ln(1 + t²/df) and x = 1 - exp(-y²/df), Craig's integral for Student's two-sided tail is

      p = exp(-y²/2) · ∫ (1 + x·exp(2s))^(-df/2) / (π·cosh s) ds

    It holds for any df above 0 and needs no gamma function. y is close to a normal deviate, so Newton's
    method finds a quantile in four steps, and a normal one in three. `wanted` maps an alias to (y, df, goal).
    With no goal the column is ln p; with one, it is y after one step towards that ln p. -#}
{% macro _student_select(source, columns, wanted) %}
  select
    {{ columns }}
  {%- for alias, (y, df, goal) in wanted.items() %},
    {%- set log_p = 'ln(2 / pi() * sum({0}_term)) - {0} * {0} / 2'.format(y) %}
    {% if goal -%}
    1e-15 + abs({{ y }} + ({{ log_p }} - {{ goal }}) / {{ y }}
      * sum({{ y }}_term) / sum({{ y }}_term * (1 + node * node) / (1 + {{ y }}_x * node * node)))
    {%- else %}{{ log_p }}{% endif %} as {{ alias }}
  {%- endfor %}
  from (
    select
      *
  {%- for y, df, goal in wanted.values() %},
      exp(-least({{ df }} / 2 * {{ cuped_sql._log1p(y ~ '_x * node * node') }}, 400)) * width / (node + 1 / node) as {{ y }}_term
  {%- endfor %}
    from (
      select
        *
  {%- for y, df, goal in wanted.values() %},
        {{ 'case when {0} > 600 then 1 when {0} > 1e-5 then 1 - exp(-{0}) else {0} * (1 - {0} / 2) end'.format(y ~ ' * ' ~ y ~ ' / ' ~ df) }} as {{ y }}_x
  {%- endfor %}
      from {{ source }}
    ) as points cross join cuped_nodes
  ) as terms
  group by {{ columns }}{% for y, df, goal in wanted.values() %}, {{ y }}{% endfor %}
{%- endmacro %}


{#- With u = ln(x / df) / 2, the density is proportional to exp(df·(u - (exp(2u) - 1) / 2)). This sums the
    side of x that lies away from the peak, and divides by both sides of the peak itself. -#}
{% macro _chi_square_tail(x, df) -%}
{%- set area = 'sum(exp(greatest(greatest({0}, 1) * ({1} - (exp(2 * ({1})) - 1) / 2), -650)) * width * node / (1 + node))' %}
{%- set start = 'ln(least(greatest({0}, 1e-30), 1e9) / greatest({1}, 1)) / 2'.format(x, df) %}
{%- set side = 'case when {0} >= {1} then 1 else -1 end'.format(x, df) -%}
case
      when {{ df }} > 0 and {{ x }} > 100 * {{ df }} + 1200 then 0
      when {{ df }} > 0 and {{ x }} is not null then case when {{ x }} >= {{ df }} then 0 else 1 end + {{ side }}
        * {{ area.format(df, start ~ ' + ' ~ side ~ ' * ln(1 + node)') }}
        / ({{ area.format(df, 'ln(1 + node)') }}
          + {{ area.format(df, '-ln(1 + node)') }})
    end
{%- endmacro %}


{#- The normal distribution function of a column, to within 7.5e-8: Abramowitz and Stegun 26.2.17. -#}
{% macro _normal_cdf(d, z) %}
  {% set t = '(1 / (1 + {0} * abs({1})))'.format(cuped_sql._float_literal(d, 0.2316419), z) %}
  {% set terms = [] %}
  {% for b in [0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429] %}
    {% do terms.append('{0} * power({1}, {2})'.format(cuped_sql._float_literal(d, b), t, loop.index)) %}
  {% endfor %}
  {% set tail = 'exp(-{0} * {0} / 2) / sqrt(2 * pi()) * ({1})'.format(z, terms | join(' + ')) %}
  {% do return('case when {0} > 30 then 1 when {0} < -30 then 0 when {0} > 0 then 1 - {1} else {1} end'.format(z, tail)) %}
{% endmacro %}


{#- The normal deviate with a two-sided tail of alpha, as a number. Newton's method rises to it from 0, and
    the area up to z is the density times z + z³/3 + z⁵/(3·5) + ... -#}
{% macro _normal_critical(alpha) %}
  {% set e, root_of_2_pi, at = 2.718281828459045, 2.5066282746310002, {'z': 0.0} %}
  {% for step in range(30) %}
    {% set terms = [at.z] %}
    {% for k in range(1, 80) %}{% do terms.append(terms[-1] * at.z * at.z / (2 * k + 1)) %}{% endfor %}
    {% do at.update(z=at.z + (1 - alpha) / 2 * root_of_2_pi * e ** (at.z * at.z / 2) - terms | sum) %}
  {% endfor %}
  {% do return(at.z) %}
{% endmacro %}
