{% macro order_units(orders) %}
{{ cuped_sql.units(
    {
      'assignments': {'table': ref('assignments'), 'time': 'assigned_at'},
      'events': {'orders': dict(orders, time='ordered_at')},
      'columns': {'revenue': {'from': 'orders', 'sum': 'amount'}},
    },
    unit='user_id', variant='variant', **kwargs
) }}
{% endmacro %}
