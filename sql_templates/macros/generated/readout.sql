{#- Written by scripts/generate_macros.py from cuped_sql/readout/rules.py. Do not edit. -#}
{% macro _readout_select(d, method, untested) -%}
{%- set notes = cuped_sql._finished_notes(d, [('waiting', "(not coalesce(solved_status = 'ok', false)) and first_due <> ''", {'day': 'first_due'}), ('covariate_left_out', "solved_status = 'ok' and unused_covariates <> ''", {'columns': 'unused_covariates'}), ('borrowed_variance', "solved_status = 'ok' and borrowed_variance = 1", {}), ('variance_floor', 'floor_factor > ' ~ cuped_sql._float_literal(d, 1.05), {'percent': 'floor(100 * floor_factor - ' ~ cuped_sql._float_literal(d, 99.5) ~ ')'}), ('no_lift', "status = 'ok' and (rel_estimate is null)", {}), ('withheld_switchers', "cause = 'switchers'", {}), ('withheld_sample_ratio', "cause = 'sample_ratio'", {}), ('withheld_balance', "cause = 'balance'", {}), ('withheld_stalled', "stalled_on <> ''", {'day': 'stalled_on'})]) -%}
cuped_readout_1 as {{ d.step_hint }}(
  select *,
    case when solved_status = 'ok' then balance_tail end as balance_p_value
  from cuped_estimates
),
cuped_readout_2 as {{ d.step_hint }}(
  select *,
    case when segment = 'all' then balance_p_value end as overall_balance,
    floor({{ cuped_sql._float_literal(d, 100000.0) }} * ln(balance_p_value + {{ cuped_sql._float_literal(d, 1e-300) }})) as balance_digits
  from cuped_readout_1
),
cuped_readout_3 as {{ d.step_hint }}(
  select *,
    case when segment = 'all' then 0 else 1 end as family,
    {% if 'overall_balance' in untested %}overall_balance{% else %}case when overall_balance is not null then 1 end / nullif(cast(count(overall_balance) {{ cuped_sql._group_window(d, 'variant, balance_digits') }} as {{ d.types.double }}), 0){% endif %} as share_7737779c,
    (n_control + n_treatment) * (ln(1 - 2 * ln(alpha)) - 2 * ln(alpha)) / nullif(planned_units, 0) as information,
    estimate / nullif(std_error, 0) as statistic
  from cuped_readout_2
),
cuped_readout_4 as {{ d.step_hint }}(
  select *,
    {% if 'overall_balance' in untested %}overall_balance{% else %}{{ cuped_sql._scaled_p_value(d, 'bonferroni', 'overall_balance', 'family', 'share_7737779c') }}{% endif %} as scaled_8955167c,
    sqrt(information + 1) * case when (0 - power(statistic, 2)) / nullif(2 * (information + 1) / nullif(information, 0), 0) < -700 then 0 else exp((0 - power(statistic, 2)) / nullif(2 * (information + 1) / nullif(information, 0), 0)) end as part_6ab9caa0,
    case when solved_status = 'ok' then heterogeneity_tail end as heterogeneity_p_value
  from cuped_readout_3
),
cuped_readout_5 as {{ d.step_hint }}(
  select *,
    {% if 'overall_balance' in untested %}overall_balance{% else %}{{ cuped_sql._monotone_p_value(d, 'bonferroni', 'overall_balance', 'family', 'scaled_8955167c') }}{% endif %} as balance_p_value_adj,
    case when case when part_6ab9caa0 + 1 is not null then least(part_6ab9caa0, 1) end + p_value is not null then greatest(case when part_6ab9caa0 + 1 is not null then least(part_6ab9caa0, 1) end, p_value) end as p_value_seq,
    {% if 'heterogeneity_p_value' in untested %}heterogeneity_p_value{% else %}case when heterogeneity_p_value is not null then 1 end / nullif(cast(count(heterogeneity_p_value) {{ cuped_sql._group_window(d, 'metric, segment, variant') }} as {{ d.types.double }}), 0){% endif %} as share_13464624
  from cuped_readout_4
),
cuped_readout_6 as {{ d.step_hint }}(
  select *,
    estimate / nullif(case when critical * control_error < abs(control_mean) then abs(control_mean) end, 0) as rel_estimate,
    control_error / nullif(case when critical * control_error < abs(control_mean) then abs(control_mean) end, 0) as rel_control_error,
    sign(control_mean) * control_correlation as rel_correlation,
    std_error / nullif(case when critical * control_error < abs(control_mean) then abs(control_mean) end, 0) as rel_error,
    min(balance_p_value_adj) over () as worst_balance,
    case when sqrt(2 * (information + 1) / nullif(information, 0) * ln(sqrt(information + 1) / nullif(alpha, 0))) + critical is not null then greatest(sqrt(2 * (information + 1) / nullif(information, 0) * ln(sqrt(information + 1) / nullif(alpha, 0))), critical) end as critical_seq,
    {% if 'p_value_seq' in untested %}p_value_seq{% else %}{{ cuped_sql._scaled_p_value(d, method.correction, 'p_value_seq', 'family', 'case when p_value_seq is not null then 1 end') }}{% endif %} as scaled_865896bb,
    {% if 'p_value' in untested %}p_value{% else %}{{ cuped_sql._scaled_p_value(d, method.correction, 'p_value', 'family', 'case when p_value is not null then 1 end') }}{% endif %} as scaled_fe9ad81a,
    {% if 'heterogeneity_p_value' in untested %}heterogeneity_p_value{% else %}{{ cuped_sql._scaled_p_value(d, method.correction, 'heterogeneity_p_value', 'family', 'share_13464624') }}{% endif %} as scaled_ad9d8ca7
  from cuped_readout_5
),
cuped_readout_7 as {{ d.step_hint }}(
  select *,
    power(rel_estimate * (critical * rel_control_error), 2) - 2 * rel_estimate * (rel_correlation * (critical * rel_error) * (critical * rel_control_error)) + power(critical * rel_error, 2) - power(critical * rel_error * (critical * rel_control_error), 2) * (1 - power(rel_correlation, 2)) as part_ad2fe01b,
    case when (not coalesce(solved_status = 'ok', false)) and first_due <> '' then 'waiting' else solved_status end as status,
    case when switcher_share > {{ cuped_sql._float_literal(d, 0.01) }} then 'switchers' when srm_p_value < {{ cuped_sql._float_literal(d, 0.001) }} then 'sample_ratio' when worst_balance < {{ cuped_sql._float_literal(d, 0.001) }} then 'balance' when stalled_on <> '' then 'stalled' else '' end as cause,
    estimate - critical_seq * std_error as conf_low_seq,
    estimate - critical * std_error as conf_low,
    estimate + critical_seq * std_error as conf_high_seq,
    estimate + critical * std_error as conf_high,
    {% if 'p_value_seq' in untested %}p_value_seq{% else %}{{ cuped_sql._monotone_p_value(d, method.correction, 'p_value_seq', 'family', 'scaled_865896bb') }}{% endif %} as p_value_seq_adj,
    {% if 'p_value' in untested %}p_value{% else %}{{ cuped_sql._monotone_p_value(d, method.correction, 'p_value', 'family', 'scaled_fe9ad81a') }}{% endif %} as p_value_adj,
    power(rel_estimate * (critical_seq * rel_control_error), 2) - 2 * rel_estimate * (rel_correlation * (critical_seq * rel_error) * (critical_seq * rel_control_error)) + power(critical_seq * rel_error, 2) - power(critical_seq * rel_error * (critical_seq * rel_control_error), 2) * (1 - power(rel_correlation, 2)) as part_84545d19,
    case when solved_status = 'ok' then plain_estimate end as estimate_unadjusted,
    case when solved_status = 'ok' then plain_error end as std_error_unadjusted,
    {% if 'heterogeneity_p_value' in untested %}heterogeneity_p_value{% else %}{{ cuped_sql._monotone_p_value(d, method.correction, 'heterogeneity_p_value', 'family', 'scaled_ad9d8ca7') }}{% endif %} as heterogeneity_p_value_adj
  from cuped_readout_6
)
select
  cast(experiment as {{ d.types.text }}) as experiment,
  cast(as_of as {{ d.types.date }}) as as_of,
  cast(metric as {{ d.types.text }}) as metric,
  cast(segment as {{ d.types.text }}) as segment,
  cast(segment_value as {{ d.types.text }}) as segment_value,
  cast(variant as {{ d.types.text }}) as variant,
  cast(control as {{ d.types.text }}) as control,
  cast(n_control as {{ d.types.bigint }}) as n_control,
  cast(n_treatment as {{ d.types.bigint }}) as n_treatment,
  cast(case when solved_status <> 'too_few_clusters' and n_control > 1 then control_mean end as {{ d.types.double }}) as mean_control,
  cast(case when solved_status <> 'too_few_clusters' and n_treatment > 1 then treatment_mean end as {{ d.types.double }}) as mean_treatment,
  cast(estimate as {{ d.types.double }}) as estimate,
  cast(std_error as {{ d.types.double }}) as std_error,
  cast(statistic as {{ d.types.double }}) as statistic,
  cast(df as {{ d.types.double }}) as df,
  cast(p_value as {{ d.types.double }}) as p_value,
  cast(p_value_adj as {{ d.types.double }}) as p_value_adj,
  cast(conf_low as {{ d.types.double }}) as conf_low,
  cast(conf_high as {{ d.types.double }}) as conf_high,
  cast(rel_estimate as {{ d.types.double }}) as rel_estimate,
  cast((rel_estimate - rel_correlation * (critical * rel_error) * (critical * rel_control_error) - sqrt(case when part_ad2fe01b + 0 is not null then greatest(part_ad2fe01b, 0) end)) / nullif(case when critical * rel_control_error < 1 then 1 - power(critical * rel_control_error, 2) end, 0) as {{ d.types.double }}) as rel_conf_low,
  cast((rel_estimate - rel_correlation * (critical * rel_error) * (critical * rel_control_error) + sqrt(case when part_ad2fe01b + 0 is not null then greatest(part_ad2fe01b, 0) end)) / nullif(case when critical * rel_control_error < 1 then 1 - power(critical * rel_control_error, 2) end, 0) as {{ d.types.double }}) as rel_conf_high,
  cast(p_value_seq as {{ d.types.double }}) as p_value_seq,
  cast(conf_low_seq as {{ d.types.double }}) as conf_low_seq,
  cast(conf_high_seq as {{ d.types.double }}) as conf_high_seq,
  cast(theta as {{ d.types.double }}) as theta,
  cast(estimate_unadjusted as {{ d.types.double }}) as estimate_unadjusted,
  cast(std_error_unadjusted as {{ d.types.double }}) as std_error_unadjusted,
  cast(1 - power(std_error / nullif(plain_error, 0), 2) as {{ d.types.double }}) as variance_reduction,
  cast(srm_p_value as {{ d.types.double }}) as srm_p_value,
  cast(balance_p_value as {{ d.types.double }}) as balance_p_value,
  cast(heterogeneity_p_value as {{ d.types.double }}) as heterogeneity_p_value,
  cast(estimator as {{ d.types.text }}) as estimator,
  cast(se_type as {{ d.types.text }}) as se_type,
  cast(1 - alpha as {{ d.types.double }}) as conf_level,
  cast(status as {{ d.types.text }}) as status,
  cast({{ notes.sentences }} as {{ d.types.text }}) as notes,
  cast(case when status <> 'ok' then 'no_estimate' when cause <> '' then 'withheld' when (not coalesce(case when running then conf_low_seq else conf_low end > 0 or case when running then conf_high_seq else conf_high end < 0, false)) then 'unclear' when case when running then p_value_seq_adj else p_value_adj end >= alpha then 'borderline' when (case when running then conf_low_seq else conf_low end > 0) = (better = 'higher') then 'better' else 'worse' end as {{ d.types.text }}) as verdict,
  cast(better as {{ d.types.text }}) as better,
  cast(running as {{ d.types.boolean }}) as running,
  cast(p_value_seq_adj as {{ d.types.double }}) as p_value_seq_adj,
  cast((rel_estimate - rel_correlation * (critical_seq * rel_error) * (critical_seq * rel_control_error) - sqrt(case when part_84545d19 + 0 is not null then greatest(part_84545d19, 0) end)) / nullif(case when critical_seq * rel_control_error < 1 then 1 - power(critical_seq * rel_control_error, 2) end, 0) as {{ d.types.double }}) as rel_conf_low_seq,
  cast((rel_estimate - rel_correlation * (critical_seq * rel_error) * (critical_seq * rel_control_error) + sqrt(case when part_84545d19 + 0 is not null then greatest(part_84545d19, 0) end)) / nullif(case when critical_seq * rel_control_error < 1 then 1 - power(critical_seq * rel_control_error, 2) end, 0) as {{ d.types.double }}) as rel_conf_high_seq,
  cast(metric_hash as {{ d.types.text }}) as metric_hash,
  cast({{ notes.codes }} as {{ d.types.text }}) as note_codes,
  cast(correction as {{ d.types.text }}) as correction,
  cast(count(p_value) {{ cuped_sql._group_window(d, 'family') }} as {{ d.types.bigint }}) as comparisons,
  cast(assigned_control as {{ d.types.bigint }}) as assigned_control,
  cast(assigned_treatment as {{ d.types.bigint }}) as assigned_treatment,
  cast(estimate_unadjusted - (case when running then conf_high_seq else conf_high end - estimate) / nullif(std_error, 0) * std_error_unadjusted as {{ d.types.double }}) as conf_low_unadjusted,
  cast(estimate_unadjusted + (case when running then conf_high_seq else conf_high end - estimate) / nullif(std_error, 0) * std_error_unadjusted as {{ d.types.double }}) as conf_high_unadjusted,
  cast(balance_p_value_adj as {{ d.types.double }}) as balance_p_value_adj,
  cast(heterogeneity_p_value_adj as {{ d.types.double }}) as heterogeneity_p_value_adj,
  cast(case when segment = 'all' then null when (heterogeneity_p_value_adj is null) then 'no_estimate' when cause <> '' then 'withheld' when heterogeneity_p_value_adj >= alpha then 'unclear' when running then 'may_differ' else 'differs' end as {{ d.types.text }}) as heterogeneity_verdict,
  cast(case when cause = '' then null else cause end as {{ d.types.text }}) as withheld_because
from cuped_readout_7
{%- endmacro %}
