{#- From cuped_scatter, or with strata cuped_absorbed, to cuped_solved. This is cuped_sql/stats/fit.py in SQL.

    Each variant's rows are repeated for several jobs that all take the same steps:
      adjusted  the fit. Its matrix adds up the cross-products within variants.
      plain     the same, with no covariate partialled out.
      balance   the Wald test. Its matrix is that of the target and control as one group.
      overall   all variants as one group, to find covariates that are confounded with the variant.
    `task` numbers each job of each fit and target.

    Every CTE from the moments to the result is read exactly once, so an engine that inlines CTEs still
    scans the input once. That is why rows meet through windows and constant lists, never self-joins. -#}
{% macro _solve_ctes(d, method, shape) -%}
{%- set across = cuped_sql._group_window(d, 'task, i') %}
{%- set sides = {'t': 'target', 'c': 'control_arm'} %}
{%- set adjusts = shape.pivots and method.estimator != 'unadjusted' %}
{%- set passes = 2 if adjusts and shape.covariates | length > 1 else 1 %}
{%- set jobs = [[0, "'adjusted'"], [1, "'plain'"], [2, "'balance'"], [3, "'overall'"]] %}
{%- set counted = "case when job = 'overall' and n < 2 then 0 else " ~ shape.size ~ ' end' %}
{%- set columns = shape.comparison ~ ', job, task, arm, control_arm, outcomes, i, n, label, scale, shift, noise, rounding,'
  ~ '\n    n_t, n_c, pooled_divisor, offset_t, offset_c, offset_own, mean_noise_t, mean_noise_c'
  ~ (', effective_n, effective_n_t, effective_n_c, centred_df, df_share' if shape.stratified else '') %}
{%- set entries = [] %}
{%- for prefix in ['s'] + (['e', 'p'] + (['a'] if shape.floored else []) if shape.stratified else []) %}
  {%- for j in shape.all %}{% do entries.append(prefix ~ '_' ~ j) %}{% endfor %}
{%- endfor %}
{%- set columns = columns ~ ', ' ~ entries | join(', ') -%}
cuped_jobs as {{ d.step_hint }}(
  select
    *,
    case when job in ('balance', 'overall') then {{ counted }} else 0 end as n_between,
    centre - case when i > outcomes
      then sum({{ counted }} * centre) {{ across }} / greatest(sum({{ counted }}) {{ across }}, 1) else 0 end as offset_own,
    {#- The balance test adds some of a smaller variant's own spread, as in cuped_sql/stats/checks.py. #}
    {%- set own_spread, sizes, rows = 0.25, 'sum(' ~ shape.size ~ ') ' ~ across, 'sum(n) ' ~ across %}
    case when job = 'balance' then coalesce({{ own_spread }} * (1 - {{ shape.size }} / nullif({{ sizes }}, 0)) * ({{ rows }} - 1)
      * greatest(1 - {{ shape.size }} / nullif({{ rows }} - n, 0), 0) / nullif({{ 'centred_df' if shape.stratified else 'n - 1' }}, 0), 0) else 0 end as own_spread,
    sqrt(rounding * squares) as noise
  from (
    select *, (fit * {{ shape.most_variants }} + target) * {{ jobs | length }} + job_index as task
    from {{ 'cuped_absorbed' if shape.stratified else 'cuped_scatter' }}
    cross join {{ cuped_sql._values(d, jobs if adjusts else jobs[:-1], 'jobs', ['job_index', 'job']) }}
    where case job when 'plain' then i <= outcomes when 'balance' then arm in (target, control_arm) else true end
  ) as tasks
),
cuped_pooled as {{ d.step_hint }}(
  select
    *,
  {%- for side, arm in sides.items() %}
    {%- set own = 'sum(case when arm = ' ~ arm ~ ' then {0} else 0 end) ' ~ across %}
    {{ own.format('n') }} as n_{{ side }},
    {%- if shape.stratified %}
    {{ own.format('effective_n') }} as effective_n_{{ side }},
    {%- endif %}
    {{ own.format('offset_own') }} as offset_{{ side }},
    {{ own.format('rounding * sqrt(squares / greatest(n, 1))') }} as mean_noise_{{ side }},
  {%- endfor %}
  {%- for alias, sql in cuped_sql._skewness_sums(shape, across).items() if shape.floored %}
    {{ sql }} as {{ alias }},
  {%- endfor %}
    sum({{ shape.size }}) {{ across }} * {{ 'sum(strata_df) ' ~ across if shape.stratified else '(sum(n) ' ~ across ~ ' - 1)' }} as pooled_divisor,
    min(arm) {{ across }} as first_arm,
    sqrt({{ cuped_sql._rounding('sum(n) ' ~ across) }} * sum(squares) {{ across }}) as pooled_noise
  {%- for j in shape.all %},
    {%- if shape.stratified %}
    sum(case when job = 'balance' then r_{{ j }} + own_spread * e_{{ j }} when job = 'overall' and smaller_n > 1 then p_{{ j }} else s_{{ j }} end)
    {%- else %}
    sum((1 + own_spread) * s_{{ j }} + n_between * offset_own * centre_{{ j }})
    {%- endif %} {{ across }} as pooled_{{ j }}
  {%- endfor %}
  from cuped_jobs
),
cuped_allowed_0 as {{ d.step_hint }}(
  select
    {{ shape.carried }},
    {{ columns }}, pooled_noise, pooled_{{ shape.all | join(', pooled_') }},
  {%- if shape.floored %}
    {{ cuped_sql._squared_skewness(d, shape) }} as squared_skewness,
  {%- endif %}
    case when i > outcomes{{ " and job = 'balance'" if not adjusts }} then 1 else 0 end as allowed_0,
    case when case i {%- for j in shape.all %} when {{ j }} then pooled_{{ j }}{% endfor %} end > pooled_noise * pooled_noise then 1 else 0 end as varies
  from cuped_pooled
  where job in ('adjusted', 'plain') or arm = first_arm
),
{%- set columns = columns ~ (', squared_skewness' if shape.floored else '') %}
{%- for pass in range(passes) %}
  {%- set carried = shape.carried ~ ',\n    ' ~ columns ~ ', pooled_noise, varies, allowed_' ~ pass
    ~ ('' if loop.last else ', pooled_' ~ shape.all | join(', pooled_')) %}
{{ cuped_sql._partialling_ctes(d, shape, pass, loop.last, carried) }},
  {%- if adjusts %}
{{ cuped_sql._confounding_cte(d, shape, pass, carried if not loop.last else '*') }},
  {%- endif %}
{%- endfor %}
{%- set last = '_' ~ (passes - 1) ~ '_' ~ shape.pivots | length %}
{%- set kept = 'kept' ~ last ~ (' * allowed_' ~ passes if adjusts else '') %}
{#- A pass drops whole covariates, and can bring others to light as confounded. Python repeats it until none
    is. Here the last pass must find none, or leave nothing to fit. #}
{%- set unsettled = "max(allowed_{0} - allowed_{1}) {2} = 1 and max(case when job = 'adjusted' then {3} end) {2} = 1"
  .format(passes - 1, passes, cuped_sql._group_window(d, 'fit, target'), kept) %}
cuped_solved as {{ d.step_hint }}(
  select
    {{ cuped_sql._carried_columns(shape, {'fault': "case when " ~ unsettled ~ " then 'confounded' else fault end"} if passes > 1 else {}) }},
    {{ columns }}, {{ kept }} as kept,
  {%- for m in shape.outcomes %}
    case when i = {{ m }} and outcomes >= {{ m }} then 1 when outcomes >= {{ m }} and {{ kept }} = 1 and job = 'adjusted'
      then {{ d.flush_scaled.format('-theta_' ~ m ~ last) }} else 0 end as residual_{{ m }},
  {%- endfor %}
  {%- for side in sides %}
    {{ kept }} * {{ d.flush_scaled.format('x_weight_' ~ side ~ last) }} as x_weight_{{ side }},
  {%- endfor %}
    {{ kept }} * (0 {%- for j in shape.pivots %} + w_{{ j }}{{ last }} * s_{{ j }}{% endfor %}) as leverage
  from {{ 'cuped_allowed_' ~ passes if adjusts else 'cuped_step' ~ last }}
  where job <> 'overall'
)
{%- endmacro %}


{#- Frisch-Waugh-Lovell: each step takes one covariate out of every other column. In the end w is the
    inverse of the covariates' matrix, theta the slopes, and x_weight that inverse times a variant's offset from
    the pooled means: a row's weight in that variant's adjusted mean falls by x_weight . x.
    A covariate is constant or collinear if what is left of it is within the rounding of its parts.
    A pass before the final one only finds those, so it keeps just the columns of w that are still to come. -#}
{% macro _partialling_ctes(d, shape, pass, final, carried) -%}
{%- set within = cuped_sql._group_window(d, 'task, arm') %}
{%- set starts = {'x_weight_t': 'offset_t', 'x_weight_c': 'offset_c'} if final else {} %}
{%- for m in shape.outcomes if final %}{% do starts.update({'theta_' ~ m: 'pooled_' ~ m}) %}{% endfor %}
{%- for j in shape.pivots %}{% do starts.update({'w_' ~ j: 'pooled_' ~ j}) %}{% endfor %}
{%- set solved = starts | list -%}
cuped_step_{{ pass }}_0 as {{ d.step_hint }}(
  select {{ carried }}, 0 as kept_{{ pass }}_0{% for name, start in starts.items() %}, {{ start }} as {{ name }}_{{ pass }}_0{% endfor %}
  from cuped_allowed_{{ pass }}
)
{%- for p in shape.pivots %},
  {%- set was, now = '_' ~ pass ~ '_' ~ loop.index0, '_' ~ pass ~ '_' ~ loop.index %}
  {%- set factor = d.flush_scaled.format('w_' ~ p ~ was) %}
  {%- do solved.remove('w_' ~ p) %}
cuped_pivot{{ now }} as {{ d.step_hint }}(
  select
    *,
  {%- for name in solved %}
    sum(case when i = {{ p }} then {{ d.flush_scaled.format(name ~ was) }} else 0 end) {{ within }} as {{ name }}_p,
  {%- endfor %}
    sum(case when i = {{ p }} then allowed_{{ pass }} * {{ factor }} else 0 end) {{ within }} as remainder,
    sum(pooled_noise * case when i = {{ p }} then 1 else kept{{ was }} * abs({{ factor }}) end) {{ within }} as remainder_noise
  from cuped_step{{ was }}
),
cuped_step{{ now }} as {{ d.step_hint }}(
  select
    {{ carried }},
  {%- for name in solved %}
    stays * {{ name }}{{ was }} + multiplier * {{ name }}_p as {{ name }}{{ now }},
  {%- endfor %}
    {{ 'multiplier as w_' ~ p ~ now ~ ', ' if final }}kept{{ was }} + 1 - stays as kept{{ now }}
  from (
    select
      *,
      case when remainder > remainder_noise * remainder_noise then case when i = {{ p }} then 1 else -({{ factor }}) end / nullif(remainder, 0) else 0 end as multiplier,
      case when remainder > remainder_noise * remainder_noise and i = {{ p }} then 0 else 1 end as stays
    from cuped_pivot{{ now }}
  ) as tested
)
  {%- if final %}{% do solved.append('w_' ~ p) %}{% endif %}
{%- endfor %}
{%- endmacro %}


{#- A column that varies between variants and not within them is confounded with the effect, and its whole
    covariate goes: the value and its flag. Such a column passes a test in the `overall` job that it fails in
    `adjusted`. The tests are that it varies at all, and that it is kept beside the columns before it. -#}
{% macro _confounding_cte(d, shape, pass, carried) -%}
{%- set last = '_' ~ pass ~ '_' ~ shape.pivots | length %}
{%- set is_flag = 'i > ' ~ shape.numbers | length %}
{%- set covariate = 'case when {0} then i - {1} else i end'.format(is_flag, shape.flags | length) %}
{%- set confounded = [] %}
{%- for column in [is_flag, 'not ' ~ is_flag] %}
  {%- for test in ['kept' ~ last, 'varies'] %}
    {%- set evidence = "case job when 'overall' then {0} when 'adjusted' then 1 - {0} end".format(test) %}
    {%- set in_both_jobs = 'min(case when {0} then {1} end) '.format(column, evidence) %}
    {%- do confounded.append(in_both_jobs ~ cuped_sql._group_window(d, 'fit, target, ' ~ covariate)) %}
  {%- endfor %}
{%- endfor -%}
cuped_allowed_{{ pass + 1 }} as {{ d.step_hint }}(
  select
    {{ carried }},
    case when job <> 'balance' and 1 in (
      {{ confounded | join(',\n      ') }}
    ) then 0 else allowed_{{ pass }} end as allowed_{{ pass + 1 }}
  from cuped_step{{ last }}
)
{%- endmacro %}


{#- The window over the rows that share these keys. -#}
{% macro _group_window(d, keys) %}
  {% do return(d.group_window.format(keys)) %}
{% endmacro %}
