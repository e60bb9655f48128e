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
    'no_matching_ids': [('no event of "', 'events', ''), ('" belongs to an assigned unit: its ids look like "', 'event_id', ''), ('", and those of the assignments like "', 'assigned_id', ''), ('"', None, None)],
    'empty_where': [('the where of ', 'place', ''), (' matches no row from ', 'first', ''), (' to ', 'last', ''), (': ', 'where', '')],
    'withheld_sample_ratio': [('no verdicts, as the split is not the planned one: look for a fault in assignment or logging, and give allocation as a schedule if the split was changed on purpose', None, None)],
    'withheld_switchers': [('no verdicts, as over 1% of units were seen in two variants: check that the assignments hold one experiment, then set switchers: first to keep them in their first variant', None, None)],
    'withheld_balance': [('no verdicts, as the variants differ in their covariates: check that assignment was random, that a split which changed has strata, and that no event after assignment, such as one in another time zone, counts as before it', None, None)],
    'dropped': [('', 'rows', '#row'), (' with a NULL value dropped', None, None)],
    'waiting': [('too few windows have closed, and the next ones close on ', 'day', '')],
    'withheld_stalled': [('no verdict, as its events stop on ', 'day', ''), (': load the rest and run again', None, None)],
    'capped': [('', 'column', ''), (' capped at ', 'cap', '.6g')],
    'null_covariate': [('', 'column', ''), (' is NULL on ', 'rows', '#row'), (', kept with a flag', None, None)],
    'covariate_left_out': [('', 'columns', ''), (' left out of the fit as constant or collinear', None, None)],
    'borrowed_variance': [("the smaller variant does not vary, so it is given the other's variance", None, None)],
    'variance_floor': [('the standard error is raised by ', 'percent', '.6g'), ('% for skew at an uneven split', None, None)],
    'no_lift': [('no lift, because the control mean cannot be told from 0', None, None)],
  }) %}
{% endmacro %}
