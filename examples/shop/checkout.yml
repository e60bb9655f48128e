name: checkout_v2
unit: user_id
variant: variant
control: control
allocation: {control: 1, new_checkout: 1}
source:
  assignments: {table: raw.assignments, time: assigned_at, where: "experiment = 'checkout_v2'"}
  events:
    orders: {table: raw.orders, time: ordered_at, where: "status <> 'test'"}
  columns:
    revenue: {from: orders, sum: amount}
    orders: {from: orders, count: "*"}
    bought: {from: orders, any: true}
  pre_days: 14
  post_days: 14
  enrol_until: 2026-03-14
  end: 2026-03-28
  state: analytics.checkout_state
metrics:
  revenue: {covariates: [pre_revenue, pre_orders]}
  orders: {}
  bought: {covariates: [pre_orders]}
  order_value: {value: revenue, per: orders}
segments: [platform]
output: {table: analytics.experiment_results}
