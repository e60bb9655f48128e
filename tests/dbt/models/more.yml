version: 2

sources:
  - name: outside
    schema: checkout
    tables: [{name: pencil}]

models:
  - name: skewed
    columns:
      - name: user_id
        data_tests:
          - cuped_sql.one_row_per_unit: {name: bad_ids}
          - cuped_sql.one_row_per_unit: {name: filtered_ids, config: {where: "x > 5"}}
      - name: arm
        quote: true
        data_tests:
          - cuped_sql.no_sample_ratio_mismatch: {name: bad_split, arguments: {allocation: {"0": 1, "1": 1}}}
          - cuped_sql.no_sample_ratio_mismatch: {name: bad_plan, arguments: {allocation: {"0": 1, "2": 3}}}
          - cuped_sql.no_sample_ratio_mismatch:
              {name: lenient_split, arguments: {allocation: {"0": 1, "1": 2}, threshold: 0.0001}}
          - cuped_sql.pre_period_balance: {name: bad_balance, arguments: {control: 0, covariates: [x]}}
          - cuped_sql.pre_period_balance: {name: bad_control, arguments: {control: 2, covariates: [x]}}
  - name: decided
    data_tests:
      - cuped_sql.no_guardrail_worse: {name: bad_guardrail}
