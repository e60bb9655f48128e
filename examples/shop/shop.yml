# The shop's catalogue: its tables and metrics, defined once for every experiment.
unit: user_id
variant: variant
control: control
source:
  assignments: {table: raw.assignments, time: assigned_at, experiment: experiment}
  attributes: {table: raw.users, where: "not is_bot"}
  events:
    views: {table: raw.views, time: viewed_at}
    orders: {table: raw.orders, time: ordered_at, where: "status <> 'test'"}
    requests: {table: raw.requests, time: sent_at}
  columns:
    revenue: {from: orders, sum: amount}
    orders: {from: orders, count: "*"}
    bought_24h: {from: orders, any: true, window: {to: 24h}}
    day_7: {from: views, any: true, window: {from: 7d, to: 8d}}
    checkout: {from: views, any: true, where: "page = 'checkout'", window: {to: 3d}}
    paid: {from: orders, any: true, after: checkout, window: {to: 3d}}
    latency: {from: requests, each: milliseconds}
metrics:
  revenue: {winsorize: {upper: 0.999}}
  orders: {}
  order_value: {value: revenue, per: orders}
  bought_24h: {}
  day_7: {}
  checkout_to_paid: {value: paid, per: checkout}
  latency_p95: {value: latency, quantile: 0.95, better: lower}
output: {table: analytics.experiment_results}
