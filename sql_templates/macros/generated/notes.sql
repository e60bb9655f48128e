{#- Written by scripts/generate_macros.py from cuped_sql/notes.py. Do not edit. -#}
{% macro _note_pieces() %}
  {% do return({
    'null_variant': [('', 'rows', '#row'), (' with a NULL variant left out', None, None)],
    'switched': [('', 'units', '#unit'), (' seen in two variants left out', None, None)],
    'dropped': [('', 'rows', '#row'), (' with a NULL value dropped', None, None)],
    'capped': [('', 'column', ''), (' capped at ', 'cap', '.6g')],
    'null_covariate': [('', 'column', ''), (' is NULL on ', 'rows', '#row'), (', kept with a flag', None, None)],
    'covariate_left_out': [('', 'columns', ''), (' left out of the fit as constant or collinear', None, None)],
    'borrowed_variance': [("the smaller variant does not vary, so it is given the other's variance", None, None)],
    'no_lift': [('no lift, because the control mean cannot be told from 0', None, None)],
  }) %}
{% endmacro %}
