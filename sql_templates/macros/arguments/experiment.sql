{#- From the arguments of analyze and moments to (plan, method). The plan is shaped like cuped_sql/moments/plan.py's. -#}
{% macro _read_spec(d, input, arguments) %}
  {% if 'output' in arguments %}{% do cuped_sql._arg_error('output', "the model is the output. Set its place with dbt's config.") %}{% endif %}
  {% set spec = cuped_sql._arg_record('', arguments, {
    'variant': none, 'control': none, 'metrics': none, 'name': 'experiment', 'as_of': none, 'unit': none,
    'allocation': none, 'segments': [], 'cluster': none, 'estimator': 'cuped', 'se_type': none,
    'alpha': 0.05, 'correction': 'holm', 'planned_units': 100000,
  }) %}
  {% for key in ['variant', 'control', 'metrics'] if spec[key] is none %}
    {% do cuped_sql._arg_error(key, 'this argument is required, and is never guessed. Add it.') %}
  {% endfor %}

  {% set plan = {
    'source': input.sql, 'stored': input.stored, 'switched': input.switched,
    'variant': cuped_sql._arg_column(d, input, 'variant', spec.variant),
    'segments': [], 'categories': [], 'metrics': [],
  } %}
  {% for key in ['unit', 'cluster'] %}
    {% do plan.update({key: none if spec[key] is none else cuped_sql._arg_column(d, input, key, spec[key])}) %}
  {% endfor %}
  {% for segment in cuped_sql._arg_list('segments', spec.segments, 20) %}
    {% set place = 'segments[' ~ loop.index0 ~ ']' %}
    {% set column = cuped_sql._arg_column(d, input, place, segment) %}
    {% if column.label == 'all' %}
      {% do cuped_sql._arg_error(place, '"all" marks the overall rows. Write {\'sql\': \'"all"\'} for a column of that name.') %}
    {% elif column.sql == plan.variant.sql %}
      {% do cuped_sql._arg_error(place, 'within one variant there is nothing to compare. Remove it.') %}
    {% elif column.label in plan.segments | map(attribute='label') | list %}
      {% do cuped_sql._arg_error(place, '"' ~ column.label ~ '" is listed twice. Keep one.') %}
    {% endif %}
    {% do plan.segments.append(column) %}
  {% endfor %}
  {% for name, metric in cuped_sql._arg_names('metrics', spec.metrics, 5000).items() %}
    {% do plan.metrics.append(cuped_sql._read_metric(d, input, name, {} if metric is none else metric, plan.categories)) %}
  {% endfor %}
  {% do return((plan, cuped_sql._read_method(spec))) %}
{% endmacro %}


{#- Adds the metric's category columns to `categories`. -#}
{% macro _read_metric(d, input, name, given, categories) %}
  {% set place = 'metrics.' ~ name %}
  {% set spec = cuped_sql._arg_record(place, given,
    {'value': name, 'per': none, 'covariates': [], 'missing': 'error', 'winsorize': none, 'better': 'higher'}) %}
  {% do cuped_sql._arg_choice(place ~ '.better', spec.better, ['higher', 'lower']) %}
  {% set metric = {
    'name': name, 'outcomes': [], 'covariates': [], 'categories': [], 'nullable': [], 'shifts': [], 'caps': [],
    'missing': cuped_sql._arg_choice(place ~ '.missing', spec.missing, ['error', 'zero', 'drop']),
    'winsorize': none if spec.winsorize is none else cuped_sql._arg_number(place ~ '.winsorize', spec.winsorize, 1),
  } %}
  {% for key in ['value', 'per'] if spec[key] is not none %}
    {% do metric.outcomes.append(cuped_sql._arg_column(d, input, place ~ '.' ~ key, spec[key], true)) %}
  {% endfor %}
  {% for covariate in cuped_sql._arg_list(place ~ '.covariates', spec.covariates, 25) %}
    {% set at = place ~ '.covariates[' ~ loop.index0 ~ ']' %}
    {% if covariate is mapping and 'category' in covariate %}
      {% set column = cuped_sql._arg_column(d, input, at ~ '.category', cuped_sql._arg_record(at, covariate, {'category': none}).category) %}
      {% if column not in categories %}{% do categories.append(column) %}{% endif %}
      {% if categories.index(column) not in metric.categories %}{% do metric.categories.append(categories.index(column)) %}{% endif %}
    {% else %}
      {% do metric.covariates.append(cuped_sql._arg_column(d, input, at, covariate, true)) %}
      {% do metric.nullable.append(true) %}
    {% endif %}
  {% endfor %}
  {% do return(metric) %}
{% endmacro %}


{% macro _read_method(spec) %}
  {% set allocation = {} %}
  {% if spec.allocation is not none %}
    {% for name, weight in cuped_sql._arg_names('allocation', spec.allocation, 100).items() %}
      {% do allocation.update({name: cuped_sql._arg_number('allocation.' ~ name, weight)}) %}
    {% endfor %}
    {% if allocation | length < 2 %}
      {% do cuped_sql._arg_error('allocation', 'one variant is not a split. Give a weight for every variant.') %}
    {% endif %}
  {% endif %}
  {% set se_type = spec.se_type if spec.se_type is not none else 'cr2' if spec.cluster else 'welch' %}
  {% do return({
    'name': cuped_sql._arg_text('name', cuped_sql._arg_label('name', spec.name)),
    'as_of': none if spec.as_of is none else cuped_sql._arg_day('as_of', spec.as_of),
    'control': cuped_sql._arg_label('control', spec.control),
    'allocation': allocation,
    'estimator': cuped_sql._arg_choice('estimator', spec.estimator, ['cuped', 'lin', 'three_step', 'unadjusted']),
    'se_type': cuped_sql._arg_choice('se_type', se_type, ['welch', 'classical', 'hc0', 'hc1', 'hc2', 'hc3', 'cr1', 'cr2']),
    'alpha': cuped_sql._arg_number('alpha', spec.alpha, 1),
    'correction': cuped_sql._arg_choice('correction', spec.correction, ['holm', 'bh', 'bonferroni', 'none']),
    'planned_units': cuped_sql._arg_number('planned_units', spec.planned_units, whole=true),
  }) %}
{% endmacro %}


{#- read_spec, for a query that solves in SQL. -#}
{% macro _read_sql_spec(d, input, arguments) %}
  {% set plan, method = cuped_sql._read_spec(d, input, arguments) %}
  {% set route = ' needs Python. Build cuped_sql.moments(...) with the same arguments, and pass its rows to cuped_sql.from_moments.' %}
  {% if method.se_type.startswith('hc') %}
    {% do cuped_sql._arg_error('se_type', method.se_type ~ ' needs a second pass over the rows. Use welch, or cuped_sql.analyze in Python.') %}
  {% elif plan.cluster %}
    {% do cuped_sql._arg_error('cluster', 'a clustered analysis' ~ route) %}
  {% elif method.se_type.startswith('cr') %}
    {% do cuped_sql._arg_error('se_type', method.se_type ~ ' takes a cluster, and' ~ route) %}
  {% elif method.estimator in ['lin', 'three_step'] %}
    {% do cuped_sql._arg_error('estimator', method.estimator ~ route) %}
  {% endif %}
  {% for metric in plan.metrics if metric.categories %}
    {% do cuped_sql._arg_error('metrics.' ~ metric.name ~ '.covariates', 'a category' ~ route) %}
  {% endfor %}
  {% do return((plan, method)) %}
{% endmacro %}
