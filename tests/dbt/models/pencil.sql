-- The table T of tests/support/checks.py, with a control whose name must not be rendered.
select
  user_id,
  case when user_id <= 4 then {% raw %}'O''Brien {{ 1 + 1 }} 50% :off a\b'{% endraw %} else 'treatment' end as variant,
  x + 1e9 as x,
  cast(y as real) as y
from (values (1, 1, 2), (2, 2, 5), (3, 3, 5), (4, 4, 8), (5, 2, 7), (6, 3, 8), (7, 4, 11), (8, 5, 12)) as t (user_id, x, y)
