extends: shop.yml
name: checkout_v2
source:
  start: 2026-03-01
  enrol_until: 2026-03-20
  end: 2026-03-28
  exclude_days: [2026-03-12]
  trigger: {from: views, where: "page = 'cart'"}   # the variants are alike until then
allocation:
  - {from: 2026-03-01, weights: {control: 90, new_checkout: 10}}
  - {from: 2026-03-08, weights: {control: 50, new_checkout: 50}}
metrics:
  revenue: {role: primary, mde: 0.08}
  latency_p95: {role: guardrail, margin: 0.1}
segments:
  - platform
  - {name: tenure, sql: "case when signed_up < '2026-01-01' then 'old' else 'new' end"}
prior: {mean: 0, sd: 0.1}
