{#- Which sums a plan's metrics need, and in which scans. cuped_sql/moments/plan.py describes a metric, and each
    one's entry in `learnt`. Without those, every covariate's NULLs are tracked, cubes are summed, and there are
    no shifts or caps.

    A scan has
      inputs   each distinct number read from a row: {sql, winsorize, is_outcome, caps, shift, at}, known as z<at>
      dates    each distinct date read from a row -> its alias
      sums     each distinct aggregate -> its alias
      metrics  {metric, learnt, inputs, nullable, sums}: the metric's inputs in order, the covariates among
               them whose NULLs are tracked (numbered from 1), and its sums' names -> aliases

    Metrics share a scan, and whatever they have in common, until the engine's select list is full. -#}
{% macro _plan_scans(d, metrics, learnt=none) %}
  {% set scans = [] %}
  {% for metric in metrics %}
    {% set known = learnt[loop.index0] if learnt else {'complete': [], 'small_integers': [], 'caps': [], 'shifts': [], 'cubes': true} %}
    {% set outcomes, nullable = metric.outcomes | length, [] %}
    {% for column in metric.covariates %}
      {% if column not in known.complete %}{% do nullable.append(outcomes + loop.index) %}{% endif %}
    {% endfor %}
    {% set size, flags = outcomes + metric.covariates | length, nullable | length %}
    {% set most_sums = size * (size + 3) / 2 + flags * (size + flags / 2) + 3
      + outcomes * ((1 if known.cubes else 0) + (3 if metric.winsorize else 0)) + (4 if metric.due or metric.stalled else 0) %}
    {% if not scans or scans[-1].sums | length + most_sums > d.max_columns %}
      {% do scans.append({'inputs': {}, 'dates': {}, 'sums': {}, 'metrics': []}) %}
    {% endif %}
    {% set scan = scans[-1] %}

    {% set inputs = [] %}
    {% for input in cuped_sql._metric_inputs(d, metric, known) %}
      {% set shared = scan.inputs.setdefault((input.sql, input.winsorize and (input.winsorize | string, input.is_outcome), input.shift), input) %}
      {% do shared.setdefault('at', scan.inputs | length) %}
      {% do inputs.append(shared) %}
    {% endfor %}

    {% set dates, aliases = {}, {} %}
    {% for name, columns in [('due', metric.due), ('stalled', metric.stalled)] if columns %}
      {% do dates.update({name: scan.dates.setdefault(cuped_sql._latest(columns), 'day' ~ (scan.dates | length + 1))}) %}
    {% endfor %}
    {% for name, sql in cuped_sql._metric_sums(d, metric, inputs, nullable, dates, known.cubes).items() %}
      {% do aliases.update({name: scan.sums.setdefault(sql, 'a' ~ (scan.sums | length + 1))}) %}
    {% endfor %}
    {% do scan.metrics.append({'metric': metric, 'learnt': known, 'inputs': inputs, 'nullable': nullable, 'sums': aliases}) %}
  {% endfor %}
  {% do return(scans) %}
{% endmacro %}


{#- The latest of the date columns that are not NULL. Engines differ in what greatest() makes of a NULL. -#}
{% macro _latest(columns) %}
  {% set dates, filled = columns | map(attribute='sql') | list, [] %}
  {% for date in dates %}{% do filled.append('coalesce(' ~ ([date] + dates) | join(', ') ~ ')') %}{% endfor %}
  {% do return(dates[0] if dates | length == 1 else 'greatest(' ~ filled | join(', ') ~ ')') %}
{% endmacro %}


{#- A date as a number such as 20260328, which can travel with the sums. -#}
{% macro _day_number(date) -%}
date_part('year', {{ date }}) * 10000 + date_part('month', {{ date }}) * 100 + date_part('day', {{ date }})
{%- endmacro %}


{#- A metric's columns as doubles, outcomes first, with its `missing` rule applied. All are NULL while its window is open. -#}
{% macro _metric_inputs(d, metric, learnt) %}
  {% set has_outcomes = metric.outcomes | map(attribute='sql') | join(' is not null and ') ~ ' is not null' %}
  {% set inputs = [] %}
  {% for column in metric.outcomes + metric.covariates %}
    {% set outcome = loop.index <= metric.outcomes | length %}
    {% set sql = d.small_integer.format(column.sql) if column in learnt.small_integers else cuped_sql._to_double(d, column) %}
    {% if metric.missing == 'zero' and outcome %}
      {% set sql = 'coalesce(' ~ sql ~ ', 0)' %}
    {% elif metric.missing == 'drop' and has_outcomes != column.sql ~ ' is not null' %}
      {% set sql = 'case when ' ~ has_outcomes ~ ' then ' ~ sql ~ ' end' %}
    {% endif %}
    {% do inputs.append({
      'sql': 'case when ' ~ cuped_sql._latest(metric.due) ~ ' is null then ' ~ sql ~ ' end' if metric.due else sql,
      'winsorize': metric.winsorize if metric.winsorize and (outcome or metric.winsorize.covariates) else none,
      'is_outcome': outcome,
      'caps': learnt.caps[loop.index0] if loop.index0 < learnt.caps | length else none,
      'shift': learnt.shifts[loop.index0] if learnt.shifts else 0,
    }) %}
  {% endfor %}
  {% do return(inputs) %}
{% endmacro %}


{#- A metric's aggregates by name, with its columns numbered from 1:
      n               rows that the metric keeps
      count_i         rows where column i is not NULL. An outcome's count also needs the covariates
                      that are taken to have no NULLs, so that a wrong guess shows.
      sum_i, product_i_j
      gap_sum_i_j     sum of column i over the rows where covariate j is NULL
      gap_count_i_j   rows where covariates i and j are both NULL
      cube_i          of an outcome, for its skewness
      capped_i, excess_i, size_i   rows that an outcome's caps changed, by how much, and its sizes before
      n_open, first_due            rows whose window is open, and the first day on which one closes
      stalled         the last day of events that have stopped -#}
{% macro _metric_sums(d, metric, inputs, nullable, dates, cubes) %}
  {% set z = [none] %}
  {% for input in inputs %}{% do z.append('z' ~ input.at) %}{% endfor %}
  {% set size, outcomes = inputs | length, metric.outcomes | length %}
  {% set complete = range(1, size + 1) | reject('in', nullable) | list %}
  {% set trusted = [] %}
  {% for i in complete[outcomes:] %}{% do trusted.append(z[i]) %}{% endfor %}

  {% set closed = '(count(*) - count(' ~ dates.due ~ '))' if dates.due else 'count(*)' %}
  {% set sums = {'n': 'count(' ~ z[1] ~ ')' if metric.missing == 'drop' else closed} %}
  {% if dates.due %}
    {% do sums.update({'n_open': 'count(' ~ dates.due ~ ')', 'first_due': cuped_sql._day_number('min(' ~ dates.due ~ ')')}) %}
  {% endif %}
  {% if dates.stalled %}{% do sums.update({'stalled': cuped_sql._day_number('min(' ~ dates.stalled ~ ')')}) %}{% endif %}
  {% for i in range(1, outcomes + 1) if cubes %}{% do sums.update({'cube_' ~ i: 'sum(' ~ d.cube.format(z[i]) ~ ')'}) %}{% endfor %}
  {% for input in inputs[:outcomes] if metric.winsorize %}
    {% do sums.update({
      'capped_' ~ loop.index: 'count(nullif(excess{}, 0))'.format(input.at),
      'excess_' ~ loop.index: 'sum(excess{})'.format(input.at),
      'size_' ~ loop.index: 'sum(size{})'.format(input.at),
    }) %}
  {% endfor %}
  {% for i in range(1, size + 1) %}
    {% if i <= outcomes or i in nullable %}
      {% do sums.update({'count_' ~ i: 'count(' ~ ([z[i]] + (trusted if i == 1 else [])) | join(' + ') ~ ')'}) %}
    {% endif %}
    {% do sums.update({'sum_' ~ i: 'sum(' ~ z[i] ~ ')'}) %}
    {% for j in range(i, size + 1) %}
      {% do sums.update({'product_' ~ i ~ '_' ~ j: 'sum(' ~ [z[i], z[j]] | sort | join(' * ') ~ ')'}) %}
    {% endfor %}
    {% for j in nullable if j != i %}
      {% do sums.update({'gap_sum_' ~ i ~ '_' ~ j: d.sum_where.format(z[i], z[j] ~ ' is null')}) %}
      {% if i in nullable and i < j %}
        {% set kept = z[1] ~ ' is not null and ' if metric.missing == 'drop' or metric.due else '' %}
        {% set both = kept ~ z[i] ~ ' is null and ' ~ z[j] ~ ' is null' %}
        {% do sums.update({'gap_count_' ~ i ~ '_' ~ j: 'count(case when ' ~ both ~ ' then 1 end)'}) %}
      {% endif %}
    {% endfor %}
  {% endfor %}

  {#- Where the regr_ functions of one pair share a running state, five sums cost about as much as one. They
      skip a row if either side is NULL, so beside a covariate with NULLs the outcome is also paired with itself.
      Adding 1e-144 and taking it away makes 0 of a mean whose square would underflow. -#}
  {% set pairs = [[1, 2], [1, 1]] if nullable and size == 2 else complete[:complete | length // 2 * 2] | batch(2) %}
  {% set squarable = '({0} + 1e-144 - 1e-144)' %}
  {% for i, j in pairs if d.shares_regr_state %}
    {% set pair, n = '(' ~ z[i] ~ ', ' ~ z[j] ~ ')', sums['count_' ~ j] if j in nullable else sums.n %}
    {% set mean_i, mean_j = squarable.format('regr_avgy' ~ pair), squarable.format('regr_avgx' ~ pair) %}
    {% do sums.update({
      'product_' ~ i ~ '_' ~ j: 'regr_sxy{} + {} * {} * {}'.format(pair, n, mean_i, mean_j),
      'sum_' ~ i: n ~ ' * ' ~ mean_i,
      'sum_' ~ j: n ~ ' * ' ~ mean_j,
      'product_' ~ i ~ '_' ~ i: 'regr_syy{0} + {1} * {2} * {2}'.format(pair, n, mean_i),
      'product_' ~ j ~ '_' ~ j: 'regr_sxx{0} + {1} * {2} * {2}'.format(pair, n, mean_j),
    }) %}
  {% endfor %}
  {% do return(sums) %}
{% endmacro %}
