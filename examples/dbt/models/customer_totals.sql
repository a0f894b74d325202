{{ config(materialized='materialized_view') }}

select customer, count(*) as orders, sum(amount) as total
from {{ ref('orders') }}
where status = 'paid'
group by customer
