{#- Written by scripts/generate_macros.py from cuped_sql/notes.py. Do not edit. -#}
{% macro _note_pieces() %}
  {% do return({
    'null_variant': [('', 'rows', '#row'), (' with a NULL variant left out', None, None)],
    'switched': [('', 'units', '#unit'), (' seen in two variants left out', None, None)],
    'null_assignment': [('', 'rows', '#assignment'), (' with a NULL variant left out', None, None)],
    'unfinished_windows': [('units assigned on ', 'day', ''), (' or later count with less than the full post_days', None, None)],
    'zero_filled': [('a unit with no events has a ', 'aggregate', ''), (' of 0 in ', 'column', '')],
    'no_events': [('the events table "', 'events', ''), ('" has no rows up to ', 'needed', '')],
    'events_start_late': [('the events table "', 'events', ''), ('" starts on ', 'day', ''), (', later than the ', 'period', ''), (' (', 'needed', ''), (')', None, None)],
    'events_end_early': [('the events table "', 'events', ''), ('" ends on ', 'day', ''), (', before ', 'period', ''), (' (', 'needed', ''), (')', None, None)],
    'mixed_clusters': [('the sample-ratio test counts rows, as clusters hold several variants', None, None)],
    'cr1_stands_in': [('cr1 stands in for cr2 above ', 'clusters', '#cluster')],
    'dropped': [('', 'rows', '#row'), (' with a NULL value dropped', None, None)],
    'capped': [('', 'column', ''), (' capped at ', 'cap', '.6g')],
    'null_covariate': [('', 'column', ''), (' is NULL on ', 'rows', '#row'), (', kept with a flag', None, None)],
    'shared_slopes': [('cuped stands in for lin, as a covariate or level does not vary within one variant', None, None)],
    'covariate_left_out': [('', 'columns', ''), (' left out of the fit as constant or collinear', None, None)],
    'borrowed_variance': [("the smaller variant does not vary, so it is given the other's variance", None, None)],
    'no_lift': [('no lift, because the control mean cannot be told from 0', None, None)],
    'uncoded': [('', 'text', '')],
  }) %}
{% endmacro %}
