{{ cuped_sql.analyze(ref('switched_units'), variant='variant', control='control',
                     metrics={'revenue': {}}) }}
