version: 2

macros:
  - name: analyze
    description: |
      The results of an experiment, computed in SQL alone: one row per metric, segment value and non-control variant.
      Test that `status` is `ok`. A view scans the input at every read, so prefer a table.

      ```sql
      {% raw %}{{ cuped_sql.analyze(ref('checkout_units'), variant='variant', control='control',
                           metrics={'revenue': {'covariates': ['pre_revenue']}}) }}{% endraw %}
      ```

      The other arguments go by name. A column is a name, or `{'sql': expression}`.

      | Argument | Meaning |
      |---|---|
      | `variant`, `control` | Required. The column of variants, and the value that the others are compared with. |
      | `metrics` | Required. By name, each with `value`, `per`, `covariates`, `missing`, `winsorize`, `better`, `role` and `margin`. |
      | `unit` | The id column, to check that each unit is on one row. `'row'` if the rows have none. |
      | `segments` | Columns whose values each get a fit. |
      | `allocation` | Planned weight by variant, or a list of `from` and `weights`. Turns on the sample-ratio test. |
      | `strata` | Columns within whose values variants are compared. By default the day of assignment that `units` gives; `[]` for none. |
      | `estimator` | `cuped` (default) or `unadjusted`. |
      | `se_type` | `auto` (default: Welch with a floor for skew at uneven splits), `welch` or `classical`. |
      | `alpha` | Default 0.05. |
      | `correction` | `holm` (default), `bh`, `bonferroni` or `none`. |
      | `planned_units` | Where the always-valid interval is tightest. By default it follows `start` and `end`. |
      | `prior` | A normal prior on the lift, with `sd` and `mean` (default 0). Gives `chance_to_win` and the posterior. |
      | `start`, `end` | The experiment's first and last day, fixed before it begins. |
      | `earlier_looks` | True if results were read before the end. The final test then gets only what those looks left of `alpha`. |
      | `running` | True while the experiment is still looked at daily: verdicts then use the always-valid columns. By default the input's `cuped_running`, or else true until `end`, or else false. |
      | `name`, `as_of` | Copied to the columns `experiment` and `as_of`. |
    arguments:
      - name: source
        type: any
        description: "One row per unit: `ref(...)`, `source(...)` or `{'query': select}`."

  - name: moments
    description: |
      Counts, sums and products per metric and variant, which `cuped_sql.from_moments` turns into results in Python.
      It takes the arguments of `analyze`, and also `cluster` and `{'category': column}` covariates.
    arguments:
      - name: source
        type: any
        description: "One row per unit: `ref(...)`, `source(...)` or `{'query': select}`."

  - name: units
    description: |
      One row per unit from raw tables, with NAME, pre_NAME and the automatic covariates for each entry of `columns`. Arguments go by name.
      It first surveys the tables: it refuses ids and times that cannot be compared, and marks feeds that have stalled.

      | Argument | Meaning |
      |---|---|
      | `unit`, `variant` | Required. Columns of the assignments. |
      | `assignments` | Required. `table` or `query`, `time`, and optionally `where`, its own `timezone`, and an `experiment` column that must equal `name`. |
      | `events` | Required. By name, each like `assignments`, and optionally with its own `unit`. |
      | `columns` | Required. By name, each with `from`, one of `sum`, `count`, `count_distinct`, `min`, `max`, `any` and `each`, and optionally `where`, `window`, `after` and `unfinished`. |
      | `attributes` | A `table` or `query` with one row per unit, and optionally `where` and its own `unit`. |
      | `trigger` | `from` an entry of `events`, and optionally `where`. Only units with such an event are kept. |
      | `exclude_days` | Days whose events and new units are left out. |
      | `history_days` | How far back the automatic covariates read. Default 56. |
      | `carry` | Columns to keep from each unit's first assignment row. |
      | `pre_days`, `post_days` | Days before and after each unit's assignment. By default 14, and up to `as_of`. |
      | `unfinished` | `exclude` (default) leaves NAME NULL until the unit's `post_days` are over, or the column's `window` has closed; `include` counts what it has done so far. |
      | `switchers` | `drop` units seen in two variants, or keep them in their `first`. Unset, `analyze` withholds verdicts if over 1% switch. |
      | `start`, `enrol_until` | The first and last day on which an assignment enrols a unit. |
      | `as_of`, `end` | The last day that counts (by default yesterday), and the experiment's last day. |
      | `timezone` | Where a day ends. Default UTC. |
    arguments:
      - name: source
        type: any
        description: Optional. Any of the arguments above as one mapping, like a spec's raw `source`.

  - name: test_one_row_per_unit
    description: Fails for each id that is NULL, blank or on several rows.
    arguments:
      - {name: model, type: relation, description: The table of units.}
      - {name: column_name, type: column, description: The id column.}

  - name: test_no_sample_ratio_mismatch
    description: Fails if the variants' counts are unlikely under the planned split, overall or between strata, or a variant has no weight.
    arguments:
      - {name: model, type: relation, description: The table of units.}
      - {name: column_name, type: column, description: The variant column.}
      - {name: allocation, type: any, description: Planned weight by variant or a schedule of such weights.}
      - {name: threshold, type: any, description: A p-value below this fails. Default 0.001.}
      - {name: strata, type: any, description: As in analyze.}

  - name: test_pre_period_balance
    description: Fails for each variant whose covariate means differ from the control's within strata, or cannot be compared.
    arguments:
      - {name: model, type: relation, description: The table of units.}
      - {name: column_name, type: column, description: The variant column.}
      - {name: control, type: any, description: The variant that the others are compared with.}
      - {name: covariates, type: any, description: Numeric columns fixed before assignment.}
      - {name: threshold, type: any, description: A p-value below this fails. Default 0.001.}
      - {name: strata, type: any, description: As in analyze.}

  - name: test_no_guardrail_worse
    description: Fails for each guardrail whose overall verdict is `worse`.
    arguments:
      - {name: model, type: relation, description: A model of results.}
