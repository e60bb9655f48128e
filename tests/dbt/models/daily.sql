select user_id, cast(cast(ordered_at as date) as timestamp) as ordered_at, amount from {{ ref('orders') }}
