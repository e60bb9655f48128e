{{ order_units({'table': ref('padded')}, end='2026-03-28') }}
