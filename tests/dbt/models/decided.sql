{{ cuped_sql.analyze(ref('pencil'), variant='variant', control="O'Brien {{ 1 + 1 }} 50% :off a\\b",
                     metrics={'y': {'role': 'primary'},
                              'cost': {'value': 'y', 'covariates': ['x'], 'better': 'lower', 'role': 'guardrail', 'margin': 0.025}},
                     prior={'sd': 0.5}, start='2026-03-01', end='2026-03-28', earlier_looks=true) }}
