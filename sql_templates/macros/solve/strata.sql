{#- From cuped_scatter, which has each stratum's own rows, to cuped_absorbed, which has each variant's.
    This is cuped_sql/stats/strata.py in SQL. In place of one matrix there are several, each by its prefix:
      s  scatter             about the fit by stratum and variant
      e  error_scatter       the same, weighted for the error of the variant's mean
      a  alike_scatter       the same, weighted as if the variants were alike
      p  pooled.scatter      the variant's part of the scatter about each stratum's mean
      r  randomised_scatter  the same, weighted for the balance test

    A cell's mean lies `treated * gap` from its stratum's, where `gap` is the target's mean less the control's
    there. The fit takes `treated * difference` of that, where `difference` is the weighted mean of the gaps. -#}
{% macro _strata_ctes(d, shape) -%}
{%- set in_stratum = cuped_sql._group_window(d, 'fit, target, i, period, stratum') %}
{%- set in_pair = cuped_sql._group_window(d, 'fit, target, i') %}
{%- set flush, saturated = d.flush_scaled, '1e-9' %}
{%- set keys = shape.carried ~ ', ' ~ shape.comparison ~ ', arm, control_arm, outcomes, i' ~ (', is_even' if shape.floored else '') -%}
cuped_gaps as {{ d.step_hint }}(
  select
    *,
    nullif(sum(n) {{ in_stratum }}, 0) as stratum_n,
    sum(case when arm = target then n else 0 end) {{ in_stratum }} as stratum_t
  {%- for j in shape.all %},
    sum(case when arm = target then centre_{{ j }} else -centre_{{ j }} end) {{ in_stratum }} as gap_{{ j }}
  {%- endfor %}
  from cuped_scatter
),
{#- `once` counts each stratum once. One that lacks the target has no information. #}
{%- set once = 'case when arm = target then information else 0 end' %}
cuped_differences as {{ d.step_hint }}(
  select
    *,
    sum(n) {{ in_pair }} as pair_n,
    sum(case when arm = target then n else 0 end) {{ in_pair }} as pair_t,
    nullif(sum({{ once }}) {{ in_pair }}, 0) as pair_information
  {%- for j in shape.all %},
    gap_{{ j }} - coalesce(sum({{ once }} * gap_{{ j }}) {{ in_pair }} / nullif(sum({{ once }}) {{ in_pair }}, 0), 0) as misfit_{{ j }}
  {%- endfor %}
  from (
    select
      *,
      stratum_t * (stratum_n - stratum_t) / stratum_n as information,
      coalesce(case when arm = target then 1 else 0 end - stratum_t / stratum_n, 0) as treated
    from cuped_gaps
  ) as informed
),
{%- set leverage = '(1 / stratum_n + coalesce(treated * treated / pair_information, 0))' %}
cuped_weights as {{ d.step_hint }}(
  select
    *,
    coalesce(power(weight / nullif(n, 0), 2), 0) as error_weight,
    coalesce(weight / stratum_n * sum(cell_df) {{ in_pair }} / nullif(sum(weight / stratum_n * cell_df) {{ in_pair }}, 0), 0) as alike_weight,
    coalesce(weight * (pair_n - 1) / nullif(stratum_n - 1, 0), 0) as randomised_weight
  {%- for j in shape.all %},
    s_{{ j }} + own_misfit * {{ flush.format('misfit_' ~ j) }} as about_fit_{{ j }},
    s_{{ j }} + own_gap * gap_{{ j }} as about_mean_{{ j }}
  {%- endfor %}
  from (
    select
      *,
    {%- for name in ['misfit', 'gap'] %}
      n * treated * treated * case i {%- for j in shape.all %} when {{ j }} then {{ flush.format(name ~ '_' ~ j) }}{% endfor %} end as own_{{ name }},
    {%- endfor %}
      coalesce(information / pair_information, 0) as weight,
      case when {{ leverage }} < 1 - {{ saturated }} then n * (1 - {{ leverage }}) else 0 end as cell_df
    from cuped_differences
  ) as weighted
),
{%- set error_df = 'sum(error_weight * cell_df)' %}
{%- set matrices = {
  's': 'sum(about_fit_{0})',
  'e': 'coalesce(sum(error_weight * about_fit_{0}) * sum(cell_df) / nullif(' ~ error_df ~ ', 0), 0)',
  'a': 'sum(alike_weight * about_fit_{0})',
  'p': 'sum(about_mean_{0})',
  'r': 'sum(randomised_weight * about_mean_{0})',
} %}
cuped_absorbed as {{ d.step_hint }}(
  select
    {{ keys }},
    max(label) as label, max(scale) as scale, max(shift) as shift,
    sum(n) as n,
    coalesce(1 / nullif(sum(weight / nullif(n, 0) * weight), 0), 0) as effective_n,
    max(least(pair_t, pair_n - pair_t)) as smaller_n,
    sum(cell_df) as centred_df,
    coalesce(sum(n - n / stratum_n), 0) as strata_df,
    power({{ error_df }}, 2) / nullif(sum(cell_df) * sum(error_weight * error_weight * cell_df), 0) as df_share,
    {{ flush.format('sum(weight * centre)') }} as centre,
  {%- if shape.floored %}
    {{ flush.format('sum(n * centre) / greatest(sum(n), 1)') }} as plain_mean,
    sum(cubes) as cubes,
  {%- endif %}
    sum(squares) as squares,
    {{ cuped_sql._rounding('sum(n)') }} as rounding
  {%- for prefix, sum in matrices.items() if prefix != 'a' or shape.floored %}
    {%- for j in shape.all %},
    {{ flush.format(sum.format(j)) }} as {{ prefix }}_{{ j }}
    {%- endfor %}
  {%- endfor %}
  from cuped_weights
  group by {{ keys }}
)
{%- endmacro %}
