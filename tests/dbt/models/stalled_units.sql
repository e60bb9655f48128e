{{ order_units(
    {'table': ref('orders'), 'where': {'sql': "ordered_at < date '2026-03-20'"}},
    columns={
      'revenue': {'from': 'orders', 'sum': 'amount'},
      'huge': {'from': 'orders', 'any': true, 'where': {'also': 'amount > 1e9'}},
    },
    end='2026-03-28',
) }}
