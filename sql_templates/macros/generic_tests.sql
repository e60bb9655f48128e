{#- Generic tests for a table of units, and one for results. Each gives the rows that fail. -#}

{% test one_row_per_unit(model, column_name) %}
{%- set d = cuped_sql._dialect(adapter.type()) %}
{%- set input = cuped_sql._dbt_input(d, 'model', model) %}
{%- set unit = cuped_sql._id_column(d, input, 'column_name', cuped_sql._tested_column(d, column_name)).sql %}
select {{ unit }} as unit_id, count(*) as n_rows
from {{ input.sql }}
group by 1
having count(*) > 1 or count({{ unit }}) = 0
{% endtest %}


{% test no_sample_ratio_mismatch(model, column_name, allocation, threshold=0.001, strata=none) %}
{%- set d = cuped_sql._dialect_for_sums() %}
{%- set checked = cuped_sql._checked(cuped_sql._schemas().experiment.properties.allocation, allocation, 'allocation') %}
{%- if not checked %}{% do cuped_sql._expected('allocation', 'a weight for every variant', allocation) %}{% endif %}
{%- set plan, method = cuped_sql._read_sql_spec(d, cuped_sql._dbt_input(d, 'model', model, describe=true), {
  'variant': cuped_sql._tested_column(d, column_name),
  'control': cuped_sql._read_allocation({'allocation': checked}).planned | first,
  'allocation': allocation,
  'strata': strata,
  'unit': 'row',
  'se_type': 'welch',
  'metrics': {'units': {'value': {'sql': '0'}}},
}) %}
{{ cuped_sql._failed_checks_query(d, plan, method, 'srm_p_value', threshold) }}{{ cuped_sql._unless_empty_run() }}
{% endtest %}


{% test pre_period_balance(model, column_name, control, covariates, threshold=0.001, strata=none) %}
{%- set d = cuped_sql._dialect_for_sums() %}
{%- if not covariates %}{% do cuped_sql._expected('covariates', 'at least one column', covariates) %}{% endif %}
{%- set plan, method = cuped_sql._read_sql_spec(d, cuped_sql._dbt_input(d, 'model', model, describe=true), {
  'variant': cuped_sql._tested_column(d, column_name),
  'control': control,
  'strata': strata,
  'unit': 'row',
  'se_type': 'welch',
  'metrics': {'balance': {'value': {'sql': '0'}, 'covariates': covariates}},
}) %}
{{ cuped_sql._failed_checks_query(d, plan, method, 'balance_p_value', threshold) }}{{ cuped_sql._unless_empty_run() }}
{% endtest %}


{% test no_guardrail_worse(model) %}
select experiment, metric, variant, rel_estimate, worst_lift, margin
from {{ model }}
where role = 'guardrail' and segment = 'all' and verdict = 'worse'
{% endtest %}
