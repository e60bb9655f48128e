{{ order_units({'table': ref('daily')}, timezone='Asia/Tokyo', post_days=14, as_of='2026-03-20', end='2026-03-28') }}
