select '00' || user_id as user_id, ordered_at, amount from {{ ref('orders') }}
