# yaml-language-server: $schema=cuped-sql.schema.json
# This spec works as it is: give its path to `cuped-sql run`, `validate`, `power` or `aa`.
version: 1
name: my_experiment

# One row per unit. The query generates some; put one of these in its place:
#   source: analytics.checkout_units    a table or view in the warehouse that --url names
#   source: units.csv                   a CSV or Parquet file, relative to this one
source:
  query: |
    select
      n as user_id,
      case when n % 2 = 0 then 'control' else 'new' end as variant,
      case when n % 7 < 3 then 'DE' else 'US' end as country,
      n * 37 % 101 as pre_revenue,
      n * 37 % 101 + n * 53 % 61 + n % 2 * 2 as revenue
    from generate_series(1, 10000) as generated (n)

unit: user_id                           # optional: checks that each unit is on one row
variant: variant                        # the column that holds each unit's variant
control: control                        # the variant that the others are compared with
allocation: {control: 50, new: 50}      # optional: the planned split, for the sample-ratio test

metrics:
  revenue:
    covariates: [pre_revenue]           # columns fixed before assignment; they narrow the interval
    # winsorize: 0.999                  # cap outliers at this quantile
    # missing: zero                     # what a NULL means: error (the default), zero or drop
  big_spender:
    value: {sql: "revenue > 100"}       # SQL in place of a column
    covariates: [pre_revenue, {category: country}]
  # basket: {value: revenue, per: orders}    a ratio

segments: [country]                     # optional: each value also gets a fit of its own
# strata: [assigned_on]                 # needed if the split changed over time: the day or phase of assignment

# Keep each day's results in the warehouse. The table is created on the first run.
# output: {table: experiment_results}
