{#- Written by scripts/generate_macros.py from cuped_sql/spec/. Do not edit. -#}
{% macro _schemas() %}
  {% set text = {'type': 'string', 'minLength': 1, 'title': 'text'} %}
  {% set label = {'type': ['string', 'number', 'boolean'], 'title': 'text, a number, true or false'} %}
  {% set day = {'type': 'string', 'format': 'date', 'title': 'a date such as 2026-03-28'} %}
  {% set flag = {'type': 'boolean', 'title': 'true or false'} %}
  {% set column = {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}]} %}
  {% set metric = {'type': 'object', 'properties': {
    'value': column,
    'per': column,
    'covariates': {'anyOf': [{'type': 'array', 'items': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'category': column}, 'required': ['category'], 'additionalProperties': False}]}, 'maxItems': 25}, {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'category': column}, 'required': ['category'], 'additionalProperties': False}]}]},
    'quantile': {'type': 'number', 'exclusiveMinimum': 0, 'exclusiveMaximum': 1, 'title': 'a number above 0 and below 1', 'dbtRefuses': 'a quantile needs Python. Give this input to cuped_sql.analyze, or to cuped-sql run.'},
    'missing': {'enum': ['error', 'zero', 'drop'], 'default': 'error'},
    'winsorize': {'anyOf': [{'type': 'number', 'minimum': 0.5, 'exclusiveMaximum': 1, 'title': 'a number from 0.5 and below 1'}, {'type': 'object', 'properties': {'lower': {'type': 'number', 'exclusiveMinimum': 0, 'exclusiveMaximum': 0.5, 'title': 'a number above 0 and below 0.5'}, 'upper': {'type': 'number', 'minimum': 0.5, 'exclusiveMaximum': 1, 'title': 'a number from 0.5 and below 1'}, 'nonzero': {'type': 'boolean', 'title': 'true or false', 'default': False}, 'covariates': {'type': 'boolean', 'title': 'true or false', 'default': True}}, 'required': [], 'additionalProperties': False}]},
    'better': {'enum': ['higher', 'lower'], 'default': 'higher'},
    'role': {'enum': ['primary', 'guardrail', 'secondary']},
    'margin': {'type': 'number', 'exclusiveMinimum': 0, 'title': 'a number above 0'},
    'mde': {'type': 'number', 'exclusiveMinimum': 0, 'title': 'a number above 0', 'dbtRefuses': 'days_remaining needs Python. Remove it, or give this input to cuped-sql run.'},
  }, 'required': [], 'additionalProperties': False} %}
  {% set experiment = {'type': 'object', 'properties': {
    'name': {'type': ['string', 'number', 'boolean'], 'title': 'text, a number, true or false', 'default': 'experiment'},
    'variant': column,
    'control': label,
    'unit': column,
    'allocation': {'anyOf': [{'type': 'object', 'additionalProperties': {'type': 'number', 'exclusiveMinimum': 0, 'title': 'a number above 0'}, 'minProperties': 1, 'maxProperties': 100}, {'type': 'array', 'items': {'type': 'object', 'properties': {'from': {'type': 'string', 'format': 'local-time', 'title': 'a date or a time such as 2026-03-08 14:30'}, 'weights': {'type': 'object', 'additionalProperties': {'type': 'number', 'minimum': 0, 'title': 'a number from 0'}, 'minProperties': 1, 'maxProperties': 100}}, 'required': ['from', 'weights'], 'additionalProperties': False}, 'maxItems': 100}]},
    'strata': {'anyOf': [{'type': 'array', 'items': column, 'maxItems': 10}, column]},
    'metrics': {'anyOf': [{'type': 'object', 'additionalProperties': {'anyOf': [metric, {'type': 'null'}]}, 'minProperties': 1, 'maxProperties': 5000}, {'type': 'array', 'items': label, 'maxItems': 5000}]},
    'segments': {'anyOf': [{'type': 'array', 'items': {'anyOf': [text, {'type': 'object', 'properties': {'name': text, 'sql': text}, 'required': ['sql'], 'additionalProperties': False}]}, 'maxItems': 20}, {'anyOf': [text, {'type': 'object', 'properties': {'name': text, 'sql': text}, 'required': ['sql'], 'additionalProperties': False}]}], 'default': []},
    'cluster': column,
    'estimator': {'enum': ['cuped', 'lin', 'three_step', 'unadjusted'], 'default': 'cuped'},
    'se_type': {'enum': ['auto', 'welch', 'classical', 'hc0', 'hc1', 'hc2', 'hc3', 'cr1', 'cr2'], 'default': 'auto'},
    'alpha': {'type': 'number', 'exclusiveMinimum': 0, 'exclusiveMaximum': 1, 'title': 'a number above 0 and below 1', 'default': 0.05},
    'correction': {'enum': ['holm', 'bh', 'bonferroni', 'none'], 'default': 'holm'},
    'planned_units': {'type': 'integer', 'exclusiveMinimum': 0, 'title': 'a whole number above 0'},
    'prior': {'type': 'object', 'properties': {'mean': {'type': 'number', 'exclusiveMinimum': -1, 'title': 'a number above -1'}, 'sd': {'type': 'number', 'exclusiveMinimum': 0, 'title': 'a number above 0'}}, 'required': ['sd'], 'additionalProperties': False},
    'output': {'type': 'object', 'properties': {'table': text}, 'required': ['table'], 'additionalProperties': False, 'dbtRefuses': "the model is the output. Set its place with dbt's config."},
  }, 'required': ['source', 'metrics'], 'additionalProperties': False} %}
  {% set assignment_log = {'type': 'object', 'properties': {
    'table': text,
    'query': text,
    'time': column,
    'where': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'also': column}, 'required': ['also'], 'additionalProperties': False}, {'type': 'object', 'properties': {'instead': column}, 'required': ['instead'], 'additionalProperties': False}]},
    'timezone': {'type': 'string', 'minLength': 1, 'title': 'UTC, or a place such as America/New_York', 'format': 'time-zone'},
    'experiment': column,
  }, 'required': ['time'], 'additionalProperties': False, 'oneOf': [{'required': ['table']}, {'required': ['query']}]} %}
  {% set event_log = {'type': 'object', 'properties': {
    'table': text,
    'query': text,
    'time': column,
    'where': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'also': column}, 'required': ['also'], 'additionalProperties': False}, {'type': 'object', 'properties': {'instead': column}, 'required': ['instead'], 'additionalProperties': False}]},
    'timezone': {'type': 'string', 'minLength': 1, 'title': 'UTC, or a place such as America/New_York', 'format': 'time-zone'},
    'unit': column,
    'stalls': {'enum': ['withhold', 'ignore']},
  }, 'required': ['time'], 'additionalProperties': False, 'oneOf': [{'required': ['table']}, {'required': ['query']}]} %}
  {% set total = {'type': 'object', 'properties': {
    'from': label,
    'sum': column,
    'count': column,
    'count_distinct': column,
    'min': column,
    'max': column,
    'any': {'const': True, 'title': 'true, with any condition in where'},
    'each': column,
    'window': {'type': 'object', 'properties': {'from': {'type': ['string', 'integer'], 'pattern': '^(0|[0-9]{1,5} ?[mhd])$', 'title': 'whole minutes, hours or days, such as 30m, 24h or 7d'}, 'to': {'type': ['string', 'integer'], 'pattern': '^(0|[0-9]{1,5} ?[mhd])$', 'title': 'whole minutes, hours or days, such as 30m, 24h or 7d'}}, 'required': [], 'additionalProperties': False},
    'after': label,
    'zero_fill': flag,
    'where': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'also': column}, 'required': ['also'], 'additionalProperties': False}, {'type': 'object', 'properties': {'instead': column}, 'required': ['instead'], 'additionalProperties': False}]},
    'unfinished': {'enum': ['exclude', 'include']},
  }, 'required': ['from'], 'additionalProperties': False, 'oneOf': [{'required': ['sum']}, {'required': ['count']}, {'required': ['count_distinct']}, {'required': ['min']}, {'required': ['max']}, {'required': ['any']}, {'required': ['each']}]} %}
  {% set raw = {'type': 'object', 'properties': {
    'assignments': assignment_log,
    'events': {'type': 'object', 'additionalProperties': event_log, 'minProperties': 1, 'maxProperties': 100},
    'columns': {'type': 'object', 'additionalProperties': total, 'minProperties': 1, 'maxProperties': 500},
    'attributes': {'type': 'object', 'properties': {'table': text, 'query': text, 'unit': column, 'where': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'also': column}, 'required': ['also'], 'additionalProperties': False}, {'type': 'object', 'properties': {'instead': column}, 'required': ['instead'], 'additionalProperties': False}]}}, 'required': [], 'additionalProperties': False, 'oneOf': [{'required': ['table']}, {'required': ['query']}]},
    'trigger': {'type': 'object', 'properties': {'from': label, 'where': {'anyOf': [text, {'type': 'object', 'properties': {'sql': text}, 'required': ['sql'], 'additionalProperties': False}, {'type': 'object', 'properties': {'also': column}, 'required': ['also'], 'additionalProperties': False}, {'type': 'object', 'properties': {'instead': column}, 'required': ['instead'], 'additionalProperties': False}]}}, 'required': ['from'], 'additionalProperties': False},
    'history_days': {'type': 'integer', 'exclusiveMinimum': -1, 'exclusiveMaximum': 36500, 'title': 'a whole number above -1 and below 36500'},
    'exclude_days': {'anyOf': [{'type': 'array', 'items': {'anyOf': [day, {'type': 'object', 'properties': {'from': day, 'to': day}, 'required': ['from', 'to'], 'additionalProperties': False}]}, 'maxItems': 100}, {'anyOf': [day, {'type': 'object', 'properties': {'from': day, 'to': day}, 'required': ['from', 'to'], 'additionalProperties': False}]}], 'default': []},
    'pre_days': {'type': 'integer', 'exclusiveMinimum': -1, 'exclusiveMaximum': 36500, 'title': 'a whole number above -1 and below 36500', 'default': 14},
    'post_days': {'type': 'integer', 'exclusiveMinimum': 0, 'exclusiveMaximum': 36500, 'title': 'a whole number above 0 and below 36500'},
    'unfinished': {'enum': ['exclude', 'include']},
    'switchers': {'enum': ['drop', 'first']},
    'start': day,
    'enrol_until': day,
    'end': day,
    'timezone': {'type': 'string', 'minLength': 1, 'title': 'UTC, or a place such as America/New_York', 'format': 'time-zone', 'default': 'UTC'},
    'state': {'type': 'string', 'minLength': 1, 'title': 'text', 'dbtRefuses': 'incremental refresh needs Python. Remove it, or use the command cuped-sql run.'},
  }, 'required': ['assignments', 'events', 'columns'], 'additionalProperties': False} %}
  {% do return({
    'text': text,
    'label': label,
    'day': day,
    'flag': flag,
    'column': column,
    'experiment': experiment,
    'raw': raw,
    'experiment_estimate_keys': ['source', 'variant', 'control', 'strata', 'cluster', 'estimator', 'se_type'],
    'metric_estimate_keys': ['value', 'per', 'covariates', 'quantile', 'missing', 'winsorize'],
    'history_days': 56,
    'own_names': '(?i)cuped_(assigned_|auto\\d|calendar|due_|end$|local_time|phase|running|stalled_|switche|trigg)',
    'aggregates': ['sum', 'count', 'count_distinct', 'min', 'max', 'any', 'each'],
    'limits': {'variants': 100, 'covariates': 25, 'name_bytes': 59},
  }) %}
{% endmacro %}
