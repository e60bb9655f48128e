{{ cuped_sql.analyze(ref('stalled_units'), variant='variant', control='control', metrics={'revenue': {}}) }}
