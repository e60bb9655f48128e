-- A generated shop, for DuckDB. From 1 March 2026, users who get the new checkout complete it 12% more often.
create temporary macro draw(a, b) as (md5_number_upper(concat(a, '/', b)) % 1000000 + 0.5) / 1000000;
create temporary macro normal(a, b) as sqrt(-2 * ln(draw(a, b))) * cos(2 * pi() * draw(b, a));
create schema if not exists raw;
create schema if not exists analytics;

create or replace table raw.users as
select
  id as user_id,
  case when draw(id, 'platform') < 0.6 then 'mobile' else 'desktop' end as platform,
  date '2024-06-01' + cast(draw(id, 'joined') * 655 as integer) as signed_up,
  draw(id, 'bot') < 0.01 as is_bot
from range(30000) as ids(id);

-- Each user has a habit of their own, which swells and fades over the weeks.
create temporary table sessions as
with habits as materialized (
  select user_id, signed_up, 0.03 + 0.55 * draw(user_id, 'habit') ^ 2 as per_day, 6.28 * draw(user_id, 'phase') as phase
  from raw.users
)
select
  user_id,
  100 * user_id + day as session_id,
  timestamp '2026-01-04' + to_seconds(floor((day + 0.98 * draw(session_id, 'time')) * 86400)) as began_at
from habits cross join range(84) as days(day)
where draw(user_id, day) < per_day * (1 + 0.6 * sin(phase + day / 12)) and date '2026-01-04' + day::integer >= signed_up;

-- A user joins at their first visit. The new checkout starts with 10% of them, and has 50% from 8 March.
create temporary table enrolled as
select
  user_id,
  min(began_at) as assigned_at,
  case when draw(user_id, 'variant') < if(assigned_at < '2026-03-08', 0.1, 0.5) then 'new_checkout' else 'control' end as variant
from sessions
where began_at >= '2026-03-01'
group by user_id;

-- As in a real log, some users are assigned again, and a few of those to the other variant.
create or replace table raw.assignments as
select 'checkout_v2' as experiment, user_id, variant, assigned_at from enrolled
union all
select 'checkout_v2', user_id, if(draw(user_id, 'switch') < 0.02, 'control', variant), assigned_at + interval 2 day
from enrolled
where draw(user_id, 'again') < 0.2;

create temporary table journeys as
select
  sessions.*,
  draw(session_id, 'cart') < 0.6 as saw_cart,
  saw_cart and draw(session_id, 'checkout') < 0.7 as saw_checkout,
  saw_checkout and draw(session_id, 'pay') < if(variant = 'new_checkout' and began_at >= assigned_at, 0.56, 0.5) as paid
from sessions left join enrolled using (user_id);

create or replace table raw.views as
select user_id, began_at as viewed_at, 'home' as page from journeys
union all
select user_id, began_at + interval 3 minute, 'cart' from journeys where saw_cart
union all
select user_id, began_at + interval 5 minute, 'checkout' from journeys where saw_checkout
order by viewed_at;

-- The orders of 12 March were lost.
create or replace table raw.orders as
select
  user_id,
  began_at + interval 8 minute as ordered_at,
  round(exp(3.3 + 0.4 * normal(user_id, 'wealth') + 0.4 * normal(session_id, 'amount')), 2)::decimal(10, 2) as amount,
  case when draw(session_id, 'status') < 0.01 then 'test' else 'paid' end as status
from journeys
where paid and ordered_at::date <> '2026-03-12'
order by ordered_at;

create or replace table raw.requests as
select
  user_id,
  viewed_at as sent_at,
  round(exp(5 + 0.3 * normal(user_id, 'network') + 0.4 * normal(user_id, viewed_at)))::integer as milliseconds
from raw.views;
